"""A file of named vectors, whichever tool saved it."""

import hashlib
import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from statistics import multimode

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stablevec import limits
from stablevec.errors import InputError
from stablevec.filesystem import Location, locate
from stablevec.tables import FilePath
from stablevec.tables.columns import Column, Wanted
from stablevec.tables.files import blamed_on, format_of, open_bytes, open_text, plain_ending
from stablevec.tables.keys import check_length, is_text
from stablevec.tables.sources import chunks_of

KEYS = ("page", "word", "key", "token", "item", "text", "id")
VECTORS = ("embedding", "vector", "ada_embedding")
FEWER = "Import only the most frequent."
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|[-+]?(nan|inf)", re.IGNORECASE)


@dataclass(frozen=True)
class Outside:
    pages: pa.StringArray
    vectors: np.ndarray
    fingerprint: str
    inputs: pa.Table


def read_vectors(source: FilePath, encoding: str = "utf-8") -> Outside:
    path = locate(source)
    files = {path: status} if (status := path.status()) else {}
    for folder in (path / "data", path):  # Spark ML keeps a model's vectors under data/
        inside = {} if files else folder.walk()
        files |= {
            f: s for f, s in inside.items() if f.parent == folder and f.name.endswith(".parquet")
        }
    if not files:
        raise InputError(f"There is no file {path}, nor a folder of Parquet files.")
    with blamed_on(str(path)):
        if not status or format_of(path) in ("parquet", "json") or plain_ending(path) == ".csv":
            parts = [part for file in sorted(files, key=str) for part in _table(file, encoding)]
        elif plain_ending(path) == ".bin":
            parts = [_binary(path, encoding)]
        else:
            parts = list(_text(path, encoding))
    parts = [part for part in parts if len(part[0])]
    if len({vectors.shape[1] for _, vectors in parts}) != 1:
        raise InputError(f"{path} holds no vectors, or vectors of several lengths.")
    pages, vectors = pa.concat_arrays([p for p, _ in parts]), np.vstack([v for _, v in parts])
    return outside(str(path), sum(each.size for each in files.values()), pages, vectors)


def outside(source: str, size: int, pages: pa.StringArray, vectors: np.ndarray) -> Outside:
    _check(source, pages, vectors)
    digest = hashlib.sha256(vectors.data)
    digest.update("\0".join(pages.to_pylist()).encode())
    fingerprint = digest.hexdigest()[:16]
    inputs = {"path": [source], "bytes": [size], "events": [0], "fingerprint": [fingerprint]}
    return Outside(pages, vectors, fingerprint, pa.table(inputs))


def _check(path: str, pages: pa.StringArray, vectors: np.ndarray) -> None:
    if not 2 <= vectors.shape[1] <= limits.DIM:
        raise InputError(f"{path} has vectors of length {vectors.shape[1]}, not 2 to {limits.DIM}.")
    limits.check_vocabulary(len(pages), vectors.shape[1], FEWER)
    check_length(pages, path)
    if pages.null_count or pc.any(pc.equal(pages, "")).as_py():
        raise InputError(f"{path} has a vector without a key.")
    if len(pages.unique()) < len(pages):
        page, count = Counter(pages.to_pylist()).most_common(1)[0]
        raise InputError(f'{path} has {count} vectors for "{page}".')
    if len(bad := np.flatnonzero(~np.isfinite(vectors).all(1))):
        raise InputError(f'{path} has a value that is not finite, for "{pages[bad[0]]}".')


