"""Snapshots of client vectors: one, or a range of dates from one reading of the events."""

from collections.abc import Iterator
from datetime import datetime
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from stablevec import clock, limits
from stablevec.compute.arrays import positions
from stablevec.compute.parts import Parts
from stablevec.errors import InputError
from stablevec.events.machine import Machine
from stablevec.events.reader import read_events
from stablevec.events.windows import WindowEvents
from stablevec.keywords import PoolOptions
from stablevec.pooling.clients import Clients, Windowed
from stablevec.pooling.method import Method
from stablevec.pooling.methods import METHODS
from stablevec.progress import progress
from stablevec.results import Snapshot
from stablevec.runs import checks, dates, gate, poolings, whole_input
from stablevec.runs.client_tables import client_rows
from stablevec.runs.job import Job
from stablevec.runs.null_rows import served_before
from stablevec.runs.prune import plan_mend
from stablevec.storage import forgotten
from stablevec.storage.commits import CommitLog
from stablevec.storage.drafts import Draft, Rows
from stablevec.storage.history import Entry, History
from stablevec.tables import Source


class Pooled(NamedTuple):
    """The clients of one snapshot. Their vectors are computed as they are written."""

    method: Method
    clients: Parts[Clients]
    ids: pa.StringArray
    coverage: float  # the share of the events whose page has a vector


