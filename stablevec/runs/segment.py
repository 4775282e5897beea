"""`segments`: fitting centres on one snapshot, once.

Only the centres are stored. Which client is in which segment follows from the snapshots, so no
erasure has anything more to reach.
"""

from datetime import datetime
from numbers import Integral

import numpy as np
import pyarrow as pa

from stablevec import clock, limits
from stablevec.audience.clusters import Centres, fit_centres
from stablevec.errors import InputError
from stablevec.options import Reading
from stablevec.pooling.method import Method
from stablevec.results import Segmentation, Snapshot, Window
from stablevec.runs import poolings
from stablevec.storage.drafts import Draft
from stablevec.storage.history import Entry, History
from stablevec.storage.snapshots import ClientVectors, served

SAMPLE = 50_000  # clients that the centres are fitted on


def plan_segments(
    history: History, pooling: str, k: int, moment: datetime, replace: bool
) -> Draft[Segmentation]:
    """Keep the stored centres, or fit them on the snapshot that is served at `moment`."""
    if not isinstance(k, Integral) or not 2 <= k <= limits.SEGMENTS:
        raise InputError(f"`k` must be a whole number from 2 to {limits.SEGMENTS}, not {k!r}.")
    snapshot, stored = served(history, pooling, moment), history.segmentations.get((pooling, k))
    if stored and not replace:
        _check_not_before(stored.run, snapshot.run)
        return Draft(stored.run.model_copy(update={"repeated": True}))
    as_of, centres = snapshot.run.as_of, _fit(history, snapshot, k)
    run = Segmentation(
        space=history.space,
        version=snapshot.run.version,
        window=Window(since=as_of, until=as_of),
        reading=Reading(),
        pooling=pooling,
        k=k,
        snapshot=snapshot.commit.id,
    )
    is_same = (
        stored
        and stored.run == run
        and history.is_sound(stored.commit, "segments")
        and np.array_equal(stored_centres(history, stored).centre, centres.centre)
    )
    if is_same:
        return Draft(run.model_copy(update={"repeated": True}))
    columns = {"pooling": [pooling] * k, "k": [k] * k, "segment": range(1, k + 1)}
    rows = pa.table(columns | {name: each.tolist() for name, each in centres._asdict().items()})
    return Draft(run, {"segments": rows})


def stored_centres(history: History, segmentation: Entry[Segmentation]) -> Centres:
    rows = history.read("segments", [segmentation])
    return Centres(*(np.array(rows[name].to_pylist()) for name in Centres._fields))


def method_of(history: History, snapshot: Snapshot) -> Method:
    """The method that made a snapshot, with the pages of its version."""
    first = history.first_snapshot(snapshot.pooling)
    assert first
    return poolings.stored_method(history, first, snapshot.version)


def _fit(history: History, snapshot: Entry[Snapshot], k: int) -> Centres:
    vectors = ClientVectors.of(history, snapshot)
    blocks = [block for block, _ in method_of(history, snapshot.run).coordinates]
    least = history.trained.admission.min_clients
    return fit_centres(vectors.sample(SAMPLE), blocks, k, least, vectors.seed)


def _check_not_before(segmentation: Segmentation, snapshot: Snapshot) -> None:
    if snapshot.as_of < segmentation.as_of:
        raise InputError(
            f"These segments were fitted as of {clock.show(segmentation.as_of)}, so they know "
            f"events from after the snapshot as of {clock.show(snapshot.as_of)}. To fit new ones "
            "on that snapshot, pass `replace=True`."
        )
