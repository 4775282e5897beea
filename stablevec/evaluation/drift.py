"""Whether pages keep the company that they kept when they got their vectors."""

from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial, reduce
from operator import add
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array
from scipy.special import fdtrc
from threadpoolctl import threadpool_limits

from stablevec.clock import Interval
from stablevec.compute.arrays import positions
from stablevec.errors import InputError
from stablevec.events.fingerprints import hash_names
from stablevec.events.machine import Machine
from stablevec.events.reader import FOR_TRAINING, read_events
from stablevec.events.shards import Shard, Shards
from stablevec.events.windows import WindowEvents
from stablevec.keywords import DriftOptions
from stablevec.options import Placing
from stablevec.placement.anchors import mirror_task
from stablevec.placement.company import company
from stablevec.placement.decisions import Frozen
from stablevec.placement.mirror import MIN_ANCHORS, mirror_pages
from stablevec.placement.survey import total_visits
from stablevec.progress import progress
from stablevec.results import MirrorScore, Window
from stablevec.runs import checks
from stablevec.runs.evidence import Evidence
from stablevec.runs.page_tables import first_names, frozen_space
from stablevec.runs.resources import machine_for
from stablevec.storage.history import History
from stablevec.storage.schemas import from_lists
from stablevec.tables import Source
from stablevec.training.pairs import count_pairs
from stablevec.training.screen import Screen

LEAST_WINDOW = timedelta(days=7)
GROUPS = 16  # of clients; how their answers differ is the sampling noise
LEAST_CLIENTS = 20
FALSE_ALARMS = 0.01  # the chance that noise alone flags any page at all
LEAST_SHIFT = 0.5  # of the typical distance between two pages' company
NEW_SPACE_ABOVE, REFRESH_ABOVE = 0.25, 0.01  # shares of the events
WORN_ABOVE = 0.5  # which leaves months before new pages are placed little better than by a guess


@dataclass(frozen=True)
class Drift:
    verdict: Literal["fine", "refresh", "train a new space"]
    window: Window
    changed: pa.Table  # page, events, shift, p_value; the largest shift first
    tested: int
    changed_share: float  # of the events, on changed pages
    new_share: float  # and on new pages that a refresh could place
    coverage_then: float | None
    coverage_now: float
    wear: float  # the relative error that the vectors of the covered events can expect
    few_known: bool  # whether too few of the space's pages are left to anchor a mirror
    mirror: MirrorScore | None = None  # scored instead, if no page could be tested

    def __str__(self) -> str:
        then = "" if self.coverage_then is None else f"{self.coverage_then:.1%} at the last run, "
        notes = [f"mirror: {self.mirror}"] if self.mirror else []
        if self.few_known:
            notes += ["Few pages are known. If they were only renamed, try a refresh first."]
        return (
            f"Verdict: {self.verdict}\n  {self.window}\n"
            f"  events covered: {then}{self.coverage_now:.1%} now; "
            f"{self.new_share:.1%} are on new pages that a refresh could place\n"
            f"  changed: {len(self.changed):,} of {self.tested:,} pages tested, "
            f"with {self.changed_share:.1%} of the events\n"
            f"  wear: the vectors in use have an expected relative error of {self.wear:.2f}"
        ) + "".join(f"\n  {note}" for note in notes)


def find_drift(history: History, source: Source, options: DriftOptions) -> Drift:
    checks.check_used(options, history.trained.reading, FOR_TRAINING)
    with machine_for(source, options) as machine, threadpool_limits(1):
        return _judge(history, _recent_events(history, source, options, machine))


def _recent_events(
    history: History, source: Source, options: DriftOptions, machine: Machine
) -> WindowEvents:
    reading = history.trained.reading.updated(options)
    since, until = map(reading.instant, (options.get("since"), options.get("until")))
    log = read_events(source, reading, since, until, machine)
    until = until or log.end
    # The events that the space has already learned from would only dilute a change.
    learned = [
        run.window.until for run, _ in history.standing() if until - run.window.until > LEAST_WINDOW
    ]
    (events,) = log.cut([Interval(since or max(learned, default=log.first), until)])
    return events


def _judge(history: History, events: WindowEvents) -> Drift:
    frozen, last = frozen_space(history), history.last_run
    shards = Screen(first_names=first_names(history)).events(events.shards).kept_if_free()
    found = _measure(history, shards, events.window, frozen)
    if found.tested or found.verdict == "train a new space":
        return found
    # Imported pages have no company on record, but the gate can tell if the space fits the log.
    fresh = Evidence.of_events(events).model(history, last.admission, last.training)
    task = mirror_task(fresh, frozen, np.empty(0, np.int64), Placing())
    if len(task.anchors) < MIN_ANCHORS:
        raise InputError(f"These are too few events to judge drift by ({events.window}).")
    score = mirror_pages(task).score
    fits = score.passes(task.placing.max_error)
    return replace(found, mirror=score, verdict=found.verdict if fits else "train a new space")


def _baseline(history: History) -> pa.Table:
    """Each page's events, clients and company from when it was placed."""
    counts = history.read("placements", history.versions, ["page", "events", "clients"])
    stored = history.read("profiles", history.versions, ["page", "profile"])
    rows = pc.index_in(stored["page"], counts["page"])
    return counts.take(rows).append_column("company", stored["profile"])


