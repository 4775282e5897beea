"""Parquet files as chunks: only the needed columns, and with the times that each chunk spans."""

import json
from collections.abc import Callable, Iterator
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

from stablevec.events.chunks import FEW_BYTES, Chunk
from stablevec.events.text import Locate
from stablevec.filesystem import Location

FEWEST_ROWS, MOST_ROWS = 1 << 17, 1 << 21  # that are read at once
MOST_DOCUMENTS = 1 << 14  # one is a hundred events or so


def read_parquet(path: Location, locate: Locate, share: tuple[int, int]) -> Iterator[Chunk]:
    """`share` is (k, n), for the k-th of n even parts of the file."""
    with path.open() as source:
        small = (size := source.size()) < FEW_BYTES  # and so fetched whole, once
        opened = pq.ParquetFile(source.read_buffer() if small else source, pre_buffer=False)
        metadata = opened.metadata
    stored = metadata.schema.to_arrow_schema().names
    selection = locate(stored)
    names = [name for name in selection.needed if name in stored]
    documents = "text" in selection.roles
    most = MOST_DOCUMENTS if documents else MOST_ROWS

    def load(groups: list[int]) -> pa.Table:
        if small and len(groups) == metadata.num_row_groups:  # a reader is for one thread
            return opened.read_row_groups(groups, names, use_threads=False)
        # Parquet's own dictionaries spare decoding and hashing each name again.
        keys = {selection.columns.get(role) for role in ("client", "page", "session")}
        keys = (keys - {*selection.computed_from}) & {*metadata.schema.names}
        with path.open() as source:
            file = pq.ParquetFile(source, metadata=metadata, read_dictionary=list(keys))
            return file.read_row_groups(groups, names)

    def chunk(load: Callable[[], pa.Table], rows: int, extent: Callable | None = None) -> Chunk:
        own_size = size * rows // metadata.num_rows
        return Chunk(str(path), selection, load, rows, own_size, first, extent)

    for groups, first, count in _spans(metadata, min(FEWEST_ROWS, most // 2)):
        if first * share[1] // metadata.num_rows != share[0]:
            continue
        if count <= most:
            extent = partial(_extent, metadata, groups, selection.columns.get("time"))
            yield chunk(partial(load, groups), count, None if documents else extent)
            continue
        with path.open() as source:
            file = pq.ParquetFile(source, metadata=metadata, buffer_size=1 << 22, pre_buffer=False)
            for batch in file.iter_batches(most // 2, groups, names):
                yield chunk(pa.table(batch).slice, len(batch))
                first += len(batch)


def _spans(metadata: pq.FileMetaData, least: int) -> Iterator[tuple[list[int], int, int]]:
    """Consecutive row groups, how many rows come before them, and how many they have."""
    groups, first, count = list[int](), 0, 0
    for group in range(metadata.num_row_groups):
        groups, count = [*groups, group], count + metadata.row_group(group).num_rows
        if count >= least or (count and group + 1 == metadata.num_row_groups):
            yield groups, first, count
            groups, first, count = [], first + count, 0


def _extent(metadata: pq.FileMetaData, groups: list[int], column: str | None) -> pa.Array | None:
    """The first and last time, if every row has one and the statistics can be trusted."""
    paths = [each.path for each in metadata.schema]
    if column not in paths:
        return None
    found = [metadata.row_group(group).column(paths.index(column)).statistics for group in groups]
    if not all(
        s and s.has_min_max and s.null_count == 0 and s.physical_type == "INT64" for s in found
    ):
        return None
    first, last = min(each.min_raw for each in found), max(each.max_raw for each in found)
    kind = json.loads(found[0].logical_type.to_json())
    if kind["Type"] == "Timestamp":
        unit = {"milli": "ms", "micro": "us", "nanos": "ns"}[kind["timeUnit"][:5]]
        return pa.array(
            [first, last], pa.timestamp(unit, "UTC" if kind["isAdjustedToUTC"] else None)
        )
    # Numbers sort as times only if they have one unit.
    return (
        pa.array([first, last])
        if kind["Type"] in ("None", "Int") and 0 < last < 2 * first
        else None
    )
