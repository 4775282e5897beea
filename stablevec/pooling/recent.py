"""A few clients' stored profiles, brought up to date with their recent events.

`Carried` does this for a whole shard. Here a client is a request that someone waits for, so no
step takes longer in a space of more pages.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from stablevec import clock
from stablevec.errors import InputError
from stablevec.events.lists import Clicks
from stablevec.events.shards import Shard
from stablevec.pooling.profile import NEVER, Past, Profile

STATE = ("embedding", "as_of", "first_event", "last_event")  # what a stored row must have
SECOND = 1_000_000


class Start(NamedTuple):
    """The profile that a client's events are added to. By default there is none."""

    as_of: datetime = clock.EPOCH  # it holds the events before this time
    embedding: np.ndarray | None = None
    first_event: int = NEVER
    last_event: int = NEVER

    @classmethod
    def of(cls, stored: Mapping[str, Any] | None, dim: int) -> Self:
        """From a row with the columns of `STATE`. A row without a vector is no profile."""
        if stored is None or stored.get("embedding", ()) is None:
            return cls()
        if lacking := [name for name in STATE if stored.get(name) is None]:
            raise InputError(f"The stored row has no {' and no '.join(lacking)}.")
        if (embedding := np.asarray(stored["embedding"], np.float32)).shape != (dim,):
            raise InputError(f"The stored profile has {embedding.size} numbers, not {dim}.")
        as_of, first, last = (clock.instant(stored[name]) for name in STATE[1:])
        return cls(as_of, embedding, clock.micros(first), clock.micros(last))


class Recent(NamedTuple):
    """One client, whose profile is wanted as of `until`."""

    start: Start
    clicks: Clicks  # in any order, and of any time
    until: datetime


def brought_up(
    clients: Sequence[Recent], method: Profile, numbers: Mapping[str, int]
) -> list[np.ndarray | None]:
    """Each client's profile, or None. `numbers` has the row of each page of `method`."""
    lapse = method.window
    counted = [_since_lapse(client, lapse) for client in clients]
    if not (active := [client for client in counted if client]):
        return [None] * len(clients)
    starts, nothing = [client.start for client in active], np.zeros(method.dim, np.float32)
    past = Past(
        np.array([clock.micros(start.as_of) for start in starts]),
        np.array([nothing if start.embedding is None else start.embedding for start in starts]),
        np.array([start.first_event for start in starts]),
        np.array([start.last_event for start in starts]),
    )
    events = _shard([client.clicks for client in active], method.pages, numbers)
    until = np.array([clock.micros(client.until) for client in active])
    profiles = iter(method.encode(events, until, past))
    return [next(profiles) if client else None for client in counted]


def _since_lapse(client: Recent, lapse: int) -> Recent | None:
    """The client with only the events that count, in time order. None if they have lapsed."""
    start, times = client.start, client.clicks.times.tolist()
    since, until, last = clock.micros(start.as_of), clock.micros(client.until), start.last_event
    # Feast cuts `last_event` to whole seconds, which could end a visit too soon.
    if held := [time for time in times if last < time < min(last + SECOND, since)]:
        start = start._replace(last_event=(last := max(held)))
    rows: list[int] = []
    for row in sorted(range(len(times)), key=times.__getitem__):
        if since <= times[row] < until:
            if times[row] - last > lapse:
                start, rows = Start(), []
            rows.append(row)
            last = times[row]
    return None if until - last > lapse else Recent(start, client.clicks.take(rows), client.until)


def _shard(clicks: list[Clicks], pages: pa.StringArray, numbers: Mapping[str, int]) -> Shard:
    rows = [numbers.get(page, -1) for each in clicks for page in each.pages]
    columns = {
        "page": np.array(rows, np.int32),
        "time": np.concatenate([each.times for each in clicks]),
        "amount": np.concatenate([each.amounts for each in clicks]),
    }
    offsets = np.cumsum([0, *(len(each.pages) for each in clicks)])
    return Shard(pa.nulls(len(clicks), pa.string()), pages, columns, offsets)
