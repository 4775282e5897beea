"""The default mirror: ridge regression on all the evidence about a page.

A linear map of the page's fresh vectors gives a first guess. Each other kind of evidence proposes
a correction to it, and the anchors show how far to trust each.
"""

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from stablevec.compute.neighbours import nearest
from stablevec.compute.products import multiply
from stablevec.compute.sparse import others_only
from stablevec.placement.linear import Ridge, some_coordinates
from stablevec.placement.names import name_parts
from stablevec.placement.task import LANDMARKS, Task
from stablevec.training import skipgram

MAX_EXAMPLES = 1000  # anchors whose evidence is gathered; all anchors serve as evidence
LOOKALIKES = 32
TEMPERATURE = 0.07
COMMON = 500  # a name part that more anchors have says little, and costs much


def mirror(task: Task) -> np.ndarray:
    census, dim = task.model.census, task.embeddings.shape[1]
    fresh, frozen = np.hstack(task.model.vectors), np.hstack([task.embeddings, task.contexts])
    examples = len(task.anchors[:MAX_EXAMPLES])
    rows = np.append(task.anchors[:examples], task.pages)

    # An anchor's frozen vector is the answer, so no evidence about it may come from that.
    linear = Ridge.fit(fresh[task.anchors], frozen)
    guess = linear(fresh[rows], without_own=examples)
    located = np.empty((len(fresh), frozen.shape[1]), np.float32)
    new = np.delete(np.arange(len(fresh)), task.anchors)  # as a neighbour, each stands at its guess
    located[task.anchors], located[new] = frozen, linear(fresh[new])
    both = np.hstack([located, fresh])

    def consult(weights: csr_array, prior: float) -> list[np.ndarray]:
        """How the map misses these pages, and where they lie; damped if they weigh little."""
        total = weights.sum(1).astype(np.float32)[:, None]
        places, inputs = np.hsplit(multiply(weights, both) / (total + 1e-30), [frozen.shape[1]])
        share = total / (total + prior)
        return [share * (places - linear(inputs, without_own=examples)), share * (places - guess)]

    corrections = consult(_lookalikes(fresh, task.anchors, rows), 1e-4)
    corrections += consult(_relatives(census.pages[: census.size], task, rows), 0.05)
    if census.association:
        neighbours = others_only(census.association.ppmi(rows), rows)
        sharpness, trust = neighbours.data, (census.events[: census.size] / 30) ** 0.3
        for power in (5, 2):
            neighbours.data = sharpness**power * trust.astype(np.float32)[neighbours.indices]
            corrections += consult(neighbours, 1e-6)
    if census.association and task.contexts.shape[1]:
        start = guess + 0.7 * corrections[-2]
        corrections += [skipgram.refit(census.association, located, rows, start) - guess]

    parts = [guess - frozen.mean(0), *corrections]
    parts = [half for part in parts for half in np.hsplit(part, part.shape[1] // dim)]
    size = np.log1p(census.events[rows]).astype(np.float32)[:, None]
    wanted = task.embeddings[:examples] - guess[:examples, :dim]
    return guess[examples:, :dim] + _blend(parts, size, wanted)[examples:]


def _blend(parts: list[np.ndarray], size: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The sum of `parts` that best gives the first rows, each weighted by a line in `size`.

    Every coordinate of every example informs the same few weights, so a few anchors are enough.
    """
    known = slice(len(wanted))
    size = (size - size[known].mean()) / max(size[known].std(), 0.5)
    size = size.clip(size[known].min(), size[known].max())
    parts = [part - part[known].mean(0) for part in parts]
    some = some_coordinates(wanted)
    columns = [(part[known, some] * by).ravel() for part in parts for by in (1, size[known])]
    design = np.stack(columns, dtype=np.float64).T
    gram = design.T @ design
    gram += np.diag(np.diag(gram) * (1e-4 + 1 / len(wanted) ** 1.5) + 1e-6 * gram.diagonal().max())
    weights = np.linalg.lstsq(gram, design.T @ wanted[:, some].ravel())[0]
    weights = weights.astype(np.float32).reshape(-1, 2)
    terms = (
        part * (flat + slope * size) for part, (flat, slope) in zip(parts, weights, strict=True)
    )
    return sum(terms, wanted.mean(0))


def _lookalikes(fresh: np.ndarray, anchors: np.ndarray, rows: np.ndarray) -> csr_array:
    """Weights on the anchors nearest to each row in the fresh model."""
    anchors, place = np.sort(anchors)[:LANDMARKS], np.full(len(fresh), -1)
    place[anchors] = np.arange(len(anchors))
    centred = fresh - fresh.mean(0)
    near, cosines = nearest(centred[rows], centred[anchors], LOOKALIKES, own=place[rows])
    offsets = np.arange(len(rows) + 1) * near.shape[1]
    entries = np.exp((cosines.ravel() - 1) / TEMPERATURE), anchors[near.ravel()], offsets
    return csr_array(entries, shape=(len(rows), len(fresh)))


def _relatives(names: pa.StringArray, task: Task, rows: np.ndarray) -> csr_array:
    """Weights on the anchors that share a part of each row's name; a rare part counts for more."""
    parts = name_parts(names)
    owners = parts.multiply(np.isin(np.arange(len(names)), task.anchors)[:, None]).tocsr()
    owners.eliminate_zeros()
    counts = owners.sum(0)
    asking = parts[rows].multiply(np.where(counts <= COMMON, (counts + 1) ** -1.5, 0)).tocsr()
    asking.eliminate_zeros()
    return others_only((asking @ owners.T).tocsr(), rows)
