"""Events held as arrays, and the account of any window of them."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from stablevec import clock
from stablevec.compute import parallel
from stablevec.errors import InputError
from stablevec.events.batch import Batch
from stablevec.events.hashing import hash_names, survey
from stablevec.lineage import Tally, Window
from stablevec.options import Reading

LULL = 31 * clock.DAY  # the longest silence that is taken for a holiday, not for missing files


class Source(NamedTuple):
    path: str
    bytes: int
    events: int  # that the log holds of it, which follow those of the source before


@dataclass(frozen=True)
class Span:
    """What a run records, and checks, about the events of its window."""

    window: Window
    inputs: pa.Table  # path, bytes, events and fingerprint of each source
    extent: tuple[datetime, datetime]  # how far the input reaches around the window


@dataclass(frozen=True)
class EventLog:
    """The events that were kept in reading, in the order of their files."""

    events: Batch
    reading: Reading  # as applied: optional columns and the date order are settled
    sources: list[Source]
    left_out: Counter[str]
    edges: list[int]  # the first and last times of what was kept, and of what was left out
    stamp: int  # the time that undated text was given, else 0

    @property
    def first(self) -> datetime:
        return clock.from_micros(min(self.edges))

    @property
    def end(self) -> datetime:
        """Just after the last event that is not in the future."""
        return clock.from_micros(max(self.edges) + 1)

    def within(self, window: Window) -> Batch:
        if window.events.used == len(self.events.time):
            return self.events
        start, stop = clock.micros(window.since), clock.micros(window.until)
        return self.events.where((self.events.time >= start) & (self.events.time < stop))

    def span(self, since: datetime, until: datetime) -> Span:
        events, bounds = self.events, (clock.micros(since), clock.micros(until))

        def part(rows: slice) -> tuple[np.ndarray, np.ndarray, np.uint64]:
            columns = (events.client, events.page, events.session, events.dwell, events.time)
            return survey(*bounds, self.stamp, *self._hashes, *(column[rows] for column in columns))

        ends = np.cumsum([0, *(source.events for source in self.sources)])
        cuts = np.union1d(ends, np.arange(0, ends[-1], 1 << 20))
        surveys = list(parallel.stream(part, map(slice, cuts[:-1], cuts[1:])))
        counts, edges = (np.array([each[at] for each in surveys]) for at in (0, 1))
        prints = np.array([each[2] for each in surveys], np.uint64)
        before, used, after = counts.sum(0)
        if not used:
            raise empty_window(since, until, self.edges)

        source = np.searchsorted(ends, cuts[:-1], "right") - 1
        totals = np.zeros((len(self.sources), 2), np.uint64)
        np.add.at(totals, source, np.column_stack([counts[:, 1].astype(np.uint64), prints]))
        inputs = {
            "path": [each.path for each in self.sources],
            "bytes": [each.bytes for each in self.sources],
            "events": totals[:, 0].astype(np.int64),
            "fingerprint": [f"{each:016x}" for each in totals[:, 1].tolist()],
        }
        inside = edges[counts[:, 1] > 0, 1]
        near = np.append(self.edges, edges[counts > 0])
        near = near[(near >= inside.min() - LULL) & (near <= inside.max() + LULL)]
        window = Window(
            since=since,
            until=until,
            first_event=clock.from_micros(inside.min()),
            events=Tally(**(self.left_out + Counter(before=before, used=used, after=after))),
            fingerprint=f"{prints.sum():016x}",
            text=bool(self.reading.cleaning),
            undated=bool(self.stamp),
        )
        extent = clock.from_micros(near.min()), clock.from_micros(near.max())
        return Span(window, pa.table(inputs), extent)

    @cached_property
    def _hashes(self) -> tuple[np.ndarray, np.ndarray]:
        return hash_names(self.events.clients), hash_names(self.events.pages)


def empty_window(since: datetime | None, until: datetime | None, edges: list[int]) -> InputError:
    bounds = {"from": since, "until": until}
    window = " ".join(f"{word} {clock.show(bound)}" for word, bound in bounds.items() if bound)
    first, last = (clock.show(clock.from_micros(time)) for time in (min(edges), max(edges)))
    return InputError(f"The window {window} is empty: the events run from {first} to {last}.")
