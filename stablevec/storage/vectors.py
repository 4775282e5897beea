"""Reading some rows of a pages or clients file without decoding its vectors.

Each row group's embeddings are one uncompressed, plainly encoded Parquet page. By the format's
layout of a page (header, levels, values), the floats are then the last bytes of the column chunk.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from stablevec.errors import StoreError
from stablevec.filesystem import Location
from stablevec.results import PageRun, Snapshot
from stablevec.storage.checked import CheckedFile, verify
from stablevec.storage.history import Entry, History
from stablevec.storage.manifest import DataFile
from stablevec.storage.schemas import ROW_GROUP, checksums


@dataclass(frozen=True)
class VectorFile:
    """One version's new pages, or one snapshot. Null rows come last, in groups of their own."""

    path: Location
    file: DataFile
    key: str
    live: int
    dim: int
    time: datetime  # the event time of the live rows

    @classmethod
    def of(cls, history: History, entry: Entry[PageRun] | Entry[Snapshot], table: str = "") -> Self:
        """A run's file. `table` can pick a revert's null rows, or a snapshot's settled profiles."""
        run, commit = entry.run, entry.commit
        table = table or ("clients" if isinstance(run, Snapshot) else "pages")
        file = commit.files[table]
        live = run.clients if isinstance(run, Snapshot) else 0 if run.withdraws else file.rows
        return cls(
            path=history.layout.file(commit, table),
            file=file,
            key="page" if table == "pages" else "client_id",
            live=file.rows if table == "settled" else live,
            dim=run.dim if isinstance(run, Snapshot) else history.dim(),
            time=run.as_of if isinstance(run, Snapshot) else run.effective_at,
        )

    @property
    def groups(self) -> range:
        """The row groups with live rows."""
        return range(-(-self.live // ROW_GROUP))

    def verify(self) -> None:
        verify(self.path, self.file)

    def key_range(self, group: int) -> tuple[str, str] | None:
        statistics = self._chunk(group, self.key).statistics
        return (statistics.min, statistics.max) if statistics and statistics.has_min_max else None

    def rows(self, group: int, columns: Sequence[str]) -> pa.Table:
        """Some of a row group's small columns."""
        return self._read([group], columns)

    def null_rows(self, columns: Sequence[str]) -> pa.Table:
        return self._read(range(len(self.groups), self._metadata.num_row_groups), columns)

    def embeddings(self, group: int) -> np.ndarray:
        """A row group's live vectors as (rows, 4 * dim) bytes, mapped until it is dropped."""
        chunk = self._chunk(group, "embedding.list.element")
        shape = (min(self.live - group * ROW_GROUP, ROW_GROUP), 4 * self.dim)
        start = chunk.data_page_offset + chunk.total_compressed_size - shape[0] * shape[1]
        return self.path.view(start, shape[0] * shape[1]).reshape(shape)

    def check(self, vectors: np.ndarray, expected: np.ndarray) -> None:
        """Raise an error if mapped vectors do not match their rows' `checksum` column."""
        if (checksums(vectors) != expected).any():
            raise StoreError.damaged(self.path)

    @cached_property
    def _metadata(self) -> pq.FileMetaData:
        with CheckedFile(self.path, self.file) as source:
            return source.metadata()

    def _chunk(self, group: int, column: str) -> pq.ColumnChunkMetaData:
        paths = [each.path for each in self._metadata.schema]
        return self._metadata.row_group(group).column(paths.index(column))

    def _read(self, groups: Sequence[int], columns: Sequence[str]) -> pa.Table:
        with CheckedFile(self.path, self.file) as source:
            file = pq.ParquetFile(source, metadata=self._metadata, pre_buffer=False)
            return file.read_row_groups(groups, columns, use_threads=False)
