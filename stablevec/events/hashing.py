"""Hashes that never change between releases, since manifests keep them."""

import numpy as np
import pyarrow as pa

from stablevec.compute.jit import kernel


def hash_names(names: pa.StringArray) -> np.ndarray:
    """A non-zero uint64 for each name."""
    _, offsets, text = names.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(names) + 1, 4 * names.offset)
    return _hash_names(np.frombuffer(text or b"", np.uint8).copy(), bounds.copy())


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
    start: int,
    stop: int,
    origin: int,
    client_hashes: np.ndarray,
    page_hashes: np.ndarray,
    client: np.ndarray,
    page: np.ndarray,
    session: np.ndarray,
    dwell: np.ndarray,
    time: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.uint64]:
    """The count, and first and last time, of the events before, in and after `[start, stop)`.

    Then the fingerprint of those in it: the sum of one hash an event, so that neither their order
    nor their split into files matters. Times are hashed as counted from `origin`.
    """
    counts, edges, total = np.zeros(3, np.int64), np.zeros((3, 2), np.int64), np.uint64(0)
    edges[:, 0] = np.iinfo(np.int64).max
    first, last = edges[1]
    for event in range(len(time)):
        if start <= time[event] < stop:
            first, last = min(first, time[event]), max(last, time[event])
            state = _mix(client_hashes[np.uint32(client[event])] + np.uint64(time[event] - origin))
            state = _mix(state + page_hashes[np.uint32(page[event])])
            if len(dwell) and dwell[event] >= 0:
                state = _mix(state + np.uint64(dwell[event] * 1e6))
            total += _mix(state + (session[event] if len(session) else np.uint64(0)))
        else:
            side = 2 * (time[event] >= stop)
            counts[side] += 1
            edges[side, 0] = min(edges[side, 0], time[event])
            edges[side, 1] = max(edges[side, 1], time[event])
    counts[1], edges[1, 0], edges[1, 1] = len(time) - counts[0] - counts[2], first, last
    return counts, edges, total
