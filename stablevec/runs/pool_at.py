"""A training set: each label row with its client's vector at the row's own instant.

Nothing is committed. A profile is the snapshot in effect at that instant, carried over the client's
events since, which is what the live view serves.
"""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stablevec import clock
from stablevec.clock import Interval
from stablevec.compute import parallel
from stablevec.compute.arrays import filled, positions
from stablevec.compute.spill import roomy_matrix
from stablevec.errors import InputError, NoEventsError
from stablevec.events.machine import Machine
from stablevec.events.reader import read_events
from stablevec.events.shards import Shard
from stablevec.events.windows import WindowEvents
from stablevec.keywords import PoolAtOptions
from stablevec.pooling.instants import Asks, blocks_of, profiles_at, windows_at
from stablevec.pooling.method import Method
from stablevec.pooling.methods import METHODS
from stablevec.pooling.profile import NEVER, Past, Profile
from stablevec.results import Snapshot
from stablevec.runs import checks, poolings, whole_input
from stablevec.runs.bases import stands_at
from stablevec.runs.stored_profiles import profiles_of
from stablevec.storage import forgotten
from stablevec.storage.history import Entry, History
from stablevec.storage.schemas import ROW_GROUP, to_lists
from stablevec.storage.vectors import VectorFile
from stablevec.tables import Source
from stablevec.tables.labels import TIME, read_labels


class Period(NamedTuple):
    """A time in which neither the version nor the newest snapshot changes."""

    version: int
    base: Entry[Snapshot] | None  # the snapshot that profiles start from, if one can be used


@dataclass(frozen=True)
class _Needed(WindowEvents):
    """Events that may have gaps outside the time that is `needed`."""

    needed: Interval

    @property
    def required(self) -> Interval:
        return self.needed


