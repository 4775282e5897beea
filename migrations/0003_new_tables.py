"""Format 3: new tables, new records in manifests, and the SQL views that know of both."""

from stablevec.storage.layout import Layout
from stablevec.storage.scaffold import add_empty_tables, write_views


def upgrade(layout: Layout) -> None:
    add_empty_tables(layout)
    write_views(layout)
