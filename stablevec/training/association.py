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
    """How strongly each two pages of a vocabulary go together, as a symmetric float32 matrix."""

    weights: csr_array  # the pairs that word2vec would see in one epoch, on average
    mass: np.ndarray  # the row sums of `weights`
    kept: np.ndarray  # weights[i, j] is the pair's count times kept[i] times kept[j]

    @classmethod
    def of(cls, pairs: csr_array, events: np.ndarray, context: int) -> Self:
        """From pair counts, which are overwritten and may have no empty row.

        `events` has each page's number of events.
        """
        kept = kept_share(events) / np.sqrt(context)
        weights = scaled(
            pairs, kept, out=pairs.data.view(np.float32) if pairs.dtype == np.int32 else None
        )
        mass = np.add.reduceat(weights.data, weights.indptr[:-1]).astype(np.float64)
        return cls(weights, mass, kept)

    def ppmi(self, rows: np.ndarray | None = None) -> csr_array:
        """Positive pointwise mutual information: all of it, or some rows."""
        # Context smoothing (Levy, Goldberg and Dagan, 2015), split evenly between both sides.
        factors = 1 / np.sqrt(self.mass * noise(self.mass))
        if rows is None:
            return scaled(self.weights, factors, positive_log=True)
        return scaled(self.weights[rows], factors, factors[rows], positive_log=True)

    def counts(self) -> csr_array:
        """The pairs without thinning: two events side by side count as `context`."""
        return scaled(self.weights, 1 / self.kept)

    def rearranged(self, rows: np.ndarray) -> Self:
        """The same over another vocabulary. `rows` has each of its pages' row here, or -1."""
        ours = np.flatnonzero(rows >= 0)
        entries = np.ones(len(ours), np.float32), (ours, rows[ours])
        pick = csr_array(entries, shape=(len(rows), len(self.mass)))
        weights = (pick @ self.weights @ pick.T).tocsr()
        return type(self)(weights, weights.sum(1) + 1e-6, np.append(self.kept, 1)[rows])


def kept_share(events: np.ndarray) -> np.ndarray:
    """The share of each page's events that word2vec's thinning leaves."""
    ratio = SAMPLE * events.sum() / events
    return np.minimum(np.sqrt(ratio) + ratio, 1)


def noise(mass: np.ndarray) -> np.ndarray:
    """Each page's chance of being drawn as a negative."""
    return mass**SMOOTHING / (mass**SMOOTHING).sum()


def scaled(
    matrix: csr_array,
    factors: np.ndarray,
    of_rows: np.ndarray | None = None,
    positive_log: bool = False,
    out: np.ndarray | None = None,
) -> csr_array:
    """Multiply each entry by its column's factor and its row's. Rows default to `factors` too."""
    offsets, factors = matrix.indptr, factors.astype(np.float32)
    of_rows = factors if of_rows is None else of_rows.astype(np.float32)
    values = np.empty(matrix.nnz, np.float32) if out is None else out

    def block(start: int, stop: int) -> None:
        entries = slice(offsets[start], offsets[stop])
        part = factors.take(matrix.indices[entries], mode="clip")
        part *= np.repeat(of_rows[start:stop], np.diff(offsets[start : stop + 1]))
        part = np.multiply(part, matrix.data[entries], values[entries], dtype=np.float32)
        if positive_log:
            np.log(np.maximum(part, 1, out=part), out=part)

    parallel.over_rows(block, offsets)
    return csr_array((values, matrix.indices, offsets), shape=matrix.shape)
