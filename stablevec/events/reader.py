"""Reading events, once, and keeping those of a window."""

import os
from collections import Counter
from datetime import datetime
from functools import partial
from typing import Any

import numpy as np

from stablevec import clock
from stablevec.compute.parts import Parts
from stablevec.errors import InputError
from stablevec.events.columns import OPTIONAL, Columns
from stablevec.events.engine import Engine
from stablevec.events.log import EventLog, empty_window
from stablevec.events.pieces import Cells, Cutter, Piece, Summary
from stablevec.events.sources import rereadable
from stablevec.events.times import DATE_ORDERS, AmbiguousDateError, DateOrderError
from stablevec.options import Reading
from stablevec.results import Tally


def read_log(
    source: Any,
    reading: Reading,
    since: datetime | None = None,
    until: datetime | None = None,
    engine: Engine | None = None,
) -> EventLog:
    """Read the events in `[since, until)`; by default into memory."""
    now, engine, source = clock.now(), engine or Engine(), rereadable(source)
    if until and until > now:
        raise InputError(f"{clock.show(until)} is in the future, so its events are not all in.")
    if since and until and since >= until:
        raise InputError(f"--since {clock.show(since)} is not before {clock.show(until)}.")
    start, stop, present = map(clock.micros, (since or clock.EPOCH, until or now, now))

    def read(reading: Reading) -> tuple[Reading, dict[str, int], Parts[Piece], list[Summary]]:
        def cutter(paths: list[str]) -> Cutter:
            numbers = {path: number for number, path in enumerate(paths)}
            return Cutter(reading, start, stop, present, numbers, _folder(paths))

        return reading, *engine.read(source, Columns.of(reading), cutter)

    try:
        reading, sizes, pieces, summaries = read(reading)
    except AmbiguousDateError:
        # A date such as 03/04/2024 is read in the one order that fits every date of the input.
        fits, misfits = [], []
        for order in DATE_ORDERS:
            try:
                fits.append(read(reading.updated({"date_order": order})))
            except DateOrderError as error:
                misfits.append(str(error))
        if not fits:
            causes = " ".join(misfits[:2])
            raise InputError(
                f"No one order fits all the dates. {causes} Write all in one."
            ) from None
        if fits[1:]:
            raise
        ((reading, sizes, pieces, summaries),) = fits

    left_out = sum((each.left_out for each in summaries), Counter[str]())
    edges = [
        int(time)
        for each in summaries
        for time in (*each.edges, *each.cells.first, *each.cells.last)
    ]
    if not edges:
        tally = Tally(used=0, **left_out).describe(bool(reading.cleaning))
        raise InputError(f"The input has no usable events: {tally}.")
    if not any(each.events for each in summaries):
        raise empty_window(since, until, edges)
    events, prints = Cells.joined(each.cells for each in summaries).by_source(len(sizes))
    if len(copies := _copies(prints)):
        left_out["copied"] = int(events[copies].sum())
        summaries = [
            each._replace(cells=each.cells.where(~np.isin(each.cells.source, copies)))
            for each in summaries
        ]
        pieces = pieces.map(partial(Piece.without, sources=copies))
    for role in () if reading.cleaning else OPTIONAL:  # if only some files have one, it stays so
        if len({role in each.roles for each in summaries}) == 1:
            reading = reading.updated({f"{role}_column": summaries[0].roles.get(role, "").strip()})
    return EventLog(engine, pieces, summaries, reading, sizes, left_out, edges)


def _folder(paths: list[str]) -> str | None:
    shared = os.path.commonprefix(paths)  # noqa: RUF071 - they may be URLs
    return shared[: shared.rfind("/") + 1] if paths[1:] else None


def _copies(fingerprints: np.ndarray) -> np.ndarray:
    """The sources that have the very events of an earlier one."""
    copied = fingerprints != 0
    copied[np.unique(fingerprints, return_index=True)[1]] = False
    return np.flatnonzero(copied)
