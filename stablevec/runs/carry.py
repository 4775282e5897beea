"""Snapshots of profiles: each is an earlier one, carried forward over the events since."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial

from stablevec import clock
from stablevec.clock import Interval
from stablevec.compute import parallel
from stablevec.compute.parts import Parts
from stablevec.errors import InputError
from stablevec.events.machine import Machine
from stablevec.events.reader import read_events
from stablevec.events.shards import Shard
from stablevec.events.windows import EventLog, WindowEvents
from stablevec.filesystem import Location
from stablevec.keywords import PoolOptions
from stablevec.pooling.carried import Carried
from stablevec.pooling.clients import Clients
from stablevec.pooling.method import Method
from stablevec.pooling.profile import Profile
from stablevec.results import Snapshot
from stablevec.runs import dates, poolings
from stablevec.runs.bases import Base, Route, Router, bases_of
from stablevec.runs.client_tables import settled_rows
from stablevec.runs.ledger import Input, Ledger, SeenFile, has_ledger
from stablevec.runs.pool import Pool, Pooled
from stablevec.runs.stored_profiles import stored_profiles
from stablevec.storage import forgotten
from stablevec.storage.drafts import Draft, Rows
from stablevec.storage.history import History
from stablevec.storage.vectors import VectorFile
from stablevec.tables import Source
from stablevec.tables.sources import Files, resolve

FOREVER = 2**62  # the last time of a file with events in the future, which later runs must read


@dataclass(frozen=True)
class Leg(WindowEvents):
    """The events of a snapshot, of which the input need only have those since its base."""

    route: Route
    unseen: Interval  # the part of the window that no snapshot has yet

    @property
    def required(self) -> Interval:
        return self.unseen

    @property
    def carried(self) -> Interval:
        return Interval(self.route.base.as_of, self.window.until)


class Carry(Pool):
    """Pools profiles. Each snapshot's window starts where the pooling's first one does."""

    _input: Input
    _cuts: set[datetime]  # the times of snapshots at which the input's cells are cut

    def earliest(self) -> datetime:
        first = self.history.first_snapshot(self.name)
        return first.run.as_of if first else super().earliest()

    def read(self, source: Source, machine: Machine) -> list[WindowEvents]:
        self._origin(self.history, self.start)  # refuses a date that is too early, before reading
        resolved = resolve(source)
        stamps = _stamps(resolved) if isinstance(resolved, Files) else {}
        # The new files alone may not do, as when they have no event. If they are at fault, reading
        # all will say so.
        with suppress(InputError):
            if isinstance(resolved, Files) and (new := self._read_new(resolved, stamps, machine)):
                return new
        log = self._read(resolved, None, machine)
        return self._cut(log, _seen(log, stamps))

    def plan(self, history: History, given: WindowEvents) -> Draft[Snapshot]:
        return super().plan(history, self._leg(history, given))

    def rehearse(self, given: WindowEvents) -> None:
        self.check(self.history, self._leg(self.history, given))

    def choose(self, history: History, given: WindowEvents, method: Method) -> Parts[Clients]:
        assert isinstance(given, Leg)
        return self._carried(history, given, method, given.window.until)

    def draft(self, history: History, given: WindowEvents, computed: Pooled) -> Draft[Snapshot]:
        assert isinstance(given, Leg)
        draft = super().draft(history, given, computed)
        base, ledger, skipped, settled = given.route
        tables: dict[str, Rows] = {**draft.tables, **ledger.tables()}
        lineage: dict[str, object] = {"skipped": skipped}
        if base.entry:
            lineage |= {"base": base.entry.commit.id, "carried_from": base.as_of}
        if settled:
            clients = self._carried(history, given, computed.method, settled.as_of)
            tables["settled"] = settled_rows(draft.run, settled.as_of, clients)
            lineage["settled_at"] = settled.as_of
            lineage["settled_fingerprint"] = f"{settled.fingerprint:016x}"
        return Draft(draft.run.model_copy(update=lineage), tables)

    def _carried(
        self, history: History, given: Leg, method: Method, until: datetime
    ) -> Parts[Clients]:
        """Each shard's clients, carried from the leg's base to `until`."""
        assert isinstance(method, Profile)
        shards, banned = given.sorter.shards.parts, self._forgotten(history, given)
        window = Interval((base := given.route.base).as_of, until)
        carried = partial(Carried, method=method, window=window, banned=banned)
        if not base.entry:
            return shards.map(carried)
        # A shard takes the stored clients from its own first id up to the next shard's.
        starts = [start for some in shards.map(_first_id) for start in some]
        file = VectorFile.of(history, base.entry, base.table)
        ranges = dict(
            zip(starts, zip(["", *starts[1:]], [*starts[1:], None], strict=True), strict=True)
        )

        def with_stored(shard: Shard) -> Clients:
            low, high = ranges[shard.clients[0].as_py()] if len(shard.clients) else ("", "")
            return carried(shard, stored=stored_profiles(file, low, high))

        return shards.map(with_stored)

    def _origin(self, history: History, as_of: datetime) -> datetime | None:
        """Where all the pooling's windows start, once it has a snapshot."""
        first = history.first_snapshot(self.name)
        if first and as_of < first.run.as_of:
            raise InputError(
                f'The pooling "{self.name}" was fitted on the events until '
                f"{clock.show(first.run.as_of)}, so it can have no earlier snapshot. To build that "
                "history, give it another `name`, and start with its earliest date."
            )
        return first.run.window.since if first else None

    def _read(self, source: Files | Source, since: datetime | None, machine: Machine) -> EventLog:
        gone = forgotten.clients(self.history)
        return read_events(source, self.reading, since, self.end, machine, Profile.extras, gone)

    def _read_new(
        self, files: Files, stamps: dict[str, str], machine: Machine
    ) -> list[WindowEvents] | None:
        """Read only the files since the newest base that is still exact. None if there is none."""
        history, end = self.history, self.end or clock.now()
        before = [entry for entry in history.snapshots(self.name) if entry.run.as_of < self.start]
        if not (before and has_ledger(history, before[-1])):
            return None
        ledger, version = Ledger.of(history, before[-1]), len(history.effective(end))
        unchanged = {file for file in ledger.files if stamps.get(file.path) == file.stamp}
        current = bases_of([entry for entry in before if entry.run.version == version])
        earliest = FOREVER  # of the events that new files add or remove, as far as they are read
        for base in reversed(current):
            since = _midnight(base.as_of)
            if clock.micros(since) > earliest or not _is_whole(base, ledger):
                continue
            done = {file.path: file for file in unchanged if file.last < clock.micros(since)}
            rest = Files({path: size for path, size in files.items() if str(path) not in done})
            if not (done and rest and base.can_carry(history, end)):
                return None
            log = self._read(rest, since, machine)
            seen = _seen(log, stamps)
            new = [*{*seen} - unchanged]
            earliest = min((file.first for file in new + ledger.rewritten(new)), default=FOREVER)
            if earliest >= clock.micros(since):
                windows = self._cut(log, [*done.values(), *seen], since)
                skipped = windows and self._leg(history, windows[0]).route.skipped
                return None if skipped else windows
        return None

    def _cut(
        self, log: EventLog, files: list[SeenFile], since: datetime = clock.EPOCH
    ) -> list[WindowEvents]:
        """The events of each date's window, counted by day and between the pooling's snapshots."""
        if log.undated:
            raise InputError('Profiles need dates. Give `time_column`, or `method="mean"`.')
        ends = dates.steps(self.start, self.every, self.end, log) if self.every else [self.start]
        done = {run.as_of for run, _ in self.history.snapshots(self.name)}
        if self.every:  # a scheduled range goes on when the events of its first dates have expired
            ends = [end for end in ends if end > log.first or end not in done]
        if not ends:
            return []
        earliest = max(min(log.first, self.start - clock.span(self.recipe.window)), clock.EPOCH)
        origin = self._origin(self.history, self.start) or _midnight(earliest)
        self._cuts = {*ends, *done}
        days = range(clock.micros(max(origin, since)), clock.micros(ends[-1]), clock.DAY)
        windows = log.cut(
            [Interval(origin, end) for end in ends], [*days, *map(clock.micros, self._cuts)]
        )
        self._input = Input(windows[0].cells, [*log.sizes], files)
        return windows

    def _leg(self, history: History, given: WindowEvents) -> Leg:
        snapshots, until = history.snapshots(self.name), given.window.until
        span = Interval(self._origin(history, until) or given.window.since, until)
        earlier = [e for e in snapshots if e.run.as_of <= span.until and e.run.as_of in self._cuts]
        while earlier and not has_ledger(history, earlier[-1]):
            earlier.pop()
        route = Router(history, earlier, self._input, span).route(
            bool(self.options.get("replace")), bool(self.options.get("allow_partial"))
        )
        days = route.ledger.cells
        totals = {
            "since": span.since,
            "first_event": clock.from_micros(days["first"].min()),
            "last_event": clock.from_micros(days["last"].max()),
            "events": given.window.events.model_copy(update={"used": int(days["events"].sum())}),
            "fingerprint": f"{days['fingerprint'].sum():016x}",
        }
        unseen = Interval(earlier[-1].run.as_of if earlier else span.since, span.until)
        window = given.window.model_copy(update=totals)
        return Leg(**vars(replace(given, window=window)), route=route, unseen=unseen)