class Pool(Job[WindowEvents, Pooled, Snapshot]):
    def __init__(self, history: History, every: str | None, options: PoolOptions) -> None:
        self.history, self.every, self.options = history, every, options
        self.name = poolings.name_of(history, options)
        self.recipe, self.reading = poolings.settle(history, self.name, options)
        remembered = poolings.settle(history, self.name, {})[1]
        checks.check_used(options, remembered, METHODS[self.recipe.method].extras)
        start, self.end = map(self.reading.instant, (options.get("start"), options.get("as_of")))
        if not every and (start or not self.end):
            raise InputError("Give `as_of` for one snapshot, or `every` for a range of them.")
        self.start = start or (self.end if self.end and not every else self.earliest())
        checks.check_effective(history, self.start)
        self._banned: dict[int, pa.StringArray] = {}  # by how many clients are forgotten

    def earliest(self) -> datetime:
        """The first date of a range, unless another is given."""
        return self.history.trained.effective_at

    def read(self, source: Source, machine: Machine) -> list[WindowEvents]:
        length, extras = clock.span(self.recipe.window), METHODS[self.recipe.method].extras
        log = read_events(
            source,
            self.reading,
            self.start - length,
            self.end,
            machine,
            extras,
            forgotten.clients(self.history),
        )
        ends = dates.steps(self.start, self.every, self.end, log) if self.every else [self.start]
        return log.cut([clock.Interval(end - length, end) for end in ends])

    def check(self, history: History, given: WindowEvents) -> Snapshot | None:
        window, replace = given.window, self.options.get("replace")
        checks.check_recipe(history, self.name, self.recipe, given.reading)
        old = self._existing(history, given)
        if not (old or replace) and (reverted := self._reverted(history, given)):
            return reverted.run.model_copy(update={"repeated": True})
        if old:
            version = len(history.effective(window.until))
            newer = version if version != old.run.version else None
            outdated = replace and (newer or old.run.pruned or not self._is_sound(history, old))
            if checks.same_events(history, old, window, exactly=bool(replace)) and not outdated:
                later = {"newer": newer, "withdrawn_at": history.withdrawn_at(old.run)}
                return old.run.model_copy(update={"repeated": True, **later})
            if not replace:
                raise InputError(
                    f'"{self.name}" already has a snapshot as of {clock.show(window.until)}, made '
                    f"from other events ({old.run.window.events.used:,} then, "
                    f"{window.events.used:,} now). Pass `replace=True` to replace it."
                )
        if not self.options.get("allow_partial"):
            whole_input.check(history, given, "`window` and a new `name`")
        return None

    def compute(self, history: History, given: WindowEvents) -> Pooled:
        window, versions = given.window.interval, history.effective(given.window.until)
        if first := history.first_snapshot(self.name):
            method = poolings.stored_method(history, first, len(versions))
        else:
            events, banned = given.shards.parts, self._forgotten(history, given)
            if banned:
                events = events.map(lambda s: s.of_clients(positions(s.clients, banned) < 0))
            method = poolings.new_method(history, self.name, self.recipe, versions, events)
        limits.check(
            method.dim, limits.CLIENT_DIM, "Length of a client's vector", "Lower `centres`."
        )
        clients = self.choose(history, given, method).kept(if_free=True)
        ids, counts = list[pa.Array](), np.zeros(2, np.int64)
        for some, *more in clients.map(lambda each: (each.ids, each.covered.sum(), each.total)):
            ids, counts = [*ids, some], counts + more
            remedy = "Split them over several poolings with `where`."
            limits.check(sum(map(len, ids)), limits.CLIENTS, "Clients in one snapshot", remedy)
        covered, total = counts
        if not covered:
            raise InputError(
                f"No page of the window until {clock.show(window.until)} has a vector in this "
                "space, or all its clients are forgotten. Check `page_column`, or refresh first."
            )
        return Pooled(method, clients, pa.concat_arrays(ids), covered / total)

    def choose(self, history: History, given: WindowEvents, method: Method) -> Parts[Clients]:
        """Each shard's clients."""
        window, banned = given.window.interval, self._forgotten(history, given)
        return given.sorter.shards.parts.map(lambda shard: Windowed(shard, method, window, banned))

    def draft(self, history: History, given: WindowEvents, computed: Pooled) -> Draft[Snapshot]:
        old = self._existing(history, given)
        earlier = served_before(history, self.name, given.window.until)
        run = Snapshot(
            space=history.space,
            version=len(history.effective(given.window.until)),
            window=given.window,
            reading=given.reading,
            pooling=self.name,
            recipe=self.recipe,
            dim=computed.method.dim,
            clients=len(computed.ids),
            coverage=computed.coverage,
            newest_coverage=gate.newest_coverage(history, self.name, given, computed.method.pages),
            replaces=old.commit.id if old else None,
            lacks_null_rows=not earlier.whole,
            **whole_input.record(history, given),
        )
        if not self.options.get("allow_collapse"):
            gate.check_gate(history, run)
        run = run.model_copy(update={"withdrawn_at": history.withdrawn_at(run)})
        rows = client_rows(history, run, computed.clients, computed.ids, earlier.ids)
        tables: dict[str, Rows] = {"clients": rows, "inputs": given.inputs}
        if self.name not in history.poolings:
            tables |= poolings.frozen_tables(self.name, computed.method)
        return Draft(run, tables)

    def commit(self, commits: CommitLog, inputs: list[WindowEvents]) -> Iterator[Snapshot]:
        """A range of dates is refused whole, before its first commit, if any date would be."""
        for given in inputs[1:]:
            self.rehearse(given)
        with progress("Pooling", len(inputs)) as advance:
            for run in super().commit(commits, inputs):
                yield run
                advance(1)
        if self.options.get("replace"):
            times = {given.window.until for given in inputs}
            commits.commit(self.history.space, partial(plan_mend, pooling=self.name, times=times))

    def rehearse(self, given: WindowEvents) -> None:
        """Refuse a later date of a range, if it is bad input."""
        if not self.check(self.history, given):
            self.compute(self.history, given)

    def _existing(self, history: History, given: WindowEvents) -> Entry[Snapshot] | None:
        snapshots = history.snapshots(self.name)
        return next((each for each in snapshots if each.run.as_of == given.window.until), None)

    def _reverted(self, history: History, given: WindowEvents) -> Entry[Snapshot] | None:
        """A reverted snapshot that these very events would bring back."""
        for entry in history.entries(Snapshot):
            run = entry.run
            same = run.reverted and (run.pooling, run.as_of) == (self.name, given.window.until)
            if same and checks.same_events(history, entry, given.window):
                return entry
        return None

    def _is_sound(self, history: History, entry: Entry[Snapshot]) -> bool:
        return all(history.is_sound(entry.commit, key) for key in entry.commit.files)

    def _forgotten(self, history: History, given: WindowEvents) -> pa.StringArray | None:
        listed = forgotten.read(history)
        if (count := len(listed.hashes)) and count not in self._banned:
            found = given.sorter.shards.parts.map(
                lambda s: s.clients.filter(listed.holds(s.clients))
            )
            self._banned[count] = pa.concat_arrays(found)
        return self._banned.get(count)
