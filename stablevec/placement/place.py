"""The decision for each page that a space has not seen: trained, matched, mirrored or pending."""

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stablevec.errors import InputError
from stablevec.lineage import MirrorScore, PageScores
from stablevec.options import Placing
from stablevec.placement.matcher import Candidates, coherence, find_candidates, unit
from stablevec.placement.mirror import mirror_pages
from stablevec.progress import progress
from stablevec.training.model import Census, Model


@dataclass(frozen=True)
class Frozen:
    """A space's pages. The trained ones, which alone have context vectors, come first."""

    pages: pa.StringArray
    embeddings: np.ndarray
    contexts: np.ndarray
    sources: dict[str, list[str]]  # for a matched page, the pages whose mean it is

    @cached_property
    def names(self) -> list[str]:
        return self.pages.to_pylist()

    @cached_property
    def rows(self) -> dict[str, int]:
        return {name: row for row, name in enumerate(self.names)}


@dataclass(frozen=True)
class Decision:
    """One page's fate and the evidence for it. A page has an origin or a reason to wait."""

    page: str
    events: int
    clients: int
    origin: str | None = None
    reason: str | None = None
    embedding: np.ndarray | None = None
    confidence: float | None = None
    candidates: list[str] = field(default_factory=list)
    distances: list[float] = field(default_factory=list)
    similarities: list[float] = field(default_factory=list)
    sources: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Placement:
    placed: list[Decision]
    pending: list[Decision]
    scores: PageScores


def place_trained(model: Model) -> Placement:
    """The first version: the vocabulary takes the model's own vectors."""
    census = model.census
    if census.size < 2:
        raise InputError(
            f"Nothing to train on: of {len(census.pages):,} pages, {census.named.sum():,} have "
            f"enough clients, {census.frequent.sum():,} have enough events, and none with both "
            "shares a session with another. Bring more events, or lower --min-count."
        )
    rows = np.flatnonzero(census.named)
    decisions = _waiting(census, rows)
    for row, embedding in enumerate(model.vectors[0]):
        decisions[row] = replace(decisions[row], origin="trained", reason=None, embedding=embedding)
    return _sum_up(census, np.zeros(len(census.pages), bool), decisions, None)


def place_new(model: Model, frozen: Frozen, placing: Placing) -> Placement:
    """A refresh: each new page is matched by name, else mirrored, else left pending."""
    census = model.census
    frozen_row = pc.index_in(census.pages, frozen.pages).fill_null(-1).to_numpy()
    known = frozen_row >= 0
    rows = np.flatnonzero(census.named & ~known)
    decisions = _waiting(census, rows)

    score, fresh = None, rows[rows < census.size]
    if len(fresh):
        # Placed pages are no anchors, so that errors do not compound over refreshes.
        anchors = np.flatnonzero((known & (frozen_row < len(frozen.contexts)))[: census.size])
        targets = [vectors[frozen_row[anchors]] for vectors in (frozen.embeddings, frozen.contexts)]
        mirrored = mirror_pages(placing.mirror, model, anchors, np.hstack(targets), fresh)
        score = mirrored.score
        for at in np.flatnonzero(_linked(census, fresh)):
            decisions[at] = replace(
                decisions[at],
                origin="mirrored",
                reason=None,
                embedding=mirrored.embeddings[at],
                confidence=float(mirrored.confidence[at]),
            )
    with progress("Matching names"):
        found = find_candidates([new.page for new in decisions], frozen.names, placing.max_distance)
        decisions = [
            _match(decision, candidates, frozen, placing.min_similarity)
            for decision, candidates in zip(decisions, found, strict=True)
        ]
    return _sum_up(census, known, decisions, score)


def _waiting(census: Census, rows: np.ndarray) -> list[Decision]:
    """The pages at `rows`, each with the reason that holds if nothing places it."""
    reasons = np.where(census.frequent[rows], "no known neighbours", "too few events").tolist()
    counts = zip(census.events[rows].tolist(), census.clients[rows].tolist(), strict=True)
    names = census.pages.take(rows).to_pylist()
    return [
        Decision(name, events, clients, reason=reason)
        for name, (events, clients), reason in zip(names, counts, reasons, strict=True)
    ]


def _linked(census: Census, new: np.ndarray) -> np.ndarray:
    """Whether a chain of shared sessions leads from each new page to a known one."""
    neighbours = census.association.weights[new]
    reached = np.ones(census.size, np.float32)
    reached[new] = 0
    while ((linked := neighbours @ reached > 0) != reached[new]).any():
        reached[new] = linked
    return linked


def _match(decision: Decision, found: Candidates, frozen: Frozen, threshold: float) -> Decision:
    """Give the page the mean of its namesakes if they, and its mirrored vector if any, agree."""
    if not len(found.rows):
        return decision
    candidates = [frozen.names[row] for row in found.rows]
    # A matched page counts as its sources: two copies of one vector would confirm each other.
    sources = sorted({page for name in candidates for page in frozen.sources.get(name, [name])})
    vectors = frozen.embeddings[[frozen.rows[page] for page in sources]]
    mean = vectors.mean(0, np.float64).astype(np.float32)
    agreements = [coherence(vectors)] if len(sources) > 1 else []
    if decision.embedding is not None:
        agreements.append(float(unit(decision.embedding) @ unit(mean)))
    compared = mean if decision.embedding is None else decision.embedding
    decision = replace(
        decision,
        candidates=candidates,
        distances=found.distances.tolist(),
        similarities=(unit(frozen.embeddings[found.rows]) @ unit(compared)).tolist(),
    )
    if not agreements or min(agreements) <= threshold:
        return decision
    return replace(
        decision,
        origin="matched",
        reason=None,
        embedding=mean,
        confidence=min(agreements),
        sources=sources,
    )


def _sum_up(
    census: Census, known: np.ndarray, decisions: list[Decision], score: MirrorScore | None
) -> Placement:
    placed = [decision for decision in decisions if decision.origin]
    pending = [decision for decision in decisions if not decision.origin]
    covered, total = census.events[known].sum(), census.events.sum()
    scores = PageScores(
        **Counter(str(decision.origin) for decision in placed),
        pending=len(pending),
        unnamed=(~census.named & ~known).sum(),
        coverage_before=covered / total,
        coverage_after=(covered + sum(decision.events for decision in placed)) / total,
        mirror=score,
    )
    return Placement(placed, pending, scores)
