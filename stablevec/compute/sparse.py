"""Sparse matrices, built from blocks of rows whose lengths are not known beforehand."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array


class RowBlock(NamedTuple):
    """Room for entries, of which the first `lengths.sum()` are used. The rest costs no memory."""

    lengths: np.ndarray
    columns: np.ndarray
    values: np.ndarray

    @classmethod
    def empty(cls, rows: int, room: int, kind: type) -> Self:
        return cls(np.zeros(rows, np.int64), np.empty(room, np.int32), np.empty(room, kind))


def stack(blocks: Iterable[RowBlock], width: int) -> csr_array:
    """The matrix grows in place, so it is never held twice."""
    lengths, entries = [np.zeros(1, np.int64)], list[np.ndarray]()
    for block in blocks:
        lengths.append(block.lengths)
        entries = entries or [np.empty(0, each.dtype) for each in block[1:]]
        count = block.lengths.sum()
        for whole, part in zip(entries, block[1:], strict=True):
            whole.resize(len(whole) + count, refcheck=False)
            whole[len(whole) - count :] = part[:count]
    offsets = np.cumsum(np.concatenate(lengths))
    offsets = offsets.astype(np.int32 if offsets[-1] < 2**31 else np.int64)
    return csr_array((entries[1], entries[0], offsets), shape=(len(offsets) - 1, width))


def others_only(part: csr_array, rows: np.ndarray) -> csr_array:
    """Zero, in place, each page's entry with itself in `part`: these `rows` of a square matrix."""
    part.data[part.indices == np.repeat(rows.astype(np.int32), np.diff(part.indptr))] = 0
    return part
