"""CSV files as chunks. Every column is read as text, since guessing types turns 007 into 7."""

import csv
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import NamedTuple, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from stablevec.compute import parallel
from stablevec.compute.arrays import has_byte
from stablevec.errors import InputError
from stablevec.filesystem import Location
from stablevec.tables.chunks import Chunk, in_chunks
from stablevec.tables.columns import Selection, Wanted, fold, select
from stablevec.tables.files import open_text, partitions_of
from stablevec.tables.quotes import standard_quotes

BOM, NO_BREAK_SPACE = "\ufeff", "\u00a0"
TITLE_LINES = 50  # the header must be among a file's first lines
BLOCK = 1 << 22  # characters that are read at once
LONGEST_VALUE = 1 << 24  # characters between two quotes
SEPARATORS = (",", ";", "\t", "|", "::")
# A field that no header has: a date, or a count of seconds or finer.
TIME = re.compile(r"\s*(\d{9,19}(\.\d+)?|\d+[-/.]\d+[-/.]\d+([ T]\d+:\d.*)?)\s*")


class _Header(NamedTuple):
    above: list[str]  # the lines before the first row: any titles, and the header itself
    separator: str
    names: list[str]

    @property
    def delimiter(self) -> str:
        """The one character that Arrow is given for the separator."""
        return self.separator if len(self.separator) == 1 else "\x1f"


def read_csv(path: Location, wanted: Wanted) -> Iterator[Chunk]:
    with open_text(path, wanted.encoding, newline="") as text:
        lines = [line.removeprefix(BOM) for line in islice(text, TITLE_LINES)]
        if not any(line.strip() for line in lines):
            raise InputError(f"{path} is empty.")
        header = _header(lines, wanted, str(path))
        selection = select(wanted, str(path), header.names, partitions_of(path))
        blocks = _blocks("".join(lines[len(header.above) :]), text, header, str(path))
        tables = parallel.stream(partial(_parse, header, str(path)), blocks, ahead=1)
        yield from in_chunks(selection, map(partial(_needed, selection, header), tables))


def read_lines(path: Location, wanted: Wanted) -> Iterator[Chunk]:
    """Read each line as a document. If the first line names the text column, read CSV instead."""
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


def _header(lines: list[str], wanted: Wanted, source: str) -> _Header:
    """Find the header: the first line that names all required columns, or else the most.

    A file without such a line takes its names from `wanted.header`, if that is given.
    """
    splits = []
    for number, line in enumerate(lines, 1):
        splits += [_Header(lines[:number], each, _fields(line, each)) for each in SEPARATORS]
        if any(
            wanted.matches(names) == len(wanted.required)
            for *_, names in splits[-len(SEPARATORS) :]
        ):
            break
    best = max(splits, key=lambda split: (wanted.matches(split.names), len(split.names)))
    times = {name for name in best.names if TIME.fullmatch(name)}
    # A header may have dates as names, but a wanted column is never named like a date.
    is_data = bool(times) and (not wanted.matches(best.names) or wanted.matches([*times]) > 0)
    if wanted.matches(best.names) == len(wanted.required) and not is_data:
        return best
    for above, separator, fields in splits:
        if len(fields) == len(wanted.header) and (not wanted.is_row or wanted.is_row(fields)):
            return _Header(above[:-1], separator, list(wanted.header))
    if is_data:  # the usual message would list its fields, which may be personal data
        raise InputError(
            f"{source} has no header. Name its {len(best.names)} columns with `columns`, in their "
            "order, as in client_id,page,timestamp."
        )
    return best


def _fields(line: str, separator: str) -> list[str]:
    if len(separator) > 1:
        return line.rstrip("\r\n").split(separator)
    return next(csv.reader([line[:100_000]], delimiter=separator), [])


