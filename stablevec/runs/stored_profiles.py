"""Reading a snapshot's profiles back, a range of clients at a time, to carry them forward."""

from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stablevec.pooling.carried import Stored
from stablevec.storage.schemas import ROW_GROUP
from stablevec.storage.vectors import VectorFile

_COLUMNS = ("client_id", "events", "coverage", "first_event", "last_event")


def stored_profiles(file: VectorFile, low: str, high: str | None) -> Stored:
    """The clients with ids from `low` up to `high`, or to the last. Their vectors are not read."""

    def may_have_some(group: int) -> bool:
        bounds = file.key_range(group)
        return not bounds or (low <= bounds[1] and (high is None or bounds[0] < high))

    if not (groups := [*filter(may_have_some, file.groups)]):
        return Stored()
    groups = [*range(groups[0], groups[-1] + 1)]
    rows = pa.concat_tables(file.rows(group, _COLUMNS) for group in groups)
    start, stop = (
        len(rows) if edge is None else pc.sum(pc.less(rows["client_id"], edge)).as_py()
        for edge in (low, high)
    )
    rows = rows[start:stop]
    events = rows["events"].to_numpy()
    return Stored(
        rows["client_id"].combine_chunks(),
        events,
        np.rint(events * rows["coverage"].to_numpy()).astype(np.int64),
        rows["first_event"].cast(pa.int64()).to_numpy(),
        rows["last_event"].cast(pa.int64()).to_numpy(),
        partial(_embeddings, file, groups[0] * ROW_GROUP + start),
    )


def _embeddings(file: VectorFile, first: int, rows: np.ndarray) -> np.ndarray:
    """The vectors in some ascending `rows`, counted from the file's row `first`."""
    groups, within = np.divmod(first + rows, ROW_GROUP)
    parts = [
        file.embeddings(group)[within[groups == group]] for group in np.unique(groups).tolist()
    ]
    return np.concatenate(parts).view(np.float32)
