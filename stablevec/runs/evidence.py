"""What pages get their vectors from: a window's events, another tool's vectors, or both."""

from dataclasses import dataclass
from datetime import datetime
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from stablevec import clock
from stablevec.events.windows import WindowEvents
from stablevec.exchange.reading import Outside
from stablevec.options import Admission, Reading, Training
from stablevec.results import Window
from stablevec.training.census import take_census
from stablevec.training.model import Model, outside_model


@dataclass(frozen=True)
class Evidence:
    window: Window
    reading: Reading
    events: WindowEvents | None
    outside: Outside | None

    @classmethod
    def of_events(cls, events: WindowEvents, outside: Outside | None = None) -> Self:
        return cls(events.window, events.reading, events, outside)

    @classmethod
    def of_vectors(cls, outside: Outside, reading: Reading, until: datetime | None) -> Self:
        """Without events, a version takes effect at `until`, or else now."""
        until = clock.past(until or clock.now())
        return cls(Window(since=until, until=until), reading, None, outside)

    @property
    def inputs(self) -> pa.Table:
        return pa.concat_tables(each.inputs for each in (self.events, self.outside) if each)

    @property
    def vectors(self) -> str | None:
        """The fingerprint of the outside vectors."""
        return self.outside.fingerprint if self.outside else None

    def model(self, admission: Admission, training: Training) -> Model:
        """The outside vectors if there are any, and else a model to be trained on the events."""
        seen = None
        if self.events:
            seen = take_census(self.events.shards, admission, training, self.window.text)
        if not self.outside:
            assert seen
            return Model(seen, training)
        pages, vectors = self.outside.pages, self.outside.vectors
        if seen and self.window.events.after:
            # A backdated refresh must not bring in pages that only later events have.
            then = pc.is_in(pages, seen.pages).to_numpy(zero_copy_only=False)
            pages, vectors = pages.filter(then), vectors[then]
        return outside_model(pages, vectors, training, seen)
