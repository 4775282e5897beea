"""What pages get their vectors from: a window's events, another tool's vectors, or both."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stablevec import clock
from stablevec.events.batch import NO_NAMES
from stablevec.events.windows import WindowEvents
from stablevec.exchange.reading import Outside
from stablevec.options import Admission, Reading, Training
from stablevec.placement.period import Period
from stablevec.results import PageRun, Window
from stablevec.runs.dates import REFRESH_WINDOW
from stablevec.runs.page_tables import first_names
from stablevec.runs.renames import Renames
from stablevec.storage.history import History
from stablevec.storage.redaction import Redactor
from stablevec.training.backlog import NO_BACKLOG
from stablevec.training.census import take_census
from stablevec.training.model import Model, outside_model
from stablevec.training.screen import Screen


@dataclass(frozen=True)
class Evidence:
    window: Window
    reading: Reading
    events: WindowEvents | None
    outside: Outside | None
    renames: Renames | None = None

    @classmethod
    def of_events(cls, events: WindowEvents, outside: Outside | None = None) -> Self:
        return cls(events.window, events.reading, events, outside)

    @classmethod
    def of_vectors(cls, outside: Outside | None, reading: Reading, until: datetime | None) -> Self:
        """Without events, a version takes effect at `until`, or else now."""
        until = clock.past(until or clock.now())
        return cls(Window(since=until, until=until), reading, None, outside)

    @property
    def inputs(self) -> pa.Table:
        given = (self.events, self.outside, self.renames)
        return pa.concat_tables((each.inputs for each in given if each), promote_options="default")

    @property
    def vectors(self) -> str | None:
        """The fingerprint of the outside vectors."""
        return self.outside.fingerprint if self.outside else None

    def model(
        self,
        history: History,
        admission: Admission,
        training: Training,
        screen: Screen | None = None,
        period: Period | None = None,
    ) -> Model:
        """The outside vectors if there are any, and else a model to be trained on the events.

        The `screen` is by default that of the `history`.
        """
        screen, seen = screen or screen_of(history), None
        if self.outside:  # which have a row for each name
            screen = replace(screen, first_names={})
        if self.events:
            earlier = NO_BACKLOG if self.outside else _backlog(history, self.window, screen)
            shards, text = self.events.shards, self.window.text
            shards = period.events(shards) if period else shards
            seen = take_census(shards, admission, training, text, screen, earlier)
        if not self.outside:
            nothing = np.empty((0, training.dim), np.float32)
            return Model(seen, training) if seen else outside_model(NO_NAMES, nothing, training)
        pages, vectors = self.outside.pages, self.outside.vectors
        keep = screen.lets_in(pages, seen.pages.filter(seen.named) if seen else pages[:0])
        if seen and self.window.events.after:
            # A backdated refresh must not bring in pages that only later events have.
            keep &= pc.is_in(pages, seen.pages).to_numpy(zero_copy_only=False)
        if not keep.all():
            pages, vectors = pages.filter(keep), vectors[keep]
        return outside_model(pages, vectors, training, seen)


def _backlog(history: History, window: Window, screen: Screen) -> pa.Table:
    """What earlier runs kept of pending pages, from the year's days that precede the `window`."""
    runs = [e for e in history.entries(PageRun) if "backlog" in e.commit.files]
    latest = [entry for entry in runs if not history.withdrawn_at(entry.run)][-1:]
    rows, day = history.read("backlog", latest, NO_BACKLOG.column_names), pc.field("day")
    before = (day >= window.until - REFRESH_WINDOW) & (day <= window.since - timedelta(days=1))
    settled = pa.concat_arrays([screen.stored, pa.array([*screen.withdrawn], pa.string())])
    return rows.filter(before & ~pc.field("page").isin(settled))


def screen_of(history: History, readmit: bool = False) -> Screen:
    """Keeps out what the store has forgotten and, unless `readmit`, what it has withdrawn."""
    redactor = Redactor.of(history)
    return Screen(
        stored=history.read("pages", history.versions, ["page"])["page"].combine_chunks(),
        forgotten_clients=redactor.clients.holds if redactor.clients else None,
        forgotten_pages=redactor.hides if redactor else None,
        withdrawn={} if readmit else history.withdrawn_pages(),
        first_names=first_names(history),
    )
