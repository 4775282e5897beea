"""Reading a source's events, once, and keeping those of an interval."""

import os
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import datetime

import numpy as np

from stablevec import clock
from stablevec.clock import Interval
from stablevec.errors import InputError
from stablevec.events import documents
from stablevec.events.batch import EXTRAS, NO_NAMES, NOTHING, Batch, code_clicks
from stablevec.events.machine import Machine, Summary
from stablevec.events.windows import EventLog
from stablevec.options import Reading
from stablevec.results import Tally
from stablevec.tables import Source
from stablevec.tables.chunks import Chunk
from stablevec.tables.columns import Column, Wanted
from stablevec.tables.sources import Files, resolve
from stablevec.tables.times import DATE_ORDERS, AmbiguousDateError, DateOrderError

FOR_TRAINING = ("session", "order")
SAMPLE = 64


def read_events(
    source: Files | Source,
    reading: Reading,
    since: datetime | None = None,
    until: datetime | None = None,
    machine: Machine | None = None,
    extras: Collection[str] = FOR_TRAINING,
) -> EventLog:
    """Read the events in `[since, until)` with those of the `extras` that they have.

    A date such as 03/04/2024 is read in the one order that fits every date of the input.
    """
    now, resolved = clock.now(), resolve(source)
    interval = Interval(since or clock.EPOCH, clock.past(until or now))
    if interval.since >= interval.until:
        since_shown, until_shown = map(clock.show, interval)
        raise InputError(f"`since={since_shown}` is not before {until_shown}.")

    def read(reading: Reading) -> EventLog:
        reader = _ChunkReader(reading, interval, clock.micros(now), _folder(resolved))
        return _read(resolved, reader, machine or Machine(), extras)

    try:
        return read(reading)
    except AmbiguousDateError:
        fits, misfits = [], []
        for order in DATE_ORDERS:
            try:
                fits.append(read(reading.updated({"date_order": order})))
            except DateOrderError as error:
                misfits.append(str(error))
        if len(fits) == 1:
            return fits[0]
        if fits:
            raise
    raise InputError(f"No one order fits all the dates. {' '.join(misfits[:2])} Write all in one.")


def wanted_by(reading: Reading, extras: Collection[str]) -> Wanted:
    """The columns that `reading` names. One that is None is looked for, and "" is not read."""
    usual = documents.COLUMNS
    if not reading.cleaning:
        usual = {
            "client": Column(("client_id",), "id"),
            "page": Column(("page",), "name"),
            "time": Column(("timestamp",), "time"),
            **{role: Column((EXTRAS[role].usual,), EXTRAS[role].kind, False) for role in extras},
        }
    columns = {}
    for role, column in usual.items():
        name = getattr(reading, option := f"{role}_column")
        if name != "" or column.required:
            names = column.names if name in (None, column.names[0]) else (name,)
            columns[role] = Column(names, column.kind, column.required or bool(name), option)
    how = reading.model_dump(include={"where", "encoding", "timezone", "date_order"})
    return Wanted(columns, sparse=bool(reading.source), **how)


@dataclass(frozen=True)
class _ChunkReader:
    """Turns a chunk into a batch of the events in `interval`, and counts the others."""

    reading: Reading
    interval: Interval
    now: int
    folder: str | None  # what the files' paths start with, if they are several

    def __call__(self, chunk: Chunk) -> tuple[Batch, Summary]:
        roles = chunk.selection.roles
        if chunk.extent and not self.reading.cleaning:
            ends = chunk.typed("time", chunk.extent).fill_null(0).to_numpy()
            if ends[0] > 0 and (sides := self._sides(ends)) in ({"before": 2}, {"after": 2}):
                unread = Counter(dict.fromkeys(sides, chunk.rows))
                return NOTHING, Summary(
                    chunk.selection.source, chunk.size, roles, 0, unread, ends.tolist(), NO_NAMES
                )
        events, left_out = self._code(chunk)
        inside = self.interval.holds(events["time"])
        outside, events = events["time"][~inside], events.where(inside)
        early = outside < clock.micros(self.interval.since)
        groups = events["time"], outside[early], outside[~early & (outside < self.now)]
        edges = [int(end(times)) for times in groups if len(times) for end in (np.min, np.max)]
        sample = events.clients.take(events["client"][:: max(len(events) // SAMPLE, 1)])
        left_out += self._sides(outside)
        return events, Summary(
            chunk.selection.source, chunk.size, roles, len(events), left_out, edges, sample
        )

    def _code(self, chunk: Chunk) -> tuple[Batch, Counter[str]]:
        rows, source = chunk.read(), chunk.selection.source
        if self.reading.cleaning:
            label = "" if self.folder is None else f"{source.removeprefix(self.folder)}:"
            stamp = clock.micros(self.interval.until) - 1
            events, left_out = documents.code_documents(rows, self.reading, stamp, label)
        else:
            events, left_out = code_clicks(rows)
        return replace(events, source=source), left_out + Counter(filtered=chunk.rows - len(rows))

    def _sides(self, times: np.ndarray) -> Counter[str]:
        """How many of the `times` lie outside the interval, and where."""
        times = times[~self.interval.holds(times)]
        before, future = times < clock.micros(self.interval.since), times >= self.now
        return +Counter(before=before.sum(), after=(~before & ~future).sum(), future=future.sum())


def _read(
    source: Files | Source, reader: _ChunkReader, machine: Machine, extras: Collection[str]
) -> EventLog:
    reading = reader.reading
    sizes, batches, summaries = machine.read(source, wanted_by(reading, extras), reader)
    for role in () if reading.cleaning or not summaries else extras:
        # The space remembers whether it found the column, unless only some files have it.
        if len({role in each.roles for each in summaries}) == 1:
            reading = reading.updated({f"{role}_column": summaries[0].roles.get(role, "").strip()})
    log = EventLog(machine, batches, summaries, sizes, reading, in_sessions="session" in extras)
    if not len(log.edges):
        tally = Tally(used=0, **log.left_out).describe(bool(reading.cleaning))
        raise InputError(f"The input has no usable events: {tally}.")
    if not any(each.events for each in summaries):
        raise log.empty(reader.interval)
    return log


def _folder(source: Files | Source) -> str | None:
    if not isinstance(source, Files) or len(source) < 2:
        return None
    shared = os.path.commonprefix([*map(str, source)])  # noqa: RUF071 - they may be URLs
    return shared[: shared.rfind("/") + 1]
