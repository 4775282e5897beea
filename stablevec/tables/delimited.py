"""CSV files as chunks of text. Type inference would turn 007 into 7 and guess at dates."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from typing import TextIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from stablevec.compute.arrays import has_byte
from stablevec.errors import InputError
from stablevec.filesystem import Location
from stablevec.tables.chunks import Chunk, in_chunks
from stablevec.tables.columns import Selection, Wanted, fold, select
from stablevec.tables.files import open_text, partitions_of

TITLE_LINES = 50
BLOCK = 1 << 22  # characters that are read at once, and the most that a row may have
END = "stablevec end of file"


def read_csv(path: Location, wanted: Wanted) -> Iterator[Chunk]:
    with open_text(path, wanted.encoding, newline="") as text:
        lines = [line.removeprefix("\ufeff") for line in islice(text, TITLE_LINES)]
        if not any(line.strip() for line in lines):
            raise InputError(f"{path} is empty.")
        passed, separator, names = _header(lines, wanted)
        selection = select(wanted, str(path), names, partitions_of(path))
        rest = _Rest("".join(lines[passed:]), text, last_row=separator * len(names) + END)
        tables = _parse(rest, separator, names, str(path), passed)
        yield from in_chunks(selection, map(partial(_needed, selection, separator), tables))


def read_lines(path: Location, wanted: Wanted) -> Iterator[Chunk]:
    """A document a line, unless the first line is a header with the column that was asked for."""
    columns = wanted.columns.items()
    ((role, column),) = [(role, each) for role, each in columns if each.kind == "text"]
    with open_text(path, wanted.encoding) as text:
        first = text.readline()
        fields = map(fold, re.split('[,;\t|"]', first))
        if len(column.names) == 1 and fold(column.names[0]) in fields:
            yield from read_csv(path, wanted)
            return
        dated = {role: each for role, each in columns if each.kind == "time" and each.required}
        wanted = replace(wanted, columns={role: replace(column, names=("text",))} | dated)
        blocks = chain([[first]], iter(lambda: text.readlines(BLOCK), []))
        tables = (pa.table({"text": lines}) for lines in blocks)
        yield from in_chunks(select(wanted, str(path), ["text"]), tables)


def _header(lines: list[str], wanted: Wanted) -> tuple[int, str, list[str]]:
    """How many lines come before the rows, the separator, and the columns' names.

    The header is the first line with all the wanted names, else the one with the most.
    """
    splits = []
    for number, line in enumerate(lines, 1):
        for separator in ",;\t|":
            fields = next(csv.reader([line[:100_000]], delimiter=separator), [])
            splits.append((wanted.matches(fields), number, separator, fields))
        if any(matches == len(wanted.required) for matches, *_ in splits[-4:]):
            break
    else:
        for _, number, separator, fields in splits:
            if wanted.is_row and wanted.is_row(fields):
                return number - 1, separator, [column.names[0] for column in wanted.required]
    return max(splits, key=lambda split: (split[0], len(split[3])))[1:]


@dataclass
class _Rest:
    """What follows the header, as the file of UTF-8 that Arrow reads from.

    Arrow lets a file end inside quotes. A `last_row` of our own shows whether it did.
    """

    start: str  # what was read with the header
    text: TextIO
    last_row: str
    ended = closed = False

    def read(self, _: int) -> bytes:
        if self.ended:
            return b""
        # Arrow would lose the \n of a quoted \r\n that is cut in two, so a block ends with a line.
        block, start, self.start = self.text.read(BLOCK) + self.text.readline(), self.start, ""
        self.ended = len(block) < BLOCK
        return (start + block + f"\n{self.last_row}\n" * self.ended).encode()


def _parse(
    rest: _Rest, separator: str, names: list[str], source: str, passed: int
) -> Iterator[pa.Table]:
    last, uneven = rest.last_row, list[pyarrow.csv.InvalidRow]()

    def on_uneven(row: pyarrow.csv.InvalidRow) -> str:
        if not row.text.strip(f' \t"{separator}'):
            return "skip"
        uneven.append(row)
        return "skip" if row.text == last else "error"

    try:
        for batch in pyarrow.csv.open_csv(
            rest,
            pyarrow.csv.ReadOptions(column_names=names, block_size=1 << 30, use_threads=False),
            pyarrow.csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, invalid_row_handler=on_uneven
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), check_utf8=False
            ),
        ):
            yield pa.Table.from_batches([batch])
    except pa.ArrowInvalid:
        if uneven and END not in (row := uneven[0]).text:
            raise InputError(
                f"{source} has {row.actual_columns} fields in row {passed + row.number:,}, and "
                f"{len(names)} in its header: {row.text[:60]}"
            ) from None
    if [row.text for row in uneven] != [last]:
        raise _unclosed(source)


def _needed(selection: Selection, separator: str, rows: pa.Table) -> pa.Table:
    _check_quotes(selection, separator, rows)
    values = {name: rows[name] for name in selection.needed}
    # Padding around the names shows that padding around the values is layout too.
    if any(name != name.strip() for name in rows.column_names):
        values = {name: pc.utf8_trim_whitespace(column) for name, column in values.items()}
    return pa.table(values)


def _check_quotes(selection: Selection, separator: str, rows: pa.Table) -> None:
    """Between two stray quotes, the parser takes whole rows for part of one value."""
    kinds: dict[str, str] = {
        selection.wanted.kind(role): name for role, name in selection.columns.items()
    }
    numeric = [kinds[kind] for kind in ("time", "id") if kinds.get(kind) in rows.column_names]
    prose, field = selection.wanted.prose, f"[^{separator}\n]*"
    if prose and (not numeric or rows.num_columns < 4):
        return  # a paragraph may look like a short row
    number = r"[-+/:.\d TZ]*\d\d[-+/:.\d TZ]*" if prose else rf"{field}\d{field}"
    fields = [number if name in numeric[:1] else field for name in rows.column_names]
    whole_row = "\n" + re.escape(separator).join(fields) + "(\n|$)"
    for column in (each.chunk(0) for each in rows.columns):
        if has_byte(column, b"\n") and pc.any(pc.match_substring_regex(column, whole_row)).as_py():
            raise _unclosed(selection.source)


def _unclosed(source: str) -> InputError:
    return InputError(f"{source} has a quote that is not closed.")
