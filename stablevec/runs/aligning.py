"""A new space that starts where an old one stands: in its coordinates, and with its poolings."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from threadpoolctl import threadpool_limits

from stablevec import clock
from stablevec.compute.arrays import positions
from stablevec.errors import GateError, InputError
from stablevec.events.windows import WindowEvents
from stablevec.options import Placing, Pooling
from stablevec.placement.alignment import align
from stablevec.placement.anchors import Anchors, mirror_task
from stablevec.placement.linear import relative_error
from stablevec.pooling.mean import Mean
from stablevec.pooling.method import Method
from stablevec.pooling.sample import sample_clients
from stablevec.results import Alignment, Run
from stablevec.runs import poolings
from stablevec.runs.page_tables import frozen_space
from stablevec.storage.history import History
from stablevec.training.model import Model


class Aligned(NamedTuple):
    model: Model
    record: Alignment
    states: list[pa.Table]  # what the old space's poolings have fitted, for the new space's pages


def align_to(old: History, model: Model, events: WindowEvents, placing: Placing) -> Aligned:
    """Map a `model` of the `events` to the `old` space, as it stood when they end."""
    until = events.window.until

    def precedes(run: Run) -> bool:
        return (run.window.last_event or run.window.until - clock.TICK) < until

    firsts = {name: first for name in old.poolings if (first := old.first_snapshot(name))}
    if late := [run for run, _ in (old.versions[0], *firsts.values()) if not precedes(run)]:
        raise InputError(
            f"{old.space} was fitted on events up to {clock.show(late[-1].window.until)}, which a "
            f"space that ends at {clock.show(until)} may not know. Give later events or `until`."
        )
    versions = [entry for entry in old.standing() if precedes(entry.run)]
    frozen, (old_pages, old_vectors) = frozen_space(old), old.vectors(versions)
    anchors = Anchors(positions(old_pages, frozen.pages))
    with threadpool_limits(1):  # BLAS changes bits with its thread count
        task = mirror_task(model, frozen, np.empty(0, np.int64), placing, anchors)
        model, page_error = align(task)
        pages, vectors = model.census.pages[: model.census.size], model.vectors[0]
        before = {
            name: replace(
                poolings.stored_method(old, first, 1), pages=old_pages, vectors=old_vectors
            )
            for name, first in firsts.items()
        }
        after = {name: method.moved_to(pages, vectors) for name, method in before.items()}
        compared = next((name for name in before if old.poolings[name].method == "profile"), "")
        mean = Mean(Pooling.of({"method": "mean"}), old_pages, old_vectors, {})
        one = before.get(compared, mean)
        client_error = _client_error(one, one.moved_to(pages, vectors), events)
    record = Alignment(
        space=old.space,
        version=versions[-1].run.version,
        pages=len(task.anchors),
        page_error=page_error,
        client_error=client_error,
        poolings=old.poolings,
    )
    if max(page_error, client_error) > placing.max_error:
        raise GateError(
            f"The gate refuses this space, which is poorly {record}; 1 is no better than the mean "
            f"vector, and `max_error` is {placing.max_error}. Check that the input is that "
            "space's. If the pages have really changed, train without `align_to`."
        )
    frozen_tables = (poolings.frozen_tables(name, method) for name, method in after.items())
    return Aligned(model, record, [each["states"] for each in frozen_tables if "states" in each])


def _client_error(old: Method, new: Method, events: WindowEvents) -> float:
    """Between the vectors that two methods give a sample of the clients."""
    sample = sample_clients(events.shards.parts, events.shards.pages)
    ours, theirs = (
        method.encode(sample.numbered_by(method.pages), events.window.until)
        for method in (new, old)
    )
    both = np.isfinite(ours - theirs).all(1) & ours.any(1) & theirs.any(1)
    ours, theirs = ours[both], theirs[both]
    return relative_error(ours - theirs, theirs - theirs.mean(0), np.ones(len(ours)))