def _measure(history: History, events: Shards, window: Window, frozen: Frozen) -> Drift:
    baseline, last = _baseline(history), history.last_run
    (visits, clients, _), row = total_visits(events), positions(events.pages, frozen.pages)
    known = np.flatnonzero((row >= 0) & (visits > 0))
    known = known[np.argsort(row[known])]  # so that no sum depends on how the events were read
    total, admission = int(visits.sum()), last.admission
    # A page just over the threshold now may have been just under it then, by chance alone.
    overdue = visits * (last.window.events.used or total) / total >= 3 * admission.min_count
    placeable = (visits >= admission.min_count) & (clients >= admission.min_clients)
    new = np.where((row < 0) & placeable, visits, 0)

    then = positions(events.pages.take(known), baseline["page"])
    testable = np.flatnonzero((then >= 0) & (clients[known] >= LEAST_CLIENTS))
    shift, p_value = np.zeros((2, len(testable)))
    if len(testable) > 1:
        vectors, context = frozen.embeddings[row[known]], last.training.context
        sums, weights = _company_by_group(events, known, vectors, context, testable)
        before = baseline.take(then[testable])
        now = (counts[known[testable]] for counts in (visits, clients))
        ratios = [
            n / before[name].to_numpy() for name, n in zip(("events", "clients"), now, strict=True)
        ]
        earlier = from_lists(before["company"], vectors.shape[1])
        shift, p_value = _test(sums, weights, earlier, np.maximum(*ratios))
    flagged = np.flatnonzero((shift > LEAST_SHIFT) & (p_value * len(testable) < FALSE_ALARMS))
    flagged = flagged[np.argsort(-shift[flagged], kind="stable")]
    pages = known[testable[flagged]]
    changed = {"page": events.pages.take(pages), "events": visits[pages]}
    changed_share = visits[pages].sum() / total
    lesser: Literal["fine", "refresh"] = (
        "refresh" if new[overdue].sum() > REFRESH_ABOVE * total else "fine"
    )
    coverage, stored = float(visits[known].sum() / total), row[known]
    anchors = np.count_nonzero(visits[known] >= (admission.min_count if coverage < 0.5 else 1))
    few_known = anchors < min(MIN_ANCHORS, len(frozen.pages))
    wear = frozen.expected_error(frozen.embeddings[stored], frozen.errors[stored], visits[known])
    lost = changed_share > NEW_SPACE_ABOVE or few_known or wear > WORN_ABOVE
    return Drift(
        verdict="train a new space" if lost else lesser,
        window=window,
        changed=pa.table(changed | {"shift": shift[flagged], "p_value": p_value[flagged]}),
        tested=len(testable),
        changed_share=float(changed_share),
        new_share=float(new.sum() / total),
        coverage_then=last.coverage,
        coverage_now=coverage,
        wear=wear,
        few_known=bool(few_known),
    )


def _company_by_group(
    events: Shards,
    known: np.ndarray,
    vectors: np.ndarray,
    context: int,
    wanted: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Sums (pages, groups, dim) and weights (pages, groups) for the `wanted` of the `known`."""
    sums, weights = [], []
    with progress("Measuring drift", GROUPS) as advance:
        for number in range(GROUPS):
            pairs = reduce(add, events.parts.map(partial(_pairs_of_group, number, known, context)))
            total, weight = company(pairs, vectors, np.ones(len(known)))
            sums.append(total[wanted].astype(np.float32))
            weights.append(weight[wanted].astype(np.float32))
            advance(1)
    return np.stack(sums, 1), np.stack(weights, 1)


def _pairs_of_group(number: int, pages: np.ndarray, context: int, shard: Shard) -> csr_array:
    in_group = hash_names(shard.clients) // 2 % GROUPS == number
    return count_pairs(shard.of_clients(in_group), pages, context).astype(np.int64)


def _test(
    sums: np.ndarray, weights: np.ndarray, before: np.ndarray, sample_ratio: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each page's shift, and the chance of one so large from sampling alone.

    The earlier sample's noise is today's, scaled by the ratio of their sizes. Satterthwaite's
    approximation gives the degrees of freedom.
    """
    total = np.maximum(weights.sum(1), 1e-9)[:, None]
    now = sums.sum(1) / total
    # What each group's absence would do to the mean: a jackknife.
    rest = np.maximum(total - weights, 1e-6 * total)[:, :, None]
    moves = (sums - weights[:, :, None] * now[:, None]) / rest
    gram = (moves @ moves.transpose(0, 2, 1)).astype(np.float64)
    variance = np.trace(gram, axis1=1, axis2=2) + 1e-12
    freedom = np.maximum(variance**2 / (np.square(gram).sum((1, 2)) + 1e-24), 1)
    groups = np.square(total[:, 0]) / np.maximum(np.square(weights).sum(1), 1e-18)
    distance = np.square(now - before).sum(1)
    ratio = distance / (variance * (1 + sample_ratio))
    p_value = np.where(groups > 2, fdtrc(freedom, freedom * np.maximum(groups - 1, 1), ratio), 1)
    return np.sqrt(distance / max(2 * before.var(0).sum(), 1e-12)), p_value
