"""Format 1: the folders, a zero-row file for each table, and the SQL views.

A step may be killed and run again, or run by two writers at once.
"""

from stablevec.filesystem.local import DiskLocation
from stablevec.storage.layout import Layout
from stablevec.storage.scaffold import add_empty_tables, write_views


def upgrade(layout: Layout) -> None:
    if isinstance(layout.root, DiskLocation):  # the sign of a store that is being made
        (layout.root / "commits").make_folder()
    add_empty_tables(layout)
    write_views(layout)
