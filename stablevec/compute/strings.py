"""Arrow's strings as bytes for kernels, and their order."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stablevec.compute.jit import kernel, read_only


def text_of(names: pa.StringArray) -> tuple[np.ndarray, np.ndarray]:
    """`text[bounds[k] : bounds[k + 1]]` is the UTF-8 of name k."""
    _, offsets, text = names.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(names) + 1, 4 * names.offset)
    return read_only(np.frombuffer(text or b"", np.uint8)), read_only(bounds)


def sorted_order(names: pa.StringArray) -> np.ndarray:
    """Numbers sort several times faster than text, so only names that start alike are compared."""
    starts = _starts(*text_of(names))
    order = np.argsort(starts)
    if (same := np.diff(starts[order]) == 0).any():
        tied = np.flatnonzero(np.append(same, False) | np.append(False, same))
        order[tied] = order[tied][pc.sort_indices(names.take(order[tied])).to_numpy()]
    return order


@kernel
def _starts(text: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """As one number, the eight bytes of each name after those that all the names share."""
    starts, shared = np.empty(len(bounds) - 1, np.uint64), bounds[-1]
    for name in range(len(starts)):
        most, shared = min(shared, bounds[name + 1] - bounds[name]), 0
        while shared < most and text[bounds[name] + shared] == text[bounds[0] + shared]:
            shared += 1
    for name in range(len(starts)):
        number = np.uint64(0)
        for at in range(bounds[name] + shared, bounds[name] + shared + 8):
            number = number << np.uint64(8) | np.uint64(text[at] if at < bounds[name + 1] else 0)
        starts[name] = number
    return starts
