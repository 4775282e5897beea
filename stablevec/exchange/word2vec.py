"""The text and binary files of word2vec and GloVe. Their content tells which, not their ending."""

import codecs
import io
import re
from collections.abc import Iterator
from itertools import chain, islice
from statistics import multimode

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stablevec import limits
from stablevec.errors import InputError
from stablevec.filesystem import Location
from stablevec.tables.files import open_bytes, open_text

KEYS = ("page", "word", "key", "token", "item", "text", "id")
FEWER = "Import only the most frequent."
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|[-+]?(nan|inf)", re.IGNORECASE)
HEADER = re.compile(rb"(\d+) (\d+) ?\r?\n")
CUT_FROM = 48  # a longer key may have been cut: word2vec's tools keep 49 or 98 bytes
OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive. Unpack it",
    b"\x1f\x8b": "compressed. Let its name end in .gz",
    b"PAR1": "a Parquet file. Let its name end in .parquet",
    b"\x93NUMPY": "a NumPy array, which has no keys. Save it in word2vec's format",
    b"\x80": "a Python pickle, which is never run. Save it in word2vec's format",
    b"\xba\x16\x4f\x2f": "a fastText model. Give its .vec file",
    b"\x89HDF": "an HDF5 file. Save it in word2vec's format",
}

Vectors = tuple[pa.StringArray, np.ndarray]


def read_word2vec(path: Location, encoding: str) -> Iterator[Vectors]:
    """The file's keys and vectors, some at a time."""
    with open_bytes(path) as file:
        start = file.read(1 << 16)
    for magic, advice in OTHER_FORMATS.items():
        if start.startswith(magic):
            raise InputError(f"{path} is {advice}.")
    # The file is text if it has no control bytes and its second line has numbers in a row.
    lines = start.split(b"\n")[1:-1] or [start.partition(b"\n")[2]]
    textual = not re.search(rb"[\x00-\x08]", start) and re.search(
        rb"[ \t][-+.\d]\S*[ \t]+[-+.\d]", lines[0]
    )
    if HEADER.match(start) and not textual:
        return iter([_binary(path, encoding)])
    return _text(path, encoding)


def _binary(path: Location, encoding: str) -> Vectors:
    """A line "count dim", then for each vector its key, a space and its floats."""
    with open_bytes(path) as file:
        header = HEADER.match(content := file.read())
    assert header
    count, dim, at = int(header[1]), int(header[2]), header.end()
    limits.check_vocabulary(count, dim, FEWER)
    pages, floats = [], io.BytesIO()
    while (space := content.find(b" ", at)) >= 0 and space + 4 * dim < len(content):
        pages.append(content[at:space].lstrip(b"\n"))
        at = space + 1 + 4 * dim
        floats.write(content[space + 1 : at])
    if len(pages) != count or content[at:].strip():
        raise InputError(
            f"{path} should hold {count:,} vectors, but is cut short or has a key with a space."
        )
    # word2vec cuts a long key even inside a character, which an unfinished decoder leaves out.
    decoder = codecs.getincrementaldecoder(encoding)
    keys = [decoder().decode(key, final=len(key) < CUT_FROM) for key in pages]
    return pa.array(keys, pa.string()), np.frombuffer(floats.getbuffer(), "<f4").reshape(count, dim)


def _text(path: Location, encoding: str) -> Iterator[Vectors]:
    """A key and its numbers on each line; word2vec puts "count dim" first, and GloVe does not.

    Lines are split from the right, so a key may have spaces.
    """
    with open_text(path, encoding) as file:
        lines: Iterator[str] = (line.rstrip() for line in file if not line.isspace())
        first, count, total = list(islice(lines, 1000)), None, 0
        if first and (header := re.fullmatch(r"(\d+) (\d+)", first[0])):
            count, dim, first = int(header[1]), int(header[2]), first[1:]
            _check_dim(path, first, dim)
        else:
            first = first[1:] if first and _names_columns(first[0]) else first
            dim = min(multimode(map(_trailing_numbers, first)), default=0)
        if first and _lacks_keys(first, dim):
            raise InputError(f"{path} has numbers but no keys. Start each line with its page.")
        limits.check_vocabulary(count or 0, dim, FEWER)
        lines = chain(first, lines)
        while block := list(islice(lines, (1 << 22) // max(dim, 1) + 1)):
            fields = pc.ascii_split_whitespace(block, max_splits=dim, reverse=True)
            whole = pc.list_value_length(fields).to_numpy() == dim + 1
            if not whole.all() or dim < 2:
                number = total + np.argmin(whole) + 1
                raise InputError(
                    f"{path} has a line that is not a key and its numbers, for vector {number:,}."
                )
            numbers = pc.list_slice(fields, 1).flatten().cast(pa.float32()).to_numpy()
            total += len(block)
            yield pc.list_element(fields, 0), numbers.reshape(-1, dim)
    if count not in (None, total):
        raise InputError(f"{path} should hold {count:,} vectors, but has {total:,}.")


def _check_dim(path: Location, lines: list[str], dim: int) -> None:
    """Keys may end in a number, such as "article 7". If all seem to, the header may be wrong."""
    if (least := min(map(_trailing_numbers, lines), default=0)) > dim:
        ends = [line.split()[-dim - 1] for line in lines]
        if not all(map(str.isdigit, ends)) or not any("." in line.split()[-1] for line in lines):
            raise InputError(f"{path} should have {dim} numbers a line, but has {least}.")


def _lacks_keys(lines: list[str], dim: int) -> bool:
    """Whether the lines hold only numbers, and their first numbers cannot be ids."""
    rows = [line.split() for line in lines]
    if not all(NUMBER.fullmatch(row[0]) and len(row) <= dim + 1 for row in rows):
        return False
    return len(rows[0]) == dim or not all(row[0].isdigit() for row in rows)


def _names_columns(line: str) -> bool:
    """Whether the line is a header as pandas writes it, such as "word 0 1 2" or "word x y"."""
    key, *names = re.split(r"\s+", line)
    counted = ([*map(str, range(start, start + len(names)))] for start in (0, 1))
    return key.lower() in ("", *KEYS) and (
        names in counted or not any(map(NUMBER.fullmatch, names))
    )


def _trailing_numbers(line: str) -> int:
    fields = line.split()[:0:-1]
    return next((at for at, field in enumerate(fields) if not NUMBER.fullmatch(field)), len(fields))