def _blocks(start: str, text: TextIO, header: _Header, source: str) -> Iterator[tuple[int, bytes]]:
    """Cut `start` and the rest of `text` into UTF-8 blocks of whole rows, with line numbers."""
    line = len(header.above) + 1
    while (more := text.read(BLOCK) + text.readline()) or start:
        block = (start + more).replace(header.separator, header.delimiter)
        content, start = standard_quotes(block, header.delimiter)
        yield line, content
        line += int(np.count_nonzero(np.frombuffer(content, np.uint8) == ord("\n")))
        if start and (not more or len(start) > LONGEST_VALUE):
            raise InputError(f"{source} has a quote that is not closed, in line {line:,}.")


def _parse(header: _Header, source: str, block: tuple[int, bytes]) -> pa.Table:
    """Parse one block. Arrow's streaming reader is avoided: after an error it can hang the exit."""
    uneven: list[pyarrow.csv.InvalidRow] = []

    def on_uneven(row: pyarrow.csv.InvalidRow) -> str:
        blank = not row.text.strip(f' \t"{header.delimiter}')
        if blank or row.text.removeprefix(BOM).strip() in map(str.strip, header.above):
            return "skip"
        uneven.append(row)
        return "error"

    (line, content), names = block, header.names
    try:
        return pyarrow.csv.read_csv(
            pa.BufferReader(content or b"\n"),
            pyarrow.csv.ReadOptions(
                column_names=names, block_size=len(content) + 1, use_threads=False
            ),
            pyarrow.csv.ParseOptions(
                delimiter=header.delimiter, newlines_in_values=True, invalid_row_handler=on_uneven
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), check_utf8=False
            ),
        )
    except pa.ArrowInvalid:
        for row in uneven:
            raise InputError(
                f"{source} has {row.actual_columns} fields in row {line + row.number - 1:,}, and "
                f"{len(names)} in its header."
            ) from None
        raise


def _needed(selection: Selection, header: _Header, rows: pa.Table) -> pa.Table:
    """The needed columns of the rows, without repeated headers and stray spaces."""
    _check_quotes(selection, header.separator, rows)
    rows, wanted = _without_headers(rows), selection.wanted
    values = {name: rows[name] for name in selection.needed}
    if not wanted.exact_spaces:
        # Times and documents nearly always hold spaces, and their own readers deal with them.
        spaced = {
            n for role, n in selection.columns.items() if wanted.kind(role) in ("time", "text")
        }
        values |= {name: _trimmed(values[name]) for name in values.keys() - spaced}
    # Padding around the names shows that padding around the values is layout too.
    if any(name != name.strip() for name in rows.column_names):
        values = {name: pc.utf8_trim_whitespace(column) for name, column in values.items()}
    return pa.table(values)


def _without_headers(rows: pa.Table) -> pa.Table:
    """Exports that were joined end to end repeat the header, each perhaps after a BOM."""
    first, *others = rows.column_names
    repeats = pa.scalar(True)
    for name, column in zip(others, rows.columns[1:], strict=True):
        if not pc.any(repeats := pc.and_(repeats, pc.equal(column, name))).as_py():
            return rows
    spellings = pa.array([first, BOM + first, f'{BOM}"{first}"'])
    return rows.filter(pc.invert(pc.and_(repeats, pc.is_in(rows[0], spellings))))


def _trimmed(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """With plain spaces in place of no-break ones, and no spaces or tabs at either end."""

    def has(byte: bytes) -> bool:
        return any(has_byte(chunk, byte) for chunk in text.chunks)

    if has(NO_BREAK_SPACE.encode()[-1:]):
        text = pc.replace_substring(text, NO_BREAK_SPACE, " ")
    return pc.ascii_trim(text, " \t") if has(b" ") or has(b"\t") else text


def _check_quotes(selection: Selection, separator: str, rows: pa.Table) -> None:
    """Refuse a value that holds a whole row: two stray quotes have hidden the rows between them."""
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
    for column in (chunk for each in rows.columns for chunk in each.chunks):
        if has_byte(column, b"\n") and pc.any(pc.match_substring_regex(column, whole_row)).as_py():
            raise InputError(
                f"{selection.source} has a quote that is not closed, which hides rows."
            )
