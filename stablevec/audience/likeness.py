"""Lookalikes: a score that says how much a client is like some seed clients."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from stablevec.audience.ridge import contrast
from stablevec.compute.neighbours import unit

PENALTY = 1.5  # the least, in mean variances


class Likeness(NamedTuple):
    """A linear discriminant between the seeds and all clients.

    It takes a vector's direction from the average client, in standard deviations. So a client who
    is extreme in everything, such as a crawler, does not lead every list.
    """

    mean: np.ndarray
    scale: np.ndarray
    weights: np.ndarray
    bias: np.float32

    @classmethod
    def fit(cls, seeds: np.ndarray, everyone: np.ndarray) -> Self:
        """Fit on two samples of vectors. The seeds then score 1 on average, and everyone 0."""
        mean, deviation = everyone.mean(0), everyone.std(0)
        varies = np.ptp(everyone, axis=0) > 0
        scale = 1 / np.where(varies, deviation, np.inf)
        directions = unit((everyone - mean) * scale)
        usual = directions.mean(0)
        shift = unit((seeds - mean) * scale).mean(0) - usual
        # The fewer the seeds, the more of their mean is chance, and the less is fitted to it.
        weights = contrast(directions - usual, shift, PENALTY + varies.sum() / len(seeds))
        weights = (weights / (weights @ shift or 1)).astype(np.float32)
        return cls(mean, scale, weights, -weights @ usual)

    def score(self, vectors: np.ndarray) -> np.ndarray:
        offsets = vectors - self.mean
        offsets *= self.scale
        lengths = np.sqrt(np.vecdot(offsets, offsets))
        return np.vecdot(offsets, self.weights) / np.maximum(lengths, 1e-30) + self.bias


def best_rows(
    parts: Iterable[np.ndarray], top: int, without: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The `top` rows by score and their scores, best first. Ties go to the earlier row.

    `parts` are the scores of all rows in turn, and `without` the ascending rows to leave out.
    """
    rows, scores = [np.empty(0, np.int64)], [np.empty(0, np.float32)]
    start, held, bar = 0, 0, -np.inf
    for part in parts:
        passes, stop = part > bar, start + len(part)
        passes[without[slice(*np.searchsorted(without, [start, stop]))] - start] = False
        rows.append(start + np.flatnonzero(passes))
        scores.append(part[passes])
        start, held = stop, held + len(rows[-1])
        if held >= 2 * top:
            rows, scores = ([each] for each in _best(rows, scores, top))
            held, bar = top, scores[0][-1]
    return _best(rows, scores, top)


def _best(
    rows: list[np.ndarray], scores: list[np.ndarray], top: int
) -> tuple[np.ndarray, np.ndarray]:
    all_rows, all_scores = np.concatenate(rows), np.concatenate(scores)
    order = np.argsort(-all_scores, kind="stable")[:top]
    return all_rows[order], all_scores[order]
