"""A POSIX file system: a file appears by hard link or rename, once it is synced."""

import glob
import io
import os
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa

from stablevec.filesystem.location import Location, Status


class DiskLocation(Location):
    def __fspath__(self) -> str:
        return self.path

    def status(self) -> Status | None:
        try:
            found = os.stat(self.path)  # noqa: PTH116 - pathlib would triple the time of a listing
        except (FileNotFoundError, NotADirectoryError):
            return None
        identity = found.st_dev, found.st_ino, found.st_ctime_ns
        return (
            None if stat.S_ISDIR(found.st_mode) else Status(found.st_size, found.st_mtime, identity)
        )

    def walk(self) -> dict[Self, Status]:
        def refuse(error: OSError) -> None:
            if not isinstance(error, FileNotFoundError | NotADirectoryError):
                raise error

        tree = os.walk(self.path, onerror=refuse, followlinks=True)
        files = (type(self)(f"{folder}/{name}") for folder, _, names in tree for name in names)
        return {file: status for file in files if (status := file.status())}

    def names(self) -> set[str]:
        return {path.name for path in Path(self).iterdir()} if Path(self).is_dir() else set()

    def matches(self) -> list[Self]:
        if Path(self).exists():
            return [self]
        return [type(self)(path) for path in glob.glob(self.path, recursive=True)]  # noqa: PTH207

    def open(self) -> pa.NativeFile:
        return pa.OSFile(self.path)

    def read(self) -> bytes:
        return Path(self).read_bytes()

    def view(self, start: int, length: int) -> np.ndarray:
        return np.asarray(np.memmap(self.path, np.uint8, "r", start, length))

    @contextmanager
    def create(self) -> Iterator[io.BufferedRandom]:
        self.parent.make_folder()
        with Path(self).open("x+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        self.parent.sync()

    def put(self, content: bytes, scratch: Self, replace: bool = False) -> bool:
        temporary = scratch / f"{uuid.uuid4().hex}.tmp"
        try:
            with temporary.create() as file:
                file.write(content)
            return temporary._link(self, replace)
        finally:
            Path(temporary).unlink(missing_ok=True)

    def copy_to(self, target: Self, replace: bool = False) -> None:
        self._link(target, replace)

    def remove(self) -> None:
        with suppress(FileNotFoundError):
            Path(self).unlink()
            self.parent.sync()

    def make_folder(self) -> None:
        if not Path(self).is_dir():
            self.parent.make_folder()
            Path(self).mkdir(exist_ok=True)
            self.parent.sync()

    def sync(self) -> None:
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

    def _link(self, target: Self, replace: bool) -> bool:
        target.parent.make_folder()
        if replace:
            temporary = Path(f"{self}.{uuid.uuid4().hex}.tmp")
            try:
                os.link(self, temporary)
                temporary.replace(target)
            finally:
                temporary.unlink(missing_ok=True)
        else:
            try:
                os.link(self, target)
            except FileExistsError:
                return False
        target.parent.sync()
        return True
