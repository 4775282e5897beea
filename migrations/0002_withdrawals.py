"""Format 2: manifests may record text, reverts and erasures, which the SQL views must know of."""

from stablevec.storage.layout import Layout
from stablevec.storage.scaffold import write_views


def upgrade(layout: Layout) -> None:
    write_views(layout)
