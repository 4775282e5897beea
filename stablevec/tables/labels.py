"""A table of labels: each row names a client and an instant, and its other columns are kept."""

from functools import reduce
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from stablevec.errors import InputError
from stablevec.filesystem import Location
from stablevec.options import Reading
from stablevec.tables import Source
from stablevec.tables.chunks import Chunk
from stablevec.tables.columns import Column, Wanted
from stablevec.tables.files import blamed_on, format_of
from stablevec.tables.finding import Files
from stablevec.tables.keys import with_nulls
from stablevec.tables.sources import open_source, resolve

CLIENT, TIME = "client_id", "event_timestamp"
# What text must look like to lose nothing in each type. 007 and a card number stay text.
_WHOLE = r"-?(0|[1-9]\d{0,14})"
_TYPES = {"int64": _WHOLE, "float64": _WHOLE + r"(\.\d+)?([eE][-+]\d+)?", "bool": "(?i)true|false"}


class Labels(NamedTuple):
    rows: pa.Table  # `client_id`, `event_timestamp` in UTC, and then the other columns
    clients: pa.ChunkedArray  # the ids as the events have them: text, or null


def read_labels(source: Source, reading: Reading) -> Labels:
    """Read labels with the events' `reading`. Their ids may be in the events' own column too."""
    ids, times = (CLIENT, reading.client_column or CLIENT), (TIME, "timestamp")
    columns = {CLIENT: Column(ids, "raw"), "id": Column(ids, "id"), "time": Column(times, "time")}
    about_files = reading.model_dump(include={"encoding", "timezone", "date_order"})
    # At its day's end, a label with a bare date would see that day's events.
    wanted = Wanted(columns, others=True, dates_are_starts=True, **about_files)
    parts = [*map(_read, open_source(resolved := resolve(source), wanted)[1])]
    if not sum(map(len, parts)):
        raise InputError("The labels have no rows.")
    with blamed_on("The labels"):
        rows = pa.concat_tables(parts, promote_options="permissive")
    if isinstance(resolved, Files) and all(map(_is_text, resolved)):
        rows = _as_meant(rows)
    named = rows.drop_columns("id")
    names_now = [name.removeprefix("other ") for name in named.column_names]
    return Labels(named.rename_columns(names_now), rows["id"])


def _read(chunk: Chunk) -> pa.Table:
    rows = chunk.read()
    own = {CLIENT: rows[CLIENT], TIME: rows["time"].cast(pa.timestamp("us", "UTC"))}
    names = [name for name in rows.column_names if name.startswith("other ")]
    others = {name: rows[name] for name in names if not name.startswith("other __index_level_")}
    return pa.table({"id": rows["id"].dictionary_decode()} | own | others)


def _is_text(path: object) -> bool:
    return isinstance(path, Location) and format_of(path) != "parquet"


def _as_meant(rows: pa.Table) -> pa.Table:
    """CSV and JSON are read as text. This gives their columns a type, and drops empty rows."""
    rows = rows.set_column(1, CLIENT, rows["id"])
    for at, name in enumerate(rows.column_names):
        if name.startswith("other "):
            rows = rows.set_column(at, name, _typed(rows[name]))
    return rows.filter(reduce(pc.or_, (column.is_valid() for column in rows.columns)))


def _typed(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """The column in the first of `_TYPES` that fits all its values, or else as text."""
    trimmed = pc.utf8_trim_whitespace(column)
    values = with_nulls(trimmed)
    for kind, pattern in _TYPES.items():
        if pc.all(pc.match_substring_regex(values, f"^({pattern})$"), min_count=0).as_py():
            return values.cast(kind)
    return pc.if_else(pc.equal(trimmed, ""), None, column)
