"""A snapshot as rows of the clients table."""

from collections.abc import Callable, Iterator
from datetime import datetime
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa

from stablevec.compute.arrays import without
from stablevec.compute.parts import Parts
from stablevec.pooling.clients import Clients
from stablevec.results import Snapshot
from stablevec.runs.null_rows import client_stamps, ending_rows
from stablevec.storage.drafts import Write
from stablevec.storage.history import History
from stablevec.storage.manifest import DataFile
from stablevec.storage.parquet import whole_groups
from stablevec.storage.schemas import ROW_GROUP, TIME, checksums, to_lists


def client_rows(
    history: History, run: Snapshot, clients: Parts[Clients], ids: pa.Array, earlier: pa.Array
) -> Callable[[Write], DataFile]:
    """The snapshot's rows, then a null row wherever Feast would otherwise find an old vector.

    `ids` are its clients, and `earlier` those that were served until its time.
    """
    following = [entry for entry in history.snapshots(run.pooling) if entry.run.as_of > run.as_of]
    nulls = [client_stamps(without(earlier, ids), run.pooling, run.as_of)]
    nulls += ending_rows(history, run, ids, following)
    return _written(clients, partial(_vectors, run, run.as_of), nulls)


def settled_rows(
    run: Snapshot, as_of: datetime, clients: Parts[Clients]
) -> Callable[[Write], DataFile]:
    """The profiles as of an earlier time that a snapshot stores for later runs."""
    return _written(clients, partial(_vectors, run, as_of), [])


def _written(
    clients: Parts[Clients], rows: Callable[[Clients], Iterator[pa.Table]], nulls: list[pa.Table]
) -> Callable[[Write], DataFile]:
    return lambda write: clients.funnel(rows, lambda own: write(chain(whole_groups(own), nulls)))


def _vectors(run: Snapshot, as_of: datetime, shard: Clients) -> Iterator[pa.Table]:
    for some, embeddings in shard.blocks(ROW_GROUP):
        yield client_stamps(
            shard.ids.take(np.arange(len(embeddings)) + some.start),  # a slice would pickle all ids
            run.pooling,
            as_of,
            embedding=to_lists(embeddings),
            version=pa.repeat(run.version, len(embeddings)),
            events=shard.events[some],
            coverage=shard.covered[some] / shard.events[some],
            checksum=checksums(embeddings),
            **{name: pa.array(micros[some], TIME) for name, micros in shard.times.items()},
        )
