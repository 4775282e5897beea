"""Arrays set aside in a temporary file that has no name, so that not even a kill leaves it."""

import os
import pickle
import tempfile
import weakref
from collections.abc import Callable
from functools import partial
from threading import Lock
from typing import Any, TypeVar

import numpy as np

Item = TypeVar("Item")


class Spill:
    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._end, self._turn = 0, Lock()
        weakref.finalize(self, self._file.close)

    def put(self, item: Item) -> Callable[[], Item]:
        """Returns what reads it back. Only its arrays leave memory."""
        buffers: list[pickle.PickleBuffer] = []
        shell, extents = pickle.dumps(item, 5, buffer_callback=buffers.append), []
        for content in (buffer.raw() for buffer in buffers):
            with self._turn:
                start, self._end = self._end, self._end + len(content)
            extents.append((start, len(content)))
            try:
                _whole(os.pwritev, self._file.fileno(), content, start)
            except OSError as error:
                folder = tempfile.gettempdir()
                remedy = "Set TMPDIR to a folder with more room, or raise --memory-limit"
                raise OSError(error.errno, f"{error.strerror} in {folder}. {remedy}.") from None
        return partial(self._get, shell, extents)

    def _get(self, shell: bytes, extents: list[tuple[int, int]]) -> Any:
        buffers = [np.empty(length, np.uint8).data for _, length in extents]
        for content, (start, _) in zip(buffers, extents, strict=True):
            _whole(os.preadv, self._file.fileno(), content, start)
        return pickle.loads(shell, buffers=buffers)


def _whole(transfer: Callable[..., int], descriptor: int, content: memoryview, start: int) -> None:
    """One call may move only some of the bytes."""
    while len(content):
        moved = transfer(descriptor, [content], start)
        content, start = content[moved:], start + moved
