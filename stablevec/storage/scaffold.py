"""The files of a store that belong to no commit. Migrations write them."""

import io
from functools import cache
from importlib import resources

import pyarrow.parquet as pq

from stablevec.storage.layout import EMPTY, VIEWS, Layout
from stablevec.storage.schemas import SCHEMAS


@cache
def empty_file(table: str) -> bytes:
    """A Parquet file with the table's columns and no rows."""
    pq.ParquetWriter(file := io.BytesIO(), SCHEMAS[table]).close()
    return file.getvalue()


def views_text() -> str:
    return resources.files("stablevec.reports").joinpath(VIEWS).read_text("utf-8")


def add_empty_tables(layout: Layout) -> None:
    """Give each table's folder its empty file, if it lacks one."""
    for table in SCHEMAS:
        if not (path := layout.folder(table) / EMPTY).status():
            path.put(empty_file(table), layout.scratch)


def write_views(layout: Layout) -> None:
    (layout.root / VIEWS).put(views_text().encode(), layout.scratch, replace=True)
