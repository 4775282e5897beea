"""Reading some of a snapshot's profiles back, to carry them forward."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stablevec.pooling.carried import Stored
from stablevec.storage.schemas import ROW_GROUP
from stablevec.storage.vectors import VectorFile

_COLUMNS = ("client_id", "events", "coverage", "first_event", "last_event", "checksum")


def stored_profiles(file: VectorFile, low: str, high: str | None) -> Stored:
    """The clients with ids from `low` up to `high`, or to the last."""

    def inside(ids: pa.Array) -> pa.Array:
        return pc.and_not(
            pc.greater_equal(ids, low), high is not None and pc.greater_equal(ids, high)
        )

    return _read(file, lambda first, last: low <= last and (high is None or first < high), inside)


def profiles_of(file: VectorFile, clients: pa.StringArray) -> Stored:
    """Those of the sorted `clients` that the snapshot has."""

    def overlaps(first: str, last: str) -> bool:
        at = pc.search_sorted(clients, pa.array([first]))[0].as_py()
        return at < len(clients) and clients[at].as_py() <= last

    return _read(file, overlaps, partial(pc.is_in, value_set=clients))


def _read(
    file: VectorFile, overlaps: Callable[[str, str], bool], wanted: Callable[[pa.Array], pa.Array]
) -> Stored:
    """The `wanted` ids, from the row groups whose range `overlaps` them. No vector is read yet."""
    parts, numbers = [], []
    for group in file.groups:
        if not (bounds := file.key_range(group)) or overlaps(*bounds):
            rows = file.rows(group, _COLUMNS)
            chosen = np.flatnonzero(wanted(rows["client_id"]))
            parts.append(rows.take(chosen))
            numbers.append(group * ROW_GROUP + chosen)
    rows = pa.concat_tables(parts) if parts else None
    if not rows:
        return Stored()
    events = rows["events"].to_numpy()
    return Stored(
        rows["client_id"].combine_chunks(),
        events,
        np.rint(events * rows["coverage"].to_numpy()).astype(np.int64),
        rows["first_event"].cast(pa.int64()).to_numpy(),
        rows["last_event"].cast(pa.int64()).to_numpy(),
        partial(_embeddings, file, np.concatenate(numbers), rows["checksum"].to_numpy()),
    )


def _embeddings(
    file: VectorFile, numbers: np.ndarray, checksums: np.ndarray, some: np.ndarray
) -> np.ndarray:
    """The vectors in `some` of the file's rows with these ascending `numbers`."""
    groups, within = np.divmod(numbers[some], ROW_GROUP)
    vectors = np.empty((len(some), file.dim), np.float32)
    distinct, starts = np.unique(groups, return_index=True)
    for group, own in zip(distinct.tolist(), map(slice, starts, [*starts[1:], None]), strict=True):
        # Only in this mode does `take` write straight to its output.
        file.embeddings(group).take(within[own], 0, vectors[own].view(np.uint8), "clip")
    file.check(vectors, checksums[some])
    return vectors
