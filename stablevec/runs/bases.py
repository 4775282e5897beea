"""Choosing a base: the stored profiles that a run carries forward.

A base's fingerprint is the sum over all the events that it holds. So a base is exact if its
fingerprint and that of the input since add up to the fingerprint of all events known. That fails
both for a base that lacks late events and for input that does not reach back to it.

Snapshots stay as they were served. If events come late every day, each lacks some, and none is ever
exact. So a run that finds late events also stores *settled* profiles, as of the start of the first
day that changed. The next run can start from those.
"""

from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import cached_property
from math import ceil
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from stablevec import clock
from stablevec.clock import Interval
from stablevec.errors import InputError
from stablevec.results import Snapshot
from stablevec.runs.ledger import Input, Ledger, by_day, compare, has_ledger
from stablevec.storage.history import Entry, History
from stablevec.wording import counted


class Base(NamedTuple):
    """A snapshot's own profiles or its settled ones. The pooling's start has neither."""

    as_of: datetime
    fingerprint: int = 0
    entry: Entry[Snapshot] | None = None
    table: str = "clients"

    def is_there(self, history: History) -> bool:
        """Whether its vectors and its ledger can all be read."""
        if not (entry := self.entry):
            return True
        sound = not entry.run.pruned and history.is_sound(entry.commit, self.table)
        return sound and entry.commit.files[self.table].rows > 0 and has_ledger(history, entry)

    def can_carry(self, history: History, as_of: datetime) -> bool:
        stands = not self.entry or stands_at(history, self.entry, as_of)
        return stands and self.is_there(history)


Found = tuple[Base, np.ndarray]  # a base, and each day's events in a snapshot that starts from it


class Route(NamedTuple):
    """How a run gets to its snapshot."""

    base: Base
    ledger: Ledger  # of the new snapshot
    skipped: list[date]  # the days whose late or corrected events it goes without
    settled: Base | None = None  # the settled profiles that it is to store


def bases_of(snapshots: list[Entry[Snapshot]]) -> list[Base]:
    """All that these snapshots offer, in time order."""
    bases = []
    for entry in snapshots:
        run = entry.run
        bases.append(Base(run.as_of, int(run.window.fingerprint, 16), entry))
        if run.settled_at and run.settled_fingerprint:
            bases.append(Base(run.settled_at, int(run.settled_fingerprint, 16), entry, "settled"))
    return sorted(bases, key=attrgetter("as_of"))


def stands_at(history: History, entry: Entry[Snapshot], as_of: datetime) -> bool:
    """Whether a snapshot rests on no page that is withdrawn by `as_of`."""
    ended = history.withdrawn_at(entry.run)
    return not (ended and ended <= as_of)