def job_for(history: History, every: str | None, options: PoolOptions) -> Pool:
    """The run that the pooling's method calls for."""
    recipe, _ = poolings.settle(history, poolings.name_of(history, options), options)
    return (Carry if recipe.method == "profile" else Pool)(history, every, options)


def _is_whole(base: Base, ledger: Ledger) -> bool:
    """Whether a base has all the earlier events that a later snapshot's `ledger` knows of."""
    return base.fingerprint == ledger.before(base.as_of)["fingerprint"].sum()


def _stamps(files: Files) -> dict[str, str]:
    """Each file's size and time of change.

    They are taken before the files are read, so the next run notices a change made meanwhile.
    """
    paths = [path for path in files if isinstance(path, Location)]  # a table is always read
    found = parallel.stream(
        lambda path: path.status(), paths, max((p.readers for p in paths), default=1)
    )
    return {str(p): f"{s.size} {s.modified!r}" for p, s in zip(paths, found, strict=True) if s}


def _seen(log: EventLog, stamps: dict[str, str]) -> list[SeenFile]:
    """The files that were read and have events."""
    times = defaultdict[str, list[int]](list)
    for each in log.summaries:
        times[each.source] += each.span + each.outside + [FOREVER] * bool(each.left_out["future"])
    return [
        SeenFile(path, stamps[path], min(edges), max(edges))
        for path, edges in times.items()
        if edges and path in stamps
    ]


def _first_id(shard: Shard) -> list[str]:
    return shard.clients[:1].to_pylist()


def _midnight(moment: datetime) -> datetime:
    return clock.from_micros(clock.micros(moment) // clock.DAY * clock.DAY)
