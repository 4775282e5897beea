"""Reading a source's events, once, and keeping those of an interval."""

import os
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import chain

import numpy as np
import pyarrow as pa

from stablevec import clock
from stablevec.clock import Interval
from stablevec.compute.grouping import take
from stablevec.errors import InputError, NoEventsError
from stablevec.events import documents
from stablevec.events.batch import NOTHING, Batch, code_clicks
from stablevec.events.columns import wanted_by
from stablevec.events.machine import Machine, Summary, ends_of
from stablevec.events.windows import EventLog, empty_window, reach
from stablevec.options import Reading
from stablevec.results import Tally
from stablevec.tables import Source
from stablevec.tables.chunks import Chunk
from stablevec.tables.finding import Files
from stablevec.tables.sources import resolve
from stablevec.tables.times import DATE_ORDERS, AmbiguousDateError, DateOrderError, at_midnight

FOR_TRAINING = ("session", "order")
SAMPLE = 64  # clients from each batch, by which the bounds of shards are chosen
LEAST_MIDNIGHTS = 100  # so many events, all at midnight on two or more days, are dates

ClientTest = Callable[[pa.StringArray], np.ndarray]


def read_events(
    source: Files | Source,
    reading: Reading,
    since: datetime | None = None,
    until: datetime | None = None,
    machine: Machine | None = None,
    extras: Collection[str] = FOR_TRAINING,
    forgotten: ClientTest | None = None,
    present: Collection[str] = (),
) -> EventLog:
    """Read the events in `[since, until)`, except those of `forgotten` clients.

    `extras` names the optional columns to read. Those in `present` must exist, but are not used.
    """
    now, resolved, holder = clock.now(), resolve(source), machine or Machine()
    interval = Interval(since or clock.EPOCH, clock.past(until or now))
    if interval.since >= interval.until:
        since_shown, until_shown = map(clock.show, interval)
        raise InputError(f"`since={since_shown}` is not before {until_shown}.")

    def read(reading: Reading) -> EventLog:
        chunks = _ChunkReader(reading, interval, clock.micros(now), _folder(resolved), forgotten)
        wanted = wanted_by(reading, extras, present)
        sizes, batches, summaries = holder.read(resolved, wanted, chunks)
        if reading.only_dates is None and _has_only_dates(summaries):
            return read(reading.model_copy(update={"only_dates": True}))
        left_out = _check_any(summaries, interval, bool(reading.cleaning))
        applied = _as_applied(reading, summaries, extras)
        times = reach(chain(*(each.span for each in summaries)))
        log = EventLog(
            holder, batches, summaries, sizes, applied, "session" in extras, left_out, *times
        )
        return log.cleaned(open_end=until is None)

    try:
        return read(reading)
    except AmbiguousDateError as doubt:
        return _in_the_order_that_fits(read, reading, doubt)


def _in_the_order_that_fits(
    read: Callable[[Reading], EventLog], reading: Reading, doubt: InputError
) -> EventLog:
    """A date such as 03/04/2024 is read in the one order that fits every date of the input."""
    fits, misfits = [], []
    for order in DATE_ORDERS:
        try:
            fits.append(read(reading.updated({"date_order": order})))
        except DateOrderError as error:
            misfits.append(str(error))
    if not fits:
        causes = " ".join(misfits[:2])
        raise InputError(f"No one order fits all the dates. {causes} Use one order.") from None
    if fits[1:]:
        raise doubt
    return fits[0]


def _check_any(summaries: list[Summary], interval: Interval, text: bool) -> Counter[str]:
    """Refuse input without an event in the interval. Returns what was left out, by reason."""
    left_out = sum((each.left_out for each in summaries), Counter[str]())
    if any(each.events for each in summaries):
        return left_out
    if any(each.outside for each in summaries) and not left_out["forgotten"]:
        raise empty_window(interval, summaries)
    tally = Tally(used=0, **left_out).describe(text)
    is_faulty = left_out["incomplete"] or left_out["future"]
    raise (InputError if is_faulty else NoEventsError)(f"The input has no usable events: {tally}.")


