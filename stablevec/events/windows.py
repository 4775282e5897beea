"""The events that a run has read, cut into its windows and accounted for."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from stablevec import clock
from stablevec.clock import Interval
from stablevec.compute.parts import Parts
from stablevec.errors import InputError
from stablevec.events.batch import Batch
from stablevec.events.fingerprints import CELL, hash_names, survey
from stablevec.events.machine import Machine, Summary
from stablevec.events.shards import Shards, Sorter
from stablevec.options import Reading
from stablevec.results import Tally, Window

LULL = 31 * clock.DAY  # the longest silence that is taken for a holiday, not for missing files


@dataclass(frozen=True)
class WindowEvents:
    """One window's events, with what a run records and checks about them."""

    window: Window
    inputs: pa.Table  # path, bytes, events and fingerprint of each source
    reading: Reading  # as it was applied, with the optional columns and the date order settled
    extent: Interval  # how far the input reaches around the window
    sorter: Sorter  # has the events of all the run's windows
    cells: np.ndarray  # and a `CELL` for each source and period of those

    @property
    def shards(self) -> Shards:
        return self.sorter.shards.within(self.window.interval)


@dataclass(frozen=True)
class EventLog:
    """All the batches that were read, in the order of their files, and a summary of each."""

    machine: Machine
    batches: Parts[Batch]
    summaries: list[Summary]
    sizes: dict[str, int]  # in bytes, by source
    reading: Reading
    in_sessions: bool  # whether its shards are to have sessions

    @cached_property
    def edges(self) -> np.ndarray:
        return np.array([time for each in self.summaries for time in each.edges], np.int64)

    @cached_property
    def left_out(self) -> Counter[str]:
        return sum((each.left_out for each in self.summaries), Counter[str]())

    @property
    def first(self) -> datetime:
        return clock.from_micros(self.edges.min())

    @property
    def end(self) -> datetime:
        """Just after the last event that is not in the future."""
        return clock.from_micros(self.edges.max() + 1)

    @property
    def undated(self) -> bool:
        return not any("time" in each.roles for each in self.summaries)

    def cut(self, intervals: list[Interval], finer: Iterable[int] = ()) -> list[WindowEvents]:
        """The events of each interval. A file that repeats an earlier one's is left out.

        Periods end where an interval does, and at the `finer` times.
        """
        cuts = np.unique([*finer, *(clock.micros(edge) for each in intervals for edge in each)])
        numbers = {source: number for number, source in enumerate(self.sizes)}
        cells = np.concatenate([*self.batches.map(partial(_cells, numbers=numbers, cuts=cuts))])
        events, fingerprints = self._by_source(cells)
        copied = events > 0
        copied[np.unique(fingerprints, return_index=True)[1]] = False
        copies = {source for source in self.sizes if copied[numbers[source]]}
        batches = self.batches.map(
            lambda b: b.where(np.zeros(len(b), bool)) if b.source in copies else b
        )
        gap = self.reading.session_gap if self.in_sessions else None
        sorter = Sorter(batches, *self.machine.bounds(self.summaries), gap)
        left_out = self.left_out + Counter(copied=events[copied].sum())
        cells = cells[~copied[cells["source"]]]
        return [self._account(interval, cells, left_out, sorter) for interval in intervals]

    def empty(self, interval: Interval) -> InputError:
        since, until, first, last = map(clock.show, (*interval, self.first, self.end - clock.TICK))
        return InputError(
            f"The window from {since} until {until} is empty: the events run from {first} to "
            f"{last}. Move it with `as_of`, or `since` and `until`."
        )

    def _account(
        self, interval: Interval, cells: np.ndarray, left_out: Counter[str], sorter: Sorter
    ) -> WindowEvents:
        held = interval.holds(cells["first"])
        if not held.any():
            raise self.empty(interval)
        first, last = cells["first"][held].min(), cells["last"][held].max()
        before, after = (
            cells["events"][side].sum() for side in (cells["last"] < first, cells["first"] > last)
        )
        events, fingerprints = self._by_source(cells[held])
        window = Window(
            **interval._asdict(),
            first_event=clock.from_micros(first),
            events=Tally(used=events.sum(), **left_out + Counter(before=before, after=after)),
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
        near = np.concatenate([self.edges, cells["first"], cells["last"]])
        near = near[(near >= first - LULL) & (near <= last + LULL)]
        extent = Interval(clock.from_micros(near.min()), clock.from_micros(near.max()))
        return WindowEvents(window, pa.table(inputs), self.reading, extent, sorter, cells)

    def _by_source(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each source's count of events, and their fingerprint."""
        events, fingerprints = (
            np.zeros(len(self.sizes), np.int64),
            np.zeros(len(self.sizes), np.uint64),
        )
        np.add.at(events, cells["source"], cells["events"])
        np.add.at(fingerprints, cells["source"], cells["fingerprint"])
        return events, fingerprints


def _cells(events: Batch, numbers: dict[str, int], cuts: np.ndarray) -> np.ndarray:
    """A `CELL` for each period between two `cuts` in which the batch has events."""
    cells = np.zeros(len(cuts) + 1, CELL)
    cells["source"] = numbers.get(events.source, 0)
    hashes = hash_names(events.clients), hash_names(events.pages)
    columns = (events[role] for role in ("client", "page", "time", "session", "dwell", "amount"))
    survey(cells, cuts, events.stamp, *hashes, *columns)
    return cells[cells["events"] > 0]
