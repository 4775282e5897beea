"""The decision for each page that a space has not seen."""

from collections import Counter

import numpy as np
import pyarrow as pa

from stablevec import clock
from stablevec.compute.arrays import positions
from stablevec.compute.neighbours import nearest
from stablevec.errors import InputError
from stablevec.options import Placing
from stablevec.placement.anchors import mirror_task
from stablevec.placement.decisions import Decision, Decisions, Frozen
from stablevec.placement.lineage import Lineage
from stablevec.placement.matcher import match
from stablevec.placement.mirror import MIN_ANCHORS, mirror_pages
from stablevec.placement.names import find_candidates
from stablevec.placement.predecessors import draw_to_predecessors
from stablevec.placement.task import LANDMARKS, Task
from stablevec.progress import progress
from stablevec.results import MirrorScore, PageScores
from stablevec.training.model import Model

NEIGHBOURS = 10


def place_first(model: Model) -> Decisions:
    """Version 1: the vocabulary takes the model's own vectors."""
    census = model.census
    if model.given is None and census.size < 2:
        raise InputError(
            f"Nothing to train on: of {len(census.pages):,} pages, {census.named.sum():,} have "
            f"enough clients, {census.frequent.sum():,} have enough events, and none with both "
            "shares a session with another. Bring more, or lower `min_count` or `min_clients`."
        )
    decisions = _waiting(model, np.flatnonzero(census.named))
    for decision, embedding in zip(decisions, model.vectors[0], strict=False):
        decision.place("trained" if model.given is None else "imported", embedding)
    return _sum_up(model, None, np.zeros(len(census.pages), bool), decisions, None, Lineage())


def place_new(
    model: Model, frozen: Frozen, placing: Placing, lineage: Lineage, trial: Model | None
) -> Decisions:
    """A refresh: each new page is renamed, else matched, else mirrored, else left pending.

    The `trial` model has seen the probes only as long as the new pages.
    """
    census = model.census
    renamed = pa.array([each.page for each in lineage.renamed], pa.string())
    known = positions(census.pages, pa.concat_arrays([frozen.pages, renamed])) >= 0
    rows = np.flatnonzero(census.named & ~known)
    decisions, score = _waiting(model, rows), None
    if len(known) and not known.any():
        raise InputError(
            f"Too few anchors: none of these {len(known):,} pages is in the space. Check "
            "`page_column`. If all were renamed, give `renames`, or events from before that too. "
            "Otherwise train a new space."
        )
    task = mirror_task(model, frozen, rows[rows < census.size], placing, lineage.anchors)
    if len(task.pages) and not (lineage.anchors and lineage.anchors.stranded):
        rehearsal = (
            mirror_task(trial, frozen, rows[:0], placing, lineage.anchors) if trial else None
        )
        score = _mirror(task, rehearsal, decisions)
    draw_to_predecessors(decisions, lineage, frozen, census.pages[: census.size])
    with progress("Matching names"):
        found = find_candidates([new.page for new in decisions], frozen.names, placing.max_distance)
        for decision, candidates in zip(decisions, found, strict=True):
            match(decision, candidates, frozen, placing)
    if not score and len(task.anchors) >= MIN_ANCHORS and any(new.origin for new in decisions):
        score = mirror_pages(task).score  # for the gate: names alone are no reason to trust a log
    if score and (mirrored := [each for each in decisions if each.origin == "mirrored"]):
        score = score.model_copy(update={"relative_error": _expected_error(mirrored, frozen)})
    return _sum_up(model, frozen, known, decisions, score, lineage)


def _mirror(task: Task, rehearsal: Task | None, decisions: list[Decision]) -> MirrorScore:
    """Place the task's pages, whose `decisions` come first."""
    model, mirrored = task.model, mirror_pages(task, rehearsal)
    fresh, own = model.vectors[0], np.where(task.pages < LANDMARKS, task.pages, -1)
    near, _ = nearest(fresh[task.pages], fresh[:LANDMARKS], NEIGHBOURS, own)
    names = model.census.pages[:LANDMARKS].to_pylist()
    for at in np.flatnonzero(_linked(model, task.pages)):
        figures = float(mirrored.confidence[at]), float(mirrored.errors[at])
        decisions[at].place("mirrored", mirrored.embeddings[at], *figures)
        decisions[at].neighbours = [names[row] for row in near[at]]
    return mirrored.score


def _expected_error(placed: list[Decision], frozen: Frozen) -> float:
    figures = ((each.embedding, each.mse, each.events or 1) for each in placed)
    return frozen.expected_error(*map(np.array, zip(*figures, strict=True)))


def _waiting(model: Model, rows: np.ndarray) -> list[Decision]:
    """The pages at `rows`, each with the reason that holds if nothing places it."""
    census = model.census

    def waiting(row: int, name: str) -> Decision:
        reason = "no known neighbours" if census.frequent[row] else "too few events"
        reason = reason if model.given is None else "not in the given vectors"
        if not census.association:
            return Decision(row, name, None, None, None, reason)
        events, clients = int(census.events[row]), int(census.clients[row])
        first_seen = clock.from_micros(census.first_seen[row]) if events else None
        return Decision(row, name, events, clients, first_seen, reason)

    return list(map(waiting, rows.tolist(), census.pages.take(rows).to_pylist()))


def _linked(model: Model, new: np.ndarray) -> np.ndarray:
    """Whether a chain of shared sessions leads from each new page to a known one."""
    if model.given is not None or not model.census.association:
        return np.ones(len(new), bool)
    neighbours = model.census.association.weights[new]
    reached = np.ones(model.census.size, np.float32)
    reached[new] = 0
    while ((linked := neighbours @ reached > 0) != reached[new]).any():
        reached[new] = linked
    return linked


def _sum_up(
    model: Model,
    frozen: Frozen | None,
    known: np.ndarray,
    decisions: list[Decision],
    score: MirrorScore | None,
    lineage: Lineage,
) -> Decisions:
    census = model.census
    placed = [decision for decision in decisions if decision.origin]
    pending = [decision for decision in decisions if not decision.origin]
    events = census.events - census.earlier
    total = lineage.period.window_events - census.bots if lineage.period else events.sum()
    covered = total - events[~known].sum()
    gained = events[[decision.row for decision in placed]].sum()
    placed += lineage.renamed
    scores = PageScores(
        **Counter(str(decision.origin) for decision in placed),
        pending=len(pending),
        unnamed=(~census.named & ~known & (census.events > 0)).sum(),
        coverage_before=(covered - lineage.renamed_events) / total if total else None,
        coverage_after=(covered + gained) / total if total else None,
        bots=census.bots,
        mirror=score,
        expected_error=_expected_error(placed, frozen) if frozen and placed else None,
    )
    return Decisions(model, frozen, placed, pending, scores)
