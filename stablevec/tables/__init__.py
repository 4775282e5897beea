"""Any file, folder or table as Arrow batches. Nothing here knows what an event is."""

import os
from collections.abc import Iterable
from typing import Protocol, runtime_checkable


class ArrowStream(Protocol):
    """An Arrow table or reader, or a DataFrame of pandas or Polars."""

    def __arrow_c_stream__(self, requested_schema: None = None) -> object: ...


@runtime_checkable
class DataFrame(Protocol):
    """A DataFrame that may have no Arrow stream, such as Spark's."""

    @property
    def columns(self) -> Iterable[object]: ...


FilePath = str | os.PathLike[str]
Source = FilePath | Iterable[FilePath] | ArrowStream | DataFrame
