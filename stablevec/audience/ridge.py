"""The direction that separates a group from the rest, allowing for correlated coordinates."""

import numpy as np


def contrast(spread: np.ndarray, shifts: np.ndarray, penalty: float) -> np.ndarray:
    """Solve (C + penalty · mean variance · I) w = shift for each of the `shifts`, or for one.

    C is the covariance `spread.T @ spread`. The system is solved on the shorter side of `spread`,
    so long vectors cost no more than their number of rows allows.
    """
    rows, dim = spread.shape
    gram = (spread.T @ spread if dim <= rows else spread @ spread.T).astype(np.float64)
    ridge = penalty * (np.trace(gram) / dim or 1)
    gram[np.diag_indices_from(gram)] += ridge
    if dim <= rows:
        return np.linalg.solve(gram, shifts.T).T
    return (shifts - np.linalg.solve(gram, spread @ shifts.T).T @ spread) / ridge
