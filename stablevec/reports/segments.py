"""Describing stored segments in one snapshot: their sizes, their activity and their pages."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from threadpoolctl import threadpool_limits

from stablevec import clock
from stablevec.audience.clusters import Centres
from stablevec.audience.tastes import Tastes
from stablevec.compute.arrays import filled
from stablevec.results import Segmentation, Snapshot
from stablevec.runs.segment import SAMPLE, method_of, stored_centres
from stablevec.storage.history import Entry, History
from stablevec.storage.in_effect import in_effect_at
from stablevec.storage.schemas import TIME
from stablevec.storage.snapshots import ClientVectors

PAGES = 5  # that describe a segment
SEGMENTS = pa.schema(
    {
        "segment": pa.int64(),
        "clients": pa.int64(),
        "share": pa.float64(),
        "events": pa.float64(),  # this and the next two are means over the segment's clients
        "idle_days": pa.float64(),  # since the last event; of profiles only
        "tenure_days": pa.float64(),  # since the first
        "pages": pa.list_(pa.string()),  # the most distinctive first
        "pooling": pa.string(),
        "as_of": TIME,  # of the snapshot that is described
        "fitted_as_of": TIME,  # of the one that the centres come from
    }
)
AGES = {"idle_days": "last_event", "tenure_days": "first_event"}


def stored_segments(history: History) -> list[pa.Table]:
    """Each of a space's stored segmentations, in the snapshot that is served now.

    A table has the columns of SEGMENTS and a row for each segment. Nothing is written.
    """
    return [
        describe(history, segmentation, snapshot)
        for (pooling, _), segmentation in sorted(history.segmentations.items())
        for snapshot in in_effect_at(history, pooling, clock.now())
        if snapshot.run.clients and snapshot.run.as_of >= segmentation.run.as_of
    ]


def describe(
    history: History, segmentation: Entry[Segmentation], snapshot: Entry[Snapshot]
) -> pa.Table:
    """A row for each segment, about its clients in `snapshot`."""
    centres, vectors = stored_centres(history, segmentation), ClientVectors.of(history, snapshot)
    sizes, sums = _totals(vectors, centres, snapshot.run)
    pages = _pages(history, snapshot.run, vectors.sample(SAMPLE), centres)
    rows = [
        {
            "segment": at + 1,
            "clients": size,
            "share": size / max(len(vectors), 1),
            **{name: total[at] / size for name, total in sums.items() if size},
            "pages": pages.get(at, []),
            "pooling": snapshot.run.pooling,
            "as_of": snapshot.run.as_of,
            "fitted_as_of": segmentation.run.as_of,
        }
        for at, size in enumerate(sizes.tolist())
    ]
    return pa.Table.from_pylist(rows, SEGMENTS)


def _totals(
    vectors: ClientVectors, centres: Centres, run: Snapshot
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Each segment's number of clients, and its sums of what SEGMENTS gives the means of."""
    k, ages = len(centres.bias), AGES if run.recipe.half_life else {}
    sizes, sums = np.zeros(k, np.int64), {name: np.zeros(k) for name in ("events", *ages)}
    for group, segments in enumerate(vectors.scan(centres.assign)):
        rows = vectors.file.rows(group, ["events", *ages.values()])
        sizes += np.bincount(segments, minlength=k)
        sums["events"] += np.bincount(segments, rows["events"].to_numpy(), k)
        for name, column in ages.items():
            age = clock.micros(run.as_of) - rows[column].cast(pa.int64()).to_numpy()
            sums[name] += np.bincount(segments, age / clock.DAY, k)
    return sizes, sums


def _pages(
    history: History, run: Snapshot, sample: np.ndarray, centres: Centres
) -> dict[int, list[str]]:
    """The distinctive pages of each segment that has clients in the `sample`."""
    method = method_of(history, run)
    if not len(sample) or not len(method.pages):
        return {}
    tastes, segments = Tastes(method, run.as_of), centres.assign(sample)
    own, present = tastes.of_clients(sample), np.unique(segments).tolist()
    means = np.array([own[segments == each].mean(0, np.float64) for each in present])
    with threadpool_limits(1):
        shifts, events = means - own.mean(0, np.float64), _events(history, run, method.pages)
        return dict(zip(present, tastes.distinctive(shifts, events, PAGES), strict=True))


def _events(history: History, run: Snapshot, pages: pa.StringArray) -> np.ndarray:
    """How many events each page had when it got its vector. An imported one counts as one."""
    placed = history.read("placements", history.versions[: run.version], ["page", "events"])
    events = placed["events"].take(pc.index_in(pages, placed["page"]))
    return np.maximum(filled(events.combine_chunks(), 0), 1)
