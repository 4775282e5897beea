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
def fingerprint(
    clients: np.ndarray, pages: np.ndarray, sessions: np.ndarray, times: np.ndarray
) -> np.uint64:
    """The sum of one hash an event, so neither order nor the split into files matters."""
    total = np.uint64(0)
    for event in range(len(times)):
        session = sessions[event] if len(sessions) else np.uint64(0)
        state = _mix(clients[event] + np.uint64(times[event]))
        total += _mix(_mix(state + pages[event]) + session)
    return total
