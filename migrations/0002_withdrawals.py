"""Format 2: manifests may record text, reverts and erasures, which the SQL views must know of."""

from importlib import resources

from stablevec.storage.layout import VIEWS, Layout


def upgrade(layout: Layout) -> None:
    views = resources.files("stablevec.reports").joinpath(VIEWS).read_bytes()
    (layout.root / VIEWS).put(views, layout.scratch, replace=True)
