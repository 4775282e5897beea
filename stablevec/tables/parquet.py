"""Parquet files as chunks: only the needed columns, and with the times that each chunk spans."""

import json
from collections.abc import Iterator
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

from stablevec.filesystem import Location
from stablevec.tables.chunks import Chunk, in_chunks
from stablevec.tables.columns import Selection, Wanted, select
from stablevec.tables.files import partitions_of

# In nanoseconds, the years 1 and 9999 would wrap around to real dates.
_open = partial(pq.ParquetFile, coerce_int96_timestamp_unit="us")


def read_parquet(path: Location, wanted: Wanted, portion: tuple[int, int]) -> Iterator[Chunk]:
    """With `portion` (k, n), give only the chunks that start in the k-th of n equal portions."""
    with path.open() as source:
        file = _open(source, buffer_size=1 << 22, pre_buffer=False)
        metadata, step = file.metadata, wanted.rows_at_once
        selection = select(wanted, str(path), file.schema_arrow.names, partitions_of(path))
        for groups, first, rows in _joined_groups(metadata, step // 8):
            if first * portion[1] // metadata.num_rows != portion[0]:
                continue
            if rows > 2 * step:  # one huge row group
                batches = file.iter_batches(step, groups, selection.needed, use_threads=False)
                yield from in_chunks(
                    selection, (_zoned(pa.table(each), metadata) for each in batches), first
                )
                continue
            load = partial(_load, path, metadata, groups, selection)
            size = source.size() * rows // metadata.num_rows
            yield Chunk(selection, load, first, rows, size, _extent(metadata, groups, selection))


def _load(
    path: Location, metadata: pq.FileMetaData, groups: list[int], selection: Selection
) -> pa.Table:
    # Parquet's own dictionaries spare decoding and hashing each name again.
    columns, kind = selection.columns.items(), selection.wanted.kind
    keys = {name for role, name in columns if kind(role) in ("id", "name")}
    keys = (keys - {*selection.computed_from}) & {each.path for each in metadata.schema}
    with path.open() as source:
        file = _open(source, metadata=metadata, read_dictionary=list(keys))
        return _zoned(file.read_row_groups(groups, selection.needed, use_threads=False), metadata)


def _zoned(rows: pa.Table, metadata: pq.FileMetaData) -> pa.Table:
    """Spark's INT96 times are instants in UTC, but Arrow reads them without a zone."""
    instants = {each.path for each in metadata.schema if each.physical_type == "INT96"}
    for name in instants.intersection(rows.column_names):
        zoned = rows[name].cast(pa.timestamp("us", "UTC"))
        rows = rows.set_column(rows.column_names.index(name), name, zoned)
    return rows


def _joined_groups(metadata: pq.FileMetaData, least: int) -> Iterator[tuple[list[int], int, int]]:
    """Join row groups up to `least` rows. Yields their numbers, first row and count of rows."""
    groups, first, count = list[int](), 0, 0
    for group in range(metadata.num_row_groups):
        groups, count = [*groups, group], count + metadata.row_group(group).num_rows
        if count >= least or (count and group + 1 == metadata.num_row_groups):
            yield groups, first, count
            groups, first, count = [], first + count, 0


def _extent(metadata: pq.FileMetaData, groups: list[int], selection: Selection) -> pa.Array | None:
    """The first and last time, if every row has one and the statistics can be trusted."""
    paths, kind = [each.path for each in metadata.schema], selection.wanted.kind
    name = next((name for role, name in selection.columns.items() if kind(role) == "time"), None)
    if name not in paths:
        return None
    found = [metadata.row_group(group).column(paths.index(name)).statistics for group in groups]
    if not all(
        s and s.has_min_max and s.null_count == 0 and s.physical_type == "INT64" for s in found
    ):
        return None
    first, last = min(each.min_raw for each in found), max(each.max_raw for each in found)
    logical = json.loads(found[0].logical_type.to_json())
    if logical["Type"] == "Timestamp":
        unit = {"milli": "ms", "micro": "us", "nanos": "ns"}[logical["timeUnit"][:5]]
        zone = "UTC" if logical["isAdjustedToUTC"] else None
        return pa.array([first, last], pa.timestamp(unit, zone))
    one_unit = logical["Type"] in ("None", "Int") and 0 < last < 2 * first
    return pa.array([first, last]) if one_unit else None  # mixed units do not sort as times
