"""GloVe (Pennington et al., 2014): weighted least squares on log counts, by AdaGrad."""

import numpy as np

from stablevec.compute import parallel
from stablevec.compute.jit import kernel
from stablevec.options import Training
from stablevec.training.trainers import Corpus

EPOCHS = 15
RATE = 0.05
CEILING, POWER = 10, 0.75  # of the weight that a count gets
STRATA = 4  # pairs in blocks that share no row and no column can be stepped at once


def fit(corpus: Corpus, training: Training) -> np.ndarray:
    rng, pairs = np.random.default_rng(training.seed), corpus.association.counts().tocoo()
    order = rng.permutation(pairs.nnz)
    rows, columns, counts = pairs.row[order], pairs.col[order], pairs.data[order] / training.context
    stratum = rows % STRATA * STRATA + (columns - rows) % STRATA
    weights = np.minimum(counts / CEILING, 1) ** np.float32(POWER)
    entries = rows, columns, np.log(counts), weights
    blocks = [[each[stratum == number] for each in entries] for number in range(STRATA**2)]
    # The page side and the context side; the last coordinate is the bias.
    vectors = (rng.random((2, pairs.shape[0], training.dim + 1), np.float32) - 0.5) / training.dim
    squares = np.ones((2, pairs.shape[0]), np.float32)
    for turn in range(EPOCHS * STRATA):
        apart = blocks[turn % STRATA :: STRATA]
        list(parallel.stream(lambda block: _step(vectors, squares, *block), apart))
    return vectors.sum(0)[:, :-1]


@kernel
def _step(
    vectors: np.ndarray,
    squares: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
) -> None:
    """AdaGrad with one sum of squares for each vector."""
    dim, f = vectors.shape[2] - 1, np.float32
    for at in range(len(rows)):
        page, context = vectors[0, rows[at]], vectors[1, columns[at]]
        product = page_size = context_size = f(0)
        for k in range(dim):
            product += page[k] * context[k]
            page_size += page[k] * page[k]
            context_size += context[k] * context[k]
        error = weights[at] * (product + page[dim] + context[dim] - targets[at])
        error = min(max(error, f(-10)), f(10))
        squares[0, rows[at]] += error * error * (context_size + f(1)) / f(dim)
        squares[1, columns[at]] += error * error * (page_size + f(1)) / f(dim)
        one = f(RATE) * error / np.sqrt(squares[0, rows[at]])
        other = f(RATE) * error / np.sqrt(squares[1, columns[at]])
        for k in range(dim):
            page[k], context[k] = page[k] - one * context[k], context[k] - other * page[k]
        page[dim] -= one
        context[dim] -= other
