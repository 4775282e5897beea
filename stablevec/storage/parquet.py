"""Writing a stored table, and reading it back only if it is what was written."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from stablevec.filesystem import Location
from stablevec.storage.checked import CheckedFile, spans_of
from stablevec.storage.manifest import DataFile
from stablevec.storage.schemas import ROW_GROUP, VECTOR


def write_table(path: Location, schema: pa.Schema, parts: Iterable[pa.Table]) -> DataFile:
    """Write `parts` as one Parquet file. Each part starts a new row group."""
    vectors = [f"{field.name}.list.element" for field in schema if field.type == VECTOR]
    small, rows = [field.name for field in schema if field.type != VECTOR], 0
    distinct = ("page", "client_id", "checksum")
    with path.create() as file:
        # `VectorFile` maps a row group's vectors into memory, so they must be one plain page.
        with pq.ParquetWriter(
            file,
            schema,
            data_page_version="2.0",
            data_page_size=1 << 30,
            write_batch_size=1 << 30,
            max_rows_per_page=ROW_GROUP,
            use_content_defined_chunking=False,
            use_compliant_nested_type=True,
            column_encoding=dict.fromkeys(vectors, "PLAIN"),
            compression=dict.fromkeys(small, "snappy") | dict.fromkeys(vectors, "none"),
            use_dictionary=[name for name in small if name not in distinct],
            write_statistics=small,
            write_page_checksum=True,
        ) as writer:
            for part in filter(len, parts):
                writer.write_table(part, ROW_GROUP)
                rows += len(part)
        size = file.tell()
        spans = spans_of(file, size)
        file.seek(0)
        sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    return DataFile(rows=rows, bytes=size, sha256=sha256, spans=spans)


def whole_groups(parts: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """The same rows, cut so that every row group but the last is full."""
    rest: list[pa.Table] = []
    for part in parts:
        rows = pa.concat_tables([*rest, part])
        whole = len(rows) - len(rows) % ROW_GROUP
        yield rows[:whole]
        rest = [rows[whole:]] if whole < len(rows) else []
    yield from rest


@contextmanager
def open_checked(path: Location, file: DataFile) -> Iterator[pq.ParquetFile]:
    """A stored table. Reading a damaged part of it raises a StoreError.

    Read it with `use_threads=False`. Its bytes are Python objects, and an Arrow thread that lets go
    of one while the interpreter exits aborts the process.
    """
    with CheckedFile(path, file) as source:
        yield pq.ParquetFile(source, metadata=source.metadata(), pre_buffer=False)


def read_checked(path: Location, file: DataFile, columns: Sequence[str] | None = None) -> pa.Table:
    with open_checked(path, file) as stored:
        return stored.read(columns, use_threads=False).replace_schema_metadata()


def read_groups(
    path: Location, file: DataFile, columns: Sequence[str] | None = None
) -> Iterator[pa.Table]:
    with open_checked(path, file) as stored:
        for group in range(stored.num_row_groups):
            yield stored.read_row_group(group, columns, use_threads=False)
