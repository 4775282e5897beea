"""CSV and JSON Lines as tables of text: type inference would turn 007 into 7 and guess at dates."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from stablevec.errors import InputError
from stablevec.events.columns import fold, locate_columns, wanted_columns
from stablevec.events.files import COMPRESSIONS
from stablevec.options import Reading

CHUNK_BYTES = 16 << 20
TITLE_LINES = 50

Part = tuple[dict[str, str], pa.Table]  # the column of each role, and some rows


def read_csv(path: Path, reading: Reading) -> Iterator[Part]:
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

    batches = pyarrow.csv.open_csv(
        _open(path),
        pyarrow.csv.ReadOptions(
            skip_rows=line + 1,
            column_names=names,
            encoding=reading.encoding,
            block_size=CHUNK_BYTES,
            use_threads=False,
        ),
        pyarrow.csv.ParseOptions(
            delimiter=separator, newlines_in_values=True, invalid_row_handler=ragged
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    # Padding around the names shows that padding around the values is layout too.
    padded = any(name != name.strip() for name in names)
    for batch in batches:
        _check_quotes(path, batch, separator, names.index(columns["time"]))
        values = {name: batch[name] for name in columns.values()}
        if padded:
            values = {name: pc.utf8_trim_whitespace(column) for name, column in values.items()}
        yield _part(columns, values)


def _header(lines: list[str], reading: Reading) -> tuple[int, str, list[str]]:
    """The first line, and separator, that give the most wanted names, then the most fields."""
    wanted = set(map(fold, wanted_columns(reading).values()))
    splits = [
        (number, separator, next(csv.reader([line[:100_000]], delimiter=separator), []))
        for number, line in enumerate(lines)
        for separator in ",;\t|"
    ]
    return max(splits, key=lambda split: (len(wanted & set(map(fold, split[2]))), len(split[2])))


def _check_quotes(path: Path, batch: pa.RecordBatch, separator: str, time_column: int) -> None:
    """After a stray quote, the parser takes the following rows for part of one value."""
    fields = [f"[^{separator}\n]*"] * batch.num_columns
    fields[time_column] += r"\d\d" + fields[time_column]
    whole_row = "\n" + re.escape(separator).join(fields) + "(\n|$)"
    for column in batch.columns:
        if b"\n" in bytes(column.buffers()[2] or b""):
            for value in column.filter(pc.match_substring_regex(column, whole_row))[:1]:
                start = value.as_py().splitlines()[0][:60]
                raise InputError(f"{path} has a quote that is not closed, before: {start}")


def read_json(path: Path, reading: Reading) -> Iterator[Part]:
    import duckdb

    # Arrow's reader would refuse a key that is a number in one line and a string in another.
    with _text(path, reading) as text, duckdb.connect() as database:
        while lines := text.readlines(CHUNK_BYTES):
            if not (lines := [line for line in lines if not line.isspace()]):
                continue
            database.register("lines", pa.table({"line": lines}))
            try:
                keys = database.sql("select distinct unnest(json_keys(line)) from lines order by 1")
                columns = locate_columns([key for (key,) in keys.fetchall()], reading, str(path))
                names = list(columns.values())
                pointers = ["/" + name.replace("~", "~0").replace("/", "~1") for name in names]
                query = database.execute("select line ->> ? from lines", [pointers])
                rows = query.to_arrow_table().column(0)
            except duckdb.InvalidInputException as error:
                cause = str(error).partition("\n")[0].removeprefix("Invalid Input Error: ")
                raise InputError(f"{path} is not one JSON object a line: {cause}") from None
            values = {name: pc.list_element(rows, at) for at, name in enumerate(names)}
            yield _part(columns, values)


def _part(columns: dict[str, str], values: dict[str, pa.Array]) -> Part:
    """Once an id is missing, pandas saves all the others as 17850.0."""
    for name in {columns["client"], columns.get("session", "")} & values.keys():
        for ids in (values[name][:8], values[name]):  # a few are enough to rule it out
            if not pc.all(pc.match_substring_regex(ids, r"^(\d{1,15}\.0)?$")).as_py():
                break
        else:
            values[name] = pc.utf8_slice_codeunits(values[name], 0, -2)
    return columns, pa.table(values)


def _open(path: Path) -> pa.NativeFile:
    return pa.input_stream(path, compression=COMPRESSIONS.get(path.suffix.lower()))


def _text(path: Path, reading: Reading) -> io.TextIOWrapper:
    encoding = "utf-8-sig" if reading.encoding == "utf-8" else reading.encoding
    return io.TextIOWrapper(_open(path), encoding)
