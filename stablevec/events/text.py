"""CSV, JSON and plain lines as tables of text.

Type inference would turn 007 into 7 and guess at dates.
"""

import csv
import io
import re
from collections.abc import Callable, Iterator
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from stablevec.errors import InputError
from stablevec.events.columns import ROLES, Columns, Selection, fold
from stablevec.events.files import open_bytes, open_text
from stablevec.events.keys import restore_ids, with_nulls
from stablevec.places import Place

CHUNK_BYTES = 16 << 20
TITLE_LINES = 50
END = "\x1fend"  # a last line that is added to each CSV file: a quote that stays open swallows it

Part = tuple[Selection, pa.Table]
Locate = Callable[[list[str]], Selection]  # given the file's column names


def read_lines(path: Place, wanted: Columns, locate: Locate) -> Iterator[Part]:
    """A document a line, unless the first is a header with the column that was asked for."""
    dated = {role: names for role, names in wanted.required.items() if role == "time"}
    with open_text(path, wanted.encoding) as text:
        lines, names = text.readlines(CHUNK_BYTES), wanted.required["text"]
        if (
            len(names) == 1
            and lines
            and fold(names[0]) in map(fold, re.split('[,;\t|"]', lines[0]))
        ):
            yield from read_csv(path, wanted, locate)
            return
        selection = Columns({"text": ("text",)} | dated, where=wanted.where).locate(
            ["text"], str(path)
        )
        while lines:
            yield selection, pa.table({"text": lines})
            lines = text.readlines(CHUNK_BYTES)


class _Ended(io.RawIOBase):
    def __init__(self, stream: pa.NativeFile) -> None:
        self._stream, self._end = stream, io.BytesIO(f"\n{END}".encode())

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        content = self._stream.read(size)
        return content if len(content) == size else content + self._end.read(size - len(content))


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
        return "error" if row.text.strip(f' \t"{separator}') not in ("", END) else "skip"

    batches = pyarrow.csv.open_csv(
        _Ended(pa.transcoding_input_stream(open_bytes(path), wanted.encoding, "utf-8")),
        pyarrow.csv.ReadOptions(
            skip_rows=skipped,
            column_names=names,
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
    for batch in filter(len, batches):
        if (last := batch.columns[-1][-1].as_py()).endswith(f"\n{END}"):
            raise InputError(
                f"{path} has a quote that is not closed, before: {last.splitlines()[0][:60]}"
            )
        batch = batch[:-1] if last == END else batch
        _check_quotes(path, batch, separator, numeric, "text" in selection.roles)
        values = {name: batch[name] for name in needed}
        if padded:
            values = {name: pc.utf8_trim_whitespace(column) for name, column in values.items()}
        yield _part(path, selection, values)


def _header(lines: list[str], wanted: Columns) -> tuple[int, str, list[str]]:
    """How many lines come before the rows, the separator, and the columns' names.

    The header is the first line with all the wanted names, else the one with the most.
    """
    splits = [
        (number + 1, separator, next(csv.reader([line[:100_000]], delimiter=separator), []))
        for number, line in enumerate(lines)
        for separator in ",;\t|"
    ]

    def rank(split: tuple[int, str, list[str]]) -> tuple[int, int, int]:
        found = wanted.matches(split[2])
        return found, -split[0] * (found == len(wanted.required)), len(split[2])

    best = max(splits, key=rank)
    if "score" in wanted.required and wanted.matches(best[2]) < 3:
        # Published word pairs often have no header: two words and a number, after any comments.
        for number, separator, fields in splits:
            if len(fields) == 3 and re.fullmatch(r"\s*-?[\d.,]+([eE][-+]?\d+)?\s*", fields[2]):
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
        fields[numeric] = (
            r"[-+/:.\d TZ]*\d\d[-+/:.\d TZ]*" if prose else r"\d".join([fields[0]] * 2)
        )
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
                stray = database.sql("from lines where not starts_with(ltrim(line), '{') limit 1")
                for (line,) in stray.fetchall():
                    raise InputError(f"{path} is not one JSON object a line: {line.strip()[:60]}")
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
        if role in (*ROLES, "text") and name in values and name != selection.columns.get("page"):
            values[name] = with_nulls(values[name])
            if role in ("client", "session", "order"):
                values[name] = restore_ids(values[name], f'{path}, column "{name}",')
    return selection, pa.table(values)
