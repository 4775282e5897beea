"""Finding the snapshot that is served at a time, and reading all its vectors in bounded memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stablevec import clock
from stablevec.compute import parallel
from stablevec.errors import InputError
from stablevec.results import Snapshot
from stablevec.storage.history import Entry, History
from stablevec.storage.in_effect import in_effect_at
from stablevec.storage.schemas import ROW_GROUP
from stablevec.storage.vectors import VectorFile

BLOCK_VALUES = 1 << 17  # that are worked on at once, which is few enough to stay in the cache
SAMPLE_VALUES = 1 << 23  # that a sample may hold


def served(history: History, pooling: str, moment: datetime) -> Entry[Snapshot]:
    """The snapshot of `pooling` that answers at `moment`. If none does, the error says why."""
    dates = [run.as_of for run, _ in history.snapshots(pooling) if run.as_of <= moment]
    if not dates:
        raise InputError(
            f'{history.space} has no "{pooling}" snapshot by {clock.show(moment)} '
            f"(poolings: {', '.join(history.poolings) or 'none'})."
        )
    entries = in_effect_at(history, pooling, moment)
    if not entries or entries[0].run.pruned:
        fate = "was pruned" if entries else "is built on reverted pages. Pool as of now"
        raise InputError(f'The "{pooling}" snapshot as of {clock.show(dates[-1])} {fate}.')
    return entries[0]


@dataclass(frozen=True)
class ClientVectors:
    """A snapshot's vectors, each checked as it is read. Its rows are numbered in id order."""

    file: VectorFile
    seed: int  # of samples

    @classmethod
    def of(cls, history: History, snapshot: Entry[Snapshot]) -> Self:
        return cls(VectorFile.of(history, snapshot), history.trained.training.seed)

    def __len__(self) -> int:
        return self.file.live

    def rows_of(self, ids: pa.StringArray) -> np.ndarray:
        """The rows of those of the distinct `ids` that the snapshot has, in ascending order."""
        ids = ids.sort()

        def find(group: int) -> np.ndarray:
            stored = self.file.rows(group, ["client_id"])["client_id"].combine_chunks()
            start = pc.search_sorted(ids, stored[0]).as_py()
            stop = pc.search_sorted(ids, stored[-1], side="right").as_py()
            places = pc.search_sorted(stored, ids[start:stop])
            found = places.filter(pc.equal(stored.take(places), ids[start:stop]))
            return group * ROW_GROUP + found.to_numpy().astype(np.int64)

        return np.concatenate([np.empty(0, np.int64), *parallel.stream(find, self.file.groups)])

    def columns(self, rows: np.ndarray, names: list[str]) -> pa.Table:
        """Some small columns of ascending `rows`, of which there is at least one."""
        parts = (self.file.rows(group, names).take(own) for group, own in _by_group(rows))
        return pa.concat_tables(parts)

    def take(self, rows: np.ndarray) -> np.ndarray:
        """The vectors in ascending `rows`, as (rows, dim)."""

        def read(part: tuple[int, np.ndarray]) -> np.ndarray:
            group, own = part
            return self._checked(self.file.embeddings(group)[own], self._checksums(group)[own])

        none = np.empty((0, self.file.dim), np.float32)
        return np.concatenate([none, *parallel.stream(read, _by_group(rows))])

    def sample(self, most: int, among: np.ndarray | None = None) -> np.ndarray:
        """Up to `most` random vectors, fewer if they are long. `among` limits the rows."""
        count = len(self) if among is None else len(among)
        size = min(count, most, SAMPLE_VALUES // self.file.dim)
        chosen = np.sort(np.random.default_rng(self.seed).choice(count, size, replace=False))
        return self.take(chosen if among is None else among[chosen])

    def scan(self, work: Callable[[np.ndarray], np.ndarray]) -> Iterator[np.ndarray]:
        """For each row group, a value for each client. `work` gives the values of some vectors."""
        step = BLOCK_VALUES // self.file.dim

        def read(group: int) -> np.ndarray:
            raw, checksums = self.file.embeddings(group), self._checksums(group)
            blocks = (slice(start, start + step) for start in range(0, len(raw), step))
            # The copy aligns the floats, which may start at any byte of the file.
            return np.concatenate(
                [work(self._checked(raw[b].copy(), checksums[b])) for b in blocks]
            )

        return parallel.stream(read, self.file.groups)

    def _checksums(self, group: int) -> np.ndarray:
        return self.file.rows(group, ["checksum"])["checksum"].to_numpy()

    def _checked(self, raw: np.ndarray, checksums: np.ndarray) -> np.ndarray:
        self.file.check(raw, checksums)
        return raw.view(np.float32)


def _by_group(rows: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each row group that has some of the ascending `rows`, and their places in it."""
    groups, starts = np.unique(rows // ROW_GROUP, return_index=True)
    return zip(groups.tolist(), np.split(rows % ROW_GROUP, starts)[1:], strict=True)
