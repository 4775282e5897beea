"""Putting each client's events in sessions, and each session in order."""

import numpy as np
import pyarrow as pa

from stablevec import clock
from stablevec.compute import parallel
from stablevec.compute.jit import kernel, read_only
from stablevec.events.batch import Events
from stablevec.events.fingerprints import hash_names


def order_sessions(events: Events, offsets: np.ndarray, gap: str) -> tuple[np.ndarray, np.ndarray]:
    """The rows of each client by session and time, and whether each of those opens a session.

    Events without a session id are cut wherever the client is idle for `gap`.
    """
    rows, opens = np.arange(len(events), dtype=np.uint32), np.empty(len(events), bool)
    # The id 0 is a placeholder too. It is dropped only here, so that fingerprints stay as they are.
    session, (zero,) = events["session"], hash_names(pa.array(["0"]))
    if (session == zero).any():
        session = read_only(np.where(session == zero, 0, session))
    given = session, events["time"], events["order"], clock.span(gap) // clock.TICK
    parallel.over_rows(
        lambda start, stop: _order(offsets[start : stop + 1], *given, rows, opens), offsets
    )
    return rows, opens


@kernel
def _order(
    offsets: np.ndarray,
    session: np.ndarray,
    time: np.ndarray,
    order: np.ndarray,
    gap: int,
    rows: np.ndarray,
    opens: np.ndarray,
) -> None:
    for client in range(len(offsets) - 1):
        own = rows[offsets[client] : offsets[client + 1]]
        _sort(own, order)
        _sort(own, time)
        _sort(own, session)
        for at in range(offsets[client], offsets[client + 1]):
            row, before = rows[at], rows[max(at - 1, offsets[client])]
            if len(session) and (session[row] or session[before]):
                opens[at] = row == before or session[row] != session[before]
            else:
                opens[at] = row == before or time[row] - time[before] >= gap


@kernel
def _sort(rows: np.ndarray, keys: np.ndarray) -> None:
    """A stable sort in place, which costs little if the rows are in order or have no keys."""
    for at in range(1, len(rows) if len(keys) else 0):
        if keys[rows[at]] < keys[rows[at - 1]]:
            rows[:] = rows[np.argsort(keys[rows], kind="mergesort")]
            return
