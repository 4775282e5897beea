"""The traces of forgotten clients and pages in a stored table: finding them, and removing them.

A table is treated by the names of its columns, so a new table needs no code here.
"""

import json
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stablevec.filesystem import Location
from stablevec.options import Reading
from stablevec.storage import parquet
from stablevec.storage.manifest import DataFile
from stablevec.storage.redaction import Redactor

# Each list of other pages, with the lists that have a figure for each of them.
PAGE_LISTS = {"candidates": ("distances", "similarities"), "sources": (), "neighbours": ()}
NAMING_COLUMNS = ("client_id", "page", "path", *PAGE_LISTS)


class Traces(NamedTuple):
    """Those columns of a file that can hold a name, as they are and as they should be."""

    rows: pa.Table
    left: pa.Table


def find(path: Location, file: DataFile, redactor: Redactor, reading: Reading) -> Traces | None:
    """A file's traces, or None if its rows and metadata name no forgotten client or page."""
    with parquet.open_checked(path, file) as stored:
        schema = stored.schema_arrow
        names = [name for name in schema.names if name in NAMING_COLUMNS]
        rows = stored.read(names, use_threads=False)
    left = without_traces(rows, redactor, reading)
    described = Reading.model_validate(json.loads(schema.metadata[b"stablevec"])["reading"])
    clean = left.equals(rows) and redactor.reading(described) == described
    return None if clean else Traces(rows, left)


def without_traces(rows: pa.Table, redactor: Redactor, reading: Reading) -> pa.Table:
    """`rows` without those of forgotten clients and pages, and without their names in others."""
    if "client_id" in rows.column_names:
        rows = rows.filter(~redactor.clients.holds(rows["client_id"]))
    if "page" in rows.column_names:
        rows = rows.filter(~redactor.hides(rows["page"]))
    if "path" in rows.column_names:
        paths = [redactor.path(path, reading) for path in rows["path"].to_pylist()]
        rows = _with_column(rows, "path", pa.array(paths, pa.string()))
    for name in PAGE_LISTS.keys() & rows.column_names:
        pages = pc.list_flatten(rows[name]).combine_chunks().dictionary_encode()
        if (hidden := redactor.hides(pages.dictionary)).any():
            keep = ~hidden[pages.indices.to_numpy()]
            for each in {name, *PAGE_LISTS[name]}.intersection(rows.column_names):
                rows = _with_column(rows, each, _filter_lists(rows[each], keep))
    return rows


def _with_column(rows: pa.Table, name: str, values: pa.Array) -> pa.Table:
    return rows.set_column(rows.column_names.index(name), name, values)


def _filter_lists(column: pa.ChunkedArray, keep: np.ndarray) -> pa.ListArray:
    lists = column.combine_chunks()
    lengths = np.bincount(pc.list_parent_indices(lists).to_numpy()[keep], minlength=len(lists))
    offsets = np.append(0, np.cumsum(lengths)).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, lists.flatten().filter(keep), lists.type)
