"""Parquet, CSV, JSON Lines and in-memory tables as chunks of raw rows."""

import csv
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from stablevec.errors import InputError
from stablevec.events.columns import Columns
from stablevec.events.files import find_files, format_of
from stablevec.events.text import read_csv, read_json

IN_MEMORY = "The table"
CHUNK_ROWS = 1 << 20


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of one source. `load` may run on any thread."""

    source: str
    columns: dict[str, str]  # role to column
    load: Callable[[], pa.Table]
    size: int  # about how many of the source's bytes, for the progress bar


def open_source(events: Any, wanted: Columns) -> tuple[dict[str, int], Iterator[Chunk]]:
    """The size in bytes of each source, and all their chunks in order."""
    if isinstance(events, str | os.PathLike):
        events = [events]
    if isinstance(events, list | tuple | set | Iterator) and not hasattr(events, "schema"):
        paths = list(events)
        if not all(isinstance(path, str | os.PathLike) for path in paths):
            raise InputError("A list of events must hold paths. Concatenate tables first.")
        files = find_files(paths)
        sizes = {str(path): path.stat().st_size for path in files}
        return sizes, (chunk for path in files for chunk in _file(path, wanted))
    with blamed_on(IN_MEMORY):
        table, columns = _table(events, wanted)
    slices = (table.slice(start, CHUNK_ROWS) for start in range(0, len(table), CHUNK_ROWS))
    return {IN_MEMORY: table.nbytes}, (_loaded(IN_MEMORY, columns, rows) for rows in slices)


@contextmanager
def blamed_on(source: str) -> Iterator[None]:
    """Turn a reader's complaint into a message that names the source."""
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError, csv.Error) as error:
        cause = str(error).strip().partition("\n")[0]
        if isinstance(error, UnicodeError) or "UTF8" in cause:
            cause = "its text is in another encoding. Name that with --encoding"
        raise InputError(f"{source} cannot be read: {cause.rstrip('.')}.") from None


def _loaded(source: str, columns: dict[str, str], rows: pa.Table) -> Chunk:
    return Chunk(source, columns, lambda: rows, rows.nbytes)


def _distinct(columns: dict[str, str]) -> list[str]:
    return list(dict.fromkeys(columns.values()))


def _table(events: Any, wanted: Columns) -> tuple[pa.Table, dict[str, str]]:
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(events, pandas.DataFrame):
        # Other columns may hold objects that Arrow cannot take.
        frame = events.reset_index(drop=not any(events.index.names), allow_duplicates=True)
        frame = frame.rename(columns=str)
        columns = wanted.locate(list(frame.columns), IN_MEMORY)
        frame = frame[_distinct(columns)]
        mixed = [name for name in frame if "mixed" in pandas.api.types.infer_dtype(frame[name])]
        frame = frame.astype(dict.fromkeys(mixed, "string"))
        return pa.Table.from_pandas(frame, preserve_index=False), columns
    if not hasattr(events, "__arrow_c_stream__"):
        kind = type(events).__name__
        raise InputError(f"Events must be paths, an Arrow table or a DataFrame, not a {kind}.")
    table = events if isinstance(events, pa.Table) else pa.table(events)
    columns = wanted.locate(table.column_names, IN_MEMORY)
    return table.select(_distinct(columns)), columns


def _file(path: Path, wanted: Columns) -> Iterator[Chunk]:
    reader = {"parquet": _parquet, "csv": _csv, "json": _json}[format_of(path) or ""]
    with blamed_on(str(path)):
        yield from reader(path, wanted)


def _parquet(path: Path, wanted: Columns) -> Iterator[Chunk]:
    metadata = pq.read_metadata(path)
    columns = wanted.locate(metadata.schema.to_arrow_schema().names, str(path))
    # Parquet's own dictionaries spare decoding and hashing each name again.
    keys = [name for role, name in columns.items() if role in ("client", "page", "session")]
    keys = [name for name in keys if name in metadata.schema.names]

    def load(groups: list[int]) -> pa.Table:
        with pq.ParquetFile(path, metadata=metadata, read_dictionary=keys) as file:
            return file.read_row_groups(groups, _distinct(columns), use_threads=False)

    for group in range(metadata.num_row_groups):
        size = path.stat().st_size // metadata.num_row_groups
        yield Chunk(str(path), columns, partial(load, [group]), size)


def _csv(path: Path, wanted: Columns) -> Iterator[Chunk]:
    return (_loaded(str(path), columns, rows) for columns, rows in read_csv(path, wanted))


def _json(path: Path, wanted: Columns) -> Iterator[Chunk]:
    return (_loaded(str(path), columns, rows) for columns, rows in read_json(path, wanted))
