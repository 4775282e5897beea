"""CSV, JSON and plain lines as tables of text.

Type inference would turn 007 into 7 and guess at dates.
"""

import csv
import re
from collections.abc import Callable, Iterator
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from stablevec.errors import InputError
from stablevec.events.columns import ROLES, Columns, Selection, fold
from stablevec.events.files import open_bytes, open_text
from stablevec.places import Place

CHUNK_BYTES = 16 << 20
TITLE_LINES = 50
NULLS = ("", "\\N", "NULL", "null", "NA", "N/A", "#N/A", "n/a", "NaN", "nan", "NaT", "None")

Part = tuple[Selection, pa.Table]
Locate = Callable[[list[str]], Selection]  # given the file's column names


def read_lines(path: Place, wanted: Columns, locate: Locate) -> Iterator[Part]:
    with open_text(path, wanted.encoding) as text:
        while lines := text.readlines(CHUNK_BYTES):
            yield Selection({"text": "line"}), pa.table({"line": lines})


def read_csv(path: Place, wanted: Columns, locate: Locate) -> Iterator[Part]:
    with open_text(path, wanted.encoding) as text:
        lines = list(islice(text, TITLE_LINES))
    if not any(line.strip() for line in lines):
        raise InputError(f"{path} is empty.")
    skipped, separator, names = _header(lines, wanted)
    selection = locate(names)
    needed = [name for name in selection.needed if name in names]
    if twice := [name for name in needed if names.count(name) > 1]:
        raise InputError(f'{path} has more than one column named "{twice[0]}". Rename one.')
    if len(lines) == skipped:
        return

    def ragged(row: pyarrow.csv.InvalidRow) -> str:
        return "error" if row.text.strip(f' \t"{separator}') else "skip"

    batches = pyarrow.csv.open_csv(
        open_bytes(path),
        pyarrow.csv.ReadOptions(
            skip_rows=skipped,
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
    telling = (selection.columns.get(role) for role in ("time", "score", "client"))
    numeric = next((names.index(name) for name in telling if name in names), None)
    for batch in batches:
        _check_quotes(path, batch, separator, numeric, "text" in selection.roles)
        values = {name: batch[name] for name in needed}
        if padded:
            values = {name: pc.utf8_trim_whitespace(column) for name, column in values.items()}
        yield _part(path, selection, values)


def _header(lines: list[str], wanted: Columns) -> tuple[int, str, list[str]]:
    """How many lines come before the rows, the separator, and the columns' names.

    The header is the first line that gives the most wanted names, then the most fields.
    """
    clues = wanted.clues()
    splits = [
        (number + 1, separator, next(csv.reader([line[:100_000]], delimiter=separator), []))
        for number, line in enumerate(lines)
        for separator in ",;\t|"
    ]
    best = max(splits, key=lambda split: (len(clues & set(map(fold, split[2]))), len(split[2])))
    if "score" in wanted.required and len(clues & set(map(fold, best[2]))) < 3:
        # Published word pairs often have no header: two words and a number, after any comments.
        for number, separator, fields in splits:
            if len(fields) == 3 and re.fullmatch(r"\s*-?[\d.,]+\s*", fields[2]):
                return number - 1, separator, list(wanted.required)
    return best


def _check_quotes(
    path: Place, batch: pa.RecordBatch, separator: str, numeric: int | None, prose: bool
) -> None:
    """After a stray quote, the parser takes the following rows for part of one value."""
    if prose and (numeric is None or batch.num_columns < 4):
        return  # a paragraph may look like a short row
    fields = [f"[^{separator}\n]*"] * batch.num_columns
    if numeric is not None:
        fields[numeric] = r"[^\pL\n]*\d\d[^\pL\n]*" if prose else r"\d".join([fields[0]] * 2)
    whole_row = "\n" + re.escape(separator).join(fields) + "(\n|$)"
    for column in batch.columns:
        if b"\n" in bytes(column.buffers()[2] or b""):
            for value in column.filter(pc.match_substring_regex(column, whole_row))[:1]:
                start = value.as_py().splitlines()[0][:60]
                raise InputError(f"{path} has a quote that is not closed, before: {start}")


def read_json(path: Place, wanted: Columns, locate: Locate) -> Iterator[Part]:
    """DuckDB parses it: Arrow would refuse a key that is a number here and a string there."""
    import duckdb

    from stablevec.events.formulas import sandbox

    def field(name: str, nested: bool) -> pa.Array:
        pointer = "/" + name.replace("~", "~0").replace("/", "~1")
        query, given = "select line ->> $1 from lines", [pointer]
        if nested:
            shape = "select json_group_structure(line -> $1) from lines"
            ((shape,),) = database.execute(shape, given).fetchall()
            if shape[0] in "[{":
                shape = re.sub('"(NULL|JSON)"(?!:)', '"VARCHAR"', shape)
                query, given = "select from_json(line -> $1, $2) from lines", [pointer, shape]
        return database.execute(query, given).to_arrow_table().column(0).combine_chunks()

    keys: set[str] = set()
    with open_text(path, wanted.encoding) as text, sandbox() as database:
        while lines := text.readlines(CHUNK_BYTES):
            if not (lines := [line for line in lines if not line.isspace()]):
                continue
            try:
                objects = pa.table({"line": lines})
                if lines[0].lstrip().startswith("["):  # one array, as BigQuery's console saves
                    whole = "select unnest(from_json($1, '[\"JSON\"]'))::varchar as line"
                    objects = database.execute(whole, ["".join(lines) + text.read()])
                    objects = objects.to_arrow_table()
                database.register("lines", objects)
                found = database.sql("select distinct unnest(json_keys(line)) from lines")
                keys |= {key for (key,) in found.fetchall()}
                selection = locate(sorted(keys))
                names = [name for name in selection.needed if name in keys]
                values = {n: field(n, n not in selection.columns.values()) for n in names}
            except duckdb.Error as error:
                cause = str(error).partition("\n")[0].removeprefix("Invalid Input Error: ")
                raise InputError(f"{path} is not one JSON object a line: {cause}") from None
            yield _part(path, selection, values)


def _part(path: Place, selection: Selection, values: dict[str, pa.Array]) -> Part:
    """Undo what exports do to ids and times. Page names are kept exactly."""
    for role, name in selection.columns.items():
        if (
            role not in (*ROLES, "text")
            or name == selection.columns.get("page")
            or name not in values
        ):
            continue
        column = values[name]
        if pc.any(missing := pc.is_in(column, pa.array(NULLS))).as_py():
            column = pc.if_else(missing, None, column)
        # Once one whole number is missing, pandas saves all the others as floats.
        if role in ("client", "session", "order") and _all_match(
            column, r"\d+\.0|\d(\.\d+)?[eE]\+\d+"
        ):
            if not _all_match(column, r"\d+\.0"):
                raise InputError(
                    f'{path}, column "{name}", holds floats such as 1.2e+18, which have '
                    "lost digits. Save ids as text."
                )
            column = pc.utf8_slice_codeunits(column, 0, -2)
        values[name] = column
    return selection, pa.table(values)


def _all_match(column: pa.Array, pattern: str) -> bool:
    tried = (column.drop_null()[:8], column)  # a few are enough to rule it out
    return all(pc.all(pc.match_substring_regex(each, f"^({pattern})$")).as_py() for each in tried)
