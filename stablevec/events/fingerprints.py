"""Fingerprints of events. Manifests keep them, so these hashes never change between releases.

A fingerprint is the sum of the events' hashes, so it does not depend on their order or on how
they are split into files.
"""

import numpy as np
import pyarrow as pa

from stablevec.clock import DAY
from stablevec.compute.jit import kernel, read_only

# The events of one source in one period: how many, their first and last time, their fingerprint.
CELL = np.dtype(
    [("source", "i8"), ("events", "i8"), ("first", "i8"), ("last", "i8"), ("fingerprint", "u8")]
)


def hash_names(names: pa.StringArray) -> np.ndarray:
    """A non-zero uint64 for each name."""
    _, offsets, text = names.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(names) + 1, 4 * names.offset)
    return _hash_names(read_only(np.frombuffer(text or b"", np.uint8)), read_only(bounds))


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
def _as_written(time: int) -> np.uint64:
    """A date is held as its day's last microsecond, but stored fingerprints hash its first."""
    return np.uint64(time + 1 - DAY if (time + 1) % DAY == 0 else time)


@kernel
def event_keys(
    client_hashes: np.ndarray,
    page_hashes: np.ndarray,
    client: np.ndarray,
    page: np.ndarray,
    time: np.ndarray,
    ids: np.ndarray,
) -> np.ndarray:
    """A hash of each event's client and id or, if it has no id, of its client, page and time."""
    keys = np.empty(len(time), np.uint64)
    for at in range(len(keys)):
        own = ids[at] if len(ids) else np.uint64(0)
        own = own or _mix(page_hashes[np.uint32(page[at])] + _as_written(time[at]))
        keys[at] = _mix(client_hashes[np.uint32(client[at])] + own)
    return keys


@kernel
def survey(
    cells: np.ndarray,
    cuts: np.ndarray,
    origin: int,
    client_hashes: np.ndarray,
    page_hashes: np.ndarray,
    client: np.ndarray,
    page: np.ndarray,
    time: np.ndarray,
    session: np.ndarray,
    dwell: np.ndarray,
    amount: np.ndarray,
) -> None:
    """Add each event to the cell of its period. Times are hashed as counted from `origin`."""
    period = 0
    for event, when in enumerate(time):
        if (period and when < cuts[period - 1]) or (period < len(cuts) and when >= cuts[period]):
            period = np.searchsorted(cuts, when, "right")
        state = _mix(client_hashes[np.uint32(client[event])] + _as_written(when - origin))
        state = _mix(state + page_hashes[np.uint32(page[event])])
        if len(dwell) and dwell[event] >= 0:
            state = _mix(state + np.uint64(dwell[event] * 1e6))
        if len(amount) and not np.isnan(amount[event]):
            state = _mix(state + np.float64(amount[event]).view(np.uint64))
        cell = cells[period]
        cell["fingerprint"] += _mix(state + (session[event] if len(session) else np.uint64(0)))
        cell["first"] = min(cell["first"], when) if cell["events"] else when
        cell["last"] = max(cell["last"], when)
        cell["events"] += 1
