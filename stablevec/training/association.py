"""Pair counts as the weights that trainers and mirrors work from."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from stablevec.compute import parallel

SAMPLE = 1e-3  # word2vec's threshold for thinning frequent pages
SMOOTHING = 0.75  # its exponent for drawing negatives


@dataclass(frozen=True)
class Association:
    """Symmetric float32 matrices over one vocabulary, with the same non-zero pattern."""

    weights: csr_array  # the pairs that word2vec would see in one epoch, on average
    mass: np.ndarray  # the row sums of `weights`
    ppmi: csr_array  # positive pointwise mutual information
    kept: np.ndarray  # weights[i, j] is the pair's count times kept[i] times kept[j]

    @classmethod
    def of(cls, pairs: csr_array, events: np.ndarray, context: int) -> Self:
        """Every page must have a pair. `events` counts each page's events."""
        ratio = SAMPLE * events.sum() / events
        kept = np.minimum(np.sqrt(ratio) + ratio, 1) / np.sqrt(context)
        weights = _scaled(pairs, kept)
        mass = np.add.reduceat(weights.data, weights.indptr[:-1]).astype(np.float64)
        # Context smoothing (Levy, Goldberg and Dagan, 2015), split evenly between both sides.
        expected = np.sqrt(mass * noise(mass))
        return cls(weights, mass, _scaled(weights, 1 / expected, positive_log=True), kept)

    def rearranged(self, rows: np.ndarray) -> Self:
        """Over another vocabulary, which has these `rows` of this one, and -1 for other pages."""
        ours = np.flatnonzero(rows >= 0)
        entries = np.ones(len(ours), np.float32), (ours, rows[ours])
        pick = csr_array(entries, shape=(len(rows), len(self.mass)))
        weights, ppmi = ((pick @ each @ pick.T).tocsr() for each in (self.weights, self.ppmi))
        return type(self)(weights, weights.sum(1) + 1e-6, ppmi, np.append(self.kept, 1)[rows])


def noise(mass: np.ndarray) -> np.ndarray:
    """Each page's chance of being drawn as a negative."""
    return mass**SMOOTHING / (mass**SMOOTHING).sum()


def _scaled(matrix: csr_array, factors: np.ndarray, positive_log: bool = False) -> csr_array:
    """Each entry times the factors of its row and its column."""
    offsets, factors = matrix.indptr, factors.astype(np.float32)
    values = np.empty(matrix.nnz, np.float32)

    def block(start: int, stop: int) -> None:
        entries = slice(offsets[start], offsets[stop])
        scaled = factors.take(matrix.indices[entries], out=values[entries], mode="clip")
        scaled *= np.repeat(factors[start:stop], np.diff(offsets[start : stop + 1]))
        scaled *= matrix.data[entries].astype(np.float32, copy=False)
        if positive_log:
            np.log(np.maximum(scaled, 1, out=scaled), out=scaled)

    parallel.over_rows(block, offsets)
    return csr_array((values, matrix.indices, offsets), shape=matrix.shape)
