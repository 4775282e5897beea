"""Sparse matrices, built from blocks of rows whose lengths are not known beforehand."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array


class Rows(NamedTuple):
    """Room for entries, of which the first `lengths.sum()` are used. The rest costs no memory."""

    lengths: np.ndarray
    columns: np.ndarray
    values: np.ndarray

    @classmethod
    def empty(cls, rows: int, room: int, kind: type) -> Self:
        return cls(np.zeros(rows, np.int64), np.empty(room, np.int32), np.empty(room, kind))


def stack(blocks: Iterable[Rows], into: Rows, width: int) -> csr_array:
    row = used = 0
    for lengths, columns, values in blocks:
        count = lengths.sum()
        into.lengths[row : row + len(lengths)] = lengths
        into.columns[used : used + count] = columns[:count]
        into.values[used : used + count] = values[:count]
        row, used = row + len(lengths), used + count
    offsets = np.append(0, np.cumsum(into.lengths)).astype(np.int32 if used < 2**31 else np.int64)
    # Shrunk in place: scipy would copy a slice of a much larger array.
    for entries in (into.columns, into.values):
        entries.resize(used, refcheck=False)
    return csr_array((into.values, into.columns, offsets), shape=(row, width))


def others_only(part: csr_array, rows: np.ndarray) -> csr_array:
    """Zero, in place, each page's entry with itself in `part`: these `rows` of a square matrix."""
    part.data[part.indices == np.repeat(rows.astype(np.int32), np.diff(part.indptr))] = 0
    return part
