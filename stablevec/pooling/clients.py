"""The clients of a shard that get a vector in one window, and those vectors a block at a time."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from stablevec.clock import Interval
from stablevec.compute import parallel
from stablevec.compute.arrays import positions
from stablevec.compute.grouping import count_marked, take
from stablevec.events.shards import Shard
from stablevec.pooling.method import Method


class Clients:
    """Those with a known page in the window, in the order of their ids, but for the `banned`."""

    def __init__(
        self, shard: Shard, method: Method, window: Interval, banned: pa.Array | None = None
    ) -> None:
        self._shard, self._method, self._window = shard, method, window
        self._row = positions(shard.pages, method.pages)
        inside = window.holds(shard["time"])
        covered = count_marked(shard.offsets, inside & take(self._row >= 0, shard["page"]))
        if banned:
            covered[positions(shard.clients, banned) >= 0] = 0
        self._chosen = covered > 0
        self._numbers = np.flatnonzero(self._chosen)
        self.ids = shard.clients.filter(self._chosen)
        self.events = count_marked(shard.offsets, inside)[self._chosen]  # in the window
        self.covered = covered[self._chosen]  # those of them whose page has a vector

    def embeddings(self, some: slice = slice(None)) -> np.ndarray:
        """The vectors of `some` of the clients."""
        if not len(numbers := self._numbers[some]):
            return np.empty((0, self._method.dim), np.float32)
        start, stop = numbers[0], numbers[-1] + 1
        events = self._shard.of_clients(self._chosen[start:stop], start).within(self._window)
        columns = events.columns | {"page": take(self._row, events["page"])}
        known = replace(events, pages=self._method.pages, columns=columns)
        return self._method.encode(known, self._window.until)

    def blocks(self, size: int) -> Iterator[tuple[slice, np.ndarray]]:
        """All the vectors, `size` at a time, computed side by side."""
        slices = [slice(start, start + size) for start in range(0, len(self.ids), size)]
        return zip(slices, parallel.stream(self.embeddings, slices), strict=True)
