"""The point-in-time join: find each label's row by key first, then read only those vectors."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from datetime import timedelta
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stablevec.compute import parallel
from stablevec.compute.arrays import filled
from stablevec.feast.views import StoredView
from stablevec.storage.in_effect import in_effect
from stablevec.storage.schemas import SCHEMAS, to_lists
from stablevec.storage.vectors import VectorFile
from stablevec.tables.keys import to_names


class _Search(NamedTuple):
    """The labels whose keys may be in one row group."""

    file: VectorFile
    group: int
    labels: np.ndarray


class _Match(NamedTuple):
    search: _Search  # with only the labels that were found
    rows: np.ndarray
    details: pa.Table


def look_up(
    stored: StoredView,
    keys: pa.Array,
    times: np.ndarray,
    features: list[str],
    ttl: timedelta | None,
    by_commit_time: bool,
) -> pa.Table:
    """A row of `features` for each label, null where its key had no vector at its time."""
    encoded = to_names(keys, "The join key")
    names, codes = encoded.dictionary, filled(encoded.indices, -1)
    by_name = pc.sort_indices(names).to_numpy()
    names, codes = names.take(by_name), np.append(np.argsort(by_name), -1)[codes]
    details = [name for name in features if name != "embedding"]

    def match(search: _Search) -> _Match:
        group = search.file.rows(search.group, [search.file.key, "checksum", *details])
        rows = pc.index_in(names.take(codes[search.labels]), group[search.file.key])
        found = search.labels[rows.is_valid().to_numpy(zero_copy_only=False)]
        rows = rows.drop_null()
        return _Match(search._replace(labels=found), rows.to_numpy(), group.take(rows))

    # Labels in key order, so that those of one row group are a slice.
    labels = np.argsort(codes, kind="stable")[np.count_nonzero(codes < 0) :]
    history = stored.history
    searches = (
        search
        for entry, asks in in_effect(history, stored.pooling, times[labels], ttl, by_commit_time)
        for search in _searches(VectorFile.of(history, entry), labels[asks], names, codes)
    )
    matches = [found for found in parallel.stream(match, searches) if len(found.rows)]

    found = np.concatenate([np.empty(0, np.int64), *(each.search.labels for each in matches)])
    position = np.full(len(times), -1)
    position[found] = np.arange(len(found))
    present, columns = position >= 0, {}
    schema = SCHEMAS["clients" if stored.pooling else "pages"]
    for name in details:
        chunks = [chunk for each in matches for chunk in each.details[name].chunks]
        values = pa.chunked_array(chunks, schema.field(name).type)
        columns[name] = values.take(pa.array(position, mask=~present))
    if "embedding" in features:
        columns["embedding"] = to_lists(_gather(matches, present), present)
    return pa.table({name: columns[name] for name in features})


def _searches(
    file: VectorFile, labels: np.ndarray, names: pa.Array, codes: np.ndarray
) -> Iterator[_Search]:
    def name(label: int) -> str:
        return names[codes[label]].as_py()

    for group in file.groups:
        within = labels
        if bounds := file.key_range(group):
            start = bisect_left(labels, bounds[0], key=name)
            within = labels[start : bisect_right(labels, bounds[1], key=name)]
        if len(within):
            yield _Search(file, group, within)


def _gather(matches: list[_Match], present: np.ndarray) -> np.ndarray:
    """The found vectors in label order, copied once from the mapped files."""
    dim = matches[0].search.file.dim if matches else 1
    vectors = np.empty((np.count_nonzero(present), dim), np.float32)
    row_type = np.dtype((np.void, 4 * dim))
    targets, place = vectors.view(row_type).ravel(), np.cumsum(present) - 1

    def copy(match: _Match) -> None:
        file, group, labels = match.search
        mapped = file.embeddings(group).view(row_type).ravel()
        expected = match.details["checksum"].to_numpy()
        for start in range(0, len(labels), 256):  # few enough to stay in cache on their way
            rows = slice(start, start + 256)
            taken = mapped.take(match.rows[rows])
            file.check(taken.view(np.float32).reshape(-1, dim), expected[rows])
            targets[place[labels[rows]]] = taken

    list(parallel.stream(copy, matches))
    return vectors
