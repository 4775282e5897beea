"""A draft: the record and the rows of a run that is not committed yet, and writing them."""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from typing import Generic, Self, TypeAlias, TypeVar

import pyarrow as pa

from stablevec.compute import parallel
from stablevec.filesystem import Location
from stablevec.results import Erasure, PageRun, Run, Segmentation, Snapshot
from stablevec.storage import parquet
from stablevec.storage.history import History
from stablevec.storage.layout import EMPTY, Layout, table_of
from stablevec.storage.manifest import DataFile
from stablevec.storage.redaction import Redactor
from stablevec.storage.scaffold import empty_file
from stablevec.storage.schemas import FORGOTTEN, SCHEMAS
from stablevec.storage.traces import without_traces

Kind = TypeVar("Kind", PageRun, Snapshot, Segmentation, Erasure)
Write: TypeAlias = Callable[[Iterable[pa.Table]], DataFile]
# A table, its parts, or a function that calls `Write` where the parts are, as on a Spark executor.
# An amended manifest is bytes.
Rows: TypeAlias = pa.Table | Iterable[pa.Table] | Callable[[Write], DataFile] | bytes


@dataclass(frozen=True)
class Draft(Generic[Kind]):
    run: Kind
    tables: Mapping[str, Rows] = field(default_factory=dict)
    about: Mapping[str, Run] = field(default_factory=dict)  # the lineage of rewritten files

    def redacted(self, store: History) -> Self:
        """The draft without forgotten names, which a job may still have in `where` or a path."""
        if not isinstance(run := self.run, Run) or not (redactor := Redactor.of(store)):
            return self
        tables = dict(self.tables)
        for key, rows in self.tables.items():
            if isinstance(rows, pa.Table) and "path" in rows.column_names:
                tables[key] = without_traces(rows, redactor, run.reading)
        reading = redactor.reading(run.reading)
        return replace(self, run=run.model_copy(update={"reading": reading}), tables=tables)

    def write(self, layout: Layout, commit_id: str, now: datetime) -> dict[str, DataFile]:
        """Write each table under the commit's own name, with who wrote it and when."""
        run = self.run
        stamps = {"space": run.space, "commit_id": commit_id, "written_at": now}

        def store(key: str, rows: Rows) -> DataFile:
            path = layout.data(commit_id, key)
            if isinstance(rows, bytes):
                with path.create() as manifest:
                    manifest.write(rows)
                return DataFile(rows=0, bytes=len(rows), sha256=hashlib.sha256(rows).hexdigest())
            lineage = {"stablevec": self.about.get(key, run).model_dump_json()}
            schema = FORGOTTEN if table_of(key) == "forgotten" else SCHEMAS[table_of(key)]
            write = partial(_write, path, schema.with_metadata(lineage), stamps)
            parts = [rows] if isinstance(rows, pa.Table) else rows
            file = parts(write) if callable(parts) else write(parts)
            if not path.status():
                raise FileNotFoundError(f"{layout.root} is not a store that all machines share.")
            if isinstance(run, Run):
                # Feast raises on a folder without files, even for the moment before publishing.
                empty = layout.folder_of(key, run) / EMPTY
                if not empty.status():
                    empty.put(empty_file(table_of(key)), layout.scratch)
            return file

        files = parallel.together(*(partial(store, *each) for each in self.tables.items()))
        return dict(zip(self.tables, files, strict=True))


def _write(
    path: Location, schema: pa.Schema, stamps: Mapping[str, object], parts: Iterable[pa.Table]
) -> DataFile:
    """Write one table. A column that a part lacks gets its stamped value, or else nulls."""

    def conform(rows: pa.Table) -> pa.Table:
        columns = [
            rows[name]
            if name in rows.column_names
            else pa.repeat(pa.scalar(stamps.get(name), kind), len(rows))
            for name, kind in zip(schema.names, schema.types, strict=True)
        ]
        return pa.table(columns, schema=schema)

    if path.status():  # Spark runs a lost task again
        path.remove()
    return parquet.write_table(path, schema, map(conform, parts))
