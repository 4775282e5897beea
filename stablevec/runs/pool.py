"""Snapshots of client vectors: one, or a range of dates from one reading of the events."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa

from stablevec import clock, limits, rules
from stablevec.clock import When
from stablevec.compute import parallel
from stablevec.compute.parts import Parts
from stablevec.errors import InputError
from stablevec.events.engine import Engine
from stablevec.events.log import EventLog, Span
from stablevec.events.reader import read_log
from stablevec.options import ALL_DATES, Pooling, Reading, Resources, refuse_unknown
from stablevec.pooling.clients import Clients, Terms, Visits
from stablevec.pooling.methods import METHODS
from stablevec.pooling.vlad import fit_centres
from stablevec.progress import progress
from stablevec.results import PageRun, Snapshot
from stablevec.runs.client_tables import client_rows
from stablevec.storage import forgotten
from stablevec.storage.commits import CommitLog
from stablevec.storage.drafts import Draft, Rows
from stablevec.storage.history import Entry, History
from stablevec.storage.layout import check_name
from stablevec.storage.schemas import from_lists, to_lists


def pool(
    log: CommitLog,
    history: History,
    source: Any,
    dates: tuple[When | None, When | None, str | None],
    name: str | None,
    replace: bool,
    allow_partial: bool,
    options: Mapping[str, Any],
    engine: Engine,
) -> list[Snapshot]:
    """`dates` are the first, the last, and the step between them. Without a step, only the last."""
    refuse_unknown(options, Reading, Pooling, Resources)
    name = check_name(options.get("method") or "mean" if name is None else name, "pooling")
    recipe, reading = settle(history, name, options)
    start, end, every = reading.instant(dates[0]), reading.instant(dates[1]), dates[2]
    if not every and (start or not end):
        raise InputError("Give --as-of for one snapshot, or --every for a range of them.")
    start = (start or history.trained.effective_at) if every else end
    assert start
    rules.check_effective(history, start)
    length = clock.span(recipe.window)
    events, _ = parallel.together(
        partial(read_log, source, reading, start - length, end, engine),
        partial(history.vectors, history.effective(start)),  # which the history keeps
    )
    moments = rules.dates(start, every, end, events) if every else [start]
    job = _Job(name, recipe, events, replace, allow_partial, one_window=not every)
    spans = events.spans([(moment - length, moment) for moment in moments])
    for span in spans:  # so that bad input is refused before the first commit
        if not job.check(history, span) and every:
            pages, vectors = history.vectors(history.effective(span.window.until))
            job.clients(history, Terms.of(Pooling(), pages, vectors, vectors[:0]), span)
    runs = []
    with progress("Pooling", len(spans)) as advance:
        for run in log.commit_each(history, (partial(job.plan, span=span) for span in spans)):
            runs.append(run)
            advance(1)
    return runs


def settle(history: History, name: str, options: Mapping[str, Any]) -> tuple[Pooling, Reading]:
    """The recipe and the reading options, which a pooling remembers from its first snapshot.

    A new pooling that is named after a method uses it.
    """
    first = history.first_snapshot(name)
    reading = (first.run if first else history.trained).reading
    usual = {"method": name if name in METHODS else None, "window": reading.cleaning and ALL_DATES}
    given = usual | {option: value for option, value in options.items() if value is not None}
    recipe = first.run.recipe.updated(options) if first else Pooling.of(given)
    rules.check_recipe(history, name, recipe)
    # Documents may be trained on without ids, but not pooled.
    reading = reading.updated({"client_column": reading.client_column or "client_id"})
    if not first and not reading.dwell_column:  # training did not look for one
        reading = reading.model_copy(update={"dwell_column": None})
    unused = {} if METHODS[recipe.method].timed else {"session_column": "", "dwell_column": ""}
    return recipe, reading.updated({**options, **unused, "order_column": ""})


def centres_of(history: History, name: str, recipe: Pooling) -> np.ndarray:
    """A pooling's centres are fitted once, on version 1. A method without any has no rows."""
    if not recipe.centres:
        return np.empty((0, history.dim()), np.float32)
    if first := history.first_snapshot(name):
        return from_lists(history.read("centres", [first])["centre"], history.dim())
    vectors = history.vectors(history.versions[:1])[1]
    return fit_centres(vectors, recipe.centres, history.trained.training.seed)


def terms_of(
    history: History, recipe: Pooling, centres: np.ndarray, versions: list[Entry[PageRun]]
) -> Terms:
    return Terms.of(recipe, *history.vectors(versions), centres)