def _table(path: Location, encoding: str) -> Iterator[tuple[pa.StringArray, np.ndarray]]:
    """A column of keys and one of vectors: lists, or text as an embedding service's gets saved."""
    columns = {"key": Column(KEYS, "name"), "vector": Column(VECTORS, "raw")}
    for chunk in chunks_of(path, Wanted(columns, encoding=encoding)):
        limits.check_vocabulary(chunk.first + chunk.rows, 1, FEWER)
        keys, lists = chunk.read().columns
        if is_text(lists.type):
            numbers = pc.utf8_trim(pc.replace_substring(lists, ",", " "), "[] \n")
            lists = pc.ascii_split_whitespace(numbers)
        elif pa.types.is_struct(lists.type):  # a Spark ML vector, as `getVectors()` gives
            lists = pc.struct_field(lists, "values")
        lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
        if (lengths != lengths[0]).any():
            raise InputError(f"{path} has vectors of lengths {lengths.min()} and {lengths.max()}.")
        values = lists.flatten().cast(pa.float32(), safe=False).to_numpy(zero_copy_only=False)
        yield keys.dictionary_decode(), values.reshape(len(keys), lengths[0])


def _binary(path: Location, encoding: str) -> tuple[pa.StringArray, np.ndarray]:
    """A line "count dim", then for each vector its key, a space and its floats."""
    with open_bytes(path) as file:
        content = file.read()
    header = re.match(rb"(\d+) (\d+)\r?\n", content)
    if not header:
        raise InputError(f"{path} does not start with a count and a dimension, as word2vec's do.")
    count, size, at = int(header[1]), 4 * int(header[2]), header.end()
    limits.check_vocabulary(count, size // 4, FEWER)
    pages, floats = [], io.BytesIO()
    while (space := content.find(b" ", at)) >= 0 and space + size < len(content):
        pages.append(content[at:space].lstrip(b"\n").decode(encoding))
        at = space + 1 + size
        floats.write(content[space + 1 : at])
    if len(pages) != count or content[at:].strip():
        raise InputError(
            f"{path} should hold {count:,} vectors, but is cut short or has a key with a space."
        )
    return pa.array(pages, pa.string()), np.frombuffer(floats.getbuffer(), "<f4").reshape(
        count, size // 4
    )


def _text(path: Location, encoding: str) -> Iterator[tuple[pa.StringArray, np.ndarray]]:
    """A key and its numbers on each line; word2vec puts "count dim" first, and GloVe does not.

    Lines are split from the right, so a key may have spaces.
    """
    with open_text(path, encoding) as file:
        lines: Iterator[str] = (line.rstrip() for line in file if not line.isspace())
        first, count, dim, total = list(islice(lines, 1000)), None, 0, 0
        if first and (header := re.fullmatch(r"(\d+) (\d+)", first[0])):
            count, dim, first = int(header[1]), int(header[2]), first[1:]
        elif first and _names_columns(first[0]):
            first = first[1:]
        usual = min(multimode(map(_trailing_numbers, first)), default=0)
        dim = usual if count is None else dim
        if first and usual > dim:
            raise InputError(f"{path} should have {dim} numbers a line, but has {usual}.")
        limits.check_vocabulary(count or 0, dim, FEWER)
        lines = chain(first, lines)
        while block := list(islice(lines, (1 << 22) // max(dim, 1) + 1)):
            fields = pc.ascii_split_whitespace(block, max_splits=dim, reverse=True)
            whole = pc.list_value_length(fields).to_numpy() == dim + 1
            if not whole.all() or dim < 2:
                line = block[np.argmin(whole)][:60]
                raise InputError(f"{path} has a line that is not a key and its numbers: {line}")
            numbers = pc.list_slice(fields, 1).flatten().cast(pa.float32()).to_numpy()
            total += len(block)
            yield pc.list_element(fields, 0), numbers.reshape(-1, dim)
    if count not in (None, total):
        raise InputError(f"{path} should hold {count:,} vectors, but has {total:,}.")


def _names_columns(line: str) -> bool:
    """As pandas writes them: the key's name or none, then words or the columns' own numbers."""
    key, *names = re.split(r"\s+", line)
    counted = ([*map(str, range(start, start + len(names)))] for start in (0, 1))
    return key.lower() in ("", *KEYS) and (
        names in counted or not any(map(NUMBER.fullmatch, names))
    )


def _trailing_numbers(line: str) -> int:
    fields = line.split()[:0:-1]
    return next((at for at, field in enumerate(fields) if not NUMBER.fullmatch(field)), len(fields))
