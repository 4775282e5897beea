"""What commits and readers ask of a file system."""

import hashlib
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, BinaryIO, ClassVar, NamedTuple, Self

import numpy as np
import pyarrow as pa


class Status(NamedTuple):
    size: int
    modified: float  # seconds since 1970
    identity: object  # differs once the content may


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

    def file_system(self) -> Any:
        """An fsspec file system, if DuckDB needs one to read here."""
        return None

    def sha256(self) -> str:
        digest = hashlib.sha256()
        with self.open() as file:
            while block := file.read_buffer(1 << 23):
                digest.update(block)
        return digest.hexdigest()

    @abstractmethod
    def status(self) -> Status | None:
        """None unless this is a file."""

    @abstractmethod
    def walk(self) -> dict[Self, Status]:
        """The files in this folder, at any depth."""

    @abstractmethod
    def names(self) -> set[str]:
        """Of the files and folders directly in this folder."""

    @abstractmethod
    def matches(self) -> list[Self]:
        """The files and folders that this names, as it stands or else as a glob."""

    @abstractmethod
    def open(self) -> pa.NativeFile: ...

    @abstractmethod
    def read(self) -> bytes: ...

    @abstractmethod
    def view(self, start: int, length: int) -> np.ndarray:
        """Some of the bytes, read as late as possible."""

    @abstractmethod
    def create(self) -> AbstractContextManager[BinaryIO]:
        """Write a file under a name that no one else uses or reads yet."""

    @abstractmethod
    def put(self, content: bytes, scratch: Self, replace: bool = False) -> bool:
        """Make the file appear whole. False if it exists and is not to be replaced.

        `scratch` is a folder for unfinished files.
        """

    @abstractmethod
    def copy_to(self, target: Self, replace: bool = False) -> None:
        """Give a finished file a second name, all at once. One that exists may be kept."""

    @abstractmethod
    def remove(self) -> None:
        """Delete the file, if it is there."""
