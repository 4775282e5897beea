"""A snapshot as rows of the clients table."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pyarrow as pa

from stablevec.events.keys import without
from stablevec.lineage import Snapshot
from stablevec.pooling.clients import Clients
from stablevec.storage.history import Entry, History
from stablevec.storage.schemas import (
    ROW_GROUP,
    checksums,
    times,
    to_lists,
)


def client_rows(history: History, run: Snapshot, clients: Clients) -> Iterator[pa.Table]:
    """The snapshot's rows, then a null row wherever Feast would otherwise find an old vector."""

    def rows(ids: pa.Array, as_of: datetime, **columns: object) -> pa.Table:
        stamps = {"pooling": pa.repeat(run.pooling, len(ids)), "as_of": times(as_of, len(ids))}
        return pa.table({"client_id": ids, **stamps, **columns})

    def members(entries: list[Entry[Snapshot]]) -> pa.Array:
        stored = history.read("clients", entries, ["client_id", "version"])
        return stored["client_id"].filter(stored["version"].is_valid()).combine_chunks()

    def null_rows() -> list[pa.Table]:
        snapshots = history.snapshots(run.pooling)
        before = [entry for entry in snapshots if entry.run.as_of < run.as_of][-1:]
        replaced = [entry for entry in snapshots if entry.run.as_of == run.as_of]
        after = [entry for entry in snapshots if entry.run.as_of > run.as_of][:1]
        now = rows(without(members(before + replaced), clients.ids).unique(), run.as_of)
        return [now, *(rows(without(clients.ids, members([e])), e.run.as_of) for e in after)]

    with ThreadPoolExecutor(1) as pool:
        nulls = pool.submit(null_rows)
        for some, embeddings in clients.blocks(ROW_GROUP):
            yield rows(
                clients.ids[some],
                run.as_of,
                embedding=to_lists(embeddings),
                version=pa.repeat(run.version, len(embeddings)),
                events=clients.events[some],
                coverage=clients.covered[some] / clients.events[some],
                checksum=checksums(embeddings),
            )
        yield from nulls.result()
