"""VLAD (Jégou et al., 2010): for each of K centres, the sum of its pages' offsets from it."""

import numpy as np
from threadpoolctl import threadpool_limits

from stablevec.errors import InputError


def fit_centres(pages: np.ndarray, count: int, seed: int) -> np.ndarray:
    from sklearn.cluster import KMeans

    if count >= (distinct := len(np.unique(pages, axis=0))):
        raise InputError(f"--centres {count} is too many for the {distinct} pages of version 1.")
    with threadpool_limits(1):  # after the import, or it would miss scikit-learn's own threads
        means = KMeans(count, n_init=3, random_state=seed % 2**32).fit(pages)
    # The offsets from an exact mean cancel, so a client who kept to one small cluster could get
    # a zero vector. A step toward the middle leaves it one that names the cluster.
    return (0.99 * means.cluster_centers_ + 0.01 * pages.mean(0)).astype(np.float32)


def residuals(pages: np.ndarray, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    # Row by row, not as a matrix product, whose rounding would change as pages are appended.
    nearest = np.argmin([np.square(pages - centre).sum(1) for centre in centres], axis=0)
    return pages - centres[nearest], nearest
