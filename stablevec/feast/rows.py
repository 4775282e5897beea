"""What the online store must hold for a view at one instant, as blocks of rows.

Every row is derived each time. Nothing rests on what earlier runs wrote, so old base pages,
backdated refreshes, replaced snapshots and killed runs need no cases of their own.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stablevec.compute.arrays import without
from stablevec.feast.views import StoredView
from stablevec.storage.schemas import ROW_GROUP
from stablevec.storage.vectors import VectorFile


@dataclass(frozen=True)
class OnlineRows:
    """Keys with one event time. Without `embeddings`, all their features are null."""

    keys: pa.StringArray
    time: datetime
    written_at: datetime
    details: pa.Table | None = None
    embeddings: np.ndarray | None = None  # (rows, 4 * dim) bytes
    # Whether the keys must leave no trace: they are forgotten, or only in later snapshots.
    delete: bool = False


def online_rows(
    stored: StoredView, moment: datetime, details: list[str], ttl: timedelta | None
) -> Iterator[OnlineRows]:
    """Every row of the view at `moment`, with the `details` columns beside its vector."""
    current = stored.files_at(moment)
    # Nothing is yielded, and so nothing written, before every checksum has passed.
    with ThreadPoolExecutor(1) as pool:
        checks = pool.map(VectorFile.verify, current)
        absent = list(_absent(stored, current, moment))
        list(checks)
    yield from absent
    for file in current:
        for group in file.groups:
            rows = file.rows(group, [file.key, "written_at", "checksum", *details])
            keys, written_at = rows[file.key].combine_chunks(), rows["written_at"][0].as_py()
            if ttl and moment - file.time > ttl:
                yield OnlineRows(keys, file.time, written_at)
            else:
                file.check(embeddings := file.embeddings(group), rows["checksum"].to_numpy())
                yield OnlineRows(keys, file.time, written_at, rows, embeddings)


def _absent(
    stored: StoredView, current: list[VectorFile], moment: datetime
) -> Iterator[OnlineRows]:
    """Every key of any time that has no vector now.

    A client that was ever in a snapshot is in the last one, or has a null row in some file. So
    has a page that was withdrawn.
    """
    later = [file for file in stored.files() if file.time > moment]
    key, time = ("client_id", "as_of") if stored.pooling else ("page", "effective_at")
    stamps, with_nulls = [key, time, "written_at"], stored.null_files()
    if not later and not with_nulls:
        return
    present = _keys(current)
    premature = without(_keys(later[-1:] if stored.pooling else later), present)
    if with_nulls:
        nulls = pa.concat_tables(file.null_rows(stamps) for file in with_nulls)
        nulls = nulls.filter(pc.invert(pc.is_in(nulls[key], present)))
        past = nulls.filter(pc.less_equal(nulls[time], moment))
        past = past.sort_by([(name, "descending") for name in stamps[1:]])
        left = past[key].unique()
        premature = without(pa.concat_arrays([premature, nulls[key].unique()]), left)
        latest = past.take(pc.index_in(left, past[key]))
        grouped = latest.group_by(stamps[1:], use_threads=False).aggregate([(key, "list")])
        for moment_left, written_at, keys in zip(*grouped.columns, strict=True):
            yield from null_blocks(keys.values, moment_left.as_py(), written_at.as_py())
    yield from null_blocks(premature.unique(), moment, moment, delete=True)


def _keys(files: list[VectorFile]) -> pa.StringArray:
    columns = [file.rows(group, [file.key])[file.key] for file in files for group in file.groups]
    chunks = [chunk for column in columns for chunk in column.chunks]
    return pa.chunked_array(chunks, pa.string()).combine_chunks()


def null_blocks(
    keys: pa.Array, time: datetime, written_at: datetime, delete: bool = False
) -> Iterator[OnlineRows]:
    for start in range(0, len(keys), ROW_GROUP):
        yield OnlineRows(keys.slice(start, ROW_GROUP), time, written_at, delete=delete)
