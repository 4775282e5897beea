"""One chunk's events in a window, and the few facts about them that a run must know."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from stablevec.events.batch import NOTHING, Batch, decode
from stablevec.events.hashing import hash_names, survey
from stablevec.events.sources import Chunk
from stablevec.events.times import parse_times
from stablevec.options import Reading

SAMPLE = 64


class Survey(NamedTuple):
    """Of the events before, in and after a window."""

    counts: np.ndarray  # (3,)
    edges: np.ndarray  # (3, 2): the first and last time of each, if it has any
    fingerprint: int  # of those in it


class Piece(NamedTuple):
    source: str
    events: Batch
    stamp: int  # the time that its documents were given for want of dates, else 0

    def survey(self, windows: list[tuple[int, int]]) -> list[Survey]:
        events = self.events
        hashes = hash_names(events.clients), hash_names(events.pages)
        columns = [events.client, events.page, events.session, events.dwell, events.time]
        for at, column in enumerate(columns):  # or numba would compile for each mix
            columns[at] = column.view()
            columns[at].flags.writeable = False
        found = (survey(*window, self.stamp, *hashes, *columns) for window in windows)
        return [Survey(counts, edges, int(total)) for counts, edges, total in found]


class Summary(NamedTuple):
    source: str
    size: int
    roles: dict[str, str]
    left_out: Counter[str]
    edges: list[int]  # the first and last times of what was kept, and of what was left out
    kept: Survey
    sample: pa.StringArray  # the clients of evenly spaced events

    @property
    def events(self) -> int:
        return int(self.kept.counts[1])

    def emptied(self) -> "Summary":
        return self._replace(kept=Survey(0 * self.kept.counts, self.kept.edges, 0))

    def survey(self, start: int, stop: int) -> Survey | None:
        """None if the window cuts through the piece."""
        first, last = self.kept.edges[1]
        if not self.events or start <= first <= last < stop:
            return self.kept
        if first >= stop or last < start:
            side = 1 if first >= stop else -1
            return Survey(np.roll(self.kept.counts, side), np.roll(self.kept.edges, side, 0), 0)
        return None


@dataclass(frozen=True)
class Cutter:
    """Reads chunks, and keeps the events in `[start, stop)`."""

    reading: Reading
    start: int
    stop: int
    now: int
    folder: str | None  # what the sources' paths start with, if they are several

    def __call__(self, chunk: Chunk) -> tuple[Piece, Summary]:
        stamp = 0 if "time" in chunk.selection.roles else self.stop - 1
        events, left_out, edges = self._outside(chunk) or self._read(chunk, stamp)
        piece, count = Piece(chunk.source, events, stamp), len(events.time)
        sample = events.clients.take(events.client[:: max(count // SAMPLE, 1)])
        (kept,) = piece.survey([(self.start, self.stop)])
        edges += kept.edges[1].tolist() if count else []
        roles = chunk.selection.roles
        return piece, Summary(chunk.source, chunk.size, roles, left_out, edges, kept, sample)

    def _outside(self, chunk: Chunk) -> tuple[Batch, Counter[str], list[int]] | None:
        """A chunk whose statistics put it outside the window is counted without being read."""
        if chunk.extent:
            rows, ends = chunk.extent
            first, last = (
                parse_times(ends, self.reading, chunk.where("time")).fill_null(0).to_pylist()
            )
            if first > 0 and (last < self.start or self.stop <= first <= last < self.now):
                return (
                    NOTHING,
                    Counter({"before" if last < self.start else "after": rows}),
                    [first, last],
                )
        return None

    def _read(self, chunk: Chunk, stamp: int) -> tuple[Batch, Counter[str], list[int]]:
        label = "" if self.folder is None else f"{chunk.source.removeprefix(self.folder)}:"
        events, left_out = decode(chunk, self.reading, stamp, label)
        time, sides = events.time, []
        if len(time) and not self.start <= time.min() <= time.max() < self.stop:
            events, past = (
                events.where((time >= self.start) & (time < self.stop)),
                time[time < self.now],
            )
            sides = [past[past < self.start], past[past >= self.stop]]
            left_out.update(before=len(sides[0]), after=len(sides[1]), future=len(time) - len(past))
        return (
            events,
            left_out,
            [int(end(side)) for side in sides if len(side) for end in (np.min, np.max)],
        )
