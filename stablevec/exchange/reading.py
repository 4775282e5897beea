"""A file of named vectors, whichever tool saved it."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stablevec import limits
from stablevec.errors import InputError
from stablevec.exchange.word2vec import FEWER, KEYS, read_word2vec
from stablevec.filesystem import Location, locate
from stablevec.tables import FilePath
from stablevec.tables.columns import Column, Wanted
from stablevec.tables.files import blamed_on, format_of, plain_ending
from stablevec.tables.keys import check_length, is_text
from stablevec.tables.sources import chunks_of

VECTORS = ("embedding", "vector", "ada_embedding")
LARGEST = 1e15  # the largest value allowed, so that a vector's squares add up in float32


@dataclass(frozen=True)
class Outside:
    """Another tool's vectors, one row for each page, and what the lineage records of them."""

    pages: pa.StringArray
    vectors: np.ndarray
    fingerprint: str
    inputs: pa.Table


def read_vectors(source: FilePath, encoding: str = "utf-8") -> Outside:
    """Read a file of vectors, a folder of Parquet files, or a saved Spark ML model."""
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
        else:
            parts = list(read_word2vec(path, encoding))
    parts = [part for part in parts if len(part[0])]
    if len({vectors.shape[1] for _, vectors in parts}) != 1:
        raise InputError(f"{path} holds no vectors, or vectors of several lengths.")
    pages, vectors = pa.concat_arrays([p for p, _ in parts]), np.vstack([v for _, v in parts])
    return outside(str(path), sum(each.size for each in files.values()), pages, vectors)


def outside(source: str, size: int, pages: pa.StringArray, vectors: np.ndarray) -> Outside:
    """Check and fingerprint vectors that came from `source`, which has `size` bytes."""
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
    if (sizes := np.maximum(vectors.max(1), -vectors.min(1))).max() > LARGEST:
        raise InputError(
            f'{path} has a value over {LARGEST:g}, for "{pages[sizes.argmax()]}". Its model has '
            "probably diverged."
        )


def _table(path: Location, encoding: str) -> Iterator[tuple[pa.StringArray, np.ndarray]]:
    """Read a column of keys and a column of vectors, which are lists or text such as [0.1, 0.2]."""
    columns = {"key": Column(KEYS, "name"), "vector": Column(VECTORS, "raw")}
    for chunk in chunks_of(path, Wanted(columns, encoding=encoding, exact_spaces=True)):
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
