"""The clients of a shard that get a vector in one window, and those vectors a block at a time."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from stablevec.clock import Interval
from stablevec.compute import parallel
from stablevec.compute.arrays import positions
from stablevec.compute.grouping import count_marked, take
from stablevec.events.shards import Shard
from stablevec.pooling.method import Method


class Clients(ABC):
    """Each field has a value for each client, in the order of their ids."""

    ids: pa.StringArray
    events: np.ndarray  # how many of their events count
    covered: np.ndarray  # how many of those have a page with a vector
    times: dict[str, np.ndarray]  # what a snapshot stores of their events' times, by column
    total: int  # the events that a snapshot's coverage is a share of

    @abstractmethod
    def embeddings(self, some: slice = slice(None)) -> np.ndarray:
        """The vectors of `some` of the clients."""

    def blocks(self, size: int) -> Iterator[tuple[slice, np.ndarray]]:
        """All the vectors, `size` at a time, computed side by side."""
        slices = [slice(start, start + size) for start in range(0, len(self.ids), size)]
        return zip(slices, parallel.stream(self.embeddings, slices), strict=True)


class Windowed(Clients):
    """The clients who have a known page in the window, except the `banned`."""

    def __init__(
        self, shard: Shard, method: Method, window: Interval, banned: pa.Array | None = None
    ) -> None:
        self._shard, self._method, self._window = shard, method, window
        known, inside = positions(shard.pages, method.pages) >= 0, window.holds(shard["time"])
        covered = count_marked(shard.offsets, inside & take(known, shard["page"]))
        if banned:
            covered[positions(shard.clients, banned) >= 0] = 0
        self._chosen = covered > 0
        self._numbers = np.flatnonzero(self._chosen)
        self.ids, self.times = shard.clients.filter(self._chosen), {}
        self.events = count_marked(shard.offsets, inside)[self._chosen]
        self.covered, self.total = covered[self._chosen], int(np.count_nonzero(inside))

    def embeddings(self, some: slice = slice(None)) -> np.ndarray:
        if not len(numbers := self._numbers[some]):
            return np.empty((0, self._method.dim), np.float32)
        start, stop = numbers[0], numbers[-1] + 1
        events = self._shard.slice(start, stop).of_clients(self._chosen[start:stop])
        events = events.within(self._window).numbered_by(self._method.pages)
        return self._method.encode(events, self._window.until)
