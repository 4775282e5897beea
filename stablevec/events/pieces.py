"""One chunk's events in a window, and the few facts about them that a run must know."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from stablevec.events.batch import ABSENT, NOTHING, Batch, decode
from stablevec.events.chunks import Chunk
from stablevec.events.hashing import hash_names, survey
from stablevec.events.times import parse_times
from stablevec.options import Reading

SAMPLE = 64
NEVER = 2**62


class Cells(NamedTuple):
    """Events in groups, each of one source and one period. Any window is a choice of them."""

    source: np.ndarray  # its number
    events: np.ndarray
    first: np.ndarray
    last: np.ndarray
    fingerprint: np.ndarray

    @classmethod
    def joined(cls, parts: Iterable["Cells"]) -> "Cells":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def where(self, keep: np.ndarray) -> "Cells":
        return Cells(*(column[keep] for column in self))

    def by_source(self, sources: int) -> tuple[np.ndarray, np.ndarray]:
        """Each source's count of events, and their fingerprint."""
        events, prints = np.zeros(sources, np.int64), np.zeros(sources, np.uint64)
        np.add.at(events, self.source, self.events)
        np.add.at(prints, self.source, self.fingerprint.view(np.uint64))
        return events, prints


class Piece(NamedTuple):
    events: Batch
    sources: np.ndarray  # the numbers of those that they come from, in order
    counts: np.ndarray  # and how many from each
    stamp: int  # the time that its documents were given for want of dates, else 0

    def survey(self, cuts: Sequence[int] = ()) -> Cells:
        """Its events by source and by the periods that `cuts`, in rising order, make."""
        events, bounds = self.events, np.append(0, np.cumsum(self.counts))
        hashes = hash_names(events.clients), hash_names(events.pages)
        columns = events.client, events.page, events.session, events.dwell, events.time
        found = survey(np.array([-NEVER, *cuts, NEVER]), bounds, self.stamp, *hashes, *columns)
        runs, periods = np.nonzero(found[:, :, 0])
        return Cells(self.sources[runs], *found[runs, periods].T)

    def without(self, sources: np.ndarray) -> "Piece":
        keep = ~np.isin(self.sources, sources)
        events = self.events.where(np.repeat(keep, self.counts))
        return self._replace(events=events, counts=self.counts * keep)


class Summary(NamedTuple):
    size: int
    roles: dict[str, str]
    left_out: Counter[str]
    edges: list[int]  # the first and last times of what was left out
    cells: Cells
    sample: pa.StringArray  # the clients of evenly spaced events

    @property
    def events(self) -> int:
        return int(self.cells.events.sum())


@dataclass(frozen=True)
class Cutter:
    """Reads chunks, and keeps the events in `[start, stop)`."""

    reading: Reading
    start: int
    stop: int
    now: int
    numbers: dict[str, int]  # of all the sources
    folder: str | None  # what their paths start with, if they are several

    def __call__(self, chunk: Chunk) -> tuple[Piece, Summary]:
        stamp = 0 if "time" in chunk.selection.roles else self.stop - 1
        events, left_out, edges = self._outside(chunk) or self._read(chunk, stamp)
        sources = np.array([self.numbers[each] for each in chunk.parts or [chunk.source]])
        ends = np.searchsorted(events.part, np.arange(1, len(sources)))
        counts = np.diff([0, *ends, len(events.time)])
        piece = Piece(replace(events, part=ABSENT["part"]), sources, counts, stamp)
        sample = events.clients.take(events.client[:: max(len(events.time) // SAMPLE, 1)])
        roles = chunk.selection.roles
        return piece, Summary(chunk.size, roles, left_out, edges, piece.survey(), sample)

    def _outside(self, chunk: Chunk) -> tuple[Batch, Counter[str], list[int]] | None:
        """A chunk whose statistics put it outside the window is counted without being read."""
        if not (ends := chunk.extent and chunk.extent()):
            return None
        extent = parse_times(ends, self.reading, chunk.where("time"))
        first, last = edges = extent.fill_null(0).to_pylist()
        if first > 0 and (last < self.start or self.stop <= first <= last < self.now):
            return NOTHING, Counter({"before" if last < self.start else "after": chunk.rows}), edges
        return None

    def _read(self, chunk: Chunk, stamp: int) -> tuple[Batch, Counter[str], list[int]]:
        label = "" if self.folder is None else f"{chunk.source.removeprefix(self.folder)}:"
        events, left_out = decode(chunk, self.reading, stamp, label)
        time = events.time
        if not len(time) or self.start <= time.min() <= time.max() < self.stop:
            return events, left_out, []
        past = time[time < self.now]
        sides = past[past < self.start], past[past >= self.stop]
        left_out.update(before=len(sides[0]), after=len(sides[1]), future=len(time) - len(past))
        edges = [int(end(side)) for side in sides if len(side) for end in (np.min, np.max)]
        return events.within(self.start, self.stop), left_out, edges
