"""Events in order, cut into sessions."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from stablevec import clock
from stablevec.compute import parallel
from stablevec.compute.jit import kernel
from stablevec.events.batch import Batch


@dataclass(frozen=True)
class Sessions:
    """Each client's events together, session by session, in time order."""

    offsets: np.ndarray  # where each client's events start
    rows: np.ndarray  # each event's place in the log
    page: np.ndarray  # int32 page of each event
    opens: np.ndarray  # bool, whether the event is its session's first
    pages: int  # how many there are to number

    def visits(self) -> tuple[np.ndarray, np.ndarray]:
        """Each page's events, and its distinct clients."""
        return _count_visits(self.offsets, self.page, self.pages)

    def lengths(self) -> np.ndarray:
        return np.diff(np.flatnonzero(self.opens), append=len(self.opens))

    def up_to(self, length: int) -> Self:
        """For counting: without the sessions that are longer."""
        keep = np.repeat(self.lengths() <= length, self.lengths())
        offsets = np.append(0, np.cumsum(keep))[self.offsets]
        return replace(self.of_clients(keep), offsets=offsets)

    def of_clients(self, keep: np.ndarray) -> Self:
        """For counting pairs: the events that `keep` marks, which must be whole clients'."""
        return replace(self, page=self.page[keep], opens=self.opens[keep])

    def sequences(self, vocabulary: np.ndarray) -> list[np.ndarray]:
        """Each session with two or more pages of the `vocabulary`, as their places in it."""
        number = np.full(self.pages, -1, np.int32)
        number[vocabulary] = np.arange(len(vocabulary))
        tokens = number[self.page]
        starts = np.flatnonzero(np.diff(np.cumsum(self.opens)[tokens >= 0])) + 1
        return [each for each in np.split(tokens[tokens >= 0], starts) if len(each) > 1]


def make_sessions(events: Batch, session_gap: str) -> Sessions:
    offsets, rows = group_rows(events.client, len(events.clients))
    gap = clock.span(session_gap) // clock.TICK
    page, opens = np.empty(len(rows), np.int32), np.empty(len(rows), bool)
    columns = (events.page, events.session, events.time, events.order)
    parallel.over_rows(
        lambda start, stop: _arrange(offsets[start : stop + 1], rows, *columns, gap, page, opens),
        offsets,
    )
    return Sessions(offsets, rows, page, opens, len(events.pages))


@kernel
def group_rows(keys: np.ndarray, groups: int) -> tuple[np.ndarray, np.ndarray]:
    """A stable counting sort: `rows[offsets[k] : offsets[k + 1]]` are the rows with key k."""
    offsets = np.zeros(groups + 2, np.int64)
    for key in keys:
        offsets[key + 2] += 1
    for key in range(groups):
        offsets[key + 2] += offsets[key + 1]
    rows = np.empty(len(keys), np.uint32)
    for row, key in enumerate(keys):
        rows[offsets[key + 1]] = row
        offsets[key + 1] += 1
    return offsets[:-1], rows


@kernel
def take(column: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """As numpy's, without its copy of `rows`. An absent column stays absent."""
    taken = np.empty(len(rows) if len(column) else 0, column.dtype)
    for at in range(len(taken)):
        taken[at] = column[rows[at]]
    return taken


@kernel
def _arrange(
    offsets: np.ndarray,
    rows: np.ndarray,
    page: np.ndarray,
    session: np.ndarray,
    time: np.ndarray,
    order: np.ndarray,
    gap: int,
    page_out: np.ndarray,
    opens_out: np.ndarray,
) -> None:
    first = offsets[0]
    # Gathered in one tight loop, so that the cache misses overlap.
    keys = np.zeros((offsets[-1] - first, 4), np.int64)
    for at in range(len(keys)):
        row = rows[first + at]
        keys[at, 0] = np.int64(session[row]) if len(session) else 0
        keys[at, 1] = time[row]
        keys[at, 2] = order[row] if len(order) else 0
        keys[at, 3] = row
    for client in range(len(offsets) - 1):
        start, stop = offsets[client] - first, offsets[client + 1] - first
        if not _in_sessions(keys, start, stop):
            _sort(keys, start, stop)
        for at in range(start, stop):
            idle = keys[at, 0] == 0 and keys[at, 1] - keys[at - 1, 1] >= gap
            opens_out[first + at] = at == start or keys[at, 0] != keys[at - 1, 0] or idle
    for at in range(len(keys)):
        rows[first + at], page_out[first + at] = keys[at, 3], page[keys[at, 3]]


@kernel
def _in_sessions(keys: np.ndarray, start: int, stop: int) -> bool:
    """Whether the rows are in order already, but for the order of whole sessions."""
    seen = np.empty(64, np.int64)
    sessions = 0
    for at in range(start + 1, stop):
        if keys[at, 0] == keys[at - 1, 0]:
            if _precedes(keys, at, at - 1):
                return False
            continue
        if sessions == len(seen):
            return False
        seen[sessions] = keys[at - 1, 0]
        sessions += 1
        for earlier in range(sessions):
            if seen[earlier] == keys[at, 0]:
                return False
    return True


@kernel
def _precedes(keys: np.ndarray, one: int, other: int) -> bool:
    for part in range(4):
        if keys[one, part] != keys[other, part]:
            return keys[one, part] < keys[other, part]
    return False


@kernel
def _sort(keys: np.ndarray, start: int, stop: int) -> None:
    """Shellsort: in place, and quick on the short runs that most clients have."""
    step = 1
    while step < (stop - start) // 9:
        step = step * 9 // 4 + 2
    while step > 0:
        for top in range(start + step, stop):
            at = top
            while at - step >= start and _precedes(keys, at, at - step):
                for part in range(4):
                    keys[at, part], keys[at - step, part] = keys[at - step, part], keys[at, part]
                at -= step
        step = (step - 1) * 4 // 9 if step > 4 else min(step - 1, 1)


@kernel
def _count_visits(
    offsets: np.ndarray, page: np.ndarray, pages: int
) -> tuple[np.ndarray, np.ndarray]:
    events = np.zeros(pages, np.int64)
    clients = np.zeros(pages, np.int64)
    latest = np.zeros(pages, np.int64)
    for client in range(1, len(offsets)):
        for at in range(offsets[client - 1], offsets[client]):
            events[page[at]] += 1
            clients[page[at]] += latest[page[at]] != client
            latest[page[at]] = client
    return events, clients
