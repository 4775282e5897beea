"""The events that a run has read, cut into its windows and accounted for."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from itertools import chain
from typing import Self

import numpy as np
import pyarrow as pa

from stablevec import clock
from stablevec.clock import DAY, Interval
from stablevec.compute.parts import Parts
from stablevec.errors import NoEventsError
from stablevec.events.batch import Batch
from stablevec.events.fingerprints import CELL, hash_names, survey
from stablevec.events.machine import Machine, Summary, ends_of
from stablevec.events.repeats import without_repeats
from stablevec.events.shards import Shards, Sorter
from stablevec.events.strays import plausible_days
from stablevec.options import Reading
from stablevec.results import Tally, Window


@dataclass(frozen=True)
class WindowEvents:
    """One window's events, with what a run records and checks about them."""

    window: Window
    inputs: pa.Table  # path, bytes, events and fingerprint of each source
    reading: Reading  # as it was applied, with the optional columns and the date order settled
    sorter: Sorter  # has the events of all the run's windows
    cells: np.ndarray  # a `CELL` for each source and period of all those windows, in time order

    @property
    def shards(self) -> Shards:
        return self.sorter.shards.within(self.window.interval)

    @property
    def required(self) -> Interval:
        """The time for which the input must be whole."""
        return self.window.interval


@dataclass(frozen=True)
class EventLog:
    """All the events that were read, as batches in the order of their files."""

    machine: Machine
    batches: Parts[Batch]
    summaries: list[Summary]  # of the batches, from before strays and repeats were left out
    sizes: dict[str, int]  # in bytes, by source
    reading: Reading
    in_sessions: bool  # whether its shards are to have sessions
    left_out: Counter[str]
    first: datetime
    end: datetime  # just after the last event

    def cleaned(self, open_end: bool) -> Self:
        """Drop stray times and repeats. `open_end` says that the last event sets the end."""
        batches, left_out = self.batches, self.left_out.copy()
        times = Interval(self.first, self.end)
        if not self.reading.cleaning:  # a collection of documents may well have a few old ones
            days, left_out["stray"] = plausible_days(batches, times, open_end)
            if left_out["stray"]:
                batches = batches.map(lambda each: each.where(days.holds(each["time"])))
                times = reach(chain(*batches.map(lambda each: ends_of(each["time"]))))
        groups, _ = self.machine.shards(sum(each.events for each in self.summaries))
        batches, left_out["copied"] = without_repeats(
            batches, self.summaries, groups, self.reading.overlap
        )
        return replace(
            self, batches=batches, left_out=+left_out, first=times.since, end=times.until
        )

    @property
    def undated(self) -> bool:
        return not any("time" in each.roles for each in self.summaries)

    def cut(self, intervals: list[Interval], finer: Iterable[int] = ()) -> list[WindowEvents]:
        """The events of each interval.

        Events are counted by period. A period ends with each interval, each day in UTC, and each
        of the `finer` times.
        """
        first, end = (clock.micros(each) // DAY for each in (self.first, self.end))
        edges = [clock.micros(edge) for interval in intervals for edge in interval]
        cuts = np.unique([*finer, *edges, *range(first * DAY, (end + 1) * DAY, DAY)])
        numbers = {source: number for number, source in enumerate(self.sizes)}
        cells = np.concatenate([*self.batches.map(partial(_cells, numbers=numbers, cuts=cuts))])
        cells = cells[np.argsort(cells["first"])]
        gap = self.reading.session_gap if self.in_sessions else None
        sorter = Sorter(self.batches, *self.machine.bounds(self.summaries), gap)
        return [self._account(interval, cells, sorter) for interval in intervals]

    def _account(self, interval: Interval, cells: np.ndarray, sorter: Sorter) -> WindowEvents:
        """`cells` are in time order, and each lies wholly inside the interval or wholly outside."""
        if not len(held := np.flatnonzero(interval.holds(cells["first"]))):
            raise empty_window(interval, self.summaries)
        before, inside, after = np.split(cells, [held[0], held[-1] + 1])
        events, fingerprints = self._by_source(inside)
        outside = Counter(before=before["events"].sum(), after=after["events"].sum())
        window = Window(
            **interval._asdict(),
            first_event=clock.from_micros(inside["first"][0]),
            last_event=clock.from_micros(inside["last"].max()),
            events=Tally(used=events.sum(), **self.left_out + outside),
            fingerprint=f"{fingerprints.sum():016x}",
            text=bool(self.reading.cleaning),
            undated=self.undated,
        )
        inputs = {
            "path": [*self.sizes],
            "bytes": [*self.sizes.values()],
            "events": events,
            "fingerprint": [f"{each:016x}" for each in fingerprints.tolist()],
        }
        return WindowEvents(window, pa.table(inputs), self.reading, sorter, cells)

    def _by_source(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each source's count of events, and their fingerprint."""
        events = np.zeros(len(self.sizes), np.int64)
        fingerprints = np.zeros(len(self.sizes), np.uint64)
        np.add.at(events, cells["source"], cells["events"])
        np.add.at(fingerprints, cells["source"], cells["fingerprint"])
        return events, fingerprints


def reach(times: Iterable[int]) -> Interval:
    """The shortest interval that holds the `times`."""
    first, *_, last = sorted(times)
    return Interval(clock.from_micros(first), clock.from_micros(last + 1))


def empty_window(interval: Interval, summaries: list[Summary]) -> NoEventsError:
    first, end = reach(time for each in summaries for time in (*each.span, *each.outside))
    since, until, start, last = map(clock.show, (*interval, first, end - clock.TICK))
    return NoEventsError(
        f"The window from {since} until {until} is empty: the events run from {start} to {last}. "
        "Move it with `as_of`, or `since` and `until`."
    )


def _cells(events: Batch, numbers: dict[str, int], cuts: np.ndarray) -> np.ndarray:
    """A `CELL` for each period between two `cuts` in which the batch has events."""
    cells = np.zeros(len(cuts) + 1, CELL)
    cells["source"] = numbers.get(events.source, 0)
    hashes = hash_names(events.clients), hash_names(events.pages)
    columns = (events[role] for role in ("client", "page", "time", "session", "dwell", "amount"))
    survey(cells, cuts, events.stamp, *hashes, *columns)
    return cells[cells["events"] > 0]
