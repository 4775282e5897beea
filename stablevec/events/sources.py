"""Parquet, CSV, JSON Lines and in-memory tables as chunks of raw rows."""

import csv
import io
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from stablevec.errors import InputError
from stablevec.events.columns import fold, locate_columns, wanted_columns
from stablevec.events.files import COMPRESSIONS, find_files, format_of
from stablevec.options import Reading

IN_MEMORY = "The table"
CHUNK_ROWS = 1 << 20
CHUNK_BYTES = 16 << 20
TITLE_LINES = 50


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of one source. `load` may run on any thread."""

    source: str
    columns: dict[str, str]  # role to column
    load: Callable[[], pa.Table]
    size: int  # about how many of the source's bytes, for the progress bar


def open_source(events: Any, reading: Reading) -> tuple[dict[str, int], Iterator[Chunk]]:
    """The size in bytes of each source, and all their chunks in order."""
    if isinstance(events, str | os.PathLike):
        events = [events]
    if isinstance(events, list | tuple | set | Iterator) and not hasattr(events, "schema"):
        files = find_files(events)
        sizes = {str(path): path.stat().st_size for path in files}
        return sizes, (chunk for path in files for chunk in _file(path, reading))
    with blamed_on(IN_MEMORY):
        table, columns = _table(events, reading)
    slices = (table.slice(start, CHUNK_ROWS) for start in range(0, len(table), CHUNK_ROWS))
    return {IN_MEMORY: table.nbytes}, (_loaded(IN_MEMORY, columns, rows) for rows in slices)


@contextmanager
def blamed_on(source: str) -> Iterator[None]:
    """Turn a reader's complaint into a message that names the source."""
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError, csv.Error) as error:
        cause = str(error).strip().partition("\n")[0]
        if isinstance(error, UnicodeError) or "UTF8" in cause:
            cause = "its text is in another encoding. Name that with --encoding"
        raise InputError(f"{source} cannot be read: {cause.rstrip('.')}.") from None


def _loaded(source: str, columns: dict[str, str], rows: pa.Table) -> Chunk:
    return Chunk(source, columns, lambda: rows, rows.nbytes)


def _distinct(columns: dict[str, str]) -> list[str]:
    return list(dict.fromkeys(columns.values()))


def _table(events: Any, reading: Reading) -> tuple[pa.Table, dict[str, str]]:
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(events, pandas.DataFrame):
        # Other columns may hold objects that Arrow cannot take.
        frame = events.reset_index(drop=not any(events.index.names), allow_duplicates=True)
        frame = frame.rename(columns=str)
        columns = locate_columns(list(frame.columns), reading, IN_MEMORY)
        return pa.Table.from_pandas(frame[_distinct(columns)], preserve_index=False), columns
    if not hasattr(events, "__arrow_c_stream__"):
        kind = type(events).__name__
        raise InputError(f"Events must be paths, an Arrow table or a DataFrame, not a {kind}.")
    table = events if isinstance(events, pa.Table) else pa.table(events)
    columns = locate_columns(table.column_names, reading, IN_MEMORY)
    return table.select(_distinct(columns)), columns


def _file(path: Path, reading: Reading) -> Iterator[Chunk]:
    reader = {"parquet": _parquet, "csv": _csv, "json": _json}[format_of(path) or ""]
    with blamed_on(str(path)):
        yield from reader(path, reading)


def _parquet(path: Path, reading: Reading) -> Iterator[Chunk]:
    metadata = pq.read_metadata(path)
    columns = locate_columns(metadata.schema.to_arrow_schema().names, reading, str(path))
    # Parquet's own dictionaries spare decoding and hashing each name again.
    keys = [name for role, name in columns.items() if role in ("client", "page", "session")]
    keys = [name for name in keys if name in metadata.schema.names]

    def load(groups: list[int]) -> pa.Table:
        with pq.ParquetFile(path, metadata=metadata, read_dictionary=keys) as file:
            return file.read_row_groups(groups, _distinct(columns), use_threads=False)

    for group in range(metadata.num_row_groups):
        size = path.stat().st_size // metadata.num_row_groups
        yield Chunk(str(path), columns, partial(load, [group]), size)


def _open(path: Path) -> pa.NativeFile:
    return pa.input_stream(path, compression=COMPRESSIONS.get(path.suffix.lower()))


def _text(path: Path, reading: Reading) -> io.TextIOWrapper:
    encoding = "utf-8-sig" if reading.encoding == "utf-8" else reading.encoding
    return io.TextIOWrapper(_open(path), encoding)


def _csv(path: Path, reading: Reading) -> Iterator[Chunk]:
    with _text(path, reading) as text:
        lines = list(islice(text, TITLE_LINES))
    if not any(line.strip() for line in lines):
        raise InputError(f"{path} is empty.")
    line, separator, names = _header(lines, reading)
    columns = locate_columns(names, reading, str(path))
    if len(lines) == line + 1:
        return

    def ragged(row: pyarrow.csv.InvalidRow) -> str:
        return "error" if row.text.strip(f' \t"{separator}') else "skip"

    # Every column is read as text: type inference turns 007 into 7 and guesses at dates.
    batches = pyarrow.csv.open_csv(
        _open(path),
        pyarrow.csv.ReadOptions(
            skip_rows=line + 1,
            column_names=names,
            encoding=reading.encoding,
            block_size=CHUNK_BYTES,
            use_threads=False,
        ),
        pyarrow.csv.ParseOptions(separator, newlines_in_values=True, invalid_row_handler=ragged),
        pyarrow.csv.ConvertOptions(
            include_columns=_distinct(columns),
            column_types=dict.fromkeys(columns.values(), pa.string()),
        ),
    )
    padded = any(name != name.strip() for name in names)
    for batch in batches:
        # Padding around the names shows that padding around the values is layout too.
        values = [pc.utf8_trim_whitespace(column) for column in batch] if padded else batch.columns
        yield _loaded(str(path), columns, pa.table(values, batch.column_names))


def _header(lines: list[str], reading: Reading) -> tuple[int, str, list[str]]:
    """The first line, and separator, that give the most wanted names, then the most fields."""
    wanted = set(map(fold, wanted_columns(reading).values()))
    splits = [
        (number, separator, next(csv.reader([line], delimiter=separator), []))
        for number, line in enumerate(lines)
        for separator in ",;\t|"
    ]
    return max(splits, key=lambda split: (len(wanted & set(map(fold, split[2]))), len(split[2])))


def _json(path: Path, reading: Reading) -> Iterator[Chunk]:
    import duckdb

    # Each line goes to DuckDB as text, so that a key may be a number here and a string there.
    with _text(path, reading) as text, duckdb.connect() as database:
        while lines := text.readlines(CHUNK_BYTES):
            database.register("lines", pa.table({"line": [x for x in lines if not x.isspace()]}))
            try:
                keys = database.sql("select distinct unnest(json_keys(line)) from lines order by 1")
                columns = locate_columns([key for (key,) in keys.fetchall()], reading, str(path))
                names = _distinct(columns)
                pointers = ["/" + name.replace("~", "~0").replace("/", "~1") for name in names]
                query = database.execute("select line ->> ? from lines", [pointers])
                rows = query.to_arrow_table().column(0)
            except duckdb.InvalidInputException as error:
                cause = str(error).partition("\n")[0].removeprefix("Invalid Input Error: ")
                raise InputError(f"{path} is not one JSON object a line: {cause}") from None
            values = {name: pc.list_element(rows, at) for at, name in enumerate(names)}
            yield _loaded(str(path), columns, pa.table(values))
