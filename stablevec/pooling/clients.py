"""Client vectors for any window of a log, made a block at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import partial

import numpy as np
import pyarrow as pa

from stablevec import clock
from stablevec.compute import parallel
from stablevec.compute.arrays import positions
from stablevec.compute.jit import kernel
from stablevec.compute.strings import sorted_order
from stablevec.events.batch import Batch
from stablevec.events.sessions import group_rows, make_sessions, take
from stablevec.options import Pooling
from stablevec.pooling.dwell import time_spent
from stablevec.pooling.methods import METHODS

RUN = 256


@dataclass(frozen=True)
class Terms:
    """One version's pages as a recipe adds them up."""

    pages: pa.StringArray
    values: np.ndarray
    blocks: np.ndarray
    dim: int

    @classmethod
    def of(
        cls, recipe: Pooling, pages: pa.StringArray, vectors: np.ndarray, centres: np.ndarray
    ) -> "Terms":
        values, blocks = METHODS[recipe.method].terms(vectors, centres)
        return cls(pages, np.array(values, np.float32), blocks, max(centres.size, vectors.shape[1]))


@dataclass(frozen=True)
class Clients:
    """The clients with at least one known page, in the order of their ids."""

    ids: pa.StringArray
    events: np.ndarray  # all their events in the window
    covered: np.ndarray  # those whose page has a vector
    embeddings: Callable[[slice], np.ndarray]  # computes those of some of the clients

    def blocks(self, size: int) -> Iterator[tuple[slice, np.ndarray]]:
        rows = [slice(start, start + size) for start in range(0, len(self.ids), size)]
        return zip(rows, parallel.stream(self.embeddings, rows), strict=True)


class Visits:
    """A log's events, arranged once by client, from which each window is then pooled."""

    def __init__(
        self, events: Batch, recipe: Pooling, session_gap: str, one_window: bool = False
    ) -> None:
        """If all the events lie in the `one_window` that will be asked for, times may be spared."""
        self.ids, self._pages = events.clients, events.pages
        self._recipe, self._method = recipe, METHODS[recipe.method]
        self._opens = np.empty(0, bool)

        def arrange() -> tuple[np.ndarray, np.ndarray]:
            if not self._method.timed:
                return group_rows(events.client, len(events.clients))
            sessions = make_sessions(events, session_gap)
            self._opens = sessions.opens
            return sessions.offsets, sessions.rows

        (self._offsets, rows), self._by_id = parallel.together(
            arrange, partial(sorted_order, events.clients), work=len(events.time)
        )
        time = events.time[:0] if one_window and not self._method.timed else events.time
        columns = (time, events.page, events.dwell)
        self._time, self._page, self._dwell = parallel.together(
            *(partial(take, column, rows) for column in columns), work=len(events.time)
        )

    def pool(
        self, terms: Terms, since: datetime, until: datetime, banned: pa.Array | None = None
    ) -> Clients:
        window = clock.micros(since), clock.micros(until)
        rows = positions(self._pages, terms.pages)
        events = (self._offsets, self._page, self._time, rows.astype(np.int64), *window)
        seconds = np.empty(len(self._opens))
        if self._recipe.max_dwell:
            cap = clock.span(self._recipe.max_dwell).total_seconds()
            time_spent(self._time, self._opens, self._dwell, *window, cap, seconds)
        counts = _count(*events)
        if banned:
            counts[positions(self.ids, banned) >= 0] = 0
        kept = self._by_id[counts[self._by_id, 1] > 0]

        # A tuple's length is compiled in as a constant, which unrolls the sums of short vectors.
        width = (0,) * (terms.values.shape[1] if terms.values.shape[1] <= 128 else 1)

        def embeddings(some: slice) -> np.ndarray:
            out = np.empty((len(kept[some]), terms.dim), np.float32)
            _sum(
                kept[some],
                *events,
                seconds,
                terms.values,
                terms.blocks,
                self._method.unit,
                out,
                width,
            )
            return out

        return Clients(self.ids.take(kept), counts[kept, 0], counts[kept, 1], embeddings)


@kernel
def _count(
    offsets: np.ndarray, page: np.ndarray, time: np.ndarray, row: np.ndarray, since: int, until: int
) -> np.ndarray:
    """Each client's events in the window, and those of them on a known page."""
    counts = np.zeros((len(offsets) - 1, 2), np.int64)
    for client in range(len(counts)):
        inside = known = 0
        for at in range(offsets[client], offsets[client + 1]):
            counted = len(time) == 0 or (time[at] >= since) & (time[at] < until)
            inside += counted
            known += counted & (row[page[at]] >= 0)
        counts[client, 0], counts[client, 1] = inside, known
    return counts


@kernel
def _sum(
    clients: np.ndarray,
    offsets: np.ndarray,
    page: np.ndarray,
    time: np.ndarray,
    row: np.ndarray,
    since: int,
    until: int,
    seconds: np.ndarray,
    values: np.ndarray,
    blocks: np.ndarray,
    unit: bool,
    out: np.ndarray,
    width: tuple[int, ...],
) -> None:
    """Sums are float64, which has 29 bits to spare: the events' order does not show."""
    dim = len(width) if len(width) > 1 else values.shape[1]
    sums = np.zeros((out.shape[1] // dim, dim))
    flat, rows, weights = sums.ravel(), np.empty(RUN, np.uint32), np.ones(RUN)
    for number, client in enumerate(clients):
        total = 0.0
        for first in range(offsets[client], offsets[client + 1], RUN):
            # Chosen first, without branches, so that the cache misses of the sums overlap.
            count = 0
            for at in range(first, min(first + RUN, offsets[client + 1])):
                rows[count] = known = row[np.uint32(page[at])]
                if len(seconds):
                    weights[count] = seconds[at]
                count += (known >= 0) & (len(time) == 0 or (time[at] >= since) & (time[at] < until))
            fours = count - count % 4 if len(sums) == 1 else 0  # which spare loads and stores
            for at in range(0, fours, 4):
                a, b, c, d = rows[at], rows[at + 1], rows[at + 2], rows[at + 3]
                p, q, r, s = weights[at], weights[at + 1], weights[at + 2], weights[at + 3]
                for k in range(dim):
                    flat[k] += (
                        p * values[a, k] + q * values[b, k] + r * values[c, k] + s * values[d, k]
                    )
                total += p + q + r + s
            for at in range(fours, count):
                vector, weight = rows[at], weights[at]
                block = np.uint64(blocks[vector]) if len(sums) > 1 else np.uint64(0)
                for k in range(dim):
                    sums[block, k] += weight * values[vector, k]
                total += weight
        if unit:
            total = 1e-300
            for k in range(len(flat)):
                total += flat[k] * flat[k]
            total = np.sqrt(total)
        for k in range(len(flat)):
            out[number, k], flat[k] = flat[k] / total, 0
