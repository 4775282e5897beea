"""Format 1: the folders, a zero-row file for each table, and the SQL views.

A step may be killed and run again, or run by two writers at once, so it only adds what is absent.
"""

import io
from importlib import resources

import pyarrow.parquet as pq

from stablevec.storage import disk
from stablevec.storage.layout import EMPTY, FOLDERS, VIEWS, Layout
from stablevec.storage.schemas import SCHEMAS


def upgrade(layout: Layout) -> None:
    for folder in FOLDERS:
        disk.make_folder(layout.root / folder)
    for table, schema in SCHEMAS.items():
        empty = io.BytesIO()
        pq.write_table(schema.empty_table(), empty)
        disk.put_if_absent(layout.folder(table) / EMPTY, empty.getvalue(), layout.scratch)
    views = resources.files("stablevec.audit").joinpath(VIEWS).read_bytes()
    disk.put_if_absent(layout.root / VIEWS, views, layout.scratch)
