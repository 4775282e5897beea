"""Version 1 of a space: trained on events, or imported."""

from collections.abc import Callable, Mapping
from typing import Any

import pyarrow as pa
from threadpoolctl import threadpool_limits

from stablevec import rules
from stablevec.clock import When
from stablevec.events.engine import Engine
from stablevec.events.reader import read_log
from stablevec.exchange.reading import Outside
from stablevec.options import Admission, Cleaning, Reading, Resources, Training, refuse_unknown
from stablevec.placement.place import place_first
from stablevec.results import PageRun
from stablevec.runs.page_tables import page_tables
from stablevec.storage.commits import CommitLog
from stablevec.storage.drafts import Draft
from stablevec.storage.history import History
from stablevec.storage.schemas import to_lists
from stablevec.training import trainers
from stablevec.training.census import take_census
from stablevec.training.model import Model, outside_model


def train(
    log: CommitLog,
    space: str,
    source: Any,
    since: When | None,
    until: When | None,
    text: bool,
    options: Mapping[str, Any],
    engine: Engine,
) -> PageRun:
    refuse_unknown(options, Reading, Training, Admission, Cleaning, Resources)
    log.check_room()
    reading = Reading.of(options, text)
    text = bool(reading.cleaning)
    training, admission = Training.of(options, text), Admission.of(options, text)
    trainers.check(training.trainer, engine.distributed)
    start, end = reading.instant(since), reading.instant(until)
    events = read_log(source, reading.updated({"dwell_column": ""}), start, end, engine)
    span = events.span(start or events.first, end or events.end)
    applied = events.reading.updated({"dwell_column": reading.dwell_column})
    settings: dict[str, Any] = {"kind": "train", "training": training, "admission": admission}

    def plan(history: History) -> Draft[PageRun]:
        if same := rules.same_run(history, span.window, reading, bool(until), **settings):
            return Draft(same)
        rules.check_new(history)
        census = take_census(events.within(span.window), reading, admission, training)
        given = {"space": space, "window": span.window, "reading": applied}
        return _draft(Model(census, training), span.inputs, given | settings)

    return log.commit(space, plan)


def import_vectors(
    log: CommitLog,
    space: str,
    read: Callable[[str], Outside],
    effective_at: When | None,
    text: bool,
    options: Mapping[str, Any],
) -> PageRun:
    """`read` gives the vectors, from the encoding of their file."""
    refuse_unknown(options, Reading, Admission, Cleaning)
    log.check_room()
    reading = Reading.of(options, text)
    outside, text = read(reading.encoding), bool(reading.cleaning)
    admission = Admission.of(options, text)
    training = Training.of({"dim": outside.vectors.shape[1]}, text)
    settings: dict[str, Any] = {"kind": "import", "vectors": outside.fingerprint}

    def plan(history: History) -> Draft[PageRun]:
        window = rules.vectors_window(history, outside.fingerprint, reading.instant(effective_at))
        if same := rules.same_run(history, window, reading, admission=admission, **settings):
            return Draft(same)
        rules.check_new(history)
        model = outside_model(outside.pages, outside.vectors, training)
        given = {"space": space, "window": window, "reading": reading, "admission": admission}
        return _draft(model, outside.inputs, given | settings | {"training": training})

    return log.commit(space, plan)


def _draft(model: Model, inputs: pa.Table, lineage: dict[str, Any]) -> Draft[PageRun]:
    with threadpool_limits(1):  # BLAS changes bits with its thread count
        placement = place_first(model)
    run = PageRun(version=1, scores=placement.scores, **lineage)
    stored = page_tables(run, placement, model.census) | {"inputs": inputs}
    if (contexts := model.vectors[1]).shape[1]:
        columns = {"page": stored["pages"]["page"], "context": to_lists(contexts)}
        stored["contexts"] = pa.table(columns)
    return Draft(run, stored)
