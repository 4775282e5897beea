"""Files and tables in memory, as chunks of rows."""

import os
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from stablevec.errors import InputError
from stablevec.filesystem import Location
from stablevec.tables import Source, delimited
from stablevec.tables.chunks import Chunk, in_chunks
from stablevec.tables.columns import Wanted, select
from stablevec.tables.files import blamed_on, format_of, plain_ending
from stablevec.tables.finding import Files, find_files
from stablevec.tables.json import read_json
from stablevec.tables.lakes import LakeTable
from stablevec.tables.parquet import read_parquet

IN_MEMORY = "The table"


def read_batches(source: Files | Source, wanted: Wanted) -> Iterator[pa.RecordBatch]:
    """The wanted columns of all the source's rows."""
    return (chunk.read() for chunk in open_source(resolve(source), wanted)[1])


def resolve(source: Files | Source) -> Files | Source:
    """The files that a source names, or else the table that it is. Either can be read twice."""
    if isinstance(source, str | os.PathLike):
        return find_files([source])
    if isinstance(source, pa.RecordBatchReader):
        return source.read_all()
    if not isinstance(source, list | tuple | set | Iterator):
        return source
    paths = list(source)
    if not all(isinstance(path, str | os.PathLike) for path in paths):
        raise InputError("A list must hold paths. Concatenate tables first.")
    return find_files(paths)


def open_source(source: Files | Source, wanted: Wanted) -> tuple[dict[str, int], Iterable[Chunk]]:
    """The size in bytes of each file or table, and all their chunks in order."""
    if isinstance(source, Files):
        sizes = {str(path): size for path, size in source.items()}
        return sizes, (chunk for path in source for chunk in chunks_of(path, wanted))
    with blamed_on(IN_MEMORY):
        chunks = _of_table(source, wanted)
    return {IN_MEMORY: sum(chunk.size for chunk in chunks)}, chunks


def chunks_of(
    path: Location | LakeTable, wanted: Wanted, portion: tuple[int, int] = (0, 1)
) -> Iterator[Chunk]:
    """One file's chunks. `portion` (k, n) picks the k-th of n equal portions of a Parquet file."""
    with blamed_on(path):
        if isinstance(path, LakeTable):
            yield from path.chunks(wanted)
        elif format_of(path) == "parquet":
            yield from read_parquet(path, wanted, portion)
        elif format_of(path) == "json":
            yield from read_json(path, wanted)
        elif wanted.prose and plain_ending(path) == ".txt":
            yield from delimited.read_lines(path, wanted)
        else:
            yield from delimited.read_csv(path, wanted)


def is_spark(source: object) -> bool:
    return type(source).__module__.startswith("pyspark")


def _of_table(source: Any, wanted: Wanted) -> list[Chunk]:
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(source, pandas.DataFrame):
        levels = [name for name in source.index.names if name and name not in source.columns]
        frame = source.reset_index(levels) if levels else source
        selection = select(wanted, IN_MEMORY, [*map(str, frame.columns)])
        frame = frame.rename(columns=str)[selection.needed]  # others may hold any object
        as_text = [
            name
            for role, name in selection.columns.items()
            if "mixed" in pandas.api.types.infer_dtype(frame[name])
            and not (wanted.kind(role) == "raw" and _has_one_type(frame[name]))
        ]
        frame = frame.astype(dict.fromkeys(as_text, "string"))
        table = pa.Table.from_pandas(frame, preserve_index=False)
    elif is_spark(source):
        raise InputError("A Spark DataFrame cannot be used here. Use its toArrow().")
    elif hasattr(source, "__arrow_c_stream__"):
        selection = select(wanted, IN_MEMORY, (table := pa.table(source)).column_names)
    else:
        kind = type(source).__name__
        raise InputError(f"Give paths, an Arrow table or a DataFrame, not a {kind}.")
    return list(in_chunks(selection, [table.select(selection.needed)]))


def _has_one_type(column: Any) -> bool:
    """Whether Arrow has a type for a pandas column of objects, as it has for lists of numbers."""
    try:
        pa.array(column)
    except (pa.ArrowException, OverflowError):
        return False
    return True
