"""Writing a stored table, and reading it back only if it is what was written."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from stablevec.errors import StoreError
from stablevec.filesystem import Location
from stablevec.storage.manifest import DataFile
from stablevec.storage.schemas import ROW_GROUP, VECTOR

LARGE_WRITE = 1 << 20


class _Hashing:
    """Passes bytes on to a file and sums them up, on a thread that runs beside their encoding."""

    closed = False

    def __init__(self, file: BinaryIO, helper: ThreadPoolExecutor) -> None:
        self.digest, self.size = hashlib.sha256(), 0
        self._file, self._helper = file, helper
        self._waiting: list[bytes] = []
        self._busy: Future[None] | None = None

    def write(self, content: bytes) -> None:
        self._waiting.append(content)
        self.size += len(content)
        if len(content) > LARGE_WRITE or len(self._waiting) > 100:
            self._busy = self._helper.submit(self._store, self._take())

    def finish(self) -> None:
        self._store(self._take())

    def _take(self) -> list[bytes]:
        if self._busy:
            self._busy.result()
        taken, self._waiting = self._waiting, []
        return taken

    def _store(self, contents: list[bytes]) -> None:
        for content in contents:
            self.digest.update(content)
            self._file.write(content)


def write_table(path: Location, schema: pa.Schema, parts: Iterable[pa.Table]) -> DataFile:
    """Each part starts a new row group."""
    # Floats gain nothing from compression or dictionaries. Left plain, in one page per row
    # group, they can be mapped into memory as they lie: see `VectorFile`.
    small, rows = [field.name for field in schema if field.type != VECTOR], 0
    distinct = ("page", "client_id", "checksum")
    with path.create() as file, ThreadPoolExecutor(1) as helper:
        with pq.ParquetWriter(
            sink := _Hashing(file, helper),
            schema,
            data_page_size=1 << 30,
            write_batch_size=1 << 30,
            compression=dict.fromkeys(small, "snappy"),
            use_dictionary=[name for name in small if name not in distinct],
            write_statistics=small,
            write_page_checksum=True,
        ) as writer:
            for part in filter(len, parts):
                writer.write_table(part, ROW_GROUP)
                rows += len(part)
        sink.finish()
    return DataFile(rows=rows, bytes=sink.size, sha256=sink.digest.hexdigest())


def whole_groups(parts: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """The same rows, cut so that every row group but the last is full."""
    rest: list[pa.Table] = []
    for part in parts:
        rows = pa.concat_tables([*rest, part])
        whole = len(rows) - len(rows) % ROW_GROUP
        yield rows[:whole]
        rest = [rows[whole:]] if whole < len(rows) else []
    yield from rest


def verify(path: Location, file: DataFile) -> None:
    if not (status := path.status()):
        raise StoreError.damaged(path, "is missing")
    if status.size != file.bytes or path.sha256() != file.sha256:
        raise StoreError.damaged(path)


def read_checked(path: Location, file: DataFile, columns: Sequence[str] | None = None) -> pa.Table:
    verify(path, file)
    with path.open() as source:
        return pq.ParquetFile(source).read(columns).replace_schema_metadata()


def read_groups(path: Location, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
    with path.open() as source:
        file = pq.ParquetFile(source)
        for group in range(file.num_row_groups):
            yield file.read_row_group(group, columns)
