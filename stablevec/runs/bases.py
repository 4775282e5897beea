"""Choosing a base: the earlier snapshot that a run carries forward.

A snapshot's fingerprint is the sum over all the events that it holds. So a base is exact if its
fingerprint and that of the input since add up to the fingerprint of all events known. That fails
both for a base that lacks late events and for input that does not reach back to it.
"""

from dataclasses import dataclass
from datetime import date, datetime
from functools import cached_property
from typing import NamedTuple

import numpy as np

from stablevec import clock
from stablevec.clock import Interval
from stablevec.errors import InputError
from stablevec.results import Snapshot
from stablevec.runs.ledger import Input, Ledger, by_day, compare, has_ledger
from stablevec.storage.history import Entry, History

Base = Entry[Snapshot] | None  # None is the pooling's start, when no client has a profile


class Route(NamedTuple):
    """How a run gets to its snapshot."""

    base: Base
    ledger: Ledger  # of the new snapshot
    skipped: list[date]  # the days whose late or corrected events it goes without


def stands_at(history: History, entry: Entry[Snapshot], as_of: datetime) -> bool:
    """Whether a snapshot rests on no page that is withdrawn by `as_of`."""
    ended = history.withdrawn_at(entry.run)
    return not (ended and ended <= as_of)


def can_carry(history: History, entry: Entry[Snapshot], as_of: datetime) -> bool:
    """Whether a snapshot stands at `as_of`, and its vectors are all there."""
    return stands_at(history, entry, as_of) and _is_there(history, entry)


def _is_there(history: History, entry: Entry[Snapshot]) -> bool:
    sound = not entry.run.pruned and history.is_sound(entry.commit, "clients")
    return sound and has_ledger(history, entry)


@dataclass(frozen=True)
class Router:
    """Finds the route to a snapshot of the events in `span`, which starts with the pooling."""

    history: History
    earlier: list[Entry[Snapshot]]  # in time order, up to one at the end of `span` itself
    given: Input
    span: Interval

    def route(self, replace: bool, allow_partial: bool) -> Route:
        latest = self.earlier[-1] if self.earlier else None
        before = Interval(self.span.since, self._time(latest))
        scrubbed = bool(latest) and self.history.forgot_since(self.earlier[0].commit)
        changed, doubtful, news = compare(self._ledger, self.given, before, self.span, scrubbed)
        if doubtful.any() and not allow_partial:
            raise InputError(self._doubt(doubtful))
        taken = changed | (doubtful & replace)
        if latest and latest.run.as_of == self.span.until and not replace:
            return Route(latest, self._ledger_of(self._with_changes(taken & news)), [])

        # Changes that an earlier run went without are made up for, but only if that is possible.
        wanted = self._with_changes(taken)
        for days in (wanted, self._with_changes(taken & news)):
            if bases := self._exact(days):
                return Route(bases[0], self._ledger_of(days), self._dates(doubtful & ~taken))
        if not allow_partial:
            raise InputError(self._out_of_reach(wanted, taken & news))
        base = self._nearest(wanted)
        known = Ledger.of(self.history, base).cells
        days = by_day(np.concatenate([known, self._since(base)]), self.span)
        missed = (days["fingerprint"] != wanted["fingerprint"]) | (doubtful & ~taken)
        return Route(base, self._ledger_of(days), self._dates(missed))

    @cached_property
    def _ledger(self) -> Ledger:
        return Ledger.of(self.history, self.earlier[-1] if self.earlier else None)

    @cached_property
    def _input_days(self) -> np.ndarray:
        return by_day(self.given.cells, self.span)

    def _with_changes(self, changed: np.ndarray) -> np.ndarray:
        """Each day's events: the latest snapshot's and those since, or the input's if `changed`."""
        new = self._since(self.earlier[-1] if self.earlier else None)
        days = by_day(np.concatenate([self._ledger.cells, new]), self.span)
        days[changed] = self._input_days[changed]
        return days

    def _exact(self, days: np.ndarray) -> list[Base]:
        """The best base from which the input leads to these `days`, if there is one.

        That is the newest with the version now in effect. Without one it is the oldest, so that
        as many events as possible count for the pages that were added.
        """
        cells = np.sort(self._since(None), order="first")
        # What a base must hold if it was made just before each cell, or after the last.
        needed = (
            days["fingerprint"].sum()
            - np.append(cells["fingerprint"], np.uint64(0))[::-1].cumsum()[::-1]
        )
        version = len(self.history.effective(self.span.until))
        current = [entry for entry in self.earlier if entry.run.version == version]
        for base in [*reversed(current), None, *self.earlier]:
            held = int(base.run.window.fingerprint, 16) if base else 0
            fits = held == needed[np.searchsorted(cells["first"], clock.micros(self._time(base)))]
            if fits and (not base or can_carry(self.history, base, self.span.until)):
                return [base]
        return []

    def _nearest(self, days: np.ndarray) -> Base:
        """For want of an exact base, the oldest since which the input has all of these `days`."""
        lacking = days["last"][days["fingerprint"] != self._input_days["fingerprint"]]
        reached = [e for e in self.earlier if clock.micros(e.run.as_of) > lacking.max(initial=0)]
        there = (e for e in [*reached, *reversed(self.earlier)] if _is_there(self.history, e))
        return next(there, None)

    def _since(self, base: Base) -> np.ndarray:
        cells = self.given.cells
        return cells[Interval(self._time(base), self.span.until).holds(cells["first"])]

    def _time(self, base: Base) -> datetime:
        return base.run.as_of if base else self.span.since

    def _ledger_of(self, days: np.ndarray) -> Ledger:
        files = self.given.files
        return Ledger(days[days["events"] > 0], self._ledger.lacking(files) + files)

    def _dates(self, marked: np.ndarray) -> list[date]:
        start = clock.micros(self.span.since)
        return [
            clock.from_micros(start + n * clock.DAY).date() for n in np.flatnonzero(marked).tolist()
        ]

    def _listed(self, marked: np.ndarray) -> str:
        dates = self._dates(marked)
        more = f" and {len(dates) - 5:,} more days" if dates[5:] else ""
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