class PoolAt:
    """Makes one training set.

    It keeps the labels that can have a vector in arrays, sorted by client and then by time.
    """

    def __init__(
        self, history: History, pooling: str | None, labels: Source, options: PoolAtOptions
    ) -> None:
        self.history, self.options = history, options
        self.first = poolings.first_snapshot(history, pooling)
        self.recipe, remembered = self.first.run.recipe, self.first.run.reading
        self.kind, self.reading = METHODS[self.recipe.method], remembered.updated(options)
        checks.check_used(options, remembered, self.kind.extras)
        self.labels, clients = read_labels(labels, self.reading)
        if "embedding" in self.labels.column_names:
            raise InputError('The labels have a column "embedding" already. Rename it.')

        times = filled(self.labels[TIME].combine_chunks().cast(pa.int64()), NEVER)
        self._ids = clients.unique().drop_null().sort()
        numbers = positions(clients.combine_chunks(), self._ids)
        rows = np.flatnonzero(self._in_reach(times) & (numbers >= 0))
        self._rows = rows[np.lexsort((times[rows], numbers[rows]))]
        self._clients, self._times = numbers[self._rows], times[self._rows]
        if not len(rows):
            raise InputError("No row of the labels has both a client and a time.")
        self._periods, self._period_of = self._cut_into_periods()

    def training_set(self, source: Source, machine: Machine) -> pa.Table:
        """The labels in their order, with `embedding`. Past the memory limit, it lies on disk."""
        vectors = roomy_matrix(len(self.labels), self.first.run.dim, machine.room / 4)
        present, done = np.zeros(len(self.labels), bool), 0
        for shard in self._shards(source, machine):
            # A shard takes the labels up to its last id. The final, empty one takes the rest.
            last = shard.clients[-1:] if len(shard.clients) else self._ids[-1:]
            known = pc.search_sorted(self._ids, last, side="right")[0].as_py()
            own = np.arange(done, done := max(done, np.searchsorted(self._clients, known)))
            self._answer(shard, own, vectors, present)
        if not present.any():
            raise InputError(
                "No label's client has a vector at its time. Check that the ids and times are "
                "the events' own."
            )
        return self.labels.append_column("embedding", _as_column(vectors, present))

    def _in_reach(self, times: np.ndarray) -> np.ndarray:
        """Which times may have a vector. One from before the fit would see its own future."""
        is_profile = self.kind is Profile
        start = self.first.run.as_of if is_profile else self.history.trained.effective_at
        clock.past(clock.from_micros(max(times.max(), 0)))
        if (early := (times < clock.micros(start)) & (times != NEVER)).any():
            earliest = clock.show(clock.from_micros(times[early].min()))
            fault = (
                f"{early.sum():,} of {len(times):,} labels lie before {clock.show(start)}. The "
                "vectors are fitted on the events until then, so they would show such a label its "
                f"future. To cover them, train and pool a space with `until={earliest!r}` and "
                f"`as_of={earliest!r}`."
            )
            if early.sum() == np.count_nonzero(times != NEVER):
                raise InputError(fault)
            logging.getLogger(__name__).warning("%s Their embedding is null.", fault)
        return times >= clock.micros(start)

    def _cut_into_periods(self) -> tuple[list[Period], np.ndarray]:
        """The periods that have labels, and for each label the number of its period."""
        history = self.history
        snapshots = history.snapshots(self.first.run.pooling) if self.kind is Profile else []
        kept = [entry for entry in snapshots if not entry.run.pruned]
        starts = [run.effective_at for run, _ in history.versions] + [run.as_of for run, _ in kept]
        edges = np.unique([*map(clock.micros, starts)])
        used, numbers = np.unique(np.searchsorted(edges, self._times, "right"), return_inverse=True)
        periods = []
        for start in map(clock.from_micros, edges[used - 1]):
            earlier = (entry for entry in reversed(kept) if entry.run.as_of <= start)
            base = next((entry for entry in earlier if stands_at(history, entry, start)), None)
            periods.append(Period(len(history.effective(start)), base))
        return periods, numbers

    def _needed(self) -> Interval | None:
        """The time whose events the labels need. None if each is at the time of a snapshot."""
        if self.kind is Profile:
            since = np.array([self._start_of(each) for each in self._periods])[self._period_of]
        else:
            since = self._times - clock.span(self.recipe.window) // clock.TICK
        if not (needy := since < self._times).any():
            return None
        ends = max(since[needy].min(), 0), self._times[needy].max()
        return Interval(*map(clock.from_micros, ends))

    def _start_of(self, period: Period) -> int:
        return clock.micros(period.base.run.as_of if period.base else self.first.run.window.since)

    def _shards(self, source: Source, machine: Machine) -> Iterator[Shard]:
        """The events' shards, and then one without any."""
        if needed := self._needed():
            try:
                events = self._read(source, machine, needed)
            except NoEventsError:
                self._refuse_partial(needed, "it has none of them")
            else:
                if gaps := whole_input.describe_gaps(self.history, events):
                    self._refuse_partial(needed, gaps)
                yield from filter(len, events.sorter.shards.parts.one_by_one())
        yield Shard.of([]).in_sessions(self.reading.session_gap)

    def _read(self, source: Source, machine: Machine, needed: Interval) -> WindowEvents:
        outdated = any(base and base.run.version != version for version, base in self._periods)
        since = self.first.run.window.since if outdated else needed.since
        # A day beyond the last label, so that a quiet hour is not taken for the wrong files.
        until = min(needed.until + clock.DAY * clock.TICK, clock.now())
        gone = forgotten.clients(self.history)
        log = read_events(source, self.reading, since, until, machine, self.kind.extras, gone)
        if log.undated:
            raise InputError("The events need dates. Name their column with `time_column`.")
        (window,) = log.cut([Interval(since, until)], map(clock.micros, needed))
        checks.check_recipe(self.history, self.first.run.pooling, self.recipe, window.reading)
        return _Needed(**vars(window), needed=needed)

    def _refuse_partial(self, needed: Interval, fault: str) -> None:
        if not self.options.get("allow_partial"):
            since, until = map(clock.show, needed)
            raise InputError(
                f"The labels need the events from {since} to {until}, and the input lacks some: "
                f"{fault}. Give the missing files. If the input has all the events of the labels' "
                "clients, pass `allow_partial=True`."
            ) from None

    def _answer(
        self, shard: Shard, own: np.ndarray, vectors: np.ndarray, present: np.ndarray
    ) -> None:
        """Fill in the rows of the labels `own`, whose events are all in this `shard`."""
        if not len(own):
            return
        shard = shard if "session" in self.kind.extras else shard.in_time_order()
        low, high = self._clients[own[[0, -1]]]
        at = positions(self._ids[low : high + 1], shard.clients)[self._clients[own] - low]
        starts, stops = (np.where(at < 0, 0, shard.offsets[at + edge]) for edge in (0, 1))
        asks = Asks(self._clients[own], starts, stops, self._times[own])
        versions = np.array([period.version for period in self._periods])[self._period_of[own]]

        def fill(method: Method, events: Shard, some: np.ndarray) -> None:
            if isinstance(method, Profile):
                past = self._past(events, asks.take(some), self._period_of[own[some]])
                found = profiles_at(method, events, asks.take(some), past)
            else:
                found = windows_at(method, events, asks.take(some))
            rows = self._rows[own[some]]
            present[rows], vectors[rows] = found

        for version in np.unique(versions).tolist():
            method = poolings.stored_method(self.history, self.first, version)
            chosen = np.flatnonzero(versions == version)
            chosen = chosen[np.argsort(self._period_of[own[chosen]], kind="stable")]
            blocks = (chosen[block] for block in blocks_of(asks.take(chosen), method))
            list(parallel.stream(partial(fill, method, shard.numbered_by(method.pages)), blocks))

    def _past(self, events: Shard, asks: Asks, periods: np.ndarray) -> Past:
        """The stored profile that each ask starts from.

        A snapshot of an older version has not counted the pages added since. So if the input has
        all the events of such a profile, it is made again, as the next snapshot would be.
        """
        origin = clock.micros(self.first.run.window.since)
        as_of = np.full(len(periods), origin)
        past = Past.none(as_of, len(periods), self.first.run.dim)
        for number in np.unique(periods):
            version, base = period = self._periods[number]
            if not base:
                continue
            rows = np.flatnonzero(periods == number)
            as_of[rows] = self._start_of(period)
            clients, each = np.unique(asks.clients[rows], return_inverse=True)
            ids = self._ids.take(clients)
            stored = profiles_of(VectorFile.of(self.history, base), ids)
            held = positions(ids, stored.ids)[each]
            rows, held = rows[held >= 0], held[held >= 0]
            if base.run.version != version:
                own = asks.take(rows)
                given = own.rows_at(events, as_of[rows]) - own.rows_at(
                    events, stored.first_event[held]
                )
                whole = given >= stored.events[held]
                as_of[rows[whole]], rows, held = origin, rows[~whole], held[~whole]
            if len(rows):
                past.embeddings[rows] = stored.embeddings(held)
                past.first_event[rows] = stored.first_event[held]
                past.last_event[rows] = stored.last_event[held]
        return past


def _as_column(vectors: np.ndarray, present: np.ndarray) -> pa.ChunkedArray:
    """The rows that are `present`, as lists, and nulls between them. They are moved up in place."""
    count = 0
    for start in range(0, len(present), ROW_GROUP):
        kept = present[start : start + ROW_GROUP]
        if count < start or not kept.all():
            vectors[count : count + kept.sum()] = vectors[start : start + ROW_GROUP][kept]
        count += kept.sum()
    return to_lists(vectors[:count], present)
