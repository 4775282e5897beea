"""The default mirror: ridge regression on all the evidence about a page.

A page's fresh vectors say where it is in the fresh model. Its neighbours' frozen vectors say
where that is in the frozen space, and how far a plain linear map would miss it around there.
"""

from collections.abc import Callable

import numpy as np

from stablevec.compute.products import multiply
from stablevec.training.model import Model

MAX_EXAMPLES = 4000  # ample for a few hundred features; more only costs time
PENALTIES = np.logspace(-4, 1, 11)


def mirror(model: Model, anchors: np.ndarray, frozen: np.ndarray, pages: np.ndarray) -> np.ndarray:
    """Frozen-space embeddings of `pages`.

    `anchors` (in random order) and `pages` are rows of the model. `frozen` has a row for each
    anchor: its embedding, then its context vector.
    """
    fresh = np.hstack(model.vectors)
    examples = anchors[:MAX_EXAMPLES]
    targets = frozen[: len(examples)]
    # A neighbour that is new itself stands where the linear map puts it.
    located = fit_ridge(fresh[examples], targets)(fresh)
    missed = np.zeros_like(located)
    missed[anchors] = frozen - located[anchors]

    rows = np.append(examples, pages)
    weights = model.census.association.ppmi[rows]
    # An anchor's own frozen vector is the answer, so it must not be part of its evidence.
    weights.data[weights.indices == np.repeat(rows, np.diff(weights.indptr))] = 0
    weights.data **= 2  # the closest neighbours say the most
    around = multiply(weights, np.hstack([located + missed, missed]))
    around /= np.maximum(weights.sum(1), 1e-9)[:, None]
    evidence = np.hstack([fresh[rows], around, np.log(model.census.events[rows])[:, None]])
    predict = fit_ridge(evidence[: len(examples)], targets[:, : frozen.shape[1] // 2])
    return predict(evidence[len(examples) :])


def fit_ridge(inputs: np.ndarray, targets: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Ridge regression on standardized inputs, with the penalty of least leave-one-out error.

    One eigendecomposition gives that error for every penalty (Rifkin and Lippert, 2007).
    """
    inputs, count = inputs.astype(np.float64), len(inputs)
    centre, spread, offset = inputs.mean(0), inputs.std(0), targets.mean(0, np.float64)
    spread = np.maximum(spread, 1e-2 * np.median(spread) + 1e-12)
    standard, wanted = (inputs - centre) / spread, targets - offset
    values, basis = np.linalg.eigh(standard.T @ standard)
    rotated = standard @ basis
    moments, squares = rotated.T @ wanted, np.square(rotated)

    def left_out_error(penalty: float) -> float:
        inverse = 1 / (values + penalty)
        leverage = squares @ inverse + 1 / count
        residuals = wanted - rotated @ (moments * inverse[:, None])
        return np.square(residuals / (1 - leverage)[:, None]).sum()

    penalty = min(PENALTIES * count, key=left_out_error)
    slopes = basis @ (moments / (values + penalty)[:, None]) / spread[:, None]
    return lambda rows: ((rows - centre) @ slopes + offset).astype(np.float32)
