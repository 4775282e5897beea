"""Ranking a snapshot's clients by how much they are like some seeds, in one pass."""

import logging
from numbers import Integral

import numpy as np
import pyarrow as pa
from threadpoolctl import threadpool_limits

from stablevec import clock
from stablevec.audience.likeness import Likeness, best_rows
from stablevec.errors import InputError
from stablevec.results import Snapshot
from stablevec.storage.history import Entry, History
from stablevec.storage.snapshots import ClientVectors
from stablevec.tables import FilePath
from stablevec.tables.ids import Ids
from stablevec.tables.seeds import read_seeds

SAMPLE = 10_000  # clients that stand for all, and seeds that stand for the seeds
LOOKALIKES = pa.schema({"client_id": pa.string(), "score": pa.float64()})


def lookalikes(
    history: History, snapshot: Entry[Snapshot], seeds: Ids | FilePath, top: int
) -> pa.Table:
    """The `top` clients who are most like the `seeds` and not among them, best first."""
    if not isinstance(top, Integral) or top < 1:
        raise InputError(f"`top` must be a whole number of 1 or more, not {top!r}.")
    ids = read_seeds(seeds, snapshot.run.reading.client_column)
    vectors = ClientVectors.of(history, snapshot)
    _check_found(len(own := vectors.rows_of(ids)), len(ids), snapshot.run)
    with threadpool_limits(1):
        likeness = Likeness.fit(vectors.sample(SAMPLE, among=own), vectors.sample(SAMPLE))
        rows, scores = best_rows(vectors.scan(likeness.score), top, without=own)
    if not len(rows):
        return LOOKALIKES.empty_table()
    ascending = np.argsort(rows)
    ids = vectors.columns(rows[ascending], ["client_id"])["client_id"].take(np.argsort(ascending))
    return pa.table([ids, scores.astype(np.float64)], schema=LOOKALIKES)


def _check_found(found: int, given: int, run: Snapshot) -> None:
    snapshot = f'the "{run.pooling}" snapshot as of {clock.show(run.as_of)}'
    if not found:
        raise InputError(
            f"No seed is in {snapshot}. Write the ids as the events do, with "
            "any leading zeros. In a table of several columns, call theirs client_id."
        )
    if found < given:
        message = f"Left out {given - found:,} of the {given:,} seeds, which {snapshot} lacks."
        logging.getLogger(__name__).warning(message)
