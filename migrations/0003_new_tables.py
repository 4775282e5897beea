"""Format 3: new tables, checksums for the parts of files, and SQL views for new records."""

from stablevec.storage.checked import note_spans
from stablevec.storage.commits import CommitLog
from stablevec.storage.layout import Layout
from stablevec.storage.scaffold import add_empty_tables, write_views


def upgrade(layout: Layout) -> None:
    for commit in CommitLog(layout.root).read():
        for path, file in layout.files(commit).items():
            note_spans(path, file)
    add_empty_tables(layout)
    write_views(layout)
