"""What a visit to each page adds to a profile: fitted once, and extended to later pages."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array
from threadpoolctl import threadpool_limits

from stablevec.compute.arrays import positions
from stablevec.compute.neighbours import unit
from stablevec.errors import InputError
from stablevec.events.shards import Shard
from stablevec.pooling.method import State

# How many of the leading factors each block of a profile has.
RANKS = {"factors": 56, "peaks": 24, "recent": 12, "entry": 8, "spending": 8}
# How many of the main axes of the page vectors count. The others hold more chance and season than
# taste, and a model that learns from them ages sooner.
AXES, BROAD_AXES = 16, 8
# The length of what a usual event adds. A sum is compressed from about 1 on, so even one visit is.
STRENGTH = 30


class Traits(NamedTuple):
    """Each has a row for each page."""

    taste: np.ndarray  # the direction from the usual page to this one, weighted
    broad: np.ndarray  # that direction along the first axes only, at length 1
    groups: np.ndarray  # the factors for peaks, at length 1
    factors: dict[str, np.ndarray]  # weighted, by block


def fit_traits(vectors: np.ndarray, events: Shard, seed: int) -> State:
    """Factor the matrix of how often each client of `events` visited each page.

    A page is known by its vector, not by its name. So names with one vector are one page, and the
    state names none.
    """
    from sklearn.preprocessing import normalize
    from sklearn.utils.extmath import randomized_svd

    if not (known := events["page"] >= 0).any():
        raise InputError(
            "No page of these events has a vector in this space. Check `page_column`, or refresh."
        )
    clients = np.repeat(np.arange(len(events.clients)), np.diff(events.offsets))[known]
    same = positions(_keys(vectors), _keys(vectors))
    seen, pages = np.unique(same[events["page"][known]], return_inverse=True)
    counts = csr_array((np.ones(len(pages)), (clients, pages)))
    visits, damped, points = counts.sum(0), counts.log1p(), vectors[seen].astype(np.float64)
    # A running sum cannot take the log of each client's count. This is that log on average: a
    # page that its clients come back to again and again counts for less each time.
    weights = (1 + damped.sum(0)) / (1 + visits)
    with threadpool_limits(1):
        rank = min(max(RANKS.values()), *counts.shape)
        # Each client counts the same, or a few busy ones would get factors of their own.
        leading = randomized_svd(normalize(damped), rank, n_iter=3, random_state=seed % 2**32)[2].T
        centre = np.average(points, 0, visits)[None]
        state = {
            "vectors": points,
            "weights": weights[:, None],
            "centre": centre,
            "axes": _main_axes(unit(points - centre), visits),
        }
        for block, size in RANKS.items():
            factors = _topics(leading, size)
            factors *= STRENGTH / np.average(np.linalg.norm(factors, axis=1) * weights, 0, visits)
            state |= {block: factors, f"{block}_map": _ridge(_with_ones(points), factors)}
    return state


def traits_of(vectors: np.ndarray, state: State) -> Traits:
    """A page that the fit did not see gets its factors from its vector, and the usual weight."""
    fitted = positions(_keys(vectors), _keys(state["vectors"]))
    unseen = fitted < 0
    weights = np.where(unseen[:, None], np.median(state["weights"]), state["weights"][fitted])
    offsets = (vectors - state["centre"]) @ state["axes"]

    def factors(block: str) -> np.ndarray:
        rows = state[block][fitted]
        rows[unseen] = _with_ones(vectors[unseen]) @ state[f"{block}_map"]
        return (rows * weights).astype(np.float32)

    by_block = {block: factors(block) for block in RANKS}
    return Traits(
        (STRENGTH * unit(offsets) * weights).astype(np.float32),
        unit(offsets[:, :BROAD_AXES]).astype(np.float32),
        unit(by_block.pop("peaks")),
        by_block,
    )


def with_moved(state: State, before: np.ndarray, after: np.ndarray) -> State:
    """A state in which the pages with the vectors `before` are known by those `after` too."""
    fitted = positions(_keys(before), _keys(state["vectors"]))
    more = {name: state[name][fitted[fitted >= 0]] for name in ("weights", *RANKS)}
    more["vectors"] = after[fitted >= 0]
    return state | {name: np.vstack([rows, state[name]]) for name, rows in more.items()}


def _main_axes(directions: np.ndarray, visits: np.ndarray) -> np.ndarray:
    """The axes along which the pages differ most, as columns. A busy page counts for more."""
    spread = (directions.T * np.sqrt(visits)) @ directions
    axes = np.linalg.eigh(spread)[1][:, ::-1][:, :AXES]
    return axes * _signs(directions @ axes)


def _signs(columns: np.ndarray) -> np.ndarray:
    """For each column, the sign that makes its outstanding values positive, as peaks need."""
    return np.where(np.sum(columns * columns * columns, 0) < 0, -1, 1)


def _topics(leading: np.ndarray, size: int) -> np.ndarray:
    """The first `size` factors, turned so that each is high on a few pages (quartimax).

    Each then stands for a group of pages, which a tree can split on. A log with fewer factors
    leaves the last ones zero.
    """
    factors = topics = leading[:, :size]
    for _ in range(20):
        left, _, right = np.linalg.svd(factors.T @ (topics * topics * topics))
        topics = factors @ (left @ right)
    return np.pad(topics * _signs(topics), [(0, 0), (0, size - topics.shape[1])])


def _ridge(inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    gram = inputs.T @ inputs
    penalty = 0.01 * np.trace(gram) / len(gram) * np.eye(len(gram))
    return np.linalg.solve(gram + penalty, inputs.T @ targets)


def _with_ones(vectors: np.ndarray) -> np.ndarray:
    return np.column_stack([vectors, np.ones(len(vectors))])


def _keys(vectors: np.ndarray) -> pa.Array:
    """Each vector's bits, as one value."""
    bits = pa.py_buffer(np.ascontiguousarray(vectors, np.float32))
    return pa.Array.from_buffers(pa.binary(4 * vectors.shape[1]), len(vectors), [None, bits])