@dataclass(frozen=True)
class _Job:
    name: str
    recipe: Pooling
    log: EventLog
    replace: bool
    allow_partial: bool
    one_window: bool
    banned: dict[int, pa.StringArray] = field(default_factory=dict)  # by how many are forgotten

    @cached_property
    def visits(self) -> Parts[Visits]:
        how = {"session_gap": self.log.reading.session_gap, "one_window": self.one_window}
        return self.log.shards.parts.map(partial(Visits, recipe=self.recipe, **how)).kept()  # type: ignore[arg-type]

    def check(self, history: History, span: Span) -> Snapshot | None:
        """Refuse what may not be pooled. Returns the existing snapshot if it is this very one."""
        window, version = span.window, len(history.effective(span.window.until))
        rules.check_recipe(history, self.name, self.recipe, self.log.reading)
        if old := self._existing(history, window.until):
            newer = version if version != old.run.version else None
            outdated = self.replace and (newer or old.run.pruned)
            if old.run.window.fingerprint == window.fingerprint and not outdated:
                if self.replace:  # which may be an attempt at mending it
                    history.read("clients", [old], ["version"])
                later = {"newer": newer, "withdrawn_at": history.withdrawn_at(old.run)}
                return old.run.model_copy(update={"repeated": True, **later})
            if not self.replace:
                raise InputError(
                    f'"{self.name}" already has a snapshot as of {clock.show(window.until)}, made '
                    f"from other events ({old.run.window.events.used:,} then, "
                    f"{window.events.used:,} now). Pass --replace to replace it."
                )
        if not self.allow_partial:
            rules.check_whole(history, window, span.extent, "--window and a new --name")
        return None

    def plan(self, history: History, span: Span) -> Draft[Snapshot]:
        if same := self.check(history, span):
            return Draft(same)
        window, versions = span.window, history.effective(span.window.until)
        centres = centres_of(history, self.name, self.recipe)
        terms = terms_of(history, self.recipe, centres, versions)
        limits.check(
            terms.dim, limits.CLIENT_DIM, "Length of a client's vector", "Lower --centres."
        )
        clients, ids, covered = self.clients(history, terms, span)
        old = self._existing(history, window.until)
        run = Snapshot(
            space=history.space,
            version=len(versions),
            window=window,
            reading=self.log.reading,
            pooling=self.name,
            recipe=self.recipe,
            dim=terms.dim,
            clients=len(ids),
            coverage=covered / window.events.used,
            replaces=old.commit.id if old else None,
        )
        run = run.model_copy(update={"withdrawn_at": history.withdrawn_at(run)})
        stored: dict[str, Rows] = {
            "clients": client_rows(history, run, clients, ids),
            "inputs": span.inputs,
        }
        if len(centres) and self.name not in history.poolings:
            columns = {"pooling": [self.name] * len(centres), "centre": to_lists(centres)}
            stored["centres"] = pa.table(columns)
        return Draft(run, stored)

    def clients(
        self, history: History, terms: Terms, span: Span
    ) -> tuple[Parts[Clients], pa.StringArray, int]:
        """Each shard's clients, the ids of them all, and how many of their events are covered."""
        listed, since, until = forgotten.read(history), span.window.since, span.window.until
        if (count := len(listed.hashes)) and count not in self.banned:
            found = self.visits.map(lambda each: each.ids.filter(listed.holds(each.ids)))
            self.banned[count] = pa.concat_arrays(found)
        banned = self.banned.get(count)
        clients = self.visits.map(lambda each: each.pool(terms, since, until, banned)).kept(
            if_free=True
        )
        ids, covered = list[pa.Array](), 0
        for some, events in clients.map(lambda each: (each.ids, each.covered.sum())):
            ids, covered = [*ids, some], covered + events
            remedy = "Split them over several poolings with --where."
            limits.check(sum(map(len, ids)), limits.CLIENTS, "Clients in one snapshot", remedy)
        if not covered:
            raise InputError(
                f"No page of the window until {clock.show(span.window.until)} has a vector in this "
                "space, or all its clients are forgotten. Check --page-column, or refresh first."
            )
        return clients, pa.concat_arrays(ids), covered

    def _existing(self, history: History, as_of: datetime) -> Entry[Snapshot] | None:
        return next((e for e in history.snapshots(self.name) if e.run.as_of == as_of), None)
