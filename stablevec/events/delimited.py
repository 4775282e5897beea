"""CSV files as tables of text. Type inference would turn 007 into 7 and guess at dates."""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from typing import cast

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from stablevec.compute import parallel
from stablevec.errors import InputError
from stablevec.events.columns import Columns, fold
from stablevec.events.files import open_text
from stablevec.events.text import MOST_TEXT, Locate, Mender, Part, blocks_of, line_start, strings_of
from stablevec.filesystem import Location

TITLE_LINES = 50
ODD_QUOTES = rb'"(?<!"")(?:"")*(?!")'


class _RaggedError(Exception):
    """Holds a row, numbered within its block, that has more or fewer fields than the header."""


def read_lines(path: Location, wanted: Columns, locate: Locate) -> Iterator[Part]:
    """A document a line, unless the first is a header with the column that was asked for."""
    dated = {role: names for role, names in wanted.required.items() if role == "time"}
    with open_text(path, wanted.encoding) as text:
        lines, names = text.readlines(MOST_TEXT), wanted.required["text"]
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
            lines = text.readlines(MOST_TEXT)


def read_csv(path: Location, wanted: Columns, locate: Locate) -> Iterator[Part]:
    with open_text(path, wanted.encoding, newline="") as text:
        lines = list(islice(text, TITLE_LINES))
    if not any(line.strip() for line in lines):
        raise InputError(f"{path} is empty.")
    if wanted.encoding != "utf-8":  # not every codec drops it
        lines[0] = lines[0].removeprefix("\ufeff")
    passed, separator, names = _header(lines, wanted)
    selection = locate(names)
    needed = [name for name in selection.needed if name in names]
    if twice := [name for name in needed if names.count(name) > 1]:
        raise InputError(f'{path} has more than one column named "{twice[0]}". Rename one.')
    # Padding around the names shows that padding around the values is layout too.
    padded = any(name != name.strip() for name in names)
    telling = (selection.columns.get(role) for role in ("time", "score", "client"))
    numeric = next((names.index(name) for name in telling if name in names), None)

    def row_start(content: bytes, before: int) -> int:
        start = line_start(content, before)
        while (quote := _open_quote(content, start, separator)) is not None:
            if before - quote > MOST_TEXT:
                raise _unclosed(path, content[quote + 1 :])
            start = line_start(content, quote)
        return start

    def parse(block: memoryview) -> tuple[int, dict[str, pa.Array]]:
        content = cast(bytes, block.obj)
        if (quote := _open_quote(content, len(block), separator)) is not None:
            raise _unclosed(path, content[quote + 1 :])
        rows = _parse(block, separator, names)
        _check_quotes(path, rows, separator, numeric, "text" in selection.roles)
        values = {name: rows[name] for name in needed}
        if padded:
            values = {name: pc.utf8_trim_whitespace(column) for name, column in values.items()}
        return len(rows), values

    blocks = blocks_of(path, wanted.encoding, len("".join(lines[:passed]).encode()), row_start)
    mend = Mender(path)
    try:
        for count, values in parallel.stream(parse, filter(len, blocks), ahead=1):
            yield mend(selection, values)
            passed += count
    except _RaggedError as error:
        (row,) = error.args
        raise InputError(
            f"{path} has {row.actual_columns} fields in row {passed + row.number:,}, and "
            f"{len(names)} in its header: {row.text[:60]}"
        ) from None


def _open_quote(content: bytes, end: int, separator: str) -> int | None:
    """Where the quoted value starts that is still open at `end`, if one is.

    An odd run of quotes in mid-field ends a value or is plain text, so none is open after it. At
    the start of a field, such a run opens one or closes one.
    """
    end = content.rfind(b'"', 0, end) + 1
    settled = re.compile(b'(?s).*[^%s\\r\\n"]%s' % (separator.encode(), ODD_QUOTES))
    known = settled.match(content, 0, end)
    later = [*re.compile(ODD_QUOTES).finditer(content, known.end() if known else 0, end)]
    return later[-1].start() if len(later) % 2 else None


def _parse(block: memoryview, separator: str, names: list[str]) -> pa.Table:
    def note(row: pyarrow.csv.InvalidRow) -> str:
        if not row.text.strip(f' \t"{separator}'):
            return "skip"
        ragged.append(row)
        return "error"

    ragged: list[pyarrow.csv.InvalidRow] = []
    strings_of(block)  # first, since Arrow cannot pass `note` a row that is not UTF-8
    try:
        return pyarrow.csv.read_csv(
            pa.BufferReader(block),
            pyarrow.csv.ReadOptions(
                column_names=names, block_size=len(block) + 1, use_threads=False
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, invalid_row_handler=note
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), check_utf8=False
            ),
        )
    except pa.ArrowInvalid:
        if ragged:
            raise _RaggedError(ragged[0]) from None
        raise


def _header(lines: list[str], wanted: Columns) -> tuple[int, str, list[str]]:
    """How many lines come before the rows, the separator, and the columns' names.

    The header is the first line with all the wanted names, else the one with the most.
    """
    splits = []
    for number, line in enumerate(lines, 1):
        here = [
            (number, each, next(csv.reader([line[:100_000]], delimiter=each), []))
            for each in ",;\t|"
        ]
        splits += here
        if any(wanted.matches(fields) == len(wanted.required) for _, _, fields in here):
            break

    def rank(split: tuple[int, str, list[str]]) -> tuple[int, int]:
        return wanted.matches(split[2]), len(split[2])

    best = max(splits, key=rank)
    if "score" in wanted.required and wanted.matches(best[2]) < 3:
        # Published word pairs often have no header: two words and a number, after any comments.
        for number, separator, fields in splits:
            if len(fields) == 3 and re.fullmatch(r"\s*-?[\d.,]+([eE][-+]?\d+)?\s*", fields[2]):
                return number - 1, separator, list(wanted.required)
    return best


def _check_quotes(
    path: Location, rows: pa.Table, separator: str, numeric: int | None, prose: bool
) -> None:
    """After a stray quote, the parser takes the following rows for part of one value."""
    if prose and (numeric is None or rows.num_columns < 4):
        return  # a paragraph may look like a short row
    fields = [f"[^{separator}\n]*"] * rows.num_columns
    if numeric is not None:
        fields[numeric] = (
            r"[-+/:.\d TZ]*\d\d[-+/:.\d TZ]*" if prose else r"\d".join([fields[0]] * 2)
        )
    whole_row = "\n" + re.escape(separator).join(fields) + "(\n|$)"
    for column in (chunk for each in rows.columns for chunk in each.chunks):
        if b"\n" in bytes(column.buffers()[2] or b""):
            for value in column.filter(pc.match_substring_regex(column, whole_row))[:1]:
                raise _unclosed(path, value.as_py().encode())


def _unclosed(path: Location, value: bytes) -> InputError:
    start = "".join(value[:60].decode(errors="ignore").splitlines()[:1])
    return InputError(f"{path} has a quote that is not closed, before: {start}")
