"""The evidence about pending pages, which outlives the raw events that gave it.

A backlog has a row for each event on a page that has too few: its day, and the pages near it in
its session. It names no client, and no page whose name the store may not hold.
"""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from stablevec import clock
from stablevec.compute.arrays import positions
from stablevec.compute.parts import Parts
from stablevec.events.shards import Shard

MOST_ROWS = 200_000  # that one window adds; the most visited pages come first
NO_BACKLOG = pa.schema(
    {
        "page": pa.string(),
        "day": pa.timestamp("us", "UTC"),
        "clients": pa.int64(),  # the most that the page had in one window
        "neighbours": pa.list_(pa.string()),
    }
).empty_table()


def backlog_of(
    sessions: Parts[Shard],
    waiting: np.ndarray,
    named: np.ndarray,
    clients: np.ndarray,
    context: int,
) -> pa.Table:
    """The rows for the pages that are `waiting`. `named` and `clients` are by page."""
    if not len(waiting):
        return NO_BACKLOG
    rows = partial(
        _rows,
        waiting=np.isin(np.arange(len(named)), waiting),
        named=named,
        clients=clients,
        context=context,
    )
    return pa.concat_tables(sessions.map(rows))


def _rows(
    shard: Shard, waiting: np.ndarray, named: np.ndarray, clients: np.ndarray, context: int
) -> pa.Table:
    page, starts = shard["page"], np.append(np.flatnonzero(shard["opens"]), len(shard))
    own = np.flatnonzero(waiting[page])[:, None]
    session = np.searchsorted(starts, own, "right")
    near = own + np.arange(-context, context + 1)
    others = page.take(near, mode="clip")
    kept = (near >= starts[session - 1]) & (near < starts[session]) & named[others]
    kept &= others != page[own]
    offsets = np.append(0, np.cumsum(kept.sum(1))).astype(np.int32)
    columns = [
        shard.pages.take(page[own[:, 0]]),
        shard["time"][own[:, 0]] // clock.DAY * clock.DAY,
        clients[page[own[:, 0]]],
        pa.ListArray.from_arrays(offsets, shard.pages.take(others[kept])),
    ]
    return pa.table(columns, schema=NO_BACKLOG.schema)


@dataclass(frozen=True)
class Backlog:
    """Rows from before a window, for those of its `pages` that have events in it too."""

    rows: pa.Table
    pages: pa.StringArray
    present: np.ndarray

    @cached_property
    def _page(self) -> np.ndarray:
        """Each row's place in `pages`, or one past the last."""
        found = positions(self.rows["page"].combine_chunks(), self.pages)
        return np.where(np.append(self.present, False)[found], found, len(self.pages))

    @property
    def events(self) -> np.ndarray:
        return np.bincount(self._page, minlength=len(self.pages) + 1)[:-1]

    def combined(self, combine: np.ufunc, column: str, values: np.ndarray) -> np.ndarray:
        """`values`, one for each page, each combined with those of its rows in `column`."""
        values = np.append(values, 0)
        combine.at(values, self._page, self.rows[column].cast(pa.int64()).to_numpy())
        return values[:-1]

    def added_to(self, pairs: csr_array, vocabulary: np.ndarray, context: int) -> csr_array:
        """The `pairs` of a `vocabulary` with those of the rows, each at the mean weight."""
        neighbours = self.rows["neighbours"].combine_chunks()
        number = np.full(len(self.pages) + 1, -1)
        number[vocabulary] = np.arange(len(vocabulary))
        one = number[self._page[pc.list_parent_indices(neighbours).to_numpy()]]
        other = number[positions(neighbours.flatten(), self.pages)]
        if not (both := (one >= 0) & (other >= 0)).any():
            return pairs
        weights = np.full(both.sum(), (context + 2) // 2, pairs.dtype)
        more = csr_array(
            (weights, (one[both].astype(np.int32), other[both].astype(np.int32))), pairs.shape
        )
        return pairs + more.maximum(more.T)  # two waiting pages each list the other
