"""Arrays set aside in a temporary file that has no name, so that not even a kill leaves it."""

import os
import pickle
import tempfile
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from threading import Lock
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

Item = TypeVar("Item")


def give_back() -> None:
    """Return freed memory to the system. Allocators keep it, and it counts against the limit."""
    for pool in (pa.default_memory_pool(), pa.system_memory_pool()):
        pool.release_unused()


def roomy_matrix(rows: int, columns: int, most_bytes: float) -> np.ndarray:
    """An unfilled float32 matrix, which lies in such a file if it is larger than `most_bytes`."""
    if (size := 4 * rows * columns) <= most_bytes:
        return np.empty((rows, columns), np.float32)
    with tempfile.TemporaryFile() as file:
        os.posix_fallocate(file.fileno(), 0, size)  # a full disk would otherwise end the process
        return np.memmap(file, np.float32, "r+", shape=(rows, columns))


class Spill:
    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._end, self._turn = 0, Lock()
        weakref.finalize(self, self._file.close)

    def put(self, item: Item) -> Callable[[], Item]:
        """Write to the file, and return a function that reads it back."""
        get = self.put_row([item])

        def load() -> Item:
            give_back()
            return get(0)

        return load

    def put_row(self, items: Sequence[Item]) -> Callable[[int], Item]:
        """Write several, and return a function that reads one back. Their offsets are on disk."""
        shells = []
        for item in items:
            buffers: list[pickle.PickleBuffer] = []
            shell = pickle.dumps(item, 5, buffer_callback=buffers.append)
            extents = [self._write(buffer.raw()) for buffer in buffers]
            shells.append(self._write(memoryview(pickle.dumps((shell, extents)))))
        return partial(self._get, self._write(np.array(shells, np.int64).data.cast("B"))[0])

    def _get(self, index: int, number: int) -> Any:
        extent = np.frombuffer(self._read(index + 16 * number, 16), np.int64)
        shell, extents = pickle.loads(self._read(*extent.tolist()))
        return pickle.loads(shell, buffers=[self._read(*extent) for extent in extents])

    def _write(self, content: memoryview) -> tuple[int, int]:
        with self._turn:
            start, self._end = self._end, self._end + len(content)
        try:
            self._transfer(os.pwritev, content, start)
        except OSError as error:
            remedy = "Set TMPDIR to a folder with more room, or raise `memory_limit`"
            where = f"{error.strerror} in {tempfile.gettempdir()}"
            raise OSError(error.errno, f"{where}. {remedy}.") from None
        return start, len(content)

    def _read(self, start: int, length: int) -> memoryview:
        self._transfer(os.preadv, content := np.empty(length, np.uint8).data, start)
        return content

    def _transfer(self, call: Callable[..., int], content: memoryview, start: int) -> None:
        """Read or write all the bytes, since one system call may move only some."""
        while len(content):
            moved = call(self._file.fileno(), [content], start)
            content, start = content[moved:], start + moved
