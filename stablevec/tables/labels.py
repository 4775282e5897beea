"""A table of labels: each row names a client and an instant, and its other columns are kept."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stablevec.compute.arrays import filled
from stablevec.errors import InputError
from stablevec.filesystem import Location
from stablevec.options import Reading
from stablevec.tables import Source
from stablevec.tables.chunks import Chunk
from stablevec.tables.columns import Column, Wanted
from stablevec.tables.files import blamed_on, format_of
from stablevec.tables.finding import Files
from stablevec.tables.sources import open_source, resolve
from stablevec.tables.times import at_midnight

CLIENT, TIME = "client_id", "event_timestamp"
# What text must look like to lose nothing as a number. 007 and a card number stay text.
_NUMBER = r"^(-?(0|[1-9]\d{0,14})(\.\d+)?)?$"


class Labels(NamedTuple):
    rows: pa.Table  # `client_id`, `event_timestamp` in UTC, and then the other columns
    clients: pa.ChunkedArray  # the ids as the events have them: text, or null


def read_labels(source: Source, reading: Reading) -> Labels:
    """The ids may also stand in the events' own column, and times are read as the events' are."""
    names = {CLIENT: (CLIENT, reading.client_column or CLIENT), TIME: (TIME, "timestamp")}
    columns = {role: Column(each, "raw") for role, each in names.items()}
    columns |= {"id": Column(names[CLIENT], "id"), "time": Column(names[TIME], "time")}
    about_files = reading.model_dump(include={"encoding", "timezone", "date_order"})
    wanted = Wanted(columns, others=True, **about_files)
    parts = [*map(_read, open_source(resolved := resolve(source), wanted)[1])]
    if not sum(map(len, parts)):
        raise InputError("The labels have no rows.")
    with blamed_on("The labels"):
        rows = pa.concat_tables(parts, promote_options="permissive")
    if isinstance(resolved, Files) and all(map(_is_csv, resolved)):
        rows = _as_meant(rows)
    named = rows.drop_columns("id")
    names_now = [name.removeprefix("other ") for name in named.column_names]
    return Labels(named.rename_columns(names_now), rows["id"])


def _read(chunk: Chunk) -> pa.Table:
    rows, zone = chunk.read(), chunk.selection.wanted.timezone
    times = rows["time"].cast(pa.timestamp("us", zone))
    if not pa.types.is_timestamp(rows[TIME].type):
        # A bare date is read as its day's end, which would show a label its own day's events.
        is_date = at_midnight(filled(rows["time"], 0) + 1, zone)
        times = pc.if_else(is_date, pc.floor_temporal(times, unit="day"), times)
    own = {CLIENT: rows[CLIENT], TIME: times.cast(pa.timestamp("us", "UTC"))}
    others = {name: rows[name] for name in rows.column_names if name.startswith("other ")}
    return pa.table({"id": rows["id"].dictionary_decode()} | own | others)


def _is_csv(path: object) -> bool:
    return isinstance(path, Location) and format_of(path) not in ("parquet", "json")


def _as_meant(rows: pa.Table) -> pa.Table:
    """CSV has only text. This leaves out its empty rows, and gives its numbers a type."""
    filled_in = rows["id"].is_valid().to_numpy() | rows[TIME].is_valid().to_numpy()
    rows = rows.set_column(1, CLIENT, rows["id"])
    for at, name in enumerate(rows.column_names):
        if name.startswith("other "):
            text = pc.utf8_trim_whitespace(rows[name]).fill_null("")
            filled_in |= np.asarray(given := pc.not_equal(text, ""))
            if pc.all(pc.match_substring_regex(text, _NUMBER)).as_py():
                kind = "float64" if pc.any(pc.match_substring(text, ".")).as_py() else "int64"
                rows = rows.set_column(at, name, pc.if_else(given, text, None).cast(kind))
    return rows.filter(filled_in)
