"""A window's traffic before anything is trained: how much each page has, and when."""

from dataclasses import dataclass
from functools import cached_property, partial, reduce
from operator import add
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stablevec import clock
from stablevec.compute.arrays import positions
from stablevec.compute.jit import kernel
from stablevec.events.shards import Shard, Shards
from stablevec.options import Admission
from stablevec.training.census import count_visits
from stablevec.training.screen import Screen

BINS = 256  # of equal length, into which the window is cut
TRICKLE = 0.01  # of its traffic, that a name may have outside its life, as from old bookmarks
SURPRISE = 4  # the log-likelihood from which a page's silence is no chance
MOST_PAGES = 1 << 18
BUSY_PAGES, MEDIAN_OF_SQUARES = 200, 0.455  # the latter, of a standard normal
RECENT_SHARE, RECENT_EVENTS = 0.1, 200


class Lives(NamedTuple):
    """By page. Time is the share of the window's events so far, so a closed day takes none."""

    start: np.ndarray  # 0 if the page was there when the window began
    end: np.ndarray  # 1 if it has not stopped
    first_rate: np.ndarray  # events for each unit of time, after its start
    last_rate: np.ndarray  # and before its end
    late_rate: np.ndarray  # and after it
    change: np.ndarray  # the logarithm of its rate in the second half of its life over the first


