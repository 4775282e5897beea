"""The events that a run has read, and the account of any window of them."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, partial
from operator import attrgetter

import numpy as np
import pyarrow as pa

from stablevec import clock
from stablevec.compute.parts import Parts
from stablevec.errors import InputError
from stablevec.events.batch import Batch, merge
from stablevec.events.engine import Engine
from stablevec.events.pieces import Cells, Piece, Summary
from stablevec.events.shards import Shards
from stablevec.options import Reading
from stablevec.results import Tally, Window

LULL = 31 * clock.DAY  # the longest silence that is taken for a holiday, not for missing files


@dataclass(frozen=True)
class Span:
    """What a run records, and checks, about the events of its window."""

    window: Window
    inputs: pa.Table  # path, bytes, events and fingerprint of each source
    extent: tuple[datetime, datetime]  # how far the input reaches around the window


@dataclass(frozen=True)
class EventLog:
    """Ask for all `spans` first: making the `shards` uses the pieces up."""

    engine: Engine
    pieces: Parts[Piece]  # in the order of their files
    summaries: list[Summary]  # one for each
    reading: Reading  # as applied: optional columns and the date order are settled
    sizes: dict[str, int]  # in bytes, by source
    left_out: Counter[str]
    edges: list[int]  # the first and last times of what was kept, and of what was left out

    @property
    def first(self) -> datetime:
        return clock.from_micros(min(self.edges))

    @property
    def end(self) -> datetime:
        """Just after the last event that is not in the future."""
        return clock.from_micros(max(self.edges) + 1)

    @property
    def undated(self) -> bool:
        return not any("time" in each.roles for each in self.summaries)

    @cached_property
    def events(self) -> Batch:
        """All of them, in memory."""
        return merge([piece.events for piece in self.pieces])

    @cached_property
    def shards(self) -> Shards:
        count, size = self.engine.shards(sum(each.events for each in self.summaries))
        batches = self.pieces.map(attrgetter("events"))
        shards = (
            Shards.of(batches, self.summaries, count, size)
            if count > 1
            else Shards.one(merge([*batches]))
        )
        self.pieces.release()
        return shards

    def within(self, window: Window) -> Shards:
        if window.events.used == sum(each.events for each in self.summaries):
            return self.shards
        return self.shards.within(clock.micros(window.since), clock.micros(window.until))

    def span(self, since: datetime, until: datetime) -> Span:
        return self.spans([(since, until)])[0]

    def spans(self, windows: list[tuple[datetime, datetime]]) -> list[Span]:
        cells = Cells.joined(each.cells for each in self.summaries)
        cuts = np.unique([clock.micros(edge) for window in windows for edge in window])
        periods = np.searchsorted(cuts, [cells.first, cells.last], "right")
        if (periods[0] != periods[1]).any():
            cells = Cells.joined(self.pieces.map(partial(Piece.survey, cuts=cuts.tolist())))
        return [self._span(since, until, cells) for since, until in windows]

    def _span(self, since: datetime, until: datetime, cells: Cells) -> Span:
        early, late = cells.last < clock.micros(since), cells.first >= clock.micros(until)
        inside = cells.where(~early & ~late)
        if not len(inside.events):
            raise empty_window(since, until, self.edges)
        events, prints = inside.by_source(len(self.sizes))
        inputs = {
            "path": [*self.sizes],
            "bytes": [*self.sizes.values()],
            "events": events,
            "fingerprint": [f"{each:016x}" for each in prints.tolist()],
        }
        counts = Counter(before=cells.events[early].sum(), after=cells.events[late].sum())
        first, last = inside.first.min(), inside.last.max()
        near = np.concatenate([self.edges, cells.first, cells.last])
        near = near[(near >= first - LULL) & (near <= last + LULL)]
        window = Window(
            since=since,
            until=until,
            first_event=clock.from_micros(first),
            events=Tally(used=events.sum(), **(self.left_out + counts)),
            fingerprint=f"{prints.sum():016x}",
            text=bool(self.reading.cleaning),
            undated=self.undated,
        )
        extent = clock.from_micros(near.min()), clock.from_micros(near.max())
        return Span(window, pa.table(inputs), extent)


def empty_window(since: datetime | None, until: datetime | None, edges: list[int]) -> InputError:
    bounds = {"from": since, "until": until}
    window = " ".join(f"{word} {clock.show(bound)}" for word, bound in bounds.items() if bound)
    first, last = (clock.show(clock.from_micros(time)) for time in (min(edges), max(edges)))
    return InputError(
        f"The window {window} is empty: the events run from {first} to {last}. "
        "Move it with --as-of, or --since and --until."
    )
