"""Events as named columns of numbers, and how an Arrow batch becomes them."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stablevec.compute.arrays import filled
from stablevec.compute.grouping import take
from stablevec.compute.jit import read_only
from stablevec.events.fingerprints import hash_names
from stablevec.tables.columns import Kind


class Extra(NamedTuple):
    """An optional column beside client, page and time. The option `<role>_column` names it."""

    kind: Kind
    usual: str  # the column that is read, if there is one, unless users name another
    missing: np.generic  # what stands for an event without a value
    code: Callable[[pa.Array], pa.Array] = lambda values: values  # turns its values into numbers


def _hashed(ids: pa.DictionaryArray) -> pa.Array:
    return pa.array(hash_names(ids.dictionary)).take(ids.indices)


def _seconds(dwell: pa.Array) -> pa.Array:
    return pc.if_else(pc.greater_equal(dwell, 0), pc.min_element_wise(dwell, 1e9), None)


def _plausible(amounts: pa.Array) -> pa.Array:
    return pc.if_else(pc.less(pc.abs(amounts), 1e18), amounts, None)


EXTRAS = {
    "session": Extra("id", "session_id", np.uint64(0), _hashed),
    "event_id": Extra("id", "", np.uint64(0), _hashed),
    "order": Extra("integer", "", np.int64(2**62)),
    "dwell": Extra("number", "dwell_seconds", np.float64(-1), _seconds),
    "amount": Extra("number", "amount", np.float64("nan"), _plausible),
}
NO_NAMES = pa.array([], pa.string())


@dataclass(frozen=True)
class Events:
    """Columns with a value for each event.

    "page" holds int32 positions in `pages`, and "time" int64 microseconds since 1970.
    """

    clients: pa.StringArray
    pages: pa.StringArray
    columns: dict[str, np.ndarray]

    def __len__(self) -> int:
        return len(self.columns["time"])

    def __getitem__(self, role: str) -> np.ndarray:
        """A column, for reading. An extra that the events lack has no rows."""
        present = role in self.columns
        return read_only(self.columns[role] if present else np.full(0, EXTRAS[role].missing))

    def filled(self, role: str) -> np.ndarray:
        """A column. An extra that the events lack is missing in each row."""
        return self[role] if role in self.columns else np.full(len(self), EXTRAS[role].missing)


@dataclass(frozen=True)
class Batch(Events):
    """Events in the order of their source. "client" holds int32 positions in `clients`."""

    source: str = ""
    first: int = 0  # how many rows of the source come before its own
    stamp: int = 0  # the time given to its documents, if they have no dates

    def where(self, keep: np.ndarray) -> Self:
        """The events that `keep` marks. Pages keep their numbers, even if they lose all events."""
        if keep.all():
            return self
        columns = {role: values[keep] for role, values in self.columns.items()}
        used = np.zeros(len(self.clients), bool)
        used[columns["client"]] = True
        columns["client"] = take(np.cumsum(used, dtype=np.int32) - 1, columns["client"])
        return replace(self, clients=self.clients.filter(used), columns=columns)


_NO_CODES = np.empty(0, np.int32)
NOTHING = Batch(
    NO_NAMES, NO_NAMES, {"client": _NO_CODES, "page": _NO_CODES, "time": np.empty(0, np.int64)}
)


def code_clicks(rows: pa.RecordBatch) -> tuple[Batch, Counter[str]]:
    """A batch of the rows that have a client, a page and a time, and a count of incomplete rows."""
    client, page = (filled(rows[role].indices, -1) for role in ("client", "page"))
    columns = {"client": client, "page": page, "time": filled(rows["time"], 0)}
    for role in EXTRAS.keys() & rows.column_names:
        columns[role] = filled(EXTRAS[role].code(rows[role]), EXTRAS[role].missing)
    timed = columns["time"] > 0  # 1970-01-01 and earlier are what systems write for "unknown"
    complete, blank = (client >= 0) & (page >= 0) & timed, (client < 0) & (page < 0) & ~timed
    batch = Batch(rows["client"].dictionary, rows["page"].dictionary, columns)
    return batch.where(complete), Counter(incomplete=(~complete & ~blank).sum())
