"""Linear maps between two sets of vectors."""

from dataclasses import dataclass
from typing import Self

import numpy as np

PENALTIES = np.logspace(-4, 2, 9)


@dataclass(frozen=True)
class Ridge:
    centre: np.ndarray
    slopes: np.ndarray
    offset: np.ndarray
    misses: np.ndarray  # for each row of the fit, its target less what all the others predict
    influence: np.ndarray  # and how its target moves the prediction for a centred input

    def __call__(self, rows: np.ndarray, without_own: int = 0) -> np.ndarray:
        """Predict. Each of the first `without_own` rows ignores the fit's row of its number."""
        centred, own = rows - self.centre, slice(without_own)
        predicted = centred @ self.slopes + self.offset
        pull = np.vecdot(centred[own], self.influence[own]) + 1 / len(self.misses)
        predicted[own] -= pull[:, None] * self.misses[own]
        return predicted.astype(np.float32)

    @classmethod
    def fit(cls, inputs: np.ndarray, targets: np.ndarray) -> Self:
        """Regress on standardized inputs, with the penalty of least leave-one-out error.

        One eigendecomposition gives that error for every penalty (Rifkin and Lippert, 2007).
        """
        inputs, count = inputs.astype(np.float64), len(inputs)
        centre, spread, offset = inputs.mean(0), inputs.std(0), targets.mean(0, np.float64)
        spread = np.maximum(spread, 1e-2 * np.median(spread) + 1e-12)
        standard, wanted = (inputs - centre) / spread, targets - offset
        values, basis = np.linalg.eigh(standard.T @ standard)
        rotated = standard @ basis
        moments, squares = rotated.T @ wanted, np.square(rotated)

        def misses(penalty: float) -> np.ndarray:
            inverse = 1 / (values + penalty)
            leverage = squares @ inverse + 1 / count
            return (wanted - rotated @ (moments * inverse[:, None])) / (1 - leverage)[:, None]

        penalty = min(PENALTIES * count, key=lambda penalty: np.square(misses(penalty)).sum())
        back = basis.T / (values + penalty)[:, None] / spread
        return cls(centre, back.T @ moments, offset, misses(penalty), rotated @ back)


def procrustes(inputs: np.ndarray, targets: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """The best rotation (Schönemann, 1966), with a shift and one scale. Any two dimensions."""
    centre, offset = inputs.mean(0), targets.mean(0)
    left, values, right = np.linalg.svd((inputs - centre).T @ (targets - offset), False)
    rotation = left @ right
    scale = values.sum() / max(np.square((inputs - centre) @ rotation).sum(), 1e-30)
    return (scale * (queries - centre) @ rotation + offset).astype(np.float32)
