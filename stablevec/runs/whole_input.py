"""Checking that a run's input has no gaps, so that a month of files is not taken for a year.

Each run records the days that it saw and its longest silence, and later runs are held to those.
A silence is the time from one day's last event to the next event, or to an end of the window.
"""

from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta
from itertools import pairwise
from typing import Any

import numpy as np

from stablevec import clock
from stablevec.clock import Interval
from stablevec.errors import InputError
from stablevec.events.windows import WindowEvents
from stablevec.results import Gap, Run
from stablevec.storage.history import History
from stablevec.storage.redaction import Redactor
from stablevec.wording import counted

DAY = timedelta(days=1)
# A silence of a day or more is clearly longer than another if it is so many times as long, and
# longer by so much too. It is a gap if MANY events were to be expected in the excess.
TIMES, BY = 1.5, timedelta(hours=20)
MANY = 150
RECENT_DAYS = 28  # with events, from which their rate is taken
HOLIDAY = timedelta(days=31)  # the longest silence that a run which recorded none may have had


def check(history: History, events: WindowEvents, shorter: str) -> None:
    """Refuse input with a gap that no run has accepted. `shorter` is how to cut the window."""
    if faults := describe_gaps(history, events):
        raise InputError(
            f"The input covers only part of the window: {faults}. Give the missing files, move the "
            f"window or shorten it with {shorter}, or pass `allow_partial=True` to accept and "
            "record the gaps."
        )


def describe_gaps(history: History, events: WindowEvents) -> str:
    """The gaps that no run has accepted, in words. It is empty if there are none."""
    days = _Days(history, events)
    if not (gaps := days.new_gaps()):
        return ""
    faults = []
    for gap in gaps[:3]:
        since, until = map(clock.show, gap)
        if days.counts and gap == days.silences[0]:
            faults += [f"starts at {until}, but it should reach back to {since}"]
        elif days.counts and gap == days.silences[-1]:
            faults += [f"ends at {since}, but the window ends at {until}"]
        else:
            faults += [f"has no events from {since} to {until}"]
    more = f", and it has {counted(len(gaps) - 3, 'more gap')}" if gaps[3:] else ""
    return f"it {'; it '.join(faults)}{more}"


def record(history: History, events: WindowEvents | None) -> dict[str, Any]:
    """The fields in which a run tells later ones about its input."""
    if not events or events.window.undated:
        return {}
    days = _Days(history, events)
    changed = {}
    for day in sorted(days.known.keys() | days.counts.keys()):
        count, known = days.counts.get(day, 0), days.known.get(day, 0)
        if count > known or (count < known and _spans(events.required, day)):
            changed[day] = count
    long = (each for each in days.silences if _length(each) >= DAY)
    still = (each for each in long if any(_meet(each, gap) for gap in days.accepted))
    gaps = {*still, *days.new_gaps()}
    usual = (_length(each) for each in days.silences[1:-1] if each not in gaps)
    return {
        "days": changed,
        "longest_silence": max(usual, default=timedelta(0)),
        "gaps": [Gap(**gap._asdict()) for gap in sorted(gaps)],
    }


class _Days:
    """One window's days, beside what the space's runs with the same `where` have recorded."""

    def __init__(self, history: History, events: WindowEvents) -> None:
        self._history, self._events = history, events
        self.counts, self.silences = _by_day(events)
        start, first = self.silences[0]
        self.silences[0] = Interval(max(start, min(history.first_event or first, first)), first)
        where = Redactor.of(history).reading(events.reading).where  # as it would be stored
        runs = [e for e in history.entries(Run) if e.run.reading.where == where]
        self.known = {day: count for run, _ in runs for day, count in run.days.items()}
        self._commits = {day: commit for run, commit in runs for day in run.days}
        self.accepted = sorted({gap.interval for run, _ in runs for gap in run.gaps})
        recorded = [run.longest_silence for run, _ in runs if run.longest_silence is not None]
        self._longest = max([*(recorded or self._usual_silences()), _habit(self.accepted)])

    def new_gaps(self) -> list[Interval]:
        """The gaps that no run has accepted. A space's first input has none.

        Documents come in bursts, so for them only a missing known day counts.
        """
        window = self._events.window
        if window.undated or not self._history.versions:
            return []
        lacking = [day for day in self.known if day not in self.counts and self._is_missed(day)]
        return [
            silence
            for silence in self.silences
            if any(silence.since.date() <= day <= silence.until.date() for day in lacking)
            or (not window.text and any(map(self._is_long, self._unaccepted(silence))))
        ]

    def _is_missed(self, day: date) -> bool:
        """Whether a known day is missing. A quiet one may have had only a forgotten client."""
        if not self.known[day] or not _spans(self._events.required, day):
            return False
        return self.known[day] >= MANY or not self._history.forgot_since(self._commits[day])

    def _is_long(self, silence: Interval) -> bool:
        if (length := _length(silence)) < DAY:
            return False
        if silence.until == self._events.required.until:
            # It lasts at least until events usually start again, as with dates or closed nights.
            length += min(map(_length, self.silences[1:-1]), default=timedelta(0))
        counts = {day: count for day, count in self.known.items() if count} | self.counts
        recent = sorted(counts, key=lambda day: abs(day - silence.since.date()))[:RECENT_DAYS]
        rate = sum(counts[day] for day in recent) / max(len(recent), 1)
        excess = length - TIMES * self._longest
        return length >= self._longest + BY and excess / DAY * rate >= MANY

    def _unaccepted(self, silence: Interval) -> Iterator[Interval]:
        since, until = silence
        for gap in (gap for gap in self.accepted if _meet(gap, silence)):
            yield Interval(since, gap.since)
            since = max(since, gap.until)
        yield Interval(since, until)

    def _usual_silences(self) -> list[timedelta]:
        """An imported or older space recorded none, so the input must show which are usual.

        Those are the ones from before the space's last run, and any that comes three times.
        """
        ends = (run.window.until for run, _ in self._history.entries(Run))
        done = max(ends, default=clock.EPOCH)
        short = [each for each in self.silences[1:-1] if _length(each) <= HOLIDAY]
        earlier = [_length(each) for each in short if each.until <= done]
        return [*earlier, _habit(short)]


def _habit(silences: list[Interval]) -> timedelta:
    """The longest silence that has come three times. One outage must not excuse the next.

    Of those that overlap, the last counts. They are in order.
    """
    apart = [one for one, later in pairwise(silences) if not _meet(one, later)] + silences[-1:]
    return max(sorted(map(_length, apart))[:-2], default=timedelta(0))


def _by_day(events: WindowEvents) -> tuple[dict[date, int], list[Interval]]:
    """The events of each day in UTC that has any, and the silences around those days."""
    since, until = events.required
    cells = events.cells[events.required.holds(events.cells["first"])]
    days, starts = np.unique(cells["first"] // clock.DAY, return_index=True)
    counts = np.add.reduceat(cells["events"], starts).tolist()
    firsts = map(clock.from_micros, cells["first"][starts])
    lasts = map(clock.from_micros, np.maximum.reduceat(cells["last"], starts))
    by_day = dict(zip(days.astype("datetime64[D]").tolist(), counts, strict=True))
    return by_day, [*map(Interval, [since, *lasts], [*firsts, until])]


def _length(interval: Interval) -> timedelta:
    return interval.until - interval.since


def _meet(one: Interval, other: Interval) -> bool:
    return one.since < other.until and other.since < one.until


def _spans(interval: Interval, day: date) -> bool:
    start = datetime.combine(day, time(), UTC)
    return interval.since <= start and start + DAY <= interval.until
