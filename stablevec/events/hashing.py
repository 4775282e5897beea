"""Hashes that never change between releases, since manifests keep them."""

import numpy as np
import pyarrow as pa

from stablevec.compute.jit import kernel
from stablevec.compute.strings import text_of


def hash_names(names: pa.StringArray) -> np.ndarray:
    """A non-zero uint64 for each name."""
    return _hash_names(*text_of(names))


@kernel
def _mix(value: np.uint64) -> np.uint64:
    """The finalizer of SplitMix64 (Steele, Lea and Flood, 2014)."""
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


@kernel
def _hash_names(text: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    hashes = np.empty(len(bounds) - 1, np.uint64)
    for name in range(len(hashes)):
        state = np.uint64(0xCBF29CE484222325)  # FNV-1a
        for at in range(bounds[name], bounds[name + 1]):
            state = (state ^ np.uint64(text[at])) * np.uint64(0x100000001B3)
        hashes[name] = _mix(state) | np.uint64(1)
    return hashes


@kernel
def survey(
    cuts: np.ndarray,
    bounds: np.ndarray,
    origin: int,
    client_hashes: np.ndarray,
    page_hashes: np.ndarray,
    client: np.ndarray,
    page: np.ndarray,
    session: np.ndarray,
    dwell: np.ndarray,
    time: np.ndarray,
) -> np.ndarray:
    """The count, first and last time and fingerprint of events, as (runs, periods, 4).

    `bounds` part the events into runs. `cuts` part time into periods, and enclose all events.
    A fingerprint is the sum of one hash an event, so that neither their order nor their split
    into files matters. Times are hashed as counted from `origin`.
    """
    cells, period = np.zeros((len(bounds) - 1, len(cuts) - 1, 4), np.int64), 0
    for run in range(len(cells)):
        for event in range(bounds[run], bounds[run + 1]):
            when = time[event]
            if not cuts[period] <= when < cuts[period + 1]:
                period, end = 0, len(cuts) - 1
                while end - period > 1:
                    middle = (period + end) // 2
                    period, end = (middle, end) if cuts[middle] <= when else (period, middle)
            state = _mix(client_hashes[np.uint32(client[event])] + np.uint64(when - origin))
            state = _mix(state + page_hashes[np.uint32(page[event])])
            if len(dwell) and dwell[event] >= 0:
                state = _mix(state + np.uint64(dwell[event] * 1e6))
            state = _mix(state + (session[event] if len(session) else np.uint64(0)))
            if not cells[run, period, 0] or when < cells[run, period, 1]:
                cells[run, period, 1] = when
            cells[run, period, 0] += 1
            cells[run, period, 2] = max(cells[run, period, 2], when)
            cells[run, period, 3] += np.int64(state)
    return cells
