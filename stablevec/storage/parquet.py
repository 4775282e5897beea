"""Writing a stored table, and reading it back only if it is what was written."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from stablevec.errors import StoreError
from stablevec.storage import disk
from stablevec.storage.manifest import DataFile
from stablevec.storage.schemas import ROW_GROUP, VECTOR


def write_table(path: Path, schema: pa.Schema, parts: Iterable[pa.Table]) -> DataFile:
    """Each part starts a new row group."""
    # Floats gain nothing from compression or dictionaries. Left plain, in one page per row
    # group, they can be mapped into memory as they lie: see `VectorFile`.
    small, rows = [field.name for field in schema if field.type != VECTOR], 0
    distinct = ("page", "client_id", "checksum")
    with (
        disk.create(path) as file,
        pq.ParquetWriter(
            file,
            schema,
            data_page_size=1 << 30,
            compression=dict.fromkeys(small, "snappy"),
            use_dictionary=[name for name in small if name not in distinct],
            write_statistics=small,
            write_page_checksum=True,
        ) as writer,
    ):
        for part in filter(len, parts):
            writer.write_table(part, ROW_GROUP)
            rows += len(part)
    return DataFile(rows=rows, bytes=path.stat().st_size, sha256=disk.sha256(path))


def verify(path: Path, file: DataFile) -> None:
    if not path.is_file():
        raise StoreError.damaged(path, "is missing")
    if path.stat().st_size != file.bytes or disk.sha256(path) != file.sha256:
        raise StoreError.damaged(path)


def read_table(path: Path, columns: Sequence[str] | None = None) -> pa.Table:
    with pq.ParquetFile(path) as file:
        return file.read(columns).replace_schema_metadata()
