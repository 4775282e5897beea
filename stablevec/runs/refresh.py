"""A refresh: a fresh model of the window places the pages that the space lacks."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc
from threadpoolctl import threadpool_limits

from stablevec import rules
from stablevec.clock import When
from stablevec.errors import GateError, InputError
from stablevec.events.log import EventLog, Span
from stablevec.events.reader import read_log
from stablevec.exchange.reading import Outside, read_vectors
from stablevec.lineage import PageRun
from stablevec.options import Admission, Placing, Reading, refuse_unknown
from stablevec.placement.place import place_new
from stablevec.runs.page_tables import decision_table, frozen_space, page_tables
from stablevec.storage.history import History
from stablevec.storage.log import Draft
from stablevec.training.model import Model, outside_model, take_census


@dataclass(frozen=True)
class Refresh:
    """A refresh's input, read: events, outside vectors or both."""

    events: EventLog | None
    outside: Outside | None
    since: datetime | None
    untils: list[datetime | None]  # one for each refresh; None for vectors that take effect now
    reading: Reading
    admission: Admission
    placing: Placing
    timed: bool = True  # whether --until was given

    @classmethod
    def read(
        cls,
        history: History,
        source: Any,
        vectors: Path | None,
        dates: tuple[When | None, When | None, str | None],
        options: Mapping[str, Any],
    ) -> Self:
        """`dates` are since, until and every."""
        refuse_unknown(options, Reading, Admission, Placing)
        reading = history.trained.reading.updated({**options, "dwell_column": ""})
        admission, placing = history.trained.admission.updated(options), Placing.of(options)
        since, until, every = reading.instant(dates[0]), reading.instant(dates[1]), dates[2]
        if source is None and vectors is None:
            raise InputError("Give event files, --vectors or both.")
        if every and vectors:
            raise InputError("--every cannot replay --vectors, which may know later events.")
        # With events, --encoding is theirs; and the one that the space remembers always is.
        encoding = reading.encoding if source is None and options.get("encoding") else "utf-8"
        outside = None if vectors is None else read_vectors(vectors, encoding)
        if source is None:
            return cls(None, outside, None, [until], reading, admission, placing)

        earliest = history.latest.effective_at if every else until
        start = since or (earliest and earliest - rules.refresh_length(history))
        events = read_log(source, reading, start, until)
        untils: list[datetime | None] = [until or events.end]
        if every:
            moments = rules.dates(history.trained.effective_at, every, until, events)
            untils = [moment for moment in moments if moment > history.latest.effective_at]
        return cls(events, outside, since, untils, events.reading, admission, placing, bool(until))

    def span(self, history: History, until: datetime | None) -> Span | None:
        if not (self.events and until):
            return None
        usual = until - rules.refresh_length(history)
        # Text has no usual length: its window is all the dates that it is given.
        return self.events.span(
            self.since or (self.events.first if self.reading.cleaning else usual), until
        )

    def fresh_model(self, history: History, span: Span | None) -> Model:
        training, seen = history.trained.training, None
        if self.events and span:
            events = self.events.within(span.window)
            seen = take_census(events, self.reading.session_gap, self.admission, training.context)
        if self.outside:
            pages, vectors = self.outside.pages, self.outside.vectors
            if seen and span and span.window.events.after:
                # A backdated refresh must not bring in pages that only later events have.
                then = pc.is_in(pages, seen.pages).to_numpy(zero_copy_only=False)
                pages, vectors = pages.filter(then), vectors[then]
            return outside_model(pages, vectors, training, seen)
        assert seen
        return Model(seen, training)

    def plan(
        self, history: History, until: datetime | None, allow_partial: bool, dry_run: bool = False
    ) -> Draft[PageRun]:
        span, vectors = (
            self.span(history, until),
            self.outside.fingerprint if self.outside else None,
        )
        window = span.window if span else rules.vectors_window(history, vectors or "", until)
        settings: dict[str, Any] = {"admission": self.admission, "placing": self.placing}
        if same := rules.same_run(
            history, window, self.reading, self.timed, vectors=vectors, **settings
        ):
            return Draft(same)
        rules.check_forward(history, window.until)
        if span and not allow_partial:
            rules.check_whole(history, window, span.extent, "--since")

        fresh, frozen = self.fresh_model(history, span), frozen_space(history)
        with threadpool_limits(1):  # BLAS changes bits with its thread count
            placement = place_new(fresh, frozen, self.placing)
        run = PageRun(
            kind="refresh",
            space=history.space,
            version=history.latest.version + bool(placement.placed),
            window=window,
            reading=self.reading,
            training=fresh.training,
            vectors=vectors,
            scores=placement.scores,
            **settings,
        )
        if dry_run:
            decisions = placement.placed + placement.pending
            shown = decision_table(decisions, "placements", "pending")
            return Draft(run.model_copy(update={"decisions": shown}))
        if run.gate_failure:
            raise GateError(run.gate_failure)
        inputs = pa.concat_tables(each.inputs for each in (span, self.outside) if each)
        stored = page_tables(run, placement, fresh.census, frozen)
        return Draft(run, stored | {"inputs": inputs})
