"""Segments: K-Means centres of client vectors, to which later vectors can be assigned."""

import warnings
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from stablevec.errors import InputError

STARTS = 4  # of K-Means, of which the best counts
ROUNDS = 10  # in which outliers are set aside
SMALLEST = 0.02  # a segment's least size, as a share of the mean size


class Centres(NamedTuple):
    """Arrays with a row for each segment. The centre nearest x has the highest weights·x + bias."""

    centre: np.ndarray
    weights: np.ndarray
    bias: np.ndarray

    def assign(self, vectors: np.ndarray) -> np.ndarray:
        """The segment of each vector, from 0."""
        scores = np.vecdot(vectors.astype(np.float64)[:, None], self.weights) + self.bias
        return scores.argmax(1)


def fit_centres(sample: np.ndarray, blocks: list[str], k: int, least: int, seed: int) -> Centres:
    """The centres of `k` segments, largest first. Each is the mean of at least `least` clients.

    `blocks` names each coordinate's block, if the vectors have any. Every block then counts the
    same in a distance, however many coordinates it has.
    """
    least = max(least, int(SMALLEST * len(sample) / k))
    for _ in range(ROUNDS):
        if len(sample) < k * least:
            break
        scale = _block_scale(sample, blocks) if blocks else np.ones(sample.shape[1])
        labels = _cluster(sample * scale.astype(np.float32), k, seed)
        sizes = np.bincount(labels, minlength=k)
        if sizes.min() >= least:
            order = np.argsort(-sizes, kind="stable")
            centres = np.array([sample[labels == each].mean(0, np.float64) for each in order])
            weights = centres * scale**2
            return Centres(centres, weights, -0.5 * np.vecdot(centres, weights))
        if not sizes.all():  # the clients have fewer than k different vectors
            break
        # A few outliers, such as crawlers, must not use up a segment or be stored as its centre.
        sample = sample[sizes[labels] >= least]
    raise InputError(
        f"The snapshot's clients do not fall into {k:,} segments of {least:,} or more. Lower `k`."
    )


def _block_scale(sample: np.ndarray, blocks: list[str]) -> np.ndarray:
    """The factor for each coordinate that gives its block a total variance of 1."""
    block = np.unique(blocks, return_inverse=True)[1]
    variance = np.bincount(block, sample.var(0, np.float64))[block]
    return np.where(variance > 1e-12, variance, np.inf) ** -0.5


def _cluster(points: np.ndarray, k: int, seed: int) -> np.ndarray:
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    # After the import, or the limit would miss scikit-learn's own threads.
    with (
        threadpool_limits(1),
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
    ):
        return KMeans(k, n_init=STARTS, random_state=seed % 2**32).fit_predict(points)
