"""Cosines and nearest neighbours."""

import numpy as np
import pyarrow.compute as pc

from stablevec.compute import parallel

CELLS = 1 << 21  # cosines that a thread holds at once


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-30)


def cosine(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.vecdot(unit(one), unit(other)).clip(-1, 1)


def spearman(one: np.ndarray, other: np.ndarray) -> float:
    """The correlation of the ranks. Equal values share their mean rank."""
    return float(cosine(*(pc.rank_quantile(each).to_numpy() - 0.5 for each in (one, other))))


def nearest(
    queries: np.ndarray, base: np.ndarray, count: int, own: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """For each query, the nearest rows of `base` and their cosines, nearest first.

    `own` gives each query's own row in `base`, which is left out, or -1.
    """
    size, count = len(base), min(count, len(base) - (own is not None))
    # The nearest lie in the `count` bundles of rows with the best maxima, and maxima are cheap.
    depth = max(int(np.sqrt(size / max(count, 1)) / 2), 1)
    width = -(-size // depth)
    queries, base = unit(queries), np.pad(unit(base), [(0, depth * width - size), (0, 0)])
    rows = np.empty((len(queries), count), np.int64)
    cosines = np.empty((len(queries), count), np.float32)
    step = max(CELLS // size, 64)

    def search(start: int) -> None:
        block = slice(start, start + step)
        scores = queries[block] @ base.T
        scores[:, size:] = -np.inf
        if own is not None:
            inside = np.flatnonzero(own[block] >= 0)
            scores[inside, own[block][inside]] = -np.inf
        bundles = _largest(scores.reshape(-1, depth, width).max(1), count)
        near = (bundles[:, :, None] + width * np.arange(depth)).reshape(len(scores), -1)
        near = np.take_along_axis(near, _largest(np.take_along_axis(scores, near, 1), count), 1)
        scores = np.take_along_axis(scores, near, 1)
        order = np.lexsort((near, -scores))
        rows[block] = np.take_along_axis(near, order, 1)
        cosines[block] = np.take_along_axis(scores, order, 1).clip(-1, 1)

    list(parallel.stream(search, range(0, len(queries), step)))
    return rows, cosines


def _largest(scores: np.ndarray, count: int) -> np.ndarray:
    return np.argpartition(-scores, count - 1, axis=1)[:, :count]