def _has_only_dates(summaries: list[Summary]) -> bool:
    """Whether the times are really dates, which pandas and warehouses keep as midnights."""
    times = {time for each in summaries for time in each.span}
    many = len(times) > 1 and sum(each.events for each in summaries) >= LEAST_MIDNIGHTS
    return many and all(each.midnights for each in summaries)


def _as_applied(reading: Reading, summaries: list[Summary], extras: Collection[str]) -> Reading:
    """`reading` with what the input settled: which extras it has, and whether it has clocks."""
    for role in () if reading.cleaning or not summaries else extras:
        sought = getattr(reading, f"{role}_column") is None
        files_agree = len({role in each.roles for each in summaries}) == 1
        if sought and files_agree:
            reading = reading.updated({f"{role}_column": summaries[0].roles.get(role, "").strip()})
    if reading.only_dates is None and not all(each.midnights for each in summaries):
        reading = reading.model_copy(update={"only_dates": False})
    return reading


@dataclass(frozen=True)
class _ChunkReader:
    """Turns a chunk into a batch of the events in `interval`, and counts the others."""

    reading: Reading
    interval: Interval
    now: int
    folder: str | None  # what the files' paths start with, if they are several
    forgotten: ClientTest | None

    def __call__(self, chunk: Chunk) -> tuple[Batch, Summary]:
        events, left_out, outside = self._skip(chunk) or self._read(chunk)
        time, early = events["time"], outside < clock.micros(self.interval.since)
        unsettled = self.reading.only_dates is None and not self.reading.cleaning
        summary = Summary(
            source=chunk.selection.source,
            first=chunk.first,
            size=chunk.size,
            roles=chunk.selection.roles,
            events=len(events),
            left_out=left_out,
            span=ends_of(time),
            outside=ends_of(outside[early]) + ends_of(outside[~early & (outside < self.now)]),
            midnights=unsettled and self._all_midnights(time[:9]) and self._all_midnights(time),
            sample=events.clients.take(events["client"][:: max(len(events) // SAMPLE, 1)]),
        )
        return replace(events, source=summary.source, first=summary.first), summary

    def _skip(self, chunk: Chunk) -> tuple[Batch, Counter[str], np.ndarray] | None:
        """A chunk whose statistics put it outside the interval is counted without being read."""
        if not chunk.extent or self.reading.cleaning:
            return None
        ends = chunk.typed("time", chunk.extent).fill_null(0).to_numpy()
        if ends[0] > 0 and (sides := self._sides(ends)) in ({"before": 2}, {"after": 2}):
            return NOTHING, Counter(dict.fromkeys(sides, chunk.rows)), ends
        return None

    def _read(self, chunk: Chunk) -> tuple[Batch, Counter[str], np.ndarray]:
        """The events inside the interval, the counts of the others, and the times outside it."""
        rows, source = chunk.read(), chunk.selection.source
        if self.reading.cleaning:
            label = "" if self.folder is None else f"{source.removeprefix(self.folder)}:"
            stamp = clock.micros(self.interval.until) - 1
            events, left_out = documents.code_documents(rows, self.reading, stamp, label)
        else:
            events, left_out = code_clicks(rows)
        inside = self.interval.holds(events["time"])
        outside, events = events["time"][~inside], events.where(inside)
        if self.forgotten:
            gone = take(self.forgotten(events.clients), events["client"])
            events, left_out["forgotten"] = events.where(~gone), gone.sum()
        left_out["filtered"] = chunk.rows - len(rows)
        return events, left_out + self._sides(outside), outside

    def _all_midnights(self, times: np.ndarray) -> bool:
        return bool(at_midnight(times, self.reading.timezone).all())

    def _sides(self, times: np.ndarray) -> Counter[str]:
        """How many of the `times` lie outside the interval, and where."""
        times = times[~self.interval.holds(times)]
        before, future = times < clock.micros(self.interval.since), times >= self.now
        return +Counter(before=before.sum(), after=(~before & ~future).sum(), future=future.sum())


def _folder(source: Files | Source) -> str | None:
    """The folder that holds all the files, if there are several."""
    if not isinstance(source, Files) or len(source) < 2:
        return None
    shared = os.path.commonprefix([*map(str, source)])  # noqa: RUF071 - they may be URLs
    return shared[: shared.rfind("/") + 1]
