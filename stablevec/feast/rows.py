"""What the online store must hold for a view at one instant, as blocks of rows.

Every row is derived each time. Nothing rests on what earlier runs wrote, so old base pages,
backdated refreshes, replaced snapshots and killed runs need no cases of their own.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stablevec.compute.arrays import without
from stablevec.errors import StoreError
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


@dataclass(frozen=True)
class OnlineContent:
    """All that a view holds online at `moment`."""

    moment: datetime
    files: list[VectorFile]  # those in effect
    nulls: list[OnlineRows]  # of keys that have lost their vector
    premature: pa.StringArray  # keys that only later files have, and that must have no row
    damage: StoreError | None = None  # of another file, for which those two are left empty

    @classmethod
    def at(cls, stored: StoredView, moment: datetime) -> Self:
        """Raises `StoreError` if a file in effect is damaged, so that nothing is written."""
        files = stored.files_at(moment)
        with ThreadPoolExecutor(1) as pool:
            checks = pool.map(VectorFile.verify, files)
            try:
                content = cls(moment, files, *_absent(stored, files, moment))
            except StoreError as damage:
                content = cls(moment, files, [], _keys([]), damage)
            list(checks)
        return content

    def keys(self) -> pa.StringArray:
        """The keys of all the rows."""
        return pa.concat_arrays([_keys(self.files), *(rows.keys for rows in self.nulls)])

    def rows(self, details: list[str], ttl: timedelta | None) -> Iterator[OnlineRows]:
        """Every row, with the `details` columns beside its vector. Those past `ttl` are null."""
        yield from self.nulls
        for file in self.files:
            for group in file.groups:
                rows = file.rows(group, [file.key, "written_at", "checksum", *details])
                keys, written_at = rows[file.key].combine_chunks(), rows["written_at"][0].as_py()
                if ttl and self.moment - file.time > ttl:
                    yield OnlineRows(keys, file.time, written_at)
                else:
                    file.check(embeddings := file.embeddings(group), rows["checksum"].to_numpy())
                    yield OnlineRows(keys, file.time, written_at, rows, embeddings)


def _absent(
    stored: StoredView, current: list[VectorFile], moment: datetime
) -> tuple[list[OnlineRows], pa.StringArray]:
    """Every key of any time that has no vector now: null rows, and the keys that are yet to come.

    A client that was ever in a snapshot is in the last one, or has a null row in some file. So
    has a page that was withdrawn.
    """
    later = [file for file in stored.files() if file.time > moment]
    with_nulls = stored.null_files()
    present = _keys(current if later or with_nulls else [])
    premature = without(_keys(later[-1:] if stored.pooling else later), present)
    if not with_nulls:
        return [], premature.unique()
    key, time = ("client_id", "as_of") if stored.pooling else ("page", "effective_at")
    stamps = [time, "written_at"]
    nulls = pa.concat_tables(file.null_rows([key, *stamps]) for file in with_nulls)
    nulls = nulls.filter(pc.invert(pc.is_in(nulls[key], present)))
    past = nulls.filter(pc.less_equal(nulls[time], moment))
    past = past.sort_by([(name, "descending") for name in stamps])
    left = past[key].unique()
    latest = past.take(pc.index_in(left, past[key]))
    grouped = latest.group_by(stamps, use_threads=False).aggregate([(key, "list")])
    blocks = [
        OnlineRows(keys.values.slice(start, ROW_GROUP), left_at.as_py(), written_at.as_py())
        for left_at, written_at, keys in zip(*grouped.columns, strict=True)
        for start in range(0, len(keys), ROW_GROUP)
    ]
    return blocks, without(pa.concat_arrays([premature, nulls[key].unique()]), left).unique()


def _keys(files: list[VectorFile]) -> pa.StringArray:
    columns = [file.rows(group, [file.key])[file.key] for file in files for group in file.groups]
    chunks = [chunk for column in columns for chunk in column.chunks]
    return pa.chunked_array(chunks, pa.string()).combine_chunks()
