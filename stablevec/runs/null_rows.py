"""Null rows. Feast takes a client's latest row, so one that has no vector any more needs one."""

from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

import pyarrow as pa

from stablevec.compute.arrays import without
from stablevec.errors import StoreError
from stablevec.results import Snapshot
from stablevec.storage.history import Entry, History
from stablevec.storage.schemas import times


class Members(NamedTuple):
    ids: pa.StringArray
    whole: bool  # whether no file was too damaged to name its clients


def client_stamps(ids: pa.Array, pooling: str, as_of: datetime, **columns: object) -> pa.Table:
    """Rows of the clients table. Without further `columns` they are null rows."""
    stamps = {"pooling": pa.repeat(pooling, len(ids)), "as_of": times(as_of, len(ids))}
    return pa.table({"client_id": ids, **stamps, **columns})


def members(history: History, entries: list[Entry[Snapshot]]) -> Members:
    """The clients that have a vector in any of these snapshots."""
    found = []
    for entry in entries:
        with suppress(StoreError):
            stored = history.read("clients", [entry], ["client_id"])
            found.append(stored["client_id"].slice(0, entry.run.clients).combine_chunks())
    ids = pa.chunked_array(found, pa.string())
    return Members(ids.unique() if found[1:] else ids.combine_chunks(), len(found) == len(entries))


def served_before(history: History, pooling: str, as_of: datetime) -> Members:
    """The clients whose vectors a snapshot at `as_of` takes the place of.

    The snapshot before a damaged one stands in for it.
    """
    earlier = [entry for entry in history.snapshots(pooling) if entry.run.as_of <= as_of]
    found = []
    for entry in reversed(earlier):
        found.append(members(history, [entry]))
        if found[-1].whole and entry.run.as_of < as_of:
            break
    ids = pa.chunked_array([each.ids for each in found], pa.string())
    whole = all(each.whole for each in found)
    return Members(ids.unique() if found[1:] else ids.combine_chunks(), whole)


def ending_rows(
    history: History, run: Snapshot, ids: pa.StringArray, following: list[Entry[Snapshot]]
) -> list[pa.Table]:
    """Null rows for a snapshot's `ids` where a revert or the first of `following` ends them.

    If that one is damaged, no client is known to leave, and its time is an error to read anyway.
    """
    ended = history.withdrawn_at(run)
    if ended and all(ended < each.run.as_of for each in following):
        return [client_stamps(ids, run.pooling, ended)]
    if following and (staying := members(history, following[:1])).whole:
        return [client_stamps(without(ids, staying.ids), run.pooling, following[0].run.as_of)]
    return []
