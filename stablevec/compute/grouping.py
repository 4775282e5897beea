"""Kernels that put rows in groups, and count them there."""

import numpy as np

from stablevec.compute.jit import kernel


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
def count_rows(keys: np.ndarray, group_of: np.ndarray, counts: np.ndarray) -> None:
    """Add each row to the count of its key's group."""
    for key in keys:
        counts[group_of[key]] += 1


@kernel
def deal_rows(
    keys: np.ndarray, group_of: np.ndarray, values: np.ndarray, free: np.ndarray, out: np.ndarray
) -> None:
    """Write each row's value to `out`, at the next `free` position of its key's group."""
    for row, key in enumerate(keys):
        out[free[group_of[key]]] = values[row]
        free[group_of[key]] += 1


@kernel
def count_marked(offsets: np.ndarray, marked: np.ndarray) -> np.ndarray:
    """How many rows of each group are marked."""
    counts = np.empty(len(offsets) - 1, np.int64)
    for group in range(len(counts)):
        counts[group] = marked[offsets[group] : offsets[group + 1]].sum()
    return counts


@kernel
def take(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`values[rows]`, without the 64-bit copy of `rows` that numpy makes."""
    taken = np.empty(len(rows), values.dtype)
    for at in range(len(rows)):
        taken[at] = values[rows[at]]
    return taken
