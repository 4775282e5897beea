"""S3 as the fsspec file system that DuckDB can read through, with no extension to download."""

import glob
import re
from datetime import datetime
from typing import Any

from fsspec import AbstractFileSystem

from stablevec import clock
from stablevec.filesystem.s3 import Reader, S3Location

ESCAPED = r"\[([\[*?])\]"


class S3Files(AbstractFileSystem):
    """For one query, during which no file is taken to change."""

    protocol, cachable = "s3", False

    def __init__(self) -> None:
        super().__init__()
        self._sizes: dict[S3Location, int] = {}

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        if (place := self._place(path)) not in self._sizes:
            if not (status := place.status()):
                raise FileNotFoundError(path)
            self._sizes[place] = status.size
        return {"name": path, "size": self._sizes[place], "type": "file"}

    def modified(self, path: str) -> datetime:
        return clock.EPOCH

    def glob(self, path: str, **_: Any) -> list[str]:
        if not glob.has_magic(re.sub(ESCAPED, "", path)):
            return [re.sub(ESCAPED, r"\1", path)]
        return sorted(map(str, self._place(path).matches()))

    def _open(self, path: str, *_: Any, **__: Any) -> Reader:
        return Reader(self._place(path), self.info(path)["size"], bytes)

    def _place(self, path: str) -> S3Location:
        return S3Location.of(self._strip_protocol(path))
