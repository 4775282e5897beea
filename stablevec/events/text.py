"""CSV and JSON Lines as tables of text: type inference would turn 007 into 7 and guess at dates."""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from stablevec.errors import InputError
from stablevec.events.columns import ROLES, Columns, fold
from stablevec.events.files import open_bytes, open_text

CHUNK_BYTES = 16 << 20
TITLE_LINES = 50
NULLS = ("", "\\N", "NULL", "null", "NA", "N/A", "#N/A", "n/a", "NaN", "nan", "NaT", "None")

Part = tuple[dict[str, str], pa.Table]  # the column of each role, and some rows


def read_csv(path: Path, wanted: Columns) -> Iterator[Part]:
    with open_text(path, wanted.encoding) as text:
        lines = list(islice(text, TITLE_LINES))
    if not any(line.strip() for line in lines):
        raise InputError(f"{path} is empty.")
    line, separator, names = _header(lines, wanted)
    columns = wanted.locate(names, str(path))
    if twice := [name for name in columns.values() if names.count(name) > 1]:
        raise InputError(f'{path} has more than one column named "{twice[0]}". Rename one.')
    if len(lines) == line + 1:
        return

    def ragged(row: pyarrow.csv.InvalidRow) -> str:
        return "error" if row.text.strip(f' \t"{separator}') else "skip"

    batches = pyarrow.csv.open_csv(
        open_bytes(path),
        pyarrow.csv.ReadOptions(
            skip_rows=line + 1,
            column_names=names,
            encoding=wanted.encoding,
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
        _check_quotes(path, batch, separator, names.index(columns.get("time", columns["client"])))
        values = {name: batch[name] for name in columns.values()}
        if padded:
            values = {name: pc.utf8_trim_whitespace(column) for name, column in values.items()}
        yield _part(path, columns, values)


def _header(lines: list[str], wanted: Columns) -> tuple[int, str, list[str]]:
    """The first line, and separator, that give the most wanted names, then the most fields."""
    names = set(map(fold, wanted.required.values()))
    splits = [
        (number, separator, next(csv.reader([line[:100_000]], delimiter=separator), []))
        for number, line in enumerate(lines)
        for separator in ",;\t|"
    ]
    return max(splits, key=lambda split: (len(names & set(map(fold, split[2]))), len(split[2])))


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


def read_json(path: Path, wanted: Columns) -> Iterator[Part]:
    import duckdb

    # Arrow's reader would refuse a key that is a number in one line and a string in another.
    with open_text(path, wanted.encoding) as text, duckdb.connect() as database:
        while lines := text.readlines(CHUNK_BYTES):
            if not (lines := [line for line in lines if not line.isspace()]):
                continue
            if lines[0].lstrip().startswith("["):
                raise InputError(f"{path} is a JSON array. Save it with one object a line.")
            database.register("lines", pa.table({"line": lines}))
            try:
                keys = database.sql("select distinct unnest(json_keys(line)) from lines order by 1")
                columns = wanted.locate([key for (key,) in keys.fetchall()], str(path))
                names = list(columns.values())
                pointers = ["/" + name.replace("~", "~0").replace("/", "~1") for name in names]
                query = database.execute("select line ->> ? from lines", [pointers])
                rows = query.to_arrow_table().column(0)
            except duckdb.InvalidInputException as error:
                cause = str(error).partition("\n")[0].removeprefix("Invalid Input Error: ")
                raise InputError(f"{path} is not one JSON object a line: {cause}") from None
            values = {name: pc.list_element(rows, at) for at, name in enumerate(names)}
            yield _part(path, columns, values)


def _part(path: Path, columns: dict[str, str], values: dict[str, pa.Array]) -> Part:
    """Undo what exports do to ids and times. Page names are kept exactly."""
    for role in columns.keys() & {*ROLES} - {"page"}:
        column = values[columns[role]]
        if columns[role] == columns.get("page"):
            continue
        if pc.any(missing := pc.is_in(column, pa.array(NULLS))).as_py():
            column = pc.if_else(missing, None, column)
        # Once one whole number is missing, pandas saves all the others as floats.
        if role not in ("time", "dwell") and _all_match(column, r"\d+\.0|\d(\.\d+)?[eE]\+\d+"):
            if not _all_match(column, r"\d+\.0"):
                raise InputError(
                    f'{path}, column "{columns[role]}", holds floats such as 1.2e+18, which have '
                    "lost digits. Save ids as text."
                )
            column = pc.utf8_slice_codeunits(column, 0, -2)
        values[columns[role]] = column
    return columns, pa.table(values)


def _all_match(column: pa.Array, pattern: str) -> bool:
    tried = (column.drop_null()[:8], column)  # a few are enough to rule it out
    return all(pc.all(pc.match_substring_regex(each, f"^({pattern})$")).as_py() for each in tried)
