"""Reading events, once, and keeping those of a window."""

import os
from collections import Counter, defaultdict
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import numpy as np

from stablevec import clock
from stablevec.compute import parallel
from stablevec.errors import InputError
from stablevec.events.batch import Batch, decode, merge
from stablevec.events.columns import OPTIONAL, Columns
from stablevec.events.log import EventLog, Source, Span, empty_window
from stablevec.events.sources import Chunk, open_source
from stablevec.events.times import DATE_ORDERS, AmbiguousDateError, DateOrderError
from stablevec.lineage import Tally
from stablevec.options import Reading
from stablevec.progress import progress


class _Piece(NamedTuple):
    source: str
    columns: dict[str, str]
    batch: Batch
    left_out: Counter[str]
    edges: list[int]


def read_window(
    source: Any,
    reading: Reading,
    since: datetime | None = None,
    until: datetime | None = None,
    length: timedelta | None = None,
) -> tuple[EventLog, Span]:
    """Read the events in `[since, until)`.

    `until` defaults to just after the last event, and `since` to `length` before `until`, or
    else to the first event.
    """
    log = read_log(source, reading, since or (until - length if until and length else None), until)
    until = until or log.end
    return log, log.span(since or (until - length if length else log.first), until)


def read_log(
    source: Any, reading: Reading, since: datetime | None = None, until: datetime | None = None
) -> EventLog:
    now = clock.now()
    if until and until > now:
        raise InputError(f"{clock.show(until)} is in the future, so its events are not all in.")
    if since and until and since >= until:
        raise InputError(f"--since {clock.show(since)} is not before {clock.show(until)}.")
    bounds = [clock.micros(moment) for moment in (since or clock.EPOCH, until or now, now)]
    reading, sizes, pieces = _read_in_any_date_order(source, reading, bounds)
    left_out = sum((piece.left_out for piece in pieces), Counter[str]())
    if not (edges := [time for piece in pieces for time in piece.edges]):
        tally = Tally(used=0, **left_out).describe(bool(reading.cleaning))
        raise InputError(f"The input has no usable events: {tally}.")

    batches: dict[str, list[Batch]] = {path: [] for path in sizes}
    for piece in pieces:
        batches[piece.source] += [piece.batch] if len(piece.batch.time) else []
    left_out["copied"] = _drop_copies(batches)
    if not any(batches.values()):
        raise empty_window(since, until, edges)
    for role in (
        () if reading.cleaning else OPTIONAL
    ):  # a column that only some files have stays optional
        if len({role in piece.columns for piece in pieces}) == 1:
            reading = reading.updated({f"{role}_column": pieces[0].columns.get(role, "").strip()})
    sources = [Source(path, sizes[path], _length(batches[path])) for path in sizes]
    events = merge([batch for parts in batches.values() for batch in parts])
    undated = not any("time" in piece.columns for piece in pieces)
    return EventLog(events, reading, sources, left_out, edges, bounds[1] - 1 if undated else 0)


def _length(batches: list[Batch]) -> int:
    return sum(len(batch.time) for batch in batches)


def _drop_copies(batches: dict[str, list[Batch]]) -> int:
    """Empty each source that has the very events of an earlier one. Returns how many they are."""
    alike, copied = defaultdict(list), 0
    for path, parts in batches.items():
        alike[_length(parts), sum(int(part.time.sum()) for part in parts) % 2**64].append(path)
    for paths in (paths for (length, _), paths in alike.items() if length and paths[1:]):
        seen = set()
        for path in paths:
            fingerprint = sum(batch.fingerprint() for batch in batches[path]) % 2**64
            if fingerprint in seen:
                copied, batches[path] = copied + _length(batches[path]), []
            seen.add(fingerprint)
    return copied


def _read_in_any_date_order(
    source: Any, reading: Reading, bounds: list[int]
) -> tuple[Reading, dict[str, int], list[_Piece]]:
    """A date such as 03/04/2024 is read in the one order that fits every date of the input."""
    try:
        return reading, *_read(source, reading, *bounds)
    except AmbiguousDateError:
        fits = []
        for tried in (reading.updated({"date_order": order}) for order in DATE_ORDERS):
            with suppress(DateOrderError):
                fits.append((tried, *_read(source, tried, *bounds)))
        if len(fits) != 1:
            raise
        return fits[0]


def _read(
    source: Any, reading: Reading, start: int, stop: int, now: int
) -> tuple[dict[str, int], list[_Piece]]:
    def load(chunk: Chunk) -> tuple[_Piece, int]:
        label = f"{chunk.source.removeprefix(folder)}:" if len(sizes) > 1 else ""
        batch, left_out = decode(chunk, reading, stop - 1, label)
        time = batch.time
        parts = [time]
        if len(time) and not start <= time.min() <= time.max() < stop:
            batch = batch.where((time >= start) & (time < stop))
            past = time[time < now]
            parts = [past[past < start], past[past >= stop], batch.time]
            left_out.update(before=len(parts[0]), after=len(parts[1]), future=len(time) - len(past))
        edges = [int(end(part)) for part in parts if len(part) for end in (np.min, np.max)]
        return _Piece(chunk.source, chunk.selection.roles, batch, left_out, edges), chunk.size

    sizes, chunks = open_source(source, Columns.of(reading))
    pieces, folder = [], os.path.commonpath([*sizes]) + "/"
    with progress("Reading events", sum(sizes.values())) as advance:
        for piece, size in parallel.stream(load, chunks):
            pieces.append(piece)
            advance(size)
    return sizes, pieces