@dataclass(frozen=True)
class Survey:
    """The arrays are by page of the `shards`, in which the names of a renamed page are one."""

    shards: Shards
    events: np.ndarray
    clients: np.ndarray
    first_seen: np.ndarray  # microseconds
    stored: np.ndarray  # the page's row in the space, or -1
    rows: np.ndarray  # the pages that the space has or may name, the most visited first
    edges: np.ndarray  # of the bins, in microseconds

    @classmethod
    def of(cls, shards: Shards, until: int, admission: Admission, screen: Screen) -> Self:
        """Of the events before `until` that pass the `screen`."""
        shards = screen.events(shards).kept_if_free()
        events, clients, first_seen = total_visits(shards)
        stored = positions(shards.pages, screen.stored)
        wanted = screen.named(shards.pages, clients, admission) | (stored >= 0) & (events > 0)
        keys = pa.table({"events": -events, "page": shards.pages})
        ranked = pc.sort_indices(keys, [("events", "ascending"), ("page", "ascending")]).to_numpy()
        rows = ranked[wanted[ranked]][:MOST_PAGES].astype(np.int64)
        start = first_seen.min(initial=until)
        edges = start + ((until - start) // BINS + 1) * np.arange(BINS + 1)
        return cls(shards, events, clients, first_seen, stored, rows, edges)

    @cached_property
    def counts(self) -> np.ndarray:
        """The events in each bin: for each of the `rows`, and last for all other pages."""
        number = np.full(len(self.events), len(self.rows), np.int32)
        number[self.rows] = np.arange(len(self.rows))
        size, start, width = len(self.rows) + 1, self.edges[0], self.edges[1] - self.edges[0]

        def count(shard: Shard) -> np.ndarray:
            return _count_bins(shard["page"], shard["time"], number, size, start, width)

        return reduce(add, self.shards.parts.map(count))

    @cached_property
    def elapsed(self) -> np.ndarray:
        """The share of all events before each edge."""
        return np.append(0, np.cumsum(self.counts.sum(0))) / max(self.events.sum(), 1)

    def time_of(self, elapsed: np.ndarray | float) -> np.ndarray:
        """The last edge by which no more than this share of the events has passed."""
        return self.edges[np.searchsorted(self.elapsed, np.maximum(elapsed, 0), "right") - 1]

    def recent(self, last_run: clock.Interval) -> np.ndarray:
        """Each page's events in the window's last tenth, or since the last run if that is less."""
        since = max(int(self.time_of(1 - RECENT_SHARE)), clock.micros(last_run.until))
        least = RECENT_EVENTS / max(self.events.sum(), 1)
        return events_since(self.shards, min(since, int(self.time_of(1 - least))))

    @cached_property
    def lives(self) -> Lives:
        """Of the `rows`."""
        before = np.pad(np.cumsum(self.counts[:-1], 1, np.float32), [(0, 0), (1, 0)])
        after, elapsed = before[:, -1:] - before, self.elapsed
        start = BINS - _last_edge(after[:, ::-1], 1 - elapsed[::-1])
        end = np.maximum(_last_edge(before, elapsed), start + 1).clip(max=BINS)

        def rate(low: np.ndarray, high: np.ndarray) -> np.ndarray:
            low, high, every = np.maximum(low, start), np.minimum(high, end), np.arange(len(low))
            events = before[every, high] - before[every, low]
            return (events + 0.5) / np.maximum(elapsed[high] - elapsed[low], 1 / BINS)

        # Traffic changes with the seasons, so only that near the change of names is compared.
        first = rate(start, np.searchsorted(elapsed, elapsed[start] + 0.25))
        last = rate(np.searchsorted(elapsed, elapsed[end] - 0.25), end)
        late = after[np.arange(len(end)), end] / np.maximum(1 - elapsed[end], 1 / BINS)
        middle = np.searchsorted(elapsed, (elapsed[start] + elapsed[end]) / 2).clip(start, end)
        change = np.log(rate(middle, end) / rate(start, middle))
        return Lives(elapsed[start], elapsed[end], first, last, late, change)

    @cached_property
    def volatility(self) -> float:
        """The variance of the logarithm of a busy page's traffic over time."""
        return float(np.median(np.square(self.lives.change[:BUSY_PAGES])) / MEDIAN_OF_SQUARES)

    @cached_property
    def newcomers(self) -> np.ndarray:
        """Whether each of the `rows` lacks a vector, and started within the window."""
        return (self.stored[self.rows] < 0) & (self.lives.start > 0)

    @property
    def elapsed_at_arrival(self) -> float:
        return self.elapsed[np.searchsorted(self.edges, self.arrival)]

    @cached_property
    def arrival(self) -> int:
        """The time by which the `newcomers` with half of their events had started."""
        starts, events = self.lives.start[self.newcomers], self.events[self.rows][self.newcomers]
        if not len(starts):
            return int(self.edges[0])
        return int(self.time_of(np.quantile(starts, 0.5, weights=events, method="inverted_cdf")))


def total_visits(shards: Shards) -> tuple[np.ndarray, ...]:
    """Each page's events, its distinct clients, and the time of its first event."""

    def combined(one: tuple[np.ndarray, ...], other: tuple[np.ndarray, ...]) -> tuple:
        return one[0] + other[0], one[1] + other[1], np.minimum(one[2], other[2])

    return reduce(combined, shards.parts.map(count_visits))


def events_since(shards: Shards, start: int) -> np.ndarray:
    """Each page's events from a time on."""
    return reduce(add, shards.parts.map(partial(_events_since, start)))


def _events_since(start: int, shard: Shard) -> np.ndarray:
    return np.bincount(shard["page"][shard["time"] >= start], minlength=len(shard.pages))


def _last_edge(before: np.ndarray, elapsed: np.ndarray) -> np.ndarray:
    """The edge after which each page most likely has only a trickle left; the last if none."""
    total = before[:, -1:]
    exposure = (elapsed + TRICKLE * (1 - elapsed)).astype(np.float32)
    likelihood = (total - before) * float(np.log(TRICKLE)) - total * np.log(exposure)
    return np.where(likelihood.max(1) > SURPRISE, likelihood.argmax(1), BINS)


@kernel
def _count_bins(
    page: np.ndarray, time: np.ndarray, number: np.ndarray, rows: int, start: int, width: int
) -> np.ndarray:
    counts, cells = np.zeros(rows * BINS, np.int32), np.empty(1024, np.uint32)
    for first in range(0, len(page), len(cells)):
        # The cells are found in a loop of their own, so that the cache misses overlap.
        size = min(len(cells), len(page) - first)
        for at in range(size):
            step = np.uint64(time[first + at] - start) // np.uint64(width)
            cells[at] = number[page[first + at]] * BINS + np.int64(step)
        for at in range(size):
            counts[cells[at]] += 1
    return counts.reshape(rows, BINS)
