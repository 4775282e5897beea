"""The leading eigenvectors of a large, sparse, symmetric matrix."""

import numpy as np
from scipy.sparse import csr_array

from stablevec.compute import parallel
from stablevec.compute.products import multiply

ROWS = 4096


def eigenpairs(
    matrix: csr_array, count: int, rng: np.random.Generator, passes: int = 2
) -> tuple[np.ndarray, np.ndarray]:
    """The `count` eigenvalues of largest size, if there are so many, and a column for each.

    By a randomized range finder (Halko et al., 2011).
    """
    size = matrix.shape[0]
    basis = rng.standard_normal((size, min(count + 9, size)), np.float32)
    for _ in range(passes):
        basis = _orthonormal(multiply(matrix, basis))
    values, vectors = np.linalg.eigh(_inner(basis, multiply(matrix, basis)))
    top = np.argsort(-np.abs(values), kind="stable")[:count]
    return values[top].astype(np.float32), _times(basis, vectors[:, top])


def _orthonormal(tall: np.ndarray) -> np.ndarray:
    """An orthonormal basis, from the small Gram matrix. That is several times faster than QR."""
    squares, turn = np.linalg.eigh(_inner(tall, tall))
    clear = squares > 1e-12 * squares[-1]
    return _times(tall, turn[:, clear] / np.sqrt(squares[clear]))


def _inner(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    def block(start: int) -> np.ndarray:
        left = one[start : start + ROWS].astype(np.float64)
        return left.T @ (left if one is other else other[start : start + ROWS].astype(np.float64))

    return sum(parallel.stream(block, range(0, len(one), ROWS)), np.zeros((one.shape[1],) * 2))


def _times(tall: np.ndarray, small: np.ndarray) -> np.ndarray:
    out, small = np.empty((len(tall), small.shape[1]), np.float32), small.astype(np.float32)

    def block(start: int) -> None:
        np.matmul(tall[start : start + ROWS], small, out=out[start : start + ROWS])

    list(parallel.stream(block, range(0, len(tall), ROWS)))
    return out
