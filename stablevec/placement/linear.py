"""Linear maps between two sets of vectors."""

from dataclasses import dataclass
from typing import Self

import numpy as np

PENALTIES = np.logspace(-4, 2, 9, dtype=np.float32)


@dataclass(frozen=True)
class Ridge:
    centre: np.ndarray
    basis: np.ndarray  # from centred inputs to their principal components
    reach: np.ndarray  # how far from the centre each component is followed
    slopes: np.ndarray
    offset: np.ndarray
    misses: np.ndarray  # for each row of the fit, its target less what all the others predict
    influence: np.ndarray  # and how its target moves the prediction for some components

    def __call__(self, rows: np.ndarray, without_own: int = 0) -> np.ndarray:
        """Predict. Each of the first `without_own` rows ignores the fit's row of its number.

        A new page can lie far out where the fitted rows barely vary, and the slope is noise.
        So the line is not followed much beyond them.
        """
        parts, own = (rows - self.centre) @ self.basis, slice(without_own)
        parts = parts.clip(-self.reach, self.reach)
        predicted = parts @ self.slopes + self.offset
        pull = np.vecdot(parts[own], self.influence[own]) + 1 / len(self.misses)
        predicted[own] -= pull[:, None] * self.misses[own]
        return predicted.astype(np.float32, copy=False)

    @classmethod
    def fit(cls, inputs: np.ndarray, targets: np.ndarray) -> Self:
        """Regress with the penalty of least leave-one-out error. Inputs must share one scale.

        One eigendecomposition gives that error for every penalty (Rifkin and Lippert, 2007).
        """
        centre, offset = (each.mean(0, np.float64).astype(np.float32) for each in (inputs, targets))
        centred = (inputs - centre).astype(np.float32)
        wanted = (targets - offset).astype(np.float32)
        exact = centred.astype(np.float64)  # small eigenvalues would drown in single precision
        values, basis = (each.astype(np.float32) for each in np.linalg.eigh(exact.T @ exact))
        parts = centred @ basis
        moments, squares = parts.T @ wanted, np.square(parts)

        def misses(penalty: np.float32, rows: slice, columns: slice) -> np.ndarray:
            inverse = 1 / (values + penalty)
            leverage = squares[rows] @ inverse + 1 / len(inputs)
            fitted = parts[rows] @ (moments[:, columns] * inverse[:, None])
            return (wanted[rows, columns] - fitted) / np.maximum(1 - leverage, 1e-6)[:, None]

        penalties = PENALTIES * (values.mean() + 1e-20)
        sample = slice(1000), some_coordinates(wanted)  # rows come in random order
        penalty = min(penalties, key=lambda each: np.square(misses(each, *sample)).sum())
        inverse, reach = 1 / (values + penalty), 1.25 * np.abs(parts).max(0)
        slopes, left = moments * inverse[:, None], misses(penalty, slice(None), slice(None))
        return cls(centre, basis, reach, slopes, offset, left, parts * inverse)


def relative_error(misses: np.ndarray, offsets: np.ndarray, weights: np.ndarray) -> float:
    """The weighted squares of `misses`, over those of the true vectors' `offsets` from a mean."""
    missed, spread = (weights @ np.square(each).sum(1, np.float64) for each in (misses, offsets))
    return float(missed / max(spread, 1e-30))


def some_coordinates(vectors: np.ndarray) -> slice:
    """Up to a hundred of the vectors' coordinates, evenly spaced: enough to tune a few weights."""
    return slice(None, None, vectors.shape[1] // 100 + 1)


def procrustes(inputs: np.ndarray, targets: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """The best rotation (Schönemann, 1966), with a shift and one scale. Any two dimensions."""
    centre, offset = inputs.mean(0), targets.mean(0)
    left, values, right = np.linalg.svd((inputs - centre).T @ (targets - offset), False)
    rotation = left @ right
    scale = values.sum() / max(np.square((inputs - centre) @ rotation).sum(), 1e-30)
    return (scale * (queries - centre) @ rotation + offset).astype(np.float32)
