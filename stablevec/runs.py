"""Train, refresh and pool: read the events once, then draft a commit from the space's history.

A draft is planned again if another writer changes the space first.
"""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from threadpoolctl import threadpool_limits

from stablevec import clock, rules, tables
from stablevec.clock import When
from stablevec.errors import InputError
from stablevec.events.reader import read_events
from stablevec.lineage import PageRun, Snapshot
from stablevec.options import Admission, Placing, Pooling, Reading, Training, refuse_unknown
from stablevec.placement.place import place_new, place_trained
from stablevec.pooling.clients import pool_clients
from stablevec.progress import progress
from stablevec.storage.history import History
from stablevec.storage.layout import check_name
from stablevec.storage.log import Draft, Log
from stablevec.training.model import Model, take_census


def train(
    log: Log,
    space: str,
    source: Any,
    since: When | None,
    until: When | None,
    options: Mapping[str, Any],
) -> PageRun:
    refuse_unknown(options, Reading, Training, Admission)
    log.check_room()
    reading, training = Reading().updated(options), Training().updated(options)
    admission = Admission().updated(options)
    events = read_events(source, reading, _instant(since, reading), _instant(until, reading))

    def plan(history: History) -> Draft[PageRun]:
        if same := rules.same_run(history, events.window, reading, (training, admission, None)):
            return Draft(same)
        if history.versions:
            raise InputError(
                f'The space "{space}" exists, with other events or options. Add pages to it with '
                "`stablevec refresh`, or train under a new name: a retrain is a new space."
            )
        model = Model(take_census(events, admission, training.context), training)
        with threadpool_limits(1):  # BLAS changes bits with its thread count
            placement = place_trained(model)
        run = PageRun(
            kind="train",
            space=space,
            version=1,
            window=events.window,
            reading=events.reading,
            training=training,
            admission=admission,
            placing=None,
            scores=placement.scores,
        )
        stored = tables.page_tables(run, placement, contexts=model.vectors[1])
        return Draft(run, stored | {"inputs": events.inputs})

    return log.commit(space, plan)


def refresh(
    log: Log,
    space: str,
    source: Any,
    since: When | None,
    until: When | None,
    allow_partial: bool,
    options: Mapping[str, Any],
) -> PageRun:
    refuse_unknown(options, Reading, Admission, Placing)
    known = rules.check_exists(log.history(space))
    reading, training = known.trained.reading.updated(options), known.trained.training
    admission, placing = known.trained.admission.updated(options), Placing().updated(options)
    bounds = _instant(since, reading), _instant(until, reading), rules.refresh_length(known)
    events = read_events(source, reading, *bounds)

    def plan(history: History) -> Draft[PageRun]:
        if same := rules.same_run(history, events.window, reading, (training, admission, placing)):
            return Draft(same)
        rules.check_forward(history, events.window.until)
        if not allow_partial:
            rules.check_whole(history, events.window, events.extent, "--since")
        fresh = Model(take_census(events, admission, training.context), training)
        with threadpool_limits(1):
            placement = place_new(fresh, tables.frozen_space(history), placing)
        run = PageRun(
            kind="refresh",
            space=space,
            version=history.latest.version + bool(placement.placed),
            window=events.window,
            reading=events.reading,
            training=training,
            admission=admission,
            placing=placing,
            scores=placement.scores,
        )
        return Draft(run, tables.page_tables(run, placement) | {"inputs": events.inputs})

    return log.commit(space, plan)


def pool(
    log: Log,
    space: str,
    source: Any,
    as_of: When,
    name: str | None,
    replace: bool,
    allow_partial: bool,
    options: Mapping[str, Any],
) -> Snapshot:
    refuse_unknown(options, Reading, Pooling)
    known = rules.check_exists(log.history(space))
    pooling = check_name(Pooling().updated(options).method if name is None else name, "pooling")
    recipe = known.poolings.get(pooling, Pooling()).updated(options)
    # A mean does not depend on sessions or on the order of events.
    reading = known.trained.reading.updated({**options, "session_column": "", "order_column": ""})
    moment = clock.instant(as_of, reading.timezone)
    rules.check_recipe(known, pooling, recipe)
    rules.check_effective(known, moment)
    events = read_events(source, reading, until=moment, length=clock.span(recipe.window))

    def plan(history: History) -> Draft[Snapshot]:
        rules.check_recipe(history, pooling, recipe)
        versions = history.effective(moment)
        old = next((e for e in history.snapshots(pooling) if e.run.as_of == moment), None)
        if old:
            same_events = old.run.window.fingerprint == events.window.fingerprint
            if same_events and (not replace or old.run.version == len(versions)):
                return Draft(old.run.model_copy(update={"repeated": True}))
            if not replace:
                raise InputError(
                    f'"{pooling}" already has a snapshot as of {clock.show(moment)}, made from '
                    f"other events ({old.run.window.events.used:,} then, "
                    f"{events.window.events.used:,} now). Pass --replace to replace it."
                )
        if not allow_partial:
            rules.check_whole(history, events.window, events.extent, "--window and a new --name")
        with progress("Pooling"):
            clients = pool_clients(events, *tables.page_vectors(history, versions), recipe)
        run = Snapshot(
            space=space,
            version=len(versions),
            window=events.window,
            reading=events.reading,
            pooling=pooling,
            recipe=recipe,
            clients=len(clients.ids),
            coverage=clients.covered.sum() / events.window.events.used,
            replaces=old.commit.id if old else None,
        )
        rows = tables.client_table(history, run, clients)
        return Draft(run, {"clients": rows, "inputs": events.inputs})

    return log.commit(space, plan)


def _instant(when: When | None, reading: Reading) -> datetime | None:
    return None if when is None else clock.instant(when, reading.timezone)
