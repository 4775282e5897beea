"""Writing a stored table, and reading it back only if it is what was written."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from stablevec.errors import StoreError
from stablevec.storage import disk
from stablevec.storage.manifest import DataFile
from stablevec.storage.schemas import ROW_GROUP, VECTOR


def write_table(path: Path, table: pa.Table) -> DataFile:
    # Floats gain nothing from compression or dictionaries. Left plain, in one page per row
    # group, they can be mapped into memory as they lie: see `VectorFile`.
    small = [field.name for field in table.schema if field.type != VECTOR]
    with disk.create(path) as file:
        pq.write_table(
            table,
            file,
            row_group_size=ROW_GROUP,
            data_page_size=1 << 30,
            compression=dict.fromkeys(small, "snappy"),
            use_dictionary=[name for name in small if name not in ("page", "client_id")],
            write_statistics=small,
            write_page_checksum=True,
        )
    return DataFile(rows=len(table), bytes=path.stat().st_size, sha256=disk.sha256(path))


def verify(path: Path, file: DataFile) -> None:
    if not path.is_file():
        raise StoreError(f"{path} is missing. Restore it from a backup.")
    if path.stat().st_size != file.bytes or disk.sha256(path) != file.sha256:
        raise StoreError(f"{path} does not match its checksum. Restore it from a backup.")


def read_table(path: Path, columns: Sequence[str] | None = None) -> pa.Table:
    with pq.ParquetFile(path) as file:
        return file.read(columns).replace_schema_metadata()
