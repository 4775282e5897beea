"""Vectors of clients at instants of their own, as a snapshot at each instant would hold them."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from stablevec.compute.grouping import count_marked
from stablevec.compute.jit import kernel, read_only
from stablevec.events.shards import Shard
from stablevec.pooling.carried import ranges, since_lapse
from stablevec.pooling.method import Method
from stablevec.pooling.profile import NEVER, Past, Profile, first_and_last

RADIX = 16  # of the numbers by which `_rounds` orders one client's profiles
MOST_ASKS = 1 << 13  # in one block
MOST_COPIES = 1 << 21  # of events, in one block of windows


class Asks(NamedTuple):
    """Requests, each for one client's vector at one time, sorted by client and then by time."""

    clients: np.ndarray  # the same number for the same client
    starts: np.ndarray  # where that client's events start in the shard
    stops: np.ndarray  # and where they end
    times: np.ndarray

    def take(self, some: slice | np.ndarray) -> Self:
        return type(self)(*(each[some] for each in self))

    def rows_at(self, events: Shard, times: np.ndarray) -> np.ndarray:
        """The row of each client's first event from a time on. The events are in time order."""
        return _search(read_only(events["time"]), self.starts, self.stops, times)


class Found(NamedTuple):
    present: np.ndarray  # for each ask, whether the client has a vector then
    vectors: np.ndarray  # a row for each ask, which means nothing where it has none


def blocks_of(asks: Asks, method: Method) -> Iterator[slice]:
    """Runs of asks whose vectors, and whose copies of events, take little memory."""
    cost = np.full(len(asks.times), MOST_COPIES // MOST_ASKS)
    if not isinstance(method, Profile):
        cost = np.maximum(cost, asks.stops - asks.starts)
    edges = np.flatnonzero(np.diff((np.cumsum(cost) - cost) // MOST_COPIES)) + 1
    return map(slice, [0, *edges], [*edges, len(cost)])


def windows_at(method: Method, events: Shard, asks: Asks) -> Found:
    """Each ask's vector from the events in the window that ends at its time."""
    since = asks.times - method.window
    if "session" in method.extras:  # the events are by session, so their times give no ranges
        own = _events_of(events, asks.starts, asks.stops)
    else:
        own = _events_of(events, asks.rows_at(events, since), asks.rows_at(events, asks.times))
    counts, time = np.diff(own.offsets), own["time"]
    inside = (time >= np.repeat(since, counts)) & (time < np.repeat(asks.times, counts))
    present = count_marked(own.offsets, inside & (own["page"] >= 0)) > 0
    vectors = np.empty((len(present), method.dim), np.float32)
    if present.any():
        own = own.where(inside & np.repeat(present, counts))
        vectors[present] = method.encode(own, asks.times[present])
    return Found(present, vectors)


def profiles_at(method: Profile, events: Shard, asks: Asks, past: Past) -> Found:
    """Each ask's profile: its row of the `past`, carried over the client's events since.

    The `past` is written over. A client's later asks start from the profiles of earlier ones.
    """
    lapse = method.window
    as_of, vectors, first, last = past
    assert isinstance(as_of, np.ndarray)
    for rows, parents in _rounds(asks.clients, as_of):
        own = asks.take(rows)
        starts, stops = own.rows_at(events, as_of[parents]), own.rows_at(events, own.times)
        some = (stops > starts) | (last[parents] != NEVER)
        as_of[rows[~some]] = own.times[~some]
        rows, parents, times = rows[some], parents[some], own.times[some]
        before = Past(as_of[parents], vectors[parents], first[parents], last[parents])
        new = _events_of(events, starts[some], stops[some])
        new, restarted = since_lapse(new, before.last_event, lapse)
        before.embeddings[restarted] = 0
        before.first_event[restarted] = before.last_event[restarted] = NEVER
        vectors[rows], as_of[rows] = method.encode(new, times, before), times
        first[rows], last[rows] = first_and_last(new, before.first_event, before.last_event)
    return Found(last >= asks.times - lapse, vectors)


def _rounds(clients: np.ndarray, starts: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The asks that can be answered at once, each with the ask whose profile it starts from.

    Number the asks that share a client and a start from 1. Were each to follow the one before it,
    a client with 10,000 asks would take as many rounds. So an ask follows the one whose number has
    its last non-zero digit lowered by one: 37 follows 36, and 30 follows 20. An ask for which that
    gives 0 starts from its own row. There are as many rounds as the digits add up to.
    """
    rows = np.arange(len(clients))
    opens = np.append(True, (np.diff(clients) != 0) | (np.diff(starts) != 0))
    number = rows - np.maximum.accumulate(np.where(opens, rows, 0)) + 1
    step, depth, place = np.ones_like(number), np.zeros_like(number), 1
    while place <= number.max():
        step[number % place == 0] = place
        depth += number // place % RADIX
        place *= RADIX
    parents = np.where(number > step, rows - step, rows)
    for level in np.unique(depth):
        yield (chosen := np.flatnonzero(depth == level)), parents[chosen]


def _events_of(events: Shard, starts: np.ndarray, stops: np.ndarray) -> Shard:
    """A shard with a nameless client for each range of events. The ranges may overlap."""
    return ranges(events, pa.nulls(len(starts), pa.string()), starts, stops)


@kernel
def _search(time: np.ndarray, starts: np.ndarray, stops: np.ndarray, at: np.ndarray) -> np.ndarray:
    rows = np.empty(len(at), np.int64)
    for k in range(len(at)):
        rows[k] = starts[k] + np.searchsorted(time[starts[k] : stops[k]], at[k])
    return rows
