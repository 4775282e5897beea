"""Reading any part of a stored file. A damaged part raises an error, and is never returned.

A manifest cuts each file into spans and holds a CRC-32 of each. A large column chunk is a span of
its own, and so is the footer, so a reader checks little more than it reads. Parquet's own page
checksums would leave out the page headers and the footer.

Manifests of formats 1 and 2 hold no spans. The migration notes those of their large files in
spans/. A file without any is checked whole.
"""

import io
import zlib
from bisect import bisect_right
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise

import pyarrow as pa
import pyarrow.parquet as pq

from stablevec.errors import StoreError
from stablevec.filesystem import Location, Status
from stablevec.storage.manifest import DataFile

SMALL_CHUNK = 1 << 14  # bytes below which neighbouring column chunks share a span
SMALL_FILE = 1 << 18  # bytes up to which checking a whole file is as quick as checking its parts


def spans_of(file: io.BufferedRandom | pa.NativeFile, size: int) -> str:
    """Each span's end and CRC-32 in hexadecimal, as "end:crc end:crc"."""
    metadata = pq.read_metadata(file)
    cuts = {0, size - metadata.serialized_size - 8, size}  # 8 bytes follow the footer
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        for chunk in map(group.column, range(group.num_columns)):
            start = chunk.dictionary_page_offset or chunk.data_page_offset
            if chunk.total_compressed_size >= SMALL_CHUNK:
                cuts |= {start, start + chunk.total_compressed_size}
    file.seek(0)
    return " ".join(
        f"{end:x}:{zlib.crc32(file.read(end - start)):x}" for start, end in pairwise(sorted(cuts))
    )


def note_spans(path: Location, file: DataFile) -> None:
    """Give a large file of an older format its spans, unless it is damaged."""
    if not file.spans and file.bytes > SMALL_FILE and not _noted_spans(path, file):
        with suppress(StoreError):
            verify(path, file)
            with path.open() as source:
                spans = spans_of(source, file.bytes).encode()
            note = b"%x %s" % (zlib.crc32(spans), spans)
            _note_of(path, file).put(note, path.parent, replace=True)


def _noted_spans(path: Location, file: DataFile) -> str:
    """A note starts with its own CRC. One that is missing or damaged gives no spans."""
    with suppress(FileNotFoundError):
        crc, _, spans = _note_of(path, file).read().partition(b" ")
        if crc == b"%x" % zlib.crc32(spans):
            return spans.decode()
    return ""


def _note_of(path: Location, file: DataFile) -> Location:
    return path.parent.parent / "spans" / file.sha256


def verify(path: Location, file: DataFile) -> None:
    """Check the whole file against its SHA-256."""
    _status(path, file)
    if path.sha256() != file.sha256:
        raise StoreError.damaged(path)


def verify_once(path: Location, file: DataFile) -> None:
    """As `verify`, but a file that has passed is not read again until it changes."""
    _verify_cached(path, file, _status(path, file).identity)


@lru_cache(maxsize=20_000)
def _verify_cached(path: Location, file: DataFile, identity: object) -> None:
    verify(path, file)


def _status(path: Location, file: DataFile) -> Status:
    if not (status := path.status()):
        raise StoreError.damaged(path, "is missing")
    if status.size != file.bytes:
        raise StoreError.damaged(path)
    return status


@lru_cache(maxsize=1000)
def _parsed(spans: str) -> tuple[list[int], list[int]]:
    """The spans' bounds, from 0, and their CRCs."""
    numbers = [int(number, 16) for number in spans.replace(":", " ").split()]
    return [0, *numbers[::2]], numbers[1::2]


class CheckedFile(io.RawIOBase):
    """A stored file, open for reading. Reading a damaged part raises a StoreError."""

    def __init__(self, path: Location, file: DataFile) -> None:
        _status(path, file)
        if not (spans := file.spans or _noted_spans(path, file)):
            verify_once(path, file)
        self._path, self._size, self._source, self._position = path, file.bytes, path.open(), 0
        self._bounds, self._crcs = _parsed(spans)
        # The spans that were read last, and where they start: a page's body follows its header.
        self._held, self._held_from = b"", 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        start = self._position
        self._position = end = self._size if size < 0 else min(start + size, self._size)
        if not self._crcs:
            return self._source.read_at(end - start, start)
        if not self._held_from <= start <= end <= self._held_from + len(self._held):
            self._hold(start, end)
        return self._held[start - self._held_from : end - self._held_from]

    def metadata(self) -> pq.FileMetaData:
        """Read only the footer. Arrow would read the last 64 KB, which includes columns."""
        self.seek(-8, io.SEEK_END)
        self.seek(-8 - int.from_bytes(self.read(4), "little"), io.SEEK_END)
        return pq.read_metadata(pa.BufferReader(self.read()))

    def close(self) -> None:
        if source := getattr(self, "_source", None):  # also called if opening failed
            source.close()
        super().close()

    def _hold(self, start: int, end: int) -> None:
        bounds = self._bounds
        spans = range(bisect_right(bounds, start) - 1, bisect_right(bounds, end - 1))
        first = bounds[spans.start]
        content = self._source.read_at(bounds[spans.stop] - first, first)
        for span in spans:
            part = memoryview(content)[bounds[span] - first : bounds[span + 1] - first]
            if zlib.crc32(part) != self._crcs[span]:
                raise StoreError.damaged(self._path)
        self._held, self._held_from = content, first
