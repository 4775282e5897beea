"""A space's page expression and condition, applied to a list of pages in place of a table."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from stablevec.errors import InputError
from stablevec.events.columns import wanted_by
from stablevec.options import Reading
from stablevec.presets import SOURCES
from stablevec.tables.columns import Column, Wanted
from stablevec.tables.files import blamed_on
from stablevec.tables.sources import read_batches

POSITION = "stablevec position"
GA4_COLUMN = ("event_params",)
GA4_KEYS = {"page_location", "firebase_screen", "firebase_screen_class"}


@dataclass(frozen=True)
class Naming:
    """Gives raw values, such as URLs, the page names that a batch run would give them.

    It puts the values in the one column that the page expression reads, and reads that table. If
    the expression needs more than one column of text, the values are taken to be names already.
    """

    role: str  # "page", or "text" in a text space
    path: tuple[str, ...]  # the column, and the fields within it that lead to the value
    wanted: Wanted

    @classmethod
    def of(cls, reading: Reading) -> Self:
        """Find the column that the expression reads, by trying each name in it on a sample."""
        role = "text" if reading.cleaning else "page"
        column = wanted_by(reading, ()).columns[role]
        wanted = Wanted({role: column, POSITION: Column((POSITION,), "raw")})
        tried = (cls(role, path, wanted) for path in _paths(column.names[0]))
        naming = next(each for each in tried if each._works())
        # The condition of a `source` preset picks page views, and the list holds only those.
        own = SOURCES.get(reading.source or "", {}).get("where", "")
        where = reading.where.removeprefix(own).removeprefix(" and ")
        filtering = replace(naming, wanted=replace(wanted, where=where))
        return filtering if filtering._works() else naming

    def __call__(self, values: Sequence[str]) -> tuple[pa.ChunkedArray, pa.ChunkedArray]:
        """The positions of the values that meet the condition, and their names."""
        with blamed_on("The list"):
            column = _ga4_parameters(values) if self.path == GA4_COLUMN else pa.array(values)
        for field in reversed(self.path[1:]):
            column = pa.StructArray.from_arrays([column], [field])
        table = pa.table({self.path[0]: column, POSITION: np.arange(len(column))})
        rows = pa.Table.from_batches(read_batches(table, self.wanted))
        return rows[POSITION], rows[self.role]

    def _works(self) -> bool:
        try:
            self(["/page"])
        except InputError:
            return False
        return True


def _paths(sql: str) -> Iterator[tuple[str, ...]]:
    """The columns that `sql` may read. The last takes the whole of `sql` as a column's name."""
    if "event_params" in sql:
        if set(re.findall(r"key\s*=\s*'(\w+)'", sql)) <= GA4_KEYS:
            yield GA4_COLUMN
    else:
        name = r'"[^"]+"|\w+'
        for dotted in re.findall(rf"'(?:[^']|'')*'|((?:{name})(?:\.(?:{name}))*)", sql):
            parts = tuple(part.strip('"') for part in re.findall(name, dotted))
            yield from (parts[:length] for length in range(len(parts), 0, -1))
    yield (sql,)


def _ga4_parameters(values: Sequence[str]) -> pa.Array:
    """GA4 has the address of a page under one key, and the name of a screen under another."""
    rows = []
    for value in pa.array(values).cast(pa.string()).to_pylist():
        is_address = value is not None and (value.startswith("/") or "://" in value)
        key = "page_location" if is_address else "firebase_screen"
        rows.append([{"key": key, "value": {"string_value": value}}])
    value_type = pa.struct({"string_value": pa.string()})
    return pa.array(rows, pa.list_(pa.struct({"key": pa.string(), "value": value_type})))
