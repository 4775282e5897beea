"""One chunk of raw rows as typed arrays."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stablevec.compute import parallel
from stablevec.compute.arrays import filled
from stablevec.compute.jit import read_only
from stablevec.events.chunks import Chunk, blamed_on
from stablevec.events.documents import split_words
from stablevec.events.hashing import hash_names
from stablevec.events.times import parse_times
from stablevec.options import Reading
from stablevec.tables.keys import encode_keys, with_points

# The columns that may be absent, and what stands in where only some sources have one.
ABSENT: dict[str, np.ndarray] = {
    "session": np.empty(0, np.uint64),
    "order": np.empty(0, np.int64),
    "dwell": np.empty(0),
    "part": np.empty(0, np.int32),
}
UNKNOWN = {"session": 0, "order": 0, "dwell": -1}
ROWS = ("client", "page", "time", *ABSENT)


@dataclass(frozen=True)
class Batch:
    """Complete events. The last four columns are empty where the source lacks them."""

    clients: pa.StringArray
    pages: pa.StringArray
    client: np.ndarray  # int32, into `clients`
    page: np.ndarray  # int32, into `pages`
    time: np.ndarray  # int64 microseconds
    session: np.ndarray  # uint64 hash of the id, 0 for an event without one
    order: np.ndarray  # int64
    dwell: np.ndarray  # float64 seconds, -1 for an event without any
    part: np.ndarray  # int32, into the `parts` of the chunk that it is being read from

    def __post_init__(self) -> None:
        vars(self).update({name: read_only(getattr(self, name)) for name in ROWS})

    def where(self, keep: np.ndarray) -> Self:
        """The pages keep their numbers, so some may be left without events."""
        if keep.all():
            return self
        rows = {name: getattr(self, name) for name in ROWS}
        rows = {name: values[keep] if len(values) else values for name, values in rows.items()}
        clients, rows["client"] = _used(self.clients, rows["client"])
        return replace(self, clients=clients, **rows)

    def within(self, start: int, stop: int) -> Self:
        return self.where((self.time >= start) & (self.time < stop))


_NO_NAMES, _NO_CODES = pa.array([], pa.string()), np.empty(0, np.int32)
NOTHING = Batch(_NO_NAMES, _NO_NAMES, _NO_CODES, _NO_CODES, np.empty(0, np.int64), **ABSENT)


def decode(
    chunk: Chunk, reading: Reading, stamp: int = 0, label: str = ""
) -> tuple[Batch, Counter[str]]:
    """The chunk's events, and how many rows were left out for each reason.

    Documents without a date column get the time `stamp`. Without an id column, each gets its
    row's number after `label`.
    """
    column, filtered = chunk.read()
    if reading.cleaning:
        events, left_out = _documents(chunk, column, reading, stamp, label)
    else:
        events, left_out = _clicks(chunk, column, reading)
    return events, left_out + Counter(filtered=filtered)


def _clicks(
    chunk: Chunk, column: dict[str, pa.Array], reading: Reading
) -> tuple[Batch, Counter[str]]:
    (clients, client), (pages, page) = _keys(chunk, column, "client"), _keys(chunk, column, "page")
    extras = ABSENT | ({"part": column["part"].to_numpy()} if "part" in column else {})
    if "session" in column:
        names, codes = _keys(chunk, column, "session")
        extras["session"] = np.append(hash_names(names), np.uint64(0))[codes]
    if "order" in column:
        extras["order"] = _numbers(column["order"], pa.int64(), 2**62, chunk.where("order"))
    if "dwell" in column:
        seconds = _numbers(column["dwell"], pa.float64(), -1, chunk.where("dwell"))
        extras["dwell"] = np.where(seconds >= 0, np.minimum(seconds, 1e9), -1)
    batch = Batch(clients, pages, client, page, _times(chunk, column, reading), **extras)
    timed = batch.time > 0  # 1970-01-01 and earlier are what systems write for "unknown"
    complete = (client >= 0) & (page >= 0) & timed
    blank = (client < 0) & (page < 0) & ~timed
    return batch.where(complete), Counter(incomplete=(~complete & ~blank).sum())


def _documents(
    chunk: Chunk, column: dict[str, pa.Array], reading: Reading, stamp: int, label: str
) -> tuple[Batch, Counter[str]]:
    assert reading.cleaning
    with blamed_on(chunk.where("text")):
        texts = column["text"].cast(pa.string()).fill_null("")
        pages, page, lengths = split_words(texts, reading.cleaning)
    if "client" in column:
        clients, client = _keys(chunk, column, "client")
    else:
        clients = pc.binary_join_element_wise(label, column["row"].cast(pa.string()), "")
        client = np.arange(len(texts), dtype=np.int32)
    if reading.client_column is None:  # for training, those who lack an id are one client
        client = np.where(client < 0, np.int32(len(clients)), client)
        clients = pa.concat_arrays([clients, pa.array([""])])
    time = _times(chunk, column, reading) if "time" in column else np.full(len(texts), stamp)
    complete, empty = (client >= 0) & (time > 0), lengths == 0
    client, time, session = (np.repeat(each, lengths) for each in (client, time, hash_names(texts)))
    batch = Batch(clients, pages, client, page, time, **ABSENT | {"session": session})
    left_out = Counter(empty=empty.sum(), incomplete=(~complete & ~empty).sum())
    return batch.where(np.repeat(complete, lengths)), left_out


def _keys(chunk: Chunk, column: dict[str, pa.Array], role: str) -> tuple[pa.Array, np.ndarray]:
    with blamed_on(chunk.where(role)):
        return encode_keys(column[role], chunk.where(role))


def _times(chunk: Chunk, column: dict[str, pa.Array], reading: Reading) -> np.ndarray:
    with blamed_on(chunk.where("time")):
        return filled(parse_times(column["time"], reading, chunk.where("time")), 0)


def merge(batches: list[Batch], pages: pa.StringArray | None = None) -> Batch:
    """With `pages`, the batches' events are numbered by those already."""

    def keys(names: list[pa.Array], codes: list[np.ndarray]) -> tuple[pa.Array, np.ndarray]:
        unified = pa.chunked_array(names).dictionary_encode().combine_chunks()
        if len(unified.dictionary) == len(names[0]) == len(unified):
            return names[0], codes[0]
        maps = np.split(unified.indices.to_numpy(), np.cumsum([len(each) for each in names[:-1]]))
        merged = np.empty(ends[-1], np.int32)
        for to, code, out in zip(maps, codes, np.split(merged, ends[:-1]), strict=True):
            out[:] = pc.take(to, code, boundscheck=False).to_numpy()
        return unified.dictionary, merged

    def rows(name: str) -> np.ndarray:
        parts = [getattr(batch, name) for batch in batches]
        if name in UNKNOWN and any(map(len, parts)):
            sized = zip(parts, np.diff(ends, prepend=0), strict=True)
            parts = [p if len(p) else np.full(size, UNKNOWN[name], p.dtype) for p, size in sized]
        return np.concatenate(parts) if parts[1:] else parts[0]

    batches = [batch for batch in batches if len(batch.time)] or [NOTHING]
    ends = np.cumsum([len(batch.time) for batch in batches])
    # One thread can do the rest in the time that another takes for the clients.
    (clients, client), (names, page), rest = parallel.together(
        lambda: keys([batch.clients for batch in batches], [batch.client for batch in batches]),
        lambda: (
            (pages, rows("page"))
            if pages
            else keys([b.pages for b in batches], [b.page for b in batches])
        ),
        lambda: {name: rows(name) for name in ("time", *ABSENT)},
        work=ends[-1],
    )
    return Batch(clients, names, client, page, **rest)


def _numbers(column: pa.Array, kind: pa.DataType, missing: int, where: str) -> np.ndarray:
    with blamed_on(where):
        if pa.types.is_string(column.type):
            column = pc.if_else(pc.equal(column, ""), None, pc.utf8_trim_whitespace(column))
            if b"," in bytes(column.buffers()[2] or b""):
                column = with_points(column)
        return filled(column.cast(kind), missing)


def _used(names: pa.StringArray, codes: np.ndarray) -> tuple[pa.StringArray, np.ndarray]:
    used = np.zeros(len(names), bool)
    used[codes] = True
    return names.filter(used), (np.cumsum(used, dtype=np.int32) - 1)[codes]
