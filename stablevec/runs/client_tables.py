"""A snapshot as rows of the clients table."""

from collections.abc import Callable, Iterator
from datetime import datetime
from itertools import chain

import numpy as np
import pyarrow as pa

from stablevec.compute.arrays import without
from stablevec.compute.parts import Parts
from stablevec.pooling.clients import Clients
from stablevec.results import Snapshot
from stablevec.storage.drafts import Write
from stablevec.storage.history import Entry, History
from stablevec.storage.manifest import DataFile
from stablevec.storage.parquet import whole_groups
from stablevec.storage.schemas import ROW_GROUP, checksums, times, to_lists


def client_stamps(ids: pa.Array, pooling: str, as_of: datetime, **columns: object) -> pa.Table:
    """Without further `columns`, null rows."""
    stamps = {"pooling": pa.repeat(pooling, len(ids)), "as_of": times(as_of, len(ids))}
    return pa.table({"client_id": ids, **stamps, **columns})


def members(history: History, entries: list[Entry[Snapshot]]) -> pa.Array:
    stored = history.read("clients", entries, ["client_id", "version"])
    return stored["client_id"].filter(stored["version"].is_valid()).combine_chunks()


def client_rows(
    history: History, run: Snapshot, clients: Parts[Clients], ids: pa.StringArray
) -> Callable[[Write], DataFile]:
    """The snapshot's rows, then a null row wherever Feast would otherwise find an old vector."""

    def vectors(shard: Clients) -> Iterator[pa.Table]:
        for some, embeddings in shard.blocks(ROW_GROUP):
            # A slice would be pickled with all the ids.
            yield client_stamps(
                shard.ids.take(np.arange(len(embeddings)) + some.start),
                run.pooling,
                run.as_of,
                embedding=to_lists(embeddings),
                version=pa.repeat(run.version, len(embeddings)),
                events=shard.events[some],
                coverage=shard.covered[some] / shard.events[some],
                checksum=checksums(embeddings),
            )

    snapshots = history.snapshots(run.pooling)
    before = [entry for entry in snapshots if entry.run.as_of < run.as_of][-1:]
    replaced = [entry for entry in snapshots if entry.run.as_of == run.as_of]
    after = [entry for entry in snapshots if entry.run.as_of > run.as_of][:1]
    gone = [(without(members(history, before + replaced), ids).unique(), run.as_of)]
    if run.withdrawn_at and all(run.withdrawn_at < each.run.as_of for each in after):
        gone += [(ids, run.withdrawn_at)]
    else:
        gone += [(without(ids, members(history, [each])), each.run.as_of) for each in after]
    nulls = [client_stamps(some, run.pooling, moment) for some, moment in gone]
    return lambda write: clients.funnel(
        vectors, lambda rows: write(chain(whole_groups(rows), nulls))
    )
