"""The pages whose frozen vectors a mirror is fitted on, and those of them that test it."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from stablevec.compute.arrays import positions
from stablevec.options import Placing
from stablevec.placement.decisions import Frozen
from stablevec.placement.linear import Ridge
from stablevec.placement.survey import Survey, events_since
from stablevec.placement.task import Task
from stablevec.training.model import Model
from stablevec.training.screen import Screen

# Of the recent events on known pages: what exact anchors need to serve alone, and what all need.
EXACT_SHARE, LEAST_SHARE = 0.85, 0.5
LEAST_ANCHORS = 20
WELL_PLACED = 0.45  # an expected relative error
STRANDED = 0.05  # of the recent events, on known pages
FEW_PROBES, MOST_PROBES = 50, 200
TRIAL_EVENTS = 1_000_000


@dataclass(frozen=True)
class Anchors:
    """A probe is an anchor that a second, trial model sees only from `start` on, as if it were new.

    So it has as few events as a new page, from the same season, and none that trained its vector.
    """

    rows: np.ndarray  # of the space
    probes: tuple[str, ...] = ()
    start: int = 0  # microseconds
    share: float = 1  # of the clients, on whom the trial model is trained
    stranded: bool = False  # whether they had all but stopped when the new pages came

    def trial(self, screen: Screen) -> Screen:
        """What the trial model may learn from."""
        return replace(screen, starts=dict.fromkeys(self.probes, self.start), share=self.share)


def best_placed(frozen: Frozen, recent: np.ndarray) -> np.ndarray:
    """The pages whose vectors are exact and, once those lose traffic, the well-placed ones.

    `recent` has each page's events. If those too have little, the next best join them.
    """
    order, exact = np.argsort(frozen.errors, kind="stable"), frozen.errors == 0
    traffic, visited = np.cumsum(recent[order]), np.cumsum(recent[order] > 0)
    enough = (traffic >= LEAST_SHARE * traffic[-1]) & (visited >= min(LEAST_ANCHORS, visited[-1]))
    count = enough.argmax() + 1
    if count <= exact.sum() and recent[exact].sum() >= EXACT_SHARE * traffic[-1]:
        return np.flatnonzero(exact)
    chosen = order[: max(count, np.count_nonzero(frozen.errors <= WELL_PLACED * frozen.spread))]
    # With such turnover a fresh model learns when a page lived, so only the living can anchor.
    return chosen[recent[chosen] > 0]


def choose_anchors(
    frozen: Frozen, survey: Survey, identity: np.ndarray, trained: int, min_count: int, seed: int
) -> Anchors:
    """`identity` is each surveyed page's row in the space, or -1. Version 1 ends at `trained`."""

    def by_stored_page(events: np.ndarray) -> np.ndarray:
        return np.bincount(identity + 1, events, len(frozen.pages) + 1)[1:].astype(np.int64)

    start = max(survey.arrival, trained)
    lately = events_since(survey.shards, start)
    total, recent = map(by_stored_page, (survey.events, lately))
    rows = best_placed(frozen, recent if recent.any() else total)
    share = min(TRIAL_EVENTS / survey.events.sum(), 1)
    active = np.random.default_rng(seed).permutation(rows[recent[rows] * share >= min_count])
    count = min(max(len(active) // 5, min(len(active) // 3, FEW_PROBES)), MOST_PROBES)
    stranded = len(active) < LEAST_ANCHORS and recent.sum() < STRANDED * lately.sum()
    return Anchors(rows, tuple(frozen.names[row] for row in active[:count]), start, share, stranded)


def mirror_task(
    model: Model,
    frozen: Frozen,
    pages: np.ndarray,
    placing: Placing,
    anchors: Anchors | None = None,
) -> Task:
    """The task of placing some `pages` of the model; by default on anchors without probes."""
    census = model.census
    names = census.pages[: census.size]
    stored = positions(names, frozen.pages)
    if not anchors:
        weights = census.events[: census.size] + 1
        anchors = Anchors(
            best_placed(frozen, np.bincount(stored + 1, weights, len(frozen.pages) + 1)[1:])
        )
    chosen = np.flatnonzero(np.isin(stored, anchors.rows))
    chosen = np.random.default_rng(model.training.seed).permutation(chosen)
    is_probe = positions(names.take(chosen), pa.array(anchors.probes, pa.string())) >= 0
    chosen = np.append(chosen[is_probe], chosen[~is_probe])
    rows = frozen.roots[stored[chosen]]
    return Task(
        model,
        chosen,
        frozen.embeddings[rows],
        _contexts(frozen, rows),
        frozen.errors[rows],
        int(is_probe.sum()),
        pages,
        placing,
    )


def _contexts(frozen: Frozen, rows: np.ndarray) -> np.ndarray:
    """A placed page has no context vector, so it gets the one that its embedding suggests."""
    first, later = frozen.embeddings[: len(frozen.contexts)], rows >= len(frozen.contexts)
    contexts = np.zeros((len(rows), frozen.contexts.shape[1]), np.float32)
    contexts[~later] = frozen.contexts[rows[~later]]
    if later.any() and frozen.contexts.size:
        contexts[later] = Ridge.fit(first, frozen.contexts)(frozen.embeddings[rows[later]])
    return contexts