@dataclass(frozen=True)
class Router:
    """Finds the route to a snapshot of the events in `span`, which starts with the pooling."""

    history: History
    earlier: list[Entry[Snapshot]]  # in time order, up to one at the end of `span` itself
    given: Input
    span: Interval

    def route(self, replace: bool, allow_partial: bool) -> Route:
        latest = self._latest
        before = Interval(self.span.since, latest.as_of)
        scrubbed = bool(self.earlier) and self.history.forgot_since(self.earlier[0].commit)
        changed, doubtful, news = compare(self._ledger, self.given, before, self.span, scrubbed)
        if doubtful.any() and not (replace and allow_partial):
            doubtful &= ~self._only_late_events(doubtful)
        if doubtful.any() and not allow_partial:
            raise InputError(self._doubt(doubtful))
        taken = changed | (doubtful & replace)
        wanted, needed = self._with_changes(taken), self._with_changes(taken & news)
        if latest.as_of == self.span.until and not replace:
            return Route(latest, self._ledger_of(needed), [])

        missed, news, thinned = doubtful & ~taken, news & taken, taken & self._thinned()
        # Old changes, such as those that an earlier run went without, are made up for if possible.
        found = self._exact(self._with_changes(news | (taken & ~thinned)), wanted)
        found = found or self._exact(needed, wanted)
        if not found and not self.given.files:
            found = self._after_forget(wanted, news, thinned)
        if not found:
            if not allow_partial:
                raise InputError(self._out_of_reach(wanted, news))
            found = self._nearest(wanted)
            missed |= found[1]["fingerprint"] != wanted["fingerprint"]
        base, days = found
        settled = self._settled(base, days, news & ~missed, thinned)
        return Route(base, self._ledger_of(days), self._dates(missed), settled)

    @cached_property
    def _latest(self) -> Base:
        return [Base(self.span.since), *bases_of(self.earlier[-1:])][-1]

    @cached_property
    def _ledger(self) -> Ledger:
        return Ledger.of(self.history, self._latest.entry)

    @cached_property
    def _input_days(self) -> np.ndarray:
        return by_day(self.given.cells, self.span)

    @cached_property
    def _starts(self) -> np.ndarray:
        """The start of each day, in microseconds."""
        return clock.micros(self.span.since) + np.arange(len(self._input_days)) * clock.DAY

    @cached_property
    def _known_days(self) -> np.ndarray:
        """Each day's events: those of the latest snapshot, and the input's since."""
        return by_day(np.concatenate([self._ledger.cells, self._since(self._latest)]), self.span)

    def _with_changes(self, changed: np.ndarray) -> np.ndarray:
        """The known days, with the input's in place of the `changed` ones."""
        days = self._known_days.copy()
        days[changed] = self._input_days[changed]
        return days

    def _only_late_events(self, doubtful: np.ndarray) -> np.ndarray:
        """Which `doubtful` days have exactly the events that were added after some snapshot.

        A table that expires its rows by their arrival keeps a day's late events the longest.
        """
        known = by_day(self._ledger.cells, self.span)["fingerprint"]
        expired, found = known - self._input_days["fingerprint"], np.zeros_like(doubtful)
        since = clock.from_micros(self._starts[doubtful][0])
        for entry in self.earlier[:-1]:
            if (
                (doubtful & ~found).any()
                and entry.run.as_of > since
                and has_ledger(self.history, entry)
            ):
                then = by_day(Ledger.of(self.history, entry).cells, self.span)
                found |= doubtful & (then["fingerprint"] == expired)
        return found

    def _thinned(self) -> np.ndarray:
        """The days that were pooled before a `forget`, and now have fewer events."""
        older = (run for run, commit in reversed(self.earlier) if self.history.forgot_since(commit))
        until = next((run.as_of for run in older), self.span.since)
        fewer = self._input_days["events"] < self._known_days["events"]
        return fewer & (self._starts < clock.micros(until))

    def _after_forget(
        self, wanted: np.ndarray, news: np.ndarray, thinned: np.ndarray
    ) -> Found | None:
        """An exact base if the `thinned` days that no base precedes count as unchanged.

        A table has no files that show a day to be untouched. The later thinned days are still
        taken in, since their loss could hide late events.
        """
        kept = self._with_changes(news & ~thinned)
        if not (oldest := self._first_exact(bases_of(self.earlier), kept, wanted)):
            return None
        passed_over = thinned & (self._starts < clock.micros(oldest[0].as_of))
        return self._exact(self._with_changes(news & ~passed_over), wanted)

    def _exact(self, before: np.ndarray, since: np.ndarray) -> Found | None:
        """The best base that holds the days `before` it, where the input has the days `since`.

        That is the newest with the version now in effect. Without one it is the oldest, so that
        as many events as possible count for the pages that were added.
        """
        bases = bases_of(self.earlier)
        version = len(self.history.effective(self.span.until))
        current = [base for base in bases if base.entry and base.entry.run.version == version]
        return self._first_exact([*reversed(current), Base(self.span.since), *bases], before, since)

    def _first_exact(
        self, bases: list[Base], before: np.ndarray, since: np.ndarray
    ) -> Found | None:
        cells = np.sort(self._since(Base(self.span.since)), order="first")
        given, early, late = (_tails(each["fingerprint"]) for each in (cells, before, since))
        for base in bases:
            day = ceil((base.as_of - self.span.since) / timedelta(days=1))  # the next whole one
            added = given[np.searchsorted(cells["first"], clock.micros(base.as_of))]
            fits = not (early[0] - early[day] + late[day] - added - base.fingerprint) % 2**64
            if fits and base.can_carry(self.history, self.span.until):
                return base, np.concatenate([before[:day], since[day:]])
        return None

    def _nearest(self, days: np.ndarray) -> Found:
        """If no base is exact: the oldest one since which the input has all of these `days`."""
        lacking = days["last"][days["fingerprint"] != self._input_days["fingerprint"]]
        bases = bases_of(self.earlier)
        reached = [base for base in bases if clock.micros(base.as_of) > lacking.max(initial=0)]
        choices = [*reached, *reversed(bases), Base(self.span.since)]
        base = next(each for each in choices if each.is_there(self.history))
        known = Ledger.of(self.history, base.entry).before(base.as_of)
        return base, by_day(np.concatenate([known, self._since(base)]), self.span)

    def _settled(
        self, base: Base, days: np.ndarray, changed: np.ndarray, thinned: np.ndarray
    ) -> Base | None:
        """The profiles to settle: as of the first `changed` day, if that is after the `base`.

        A `forget` may change every day since a base that is about to expire. Later runs then get
        settled profiles from halfway, unless other changes are older.
        """
        since_base = np.flatnonzero(self._starts >= clock.micros(base.as_of))
        lost, changed = changed & thinned, changed & ~thinned
        if lost[since_base].any():
            changed[since_base[len(since_base) // 2]] = True
        day = int(changed.argmax())
        as_of = self.span.since + timedelta(days=day)
        if not changed.any() or as_of <= base.as_of or not days["events"][:day].any():
            return None
        return Base(as_of, int(days["fingerprint"][:day].sum()), table="settled")

    def _since(self, base: Base) -> np.ndarray:
        cells = self.given.cells
        return cells[Interval(base.as_of, self.span.until).holds(cells["first"])]

    def _ledger_of(self, days: np.ndarray) -> Ledger:
        files = self.given.files
        return Ledger(days[days["events"] > 0], self._ledger.lacking(files) + files)

    def _dates(self, marked: np.ndarray) -> list[date]:
        return [clock.from_micros(start).date() for start in self._starts[marked]]

    def _listed(self, marked: np.ndarray) -> str:
        dates = self._dates(marked)
        more = f" and {counted(len(dates) - 5, 'more day')}" if dates[5:] else ""
        return ", ".join(map(str, dates[:5])) + more

    def _doubt(self, doubtful: np.ndarray) -> str:
        return (
            f"The input has other events for {self._listed(doubtful)} than the profiles hold, and "
            "seems to have only a part of them, as a late file does. Give all the files from then "
            "on, or pass `allow_partial=True` to go on without these events. If the input is all "
            "that should count there, pass `replace=True` as well."
        )

    def _out_of_reach(self, days: np.ndarray, changed: np.ndarray) -> str:
        cause = (
            f"The events of {self._listed(changed)} have changed"
            if changed.any()
            else "The latest snapshot is pruned, damaged or built on reverted pages"
        )
        lacking = self._listed(days["fingerprint"] != self._input_days["fingerprint"])
        return (
            f"{cause}, so the profiles must be made again from an earlier snapshot, and the input "
            f"reaches back to none that will do: it lacks {lacking}. Give older files too, or pass "
            "`allow_partial=True` to carry on from the nearest snapshot as it is."
        )


def _tails(fingerprints: np.ndarray) -> list[int]:
    """The sum from each position on, and a zero for the end."""
    return np.append(fingerprints, np.uint64(0))[::-1].cumsum()[::-1].tolist()
