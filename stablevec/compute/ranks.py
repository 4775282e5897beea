"""Rank correlation. scipy.stats would take half a second to import."""

import numpy as np

from stablevec.compute.neighbours import cosine


def spearman(one: np.ndarray, other: np.ndarray) -> float:
    return float(cosine(_centred_ranks(one), _centred_ranks(other)))


def _centred_ranks(values: np.ndarray) -> np.ndarray:
    """Equal values share their mean rank."""
    _, group, sizes = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(sizes) - (sizes + len(values)) / 2)[group]
