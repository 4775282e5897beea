"""What commits and readers ask of a file system."""

import hashlib
import io
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import numpy as np
import pyarrow as pa


class Status(NamedTuple):
    size: int
    modified: float  # seconds since 1970
    identity: object  # changes whenever the content may have changed


@dataclass(frozen=True)
class Location(ABC):
    """A file or folder. Each write is durable once it returns, and failures are OSErrors."""

    path: str
    readers: ClassVar[int] = 1  # how many small files are best read at once

    def __str__(self) -> str:
        return self.path

    def __truediv__(self, name: str) -> Self:
        return type(self)(f"{self.path.rstrip('/')}/{name}") if name else self

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def parent(self) -> Self:
        return type(self)(self.path.rpartition("/")[0] or "/")

    def file_system(self) -> object | None:
        """An fsspec file system, if DuckDB needs one to read here."""
        return None

    def sha256(self) -> str:
        with self.open() as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    @abstractmethod
    def status(self) -> Status | None:
        """None unless this is a file."""

    @abstractmethod
    def walk(self) -> dict[Self, Status]:
        """The files in this folder, at any depth."""

    @abstractmethod
    def names(self) -> set[str]:
        """The names of the files and folders directly in this folder."""

    @abstractmethod
    def matches(self) -> list[Self]:
        """This file or folder if it exists, else those that the path matches as a glob."""

    @abstractmethod
    def open(self) -> pa.NativeFile: ...

    @abstractmethod
    def read(self) -> bytes: ...

    @abstractmethod
    def view(self, start: int, length: int) -> np.ndarray:
        """A range of the file's bytes. On a disk they are mapped, not read."""

    @abstractmethod
    def create(self) -> AbstractContextManager[io.BufferedRandom]:
        """Open a new file to write and read back. No one else may use its name yet."""

    @abstractmethod
    def put(self, content: bytes, scratch: Self, replace: bool = False) -> bool:
        """Make the file appear whole. False if it exists and is not to be replaced.

        `scratch` is a folder for unfinished files.
        """

    @abstractmethod
    def copy_to(self, target: Self, replace: bool = False) -> None:
        """Make the file appear whole at `target` too. An existing one stays unless `replace`."""

    @abstractmethod
    def remove(self) -> None:
        """Delete the file, if it is there."""
