"""A page's company: the mean direction of the pages seen near it. Drift is a change in it."""

import numpy as np
from scipy.sparse import csr_array

from stablevec.compute.arrays import positions
from stablevec.compute.neighbours import unit
from stablevec.compute.products import multiply
from stablevec.placement.decisions import Frozen
from stablevec.training.census import Census


def company(
    pairs: csr_array, vectors: np.ndarray, scale: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each page, the sum of the other pages' unit vectors by pair weight, and that weight.

    `scale` multiplies each page's weight as a neighbour.
    """
    weighted = np.ones((len(vectors), vectors.shape[1] + 1), np.float32)
    weighted[:, :-1] = unit(vectors)
    weighted *= scale[:, None]
    sums = multiply(pairs, weighted)
    weighted *= pairs.diagonal()[:, None]
    sums -= weighted
    return sums[:, :-1], sums[:, -1]


def first_company(
    census: Census, rows: np.ndarray, embeddings: np.ndarray, frozen: Frozen | None
) -> tuple[np.ndarray, np.ndarray]:
    """Those of the just placed `rows` that have neighbours, and the company of each."""
    if not census.association:
        return rows[:0], embeddings[:0]
    vectors = np.zeros((len(census.pages), embeddings.shape[1]), np.float32)
    if frozen:
        stored = positions(census.pages, frozen.pages)
        vectors[stored >= 0] = frozen.embeddings[stored[stored >= 0]]
    vectors[rows] = embeddings
    vectors, rows = vectors[: census.size], rows[rows < census.size]
    # Plain counts, since word2vec's thinning differs from one window to the next.
    scale = vectors.any(1) / census.association.kept
    sums, weights = company(census.association.weights, vectors, scale)
    rows = rows[weights[rows] > 0.5 * census.association.kept[rows]]
    return rows, sums[rows] / weights[rows, None]
