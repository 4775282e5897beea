"""Gathers what each evaluation needs from a space and its events."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from threadpoolctl import threadpool_limits

from stablevec import clock, rules
from stablevec.clock import When
from stablevec.errors import InputError
from stablevec.evaluation.drift import Drift, measure_drift
from stablevec.events.reader import read_log
from stablevec.events.shards import Shards
from stablevec.options import Placing, Reading, refuse_unknown
from stablevec.placement.mirror import MIN_ANCHORS, MIRRORS, mirror_pages
from stablevec.placement.place import mirror_task
from stablevec.runs import pool
from stablevec.runs.page_tables import frozen_space
from stablevec.runs.refresh import Refresh
from stablevec.storage.history import History
from stablevec.training.census import take_census
from stablevec.training.model import Model


def mirrors(
    history: History,
    source: Any,
    vectors: str | os.PathLike[str] | None,
    dates: tuple[When | None, When | None],
    names: Sequence[str],
    options: Mapping[str, Any],
) -> pa.Table:
    from stablevec.evaluation.mirrors import compare_mirrors

    refresh = Refresh.read(history, source, vectors, (*dates, None), options)
    model = refresh.fresh_model(history, refresh.steps[0])
    return compare_mirrors(model, frozen_space(history), refresh.placing, names or [*MIRRORS])


def drift(
    history: History,
    source: Any,
    since: When | None,
    until: When | None,
    options: Mapping[str, Any],
) -> Drift:
    refuse_unknown(options, Reading)
    reading = history.trained.reading.updated({**options, "dwell_column": ""})
    start, end = reading.instant(since), reading.instant(until)
    log = read_log(source, reading, start, end)
    end = end or log.end
    # The events that the space has already learned from would only dilute a change.
    learned = [run.window.until for run, _ in history.standing()]
    start = start or max((each for each in learned if end - each > rules.SLACK), default=log.first)
    window = log.span(start, end).window
    counts = history.read("placements", history.versions, ["page", "events", "clients"])
    profiles = history.read("profiles", history.versions, ["page", "profile"])
    rows = pc.index_in(profiles["page"], counts["page"])
    baseline = counts.take(rows).append_column("profile", profiles["profile"])
    frozen, last = frozen_space(history), history.last_run
    events, gap = log.events.within(*map(clock.micros, (start, end))), reading.session_gap
    with threadpool_limits(1):
        found = measure_drift(events, window, gap, frozen, baseline, last)
        if found.tested or found.verdict == "train a new space":
            return found
        # Imported pages have no profile, but the gate can still tell if the space fits the log.
        fresh = Model(
            take_census(Shards.one(events), reading, last.admission, last.training), last.training
        )
        task = mirror_task(fresh, frozen, np.empty(0, np.int64), Placing())
        if len(task.anchors) < MIN_ANCHORS:
            raise InputError(f"These are too few events to judge drift by ({window}).")
        score = mirror_pages(task).score
    fits = score.passes(task.placing.max_error)
    return replace(found, mirror=score, verdict=found.verdict if fits else "train a new space")


def downstream(
    history: History,
    source: Any,
    labels: tuple[Any, Any],
    dates: tuple[When | None, When],
    chosen: Sequence[str],
    methods: Sequence[str],
    estimator: str,
    options: Mapping[str, Any],
) -> pa.Table:
    """`labels` and `dates` are for when the model is frozen, if it is, and when it is scored."""
    from stablevec.evaluation.downstream import ESTIMATORS, METHODS, Evaluation, Setting, recipe_of
    from stablevec.evaluation.labels import read_targets

    refuse_unknown(dict.fromkeys(options.keys() - {"window", "allow_partial"}), Reading)
    if estimator not in ESTIMATORS:
        raise InputError(f"--estimator is one of {', '.join(ESTIMATORS)}.")
    recipe, reading = pool.settle(history, "", {**options, "method": "time-weighted"})
    frozen_at, as_of = reading.instant(dates[0]), clock.instant(dates[1], reading.timezone)
    chosen, methods = ([each] if isinstance(each, str) else each for each in (chosen, methods))
    methods = methods or (["mean"] if frozen_at else METHODS)
    for method in methods:
        recipe_of(method, recipe.window)
    if labels[0] is not None and not frozen_at:
        raise InputError("--frozen-labels needs --frozen-at.")
    if frozen_at and frozen_at >= as_of:
        raise InputError("--frozen-at must be before --as-of.")
    rules.check_effective(history, fitted_at := frozen_at or as_of)
    training = history.trained.training
    since, retraining = fitted_at - clock.span(recipe.window), as_of - rules.refresh_length(history)
    log = read_log(source, reading, min(since, retraining) if frozen_at else since, as_of)
    targets = read_targets(labels[1], reading, chosen, log.events.clients, labels[0])
    for moment in () if options.get("allow_partial") else {fitted_at, as_of}:
        span = log.span(moment - clock.span(recipe.window), moment)
        rules.check_whole(history, span.window, span.extent, "--window")

    def setting(name: str, moment: datetime, version_at: datetime) -> Setting:
        vectors = history.vectors(history.effective(version_at))
        return Setting(name, moment, *vectors, history.trained.scores.added)

    settings = [setting("then" if frozen_at else history.space, fitted_at, fitted_at)]
    if frozen_at:
        shards = Shards.one(log.events.within(*map(clock.micros, (retraining, as_of))))
        census = take_census(shards, reading, history.trained.admission, training)
        with threadpool_limits(1):
            fresh = Model(census, training).vectors[0]
        settings += [setting("stale", as_of, frozen_at), setting("refreshed", as_of, as_of)]
        settings += [Setting("retrained", as_of, census.pages[: census.size], fresh, census.size)]
    return Evaluation(log, targets, settings, recipe.window, estimator, training.seed).table(
        methods
    )
