"""One chunk of raw rows as typed arrays."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stablevec.events.hashing import fingerprint, hash_names
from stablevec.events.keys import encode_keys
from stablevec.events.sources import Chunk, blamed_on
from stablevec.events.times import parse_times
from stablevec.options import Reading


@dataclass(frozen=True)
class Batch:
    """Complete events. `session` and `order` are empty where the source has no such column."""

    clients: pa.StringArray
    pages: pa.StringArray
    client: np.ndarray  # int32, into `clients`
    page: np.ndarray  # int32, into `pages`
    time: np.ndarray  # int64 microseconds
    session: np.ndarray  # uint64 hash of the id, 0 for an event without one
    order: np.ndarray  # int64

    def where(self, keep: np.ndarray) -> Self:
        if keep.all():
            return self
        rows = {name: getattr(self, name) for name in ("time", "session", "order")}
        rows = {name: values[keep] if len(values) else values for name, values in rows.items()}
        clients, client = _used(self.clients, self.client[keep])
        pages, page = _used(self.pages, self.page[keep])
        return replace(self, clients=clients, client=client, pages=pages, page=page, **rows)

    def fingerprint(self) -> int:
        clients, pages = hash_names(self.clients)[self.client], hash_names(self.pages)[self.page]
        return int(fingerprint(clients, pages, self.session, np.require(self.time, None, "W")))


def decode(chunk: Chunk, reading: Reading) -> tuple[Batch, int]:
    """The chunk's events, and how many rows lacked a client, a page or a time."""
    with blamed_on(chunk.source):
        table = chunk.load()
    column = {role: table[name].combine_chunks() for role, name in chunk.columns.items()}
    where = {role: f'{chunk.source}, column "{name}",' for role, name in chunk.columns.items()}

    def keys(role: str) -> tuple[pa.StringArray, np.ndarray]:
        with blamed_on(where[role]):
            return encode_keys(column[role], where[role])

    clients, client = keys("client")
    pages, page = keys("page")
    with blamed_on(where["time"]):
        times = parse_times(column["time"], reading, where["time"])
    session, order = np.empty(0, np.uint64), np.empty(0, np.int64)
    if "session" in column:
        names, codes = keys("session")
        session = np.append(hash_names(names), np.uint64(0))[codes]
    if "order" in column:
        with blamed_on(where["order"]):
            order = _order(column["order"])
    batch = Batch(clients, pages, client, page, times.fill_null(0).to_numpy(), session, order)
    timed = times.is_valid().to_numpy(zero_copy_only=False)
    complete = (client >= 0) & (page >= 0) & timed
    blank = (client < 0) & (page < 0) & ~timed
    return batch.where(complete), int((~complete & ~blank).sum())


def _order(column: pa.Array) -> np.ndarray:
    if pa.types.is_string(column.type):
        column = pc.if_else(pc.equal(column, ""), None, pc.utf8_trim_whitespace(column))
    return column.cast(pa.int64()).fill_null(np.iinfo(np.int64).max).to_numpy()


def _used(names: pa.StringArray, codes: np.ndarray) -> tuple[pa.StringArray, np.ndarray]:
    used = np.zeros(len(names), bool)
    used[codes] = True
    return names.filter(used), (np.cumsum(used, dtype=np.int32) - 1)[codes]
