"""A store's files as DuckDB gets them: no byte reaches it unchecked."""

import glob
import io
import os
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import partial

from fsspec import AbstractFileSystem

from stablevec import clock
from stablevec.errors import StoreError
from stablevec.filesystem import Location
from stablevec.storage.checked import SMALL_FILE, CheckedFile, verify_once
from stablevec.storage.layout import Layout, table_of
from stablevec.storage.manifest import Commit, DataFile
from stablevec.storage.scaffold import empty_file
from stablevec.storage.schemas import SCHEMAS


class CheckedFiles(AbstractFileSystem):
    """A file system for one query. `names` has what DuckDB should read for each table."""

    protocol, cachable = "stablevec", False

    def __init__(self, layout: Layout, commits: list[Commit]) -> None:
        super().__init__()
        self._served: dict[str, tuple[int, Callable[[], io.IOBase]]] = {}
        # DuckDB takes a table's columns from its first file, which must never be damaged.
        self.names = {
            table: [self._serve(len(empty_file(table)), partial(io.BytesIO, empty_file(table)))]
            for table in SCHEMAS
        }
        for commit in commits:
            for key, file in commit.files.items():
                if table_of(key) in SCHEMAS:
                    self.names[table_of(key)].append(self._name(layout.file(commit, key), file))

    def glob(self, path: str) -> list[str]:
        return [path]

    def size(self, path: str) -> int:
        return self._served[path][0]

    def modified(self, path: str) -> datetime:
        return clock.EPOCH

    def open(self, path: str, mode: str) -> io.IOBase:
        return self._served[path][1]()

    def _name(self, path: Location, file: DataFile) -> str:
        if file.bytes <= SMALL_FILE and isinstance(path, os.PathLike):
            with suppress(StoreError):  # damage stops only a query that reads it
                verify_once(path, file)
                return glob.escape(str(path))
        return self._serve(file.bytes, partial(CheckedFile, path, file))

    def _serve(self, size: int, opener: Callable[[], io.IOBase]) -> str:
        self._served[name := f"{self.protocol}://{len(self._served)}"] = size, opener
        return name
