"""The pass over a sparse matrix that training spends its time in.

The kernel takes four entries at a time, so that each pass over a vector does four useful things.
The row width reaches it as the length of a tuple, which numba compiles in as a constant.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from stablevec.compute import parallel
from stablevec.compute.jit import kernel

LANES = 8
RUN = 256  # entries of one row that are scored, then summed, while their vectors are in cache


class Pull(NamedTuple):
    """For each row i, a term Σⱼ weightⱼ · log sigmoid(ownᵢ · otherⱼ) of the objective."""

    value: np.ndarray  # (rows,)
    gradient: np.ndarray  # (rows, dim), in ownᵢ
    error: np.ndarray  # (rows,), Σⱼ weightⱼ · sigmoid(-ownᵢ · otherⱼ)


def multiply(matrix: csr_array, dense: np.ndarray) -> np.ndarray:
    """`matrix @ dense` in float32, on all threads."""
    return pull(matrix, dense[:0], dense).gradient


def pull(weights: csr_array, own: np.ndarray, other: np.ndarray) -> Pull:
    """The term with a row of `weights` for each row of `own`."""
    bounds, columns = weights.indptr.astype(np.int64), weights.indices
    dim = other.shape[1]
    own, other, values = _padded(own), _padded(other), np.asarray(weights.data, np.float32)
    sums = np.empty((weights.shape[0], other.shape[1]), np.float32)
    totals = np.zeros((weights.shape[0], 2))
    width = (0,) * (other.shape[1] // LANES)

    def block(start: int, stop: int) -> None:
        rows, entries = slice(start, stop), (bounds[start : stop + 1], columns, values)
        _sum_block(*entries, own[rows], other, sums[rows], totals[rows], width)

    parallel.over_rows(block, bounds)
    return Pull(totals[:, 0], sums[:, :dim], totals[:, 1].astype(np.float32))


def pull_all(weights: np.ndarray, own: np.ndarray, other: np.ndarray) -> Pull:
    """The term with the same `weights`, one for each row of `other`, for every row of `own`."""
    weights, own, other = (np.ascontiguousarray(each, np.float32) for each in (weights, own, other))
    sums, totals = np.empty_like(own), np.empty((len(own), 2))

    def block(start: int, stop: int) -> None:
        scores = own[start:stop] @ other.T
        _weigh_rows(scores, weights, totals[start:stop])
        np.matmul(scores, other, out=sums[start:stop])

    parallel.over_rows(block, np.arange(len(own) + 1) * len(other))
    return Pull(totals[:, 0], sums, totals[:, 1].astype(np.float32))


def _padded(dense: np.ndarray) -> np.ndarray:
    """A float32 copy whose rows are whole, aligned vector registers. Arrow aligns its buffers."""
    rows, dim = dense.shape
    width = dim + -dim % LANES
    padded = np.ndarray((rows, width), np.float32, pa.allocate_buffer(4 * rows * width + 1))
    padded[:, :dim], padded[:, dim:] = dense, 0
    return padded


@kernel
def _sum_block(
    bounds: np.ndarray,
    columns: np.ndarray,
    weights: np.ndarray,
    own: np.ndarray,
    other: np.ndarray,
    sums: np.ndarray,
    totals: np.ndarray,
    width: tuple[int, ...],
) -> None:
    """Sum each row's weighted `other` vectors; if `own` has rows, weighted by their error too."""
    dim = LANES * len(width)
    index = np.zeros(RUN + 4, np.uint32)
    scale, scores = np.zeros(RUN + 4, np.float32), np.zeros(RUN + 4, np.float32)
    acc = np.zeros(dim, np.float32)
    for row in range(len(sums)):
        for first in range(bounds[row], bounds[row + 1], RUN):
            count = min(RUN, bounds[row + 1] - first)
            for at in range(count):
                index[at] = columns[np.uint64(first + at)]
                scale[at] = weights[np.uint64(first + at)]
            for at in range(count, count + 4):
                scale[at] = 0
            if len(own):
                for at in range(0, count, 4):
                    a, b, c, d = index[at], index[at + 1], index[at + 2], index[at + 3]
                    p = q = r = s = np.float32(0)
                    for k in range(dim):
                        p += own[row, k] * other[a, k]
                        q += own[row, k] * other[b, k]
                        r += own[row, k] * other[c, k]
                        s += own[row, k] * other[d, k]
                    scores[at], scores[at + 1], scores[at + 2], scores[at + 3] = p, q, r, s
                value, error = _weigh_by_error(scores, scale, count)
                totals[row, 0] += value
                totals[row, 1] += error
            for at in range(0, count, 4):
                a, b, c, d = index[at], index[at + 1], index[at + 2], index[at + 3]
                p, q, r, s = scale[at], scale[at + 1], scale[at + 2], scale[at + 3]
                for k in range(dim):
                    acc[k] += p * other[a, k] + q * other[b, k] + r * other[c, k] + s * other[d, k]
        for k in range(dim):
            sums[row, k], acc[k] = acc[k], 0


@kernel
def _weigh_rows(scores: np.ndarray, weights: np.ndarray, totals: np.ndarray) -> None:
    """Replace each score by its weighted error."""
    errors = np.empty_like(weights)
    for row in range(len(scores)):
        for at in range(len(weights)):
            errors[at] = weights[at]
        totals[row, 0], totals[row, 1] = _weigh_by_error(scores[row], errors, len(weights))
        for at in range(len(weights)):
            scores[row, at] = errors[at]


@kernel
def _weigh_by_error(
    scores: np.ndarray, weights: np.ndarray, count: int
) -> tuple[np.float32, np.float32]:
    """Multiply `weights` by sigmoid(-score). Returns Σ weight · log sigmoid(score), and their sum.

    Polynomials stand in for exp and log, which numba cannot vectorize. Both are within 2e-4.
    """
    f = np.float32
    value = error = f(0)
    for at in range(count):
        score = scores[at]
        x = min(abs(score), f(16)) * f(-1 / 16)
        tail = f(1) + x * (f(1) + x * (f(1 / 2) + x * (f(1 / 6) + x * f(1 / 24))))
        tail *= tail
        tail *= tail
        tail *= tail
        tail *= tail  # exp(-|score|)
        z = tail / (f(2) + tail)
        log1p = f(2) * z * (f(1) + z * z * (f(1 / 3) + z * z * f(0.217)))
        value += weights[at] * (min(score, f(0)) - log1p)
        weights[at] *= (tail if score > 0 else f(1)) / (f(1) + tail)
        error += weights[at]
    return value, error
