"""Cosines and nearest neighbours."""

import numpy as np

from stablevec.compute import parallel

CELLS = 1 << 21  # cosines that a thread holds at once


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-30)


def cosine(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.vecdot(unit(one), unit(other)).clip(-1, 1)


def nearest(
    queries: np.ndarray, base: np.ndarray, count: int, own: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """For each query, the nearest rows of `base` and their cosines, nearest first.

    `own` gives each query's own row in `base`, which is left out, or -1.
    """
    queries, base, count = unit(queries), unit(base), min(count, len(base) - (own is not None))
    rows = np.empty((len(queries), count), np.int64)
    cosines = np.empty((len(queries), count), np.float32)
    step = max(CELLS // len(base), 16)

    def search(start: int) -> None:
        block = slice(start, start + step)
        distances = -queries[block] @ base.T
        if own is not None:
            inside = np.flatnonzero(own[block] >= 0)
            distances[inside, own[block][inside]] = np.inf
        near = np.argpartition(distances, count - 1, axis=1)[:, :count]
        distances = np.take_along_axis(distances, near, 1)
        order = np.lexsort((near, distances))
        rows[block] = np.take_along_axis(near, order, 1)
        cosines[block] = -np.take_along_axis(distances, order, 1).clip(-1, 1)

    list(parallel.stream(search, range(0, len(queries), step)))
    return rows, cosines
