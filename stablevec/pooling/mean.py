"""A client is the mean of the pages of its events."""

import numpy as np
from scipy.sparse import csr_array

from stablevec.compute.products import multiply


def pool(visits: csr_array, pages: np.ndarray) -> np.ndarray:
    """(clients, dim) from `visits` (clients, pages), of which no row is empty."""
    sums = multiply(visits, pages)
    sums /= np.add.reduceat(visits.data, visits.indptr[:-1])[:, None]
    return sums
