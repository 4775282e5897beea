"""Format 1: the folders, a zero-row file for each table, and the SQL views.

A step may be killed and run again, or run by two writers at once, so it only adds what is absent.
"""

import io
from importlib import resources

import pyarrow.parquet as pq

from stablevec.filesystem.local import DiskLocation
from stablevec.storage.layout import EMPTY, VIEWS, Layout
from stablevec.storage.schemas import SCHEMAS


def upgrade(layout: Layout) -> None:
    if isinstance(layout.root, DiskLocation):  # the sign of a store that is being made
        (layout.root / "commits").make_folder()
    for table, schema in SCHEMAS.items():
        empty = io.BytesIO()
        pq.write_table(schema.empty_table(), empty)
        (layout.folder(table) / EMPTY).put(empty.getvalue(), layout.scratch)
    views = resources.files("stablevec.reports").joinpath(VIEWS).read_bytes()
    (layout.root / VIEWS).put(views, layout.scratch)
