"""The clients of a shard who get a profile: those with new events, and those of a snapshot."""

from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stablevec import clock
from stablevec.clock import Interval
from stablevec.compute.arrays import positions
from stablevec.compute.grouping import count_marked
from stablevec.events.batch import NO_NAMES
from stablevec.events.shards import Shard
from stablevec.pooling.clients import Clients
from stablevec.pooling.profile import NEVER, Past, Profile, first_and_last, previous_times

_NO_NUMBERS = np.empty(0, np.int64)


class Stored(NamedTuple):
    """Some clients' rows of a snapshot, in the order of their ids. By default, none."""

    ids: pa.StringArray = NO_NAMES
    events: np.ndarray = _NO_NUMBERS
    covered: np.ndarray = _NO_NUMBERS
    first_event: np.ndarray = _NO_NUMBERS
    last_event: np.ndarray = _NO_NUMBERS
    embeddings: Callable[[np.ndarray], np.ndarray] = _NO_NUMBERS.take  # a copy of some rows


class Carried(Clients):
    """Clients whose `stored` profiles are carried from the start of `window` to its end.

    A client who has had no event for the length of the recipe's window lapses: they have no
    profile, and their next event starts one from nothing. An event counts even if its page has no
    vector, since it still shows that the client was active.
    """

    def __init__(
        self,
        shard: Shard,
        method: Profile,
        window: Interval,
        banned: pa.Array | None = None,
        stored: Stored = Stored(),  # noqa: B008 - it is immutable
    ) -> None:
        self._method, self._window, self._stored = method, window, stored
        lapse = method.window
        new = shard.within(window).in_time_order().numbered_by(method.pages)
        events, old = _with_clients(new, stored.ids)
        events, restarted = since_lapse(events, _at(stored.last_event, old, NEVER), lapse)
        old[restarted] = -1
        before = _at(stored.first_event, old, NEVER), _at(stored.last_event, old, NEVER)
        first, last = first_and_last(events, *before)
        chosen = last >= clock.micros(window.until) - lapse
        if banned:
            chosen &= positions(events.clients, banned) < 0

        self._new, self._old = _of_clients(events, chosen), old[chosen]
        known = count_marked(self._new.offsets, self._new["page"] >= 0)
        self.ids = self._new.clients
        self.events = _at(stored.events, self._old, 0) + np.diff(self._new.offsets)
        self.covered = _at(stored.covered, self._old, 0) + known
        self.total = self.events.sum()
        self.times = {"first_event": first[chosen], "last_event": last[chosen]}

    def embeddings(self, some: slice = slice(None)) -> np.ndarray:
        start, stop, _ = some.indices(len(self.ids))
        past = self._past(self._window.since, self._old[some])
        return self._method.encode(self._new.slice(start, stop), self._window.until, past)

    def _past(self, as_of: datetime, rows: np.ndarray) -> Past:
        stored = self._stored
        if (carried := rows >= 0).any():
            # A new client takes the row of the one before, which keeps the rows in order.
            embeddings = stored.embeddings(
                np.maximum.accumulate(np.maximum(rows, rows[carried][0]))
            )
            embeddings[~carried] = 0
        else:
            embeddings = np.zeros((len(rows), self._method.dim), np.float32)
        times = _at(stored.first_event, rows, NEVER), _at(stored.last_event, rows, NEVER)
        return Past(as_of, embeddings, *times)


def _at(values: np.ndarray, rows: np.ndarray, missing: int) -> np.ndarray:
    """`values[rows]`, with `missing` where a row is -1."""
    return np.append(values, missing)[rows]


def _with_clients(events: Shard, ids: pa.StringArray) -> tuple[Shard, np.ndarray]:
    """The shard with those of the sorted `ids` too, and where each client is among them, or -1."""
    at = pc.search_sorted(ids, events.clients).to_numpy().astype(np.int64)
    unknown = at == pc.search_sorted(ids, events.clients, side="right").to_numpy()
    order = np.insert(np.arange(len(ids)), at[unknown], len(ids) + np.flatnonzero(unknown))
    counts = np.append(np.zeros(len(ids), np.int64), np.diff(events.offsets))
    counts[at[~unknown]] = np.diff(events.offsets)[~unknown]
    clients = pa.concat_arrays([ids, events.clients]).take(order)
    offsets = np.append(0, np.cumsum(counts[order]))
    return Shard(clients, events.pages, events.columns, offsets), np.where(
        order < len(ids), order, -1
    )


def since_lapse(events: Shard, last_event: np.ndarray, lapse: int) -> tuple[Shard, np.ndarray]:
    """Each client's events since they last started from nothing, and the clients who did."""
    starts = np.flatnonzero(events["time"] - previous_times(events, last_event) > lapse)
    restarted = np.searchsorted(events.offsets, starts, "right") - 1
    first = events.offsets[:-1].copy()
    np.maximum.at(first, restarted, starts)
    return ranges(events, events.clients, first, events.offsets[1:]), restarted


def _of_clients(events: Shard, chosen: np.ndarray) -> Shard:
    starts, stops = events.offsets[:-1][chosen], events.offsets[1:][chosen]
    return ranges(events, events.clients.filter(chosen), starts, stops)


def ranges(events: Shard, clients: pa.StringArray, starts: np.ndarray, stops: np.ndarray) -> Shard:
    """A shard in which each of the `clients` has the events from a start to a stop, if any."""
    offsets, columns = np.append(0, np.cumsum(stops - starts)), events.columns
    if offsets[-1] != len(events) or (starts != offsets[:-1]).any():
        rows = np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], stops - starts)
        columns = {role: values[rows] for role, values in columns.items()}
    return Shard(clients, events.pages, columns, offsets)
