"""The events of one window, read once and held as arrays."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from stablevec import clock
from stablevec.compute import parallel
from stablevec.errors import InputError
from stablevec.events.batch import Batch, decode
from stablevec.events.sources import Chunk, open_source
from stablevec.events.times import DATE_ORDERS, AmbiguousDateError
from stablevec.lineage import Tally, Window
from stablevec.options import Reading
from stablevec.progress import progress

EARLIEST = clock.micros(clock.instant("0002-01-01"))


@dataclass(frozen=True)
class Events(Batch):
    """A window's events in the order of their files, with where they came from."""

    window: Window
    reading: Reading  # as applied: the session column is settled
    inputs: pa.Table  # path, bytes, events and fingerprint of each source
    extent: tuple[datetime, datetime]  # first and last past event of the input, in window or not


class _Piece(NamedTuple):
    source: str
    session_column: str
    batch: Batch
    left_out: Counter[str]
    extent: list[int]


def read_events(
    source: Any,
    reading: Reading,
    since: datetime | None = None,
    until: datetime | None = None,
    length: timedelta | None = None,
) -> Events:
    """Read the events in `[since, until)`.

    `until` defaults to just after the last event that is not in the future, and `since` to
    `length` before `until`, or else to the first event.
    """
    now = clock.now()
    if until and until > now:
        raise InputError(f"{clock.show(until)} is in the future, so its events are not all in.")
    if since and until and since >= until:
        raise InputError(f"--since {clock.show(since)} is not before {clock.show(until)}.")
    since = since or (until and length and _before(until, length)) or None
    sizes, pieces = _read_any_date_order(source, reading, since, until, now)

    times = [time for piece in pieces for time in piece.extent]
    left_out = sum((piece.left_out for piece in pieces), Counter[str]())
    if not any(len(piece.batch.time) for piece in pieces):
        raise _empty_window(since, until, times, left_out)
    first, last = clock.from_micros(min(times)), clock.from_micros(max(times))
    until = until or last + clock.TICK
    since = since or (_before(until, length) if length else first)

    def finish(piece: _Piece) -> tuple[Batch, int]:
        batch = piece.batch.where(piece.batch.time >= clock.micros(since))
        return batch, batch.fingerprint()

    batches, counts, prints = [], Counter[str](), Counter[str]()
    for piece, (batch, print_) in zip(pieces, parallel.stream(finish, pieces), strict=True):
        left_out["before"] += len(piece.batch.time) - len(batch.time)
        counts[piece.source] += len(batch.time)
        prints[piece.source] += print_
        batches.append(batch)
    merged = _merge(batches)
    window = Window(
        since=since,
        until=until,
        first_event=clock.from_micros(merged.time.min()),
        events=Tally(used=len(merged.time), **left_out),
        fingerprint=_hex(prints.total()),
    )
    inputs = {
        "path": list(sizes),
        "bytes": list(sizes.values()),
        "events": [counts[path] for path in sizes],
        "fingerprint": [_hex(prints[path]) for path in sizes],
    }
    # A column that only some files have stays optional.
    found = {bool(piece.session_column) for piece in pieces}
    settled = reading.updated({"session_column": pieces[0].session_column})
    return Events(
        **vars(merged),
        window=window,
        reading=settled if len(found) == 1 else reading,
        inputs=pa.table(inputs),
        extent=(first, last),
    )


def _before(moment: datetime, length: timedelta) -> datetime:
    return clock.from_micros(max(clock.micros(moment) - length // clock.TICK, EARLIEST))


def _hex(total: int) -> str:
    return f"{total % 2**64:016x}"


def _read_any_date_order(
    source: Any, reading: Reading, since: datetime | None, until: datetime | None, now: datetime
) -> tuple[dict[str, int], list[_Piece]]:
    """A date such as 03/04/2024 is read in the one order that fits every date of the input."""
    try:
        return _read(source, reading, since, until, now)
    except AmbiguousDateError:
        fits = []
        for order in DATE_ORDERS:
            with suppress(InputError):
                fits += [_read(source, reading.updated({"date_order": order}), since, until, now)]
        if len(fits) != 1:
            raise
        return fits[0]


def _read(
    source: Any, reading: Reading, since: datetime | None, until: datetime | None, now: datetime
) -> tuple[dict[str, int], list[_Piece]]:
    start, stop = clock.micros(since) if since else EARLIEST, clock.micros(until or now)

    def cut(chunk: Chunk) -> tuple[_Piece, int]:
        batch, incomplete = decode(chunk, reading)
        early, late = batch.time < start, batch.time >= stop
        future = batch.time >= clock.micros(now)
        past = batch.time[~future] if future.any() else batch.time
        reasons = {"future": future, "before": early & ~future, "after": late & ~future}
        left_out = Counter({why: int(np.count_nonzero(rows)) for why, rows in reasons.items()})
        left_out["incomplete"] = incomplete
        extent = [max(past.min(), EARLIEST), max(past.max(), EARLIEST)] if len(past) else []
        session_column = chunk.columns.get("session", "").strip()
        piece = _Piece(chunk.source, session_column, batch.where(~early & ~late), left_out, extent)
        return piece, chunk.size

    sizes, chunks = open_source(source, reading)
    pieces = []
    with progress("Reading events", sum(sizes.values())) as advance:
        for piece, size in parallel.stream(cut, chunks):
            pieces.append(piece)
            advance(size)
    return sizes, pieces


def _merge(batches: list[Batch]) -> Batch:
    def keys(names: list[pa.Array], codes: list[np.ndarray]) -> tuple[pa.Array, np.ndarray]:
        unified = pa.chunked_array(names).dictionary_encode().combine_chunks()
        maps = np.split(unified.indices.to_numpy(), np.cumsum([len(each) for each in names[:-1]]))
        merged = [to[code] for to, code in zip(maps, codes, strict=True)]
        return unified.dictionary, np.concatenate(merged)

    def rows(name: str) -> np.ndarray:
        parts = [getattr(batch, name) for batch in batches]
        if any(map(len, parts)):  # zeros stand in where only some sources have the column
            sized = zip(parts, (len(batch.time) for batch in batches), strict=True)
            parts = [part if len(part) else np.zeros(size, part.dtype) for part, size in sized]
        return np.concatenate(parts)

    batches = [batch for batch in batches if len(batch.time)]
    jobs = [
        lambda: keys([batch.clients for batch in batches], [batch.client for batch in batches]),
        lambda: keys([batch.pages for batch in batches], [batch.page for batch in batches]),
        lambda: (rows("time"), rows("session"), rows("order")),
    ]
    (clients, client), (pages, page), rest = parallel.stream(lambda job: job(), jobs)
    return Batch(clients, pages, client, page, *rest)


def _empty_window(
    since: datetime | None, until: datetime | None, times: list[int], left_out: Counter[str]
) -> InputError:
    if not times:
        return InputError(f"The input has no usable events: {Tally(used=0, **left_out)}.")
    bounds = {"from": since, "until": until}
    window = " ".join(f"{word} {clock.show(bound)}" for word, bound in bounds.items() if bound)
    first, last = (clock.show(clock.from_micros(time)) for time in (min(times), max(times)))
    return InputError(f"The window {window} is empty: the events run from {first} to {last}.")
