"""Parquet, CSV, JSON, plain text and in-memory tables as chunks of raw rows."""

import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from stablevec.errors import InputError
from stablevec.events import delimited, parquet, text
from stablevec.events.chunks import Chunk, blamed_on
from stablevec.events.columns import Columns, Selection
from stablevec.events.files import find_files, format_of, plain_ending
from stablevec.filesystem import Location

IN_MEMORY = "The table"
CHUNK_ROWS = 1 << 20


def files_of(events: Any) -> dict[Location, int] | None:
    """The size of each file that `events` names; None if it is a table."""
    if isinstance(events, str | os.PathLike):
        return find_files([events])
    if not isinstance(events, list | tuple | set) or hasattr(events, "schema"):
        return None
    if not all(isinstance(path, str | os.PathLike) for path in events):
        raise InputError("A list of events must hold paths. Concatenate tables first.")
    return find_files(events)


def rereadable(events: Any) -> Any:
    """The same events, even if they come as an iterator of paths or a stream of Arrow batches."""
    if isinstance(events, pa.RecordBatchReader):
        return events.read_all()
    return list(events) if isinstance(events, Iterator) else events


def open_source(events: Any, wanted: Columns) -> tuple[dict[str, int], Iterator[Chunk]]:
    """The size in bytes of each source, and all their chunks in order."""
    if files := files_of(events := rereadable(events)):
        sizes = {str(path): size for path, size in files.items()}
        return sizes, (chunk for path in files for chunk in chunks_of(path, wanted))
    with blamed_on(IN_MEMORY):
        table, selection = _table(events, wanted)
    step = max(
        -(-len(table) // 4), parquet.FEWEST_ROWS
    )  # so that a small one too fills the threads
    parts = ((selection, table.slice(start, step)) for start in range(0, len(table), step))
    return {IN_MEMORY: table.nbytes}, _loaded(IN_MEMORY, parts)


def rows_at_once(selection: Selection) -> int:
    return parquet.MOST_DOCUMENTS if "text" in selection.roles else CHUNK_ROWS


def _loaded(source: str, parts: Iterator[text.Part]) -> Iterator[Chunk]:
    first = 0
    for selection, table in parts:
        step = rows_at_once(selection)
        for rows in (table.slice(start, step) for start in range(0, len(table), step)):
            yield Chunk(source, selection, rows.slice, len(rows), rows.nbytes, first)
            first += len(rows)


def _table(events: Any, wanted: Columns) -> tuple[pa.Table, Selection]:
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(events, pandas.DataFrame):
        # Other columns may hold objects that Arrow cannot take.
        frame = events.reset_index(drop=not any(events.index.names), allow_duplicates=True)
        frame = frame.rename(columns=str)
        selection = wanted.locate(list(frame.columns), IN_MEMORY)
        frame, plain = frame[selection.needed], selection.columns.values()
        mixed = [name for name in plain if "mixed" in pandas.api.types.infer_dtype(frame[name])]
        frame = frame.astype(dict.fromkeys([] if "vector" in selection.roles else mixed, "string"))
        return pa.Table.from_pandas(frame, preserve_index=False), selection
    if type(events).__module__.startswith("pyspark"):
        raise InputError("Only train, refresh and pool take a Spark DataFrame. Use its toArrow().")
    if not hasattr(events, "__arrow_c_stream__"):
        kind = type(events).__name__
        raise InputError(f"Events must be paths, an Arrow table or a DataFrame, not a {kind}.")
    table = events if isinstance(events, pa.Table) else pa.table(events)
    selection = wanted.locate(table.column_names, IN_MEMORY)
    return table.select(selection.needed), selection


def chunks_of(path: Location, wanted: Columns, share: tuple[int, int] = (0, 1)) -> Iterator[Chunk]:
    """Of a Parquet file, only the k-th of n parts if `share` is (k, n)."""
    folders = _partitions(path)

    def locate(names: list[str]) -> Selection:
        return wanted.locate([*names, *(n for n in folders if n not in names)], str(path))

    def filled(selection: Selection, load: Callable[[], pa.Table]) -> pa.Table:
        rows = load()
        for name in selection.needed:
            if name not in rows.column_names:
                value = pa.scalar(folders[name], pa.string())
                rows = rows.append_column(name, pa.repeat(value, len(rows)))
        return rows

    kind = format_of(path)
    with blamed_on(str(path)):
        if kind == "parquet":
            for chunk in parquet.read_parquet(path, locate, share):
                yield (
                    replace(chunk, load=partial(filled, chunk.selection, chunk.load))
                    if folders
                    else chunk
                )
            return
        if kind == "json":
            from stablevec.events.jsonl import read_json as reader  # only it needs DuckDB
        elif "text" in wanted.required and plain_ending(path) == ".txt":
            reader = delimited.read_lines
        else:
            reader = delimited.read_csv
        parts = reader(path, wanted, locate)
        yield from _loaded(str(path), ((each, filled(each, rows.slice)) for each, rows in parts))


def _partitions(path: Location) -> dict[str, str | None]:
    """Hive and Spark keep a partition column in folder names, such as event=page_view."""
    folders = (unquote(part).partition("=") for part in path.path.split("/")[:-1] if "=" in part)
    null = "__HIVE_DEFAULT_PARTITION__"
    return {name: None if value == null else value for name, _, value in folders}
