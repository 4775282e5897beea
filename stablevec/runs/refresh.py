"""A refresh: a fresh model of the window places the pages that the space lacks."""

import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc
from threadpoolctl import threadpool_limits

from stablevec import limits, rules
from stablevec.clock import When
from stablevec.errors import GateError, InputError
from stablevec.events.engine import Engine
from stablevec.events.log import EventLog, Span
from stablevec.events.reader import read_log
from stablevec.exchange.reading import Outside, read_vectors
from stablevec.options import Admission, Placing, Reading, Resources, refuse_unknown
from stablevec.placement.place import place_new
from stablevec.results import PageRun
from stablevec.runs.page_tables import decision_table, frozen_space, page_tables
from stablevec.storage.drafts import Draft
from stablevec.storage.history import History
from stablevec.training import trainers
from stablevec.training.census import take_census
from stablevec.training.model import Model, outside_model


@dataclass(frozen=True)
class Refresh:
    """A refresh's input, read: events, outside vectors or both."""

    events: EventLog | None
    outside: Outside | None
    spans: list[Span]  # one for each refresh from events
    until: datetime | None  # as it was given
    reading: Reading
    admission: Admission
    placing: Placing

    @classmethod
    def read(
        cls,
        history: History,
        source: Any,
        vectors: str | os.PathLike[str] | None,
        dates: tuple[When | None, When | None, str | None],
        options: Mapping[str, Any],
        engine: Engine | None = None,
    ) -> Self:
        """`dates` are since, until and every."""
        refuse_unknown(options, Reading, Admission, Placing, Resources)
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
            return cls(None, outside, [], until, reading, admission, placing)

        if not outside:
            trainers.check(history.trained.training.trainer, bool(engine and engine.distributed))
        length, done = rules.refresh_length(history), history.standing()[-1].run.window.until
        earliest = done if every else until
        events = read_log(source, reading, since or (earliest and earliest - length), until, engine)
        untils = [until or events.end]
        if every:
            moments = rules.dates(history.trained.effective_at, every, until, events)
            untils = [moment for moment in moments if moment > done]
        # Text has no usual length: its window is all the dates that it is given.
        since = since or (events.first if reading.cleaning else None)
        spans = events.spans([(since or end - length, end) for end in untils])
        return cls(events, outside, spans, until, events.reading, admission, placing)

    @property
    def steps(self) -> list[Span | None]:
        return [*self.spans] if self.events else [None]

    def fresh_model(self, history: History, span: Span | None) -> Model:
        training, seen = history.trained.training, None
        if self.events and span:
            seen = take_census(
                self.events.within(span.window), self.reading, self.admission, training
            )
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
        self, history: History, span: Span | None, allow_partial: bool, dry_run: bool = False
    ) -> Draft[PageRun]:
        vectors = self.outside.fingerprint if self.outside else None
        window = span.window if span else rules.vectors_window(history, vectors or "", self.until)
        settings: dict[str, Any] = {"admission": self.admission, "placing": self.placing}
        if same := rules.same_run(
            history, window, self.reading, bool(self.until), vectors=vectors, **settings
        ):
            return Draft(same)
        for old, _ in history.versions:
            same_input = (old.window.fingerprint, old.vectors) == (window.fingerprint, vectors)
            if same_input and old.placing == self.placing and history.withdrawn_at(old):
                message = "This is the input of version %d, which was reverted. Its pages return."
                logging.getLogger(__name__).warning(message, old.version)
        rules.check_forward(history, window.until)
        if span and not allow_partial:
            rules.check_whole(history, window, span.extent, "--since")

        fresh, frozen = self.fresh_model(history, span), frozen_space(history)
        with threadpool_limits(1):  # BLAS changes bits with its thread count
            placement = place_new(fresh, frozen, self.placing)
        late = placement.placed and window.until < history.latest.effective_at
        run = PageRun(
            takes_effect=history.now() if late else None,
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
        pages, dim = len(frozen.pages) + len(placement.placed), history.dim()
        limits.check_vocabulary(pages, dim, "Raise --min-count, or train a new space.")
        if dry_run:
            decisions = placement.placed + placement.pending
            shown = decision_table(decisions, "placements", "pending")
            return Draft(run.model_copy(update={"decisions": shown}))
        if run.gate_failure:
            raise GateError(run.gate_failure)
        inputs = pa.concat_tables(each.inputs for each in (span, self.outside) if each)
        stored = page_tables(run, placement, fresh.census, frozen)
        return Draft(run, stored | {"inputs": inputs})
