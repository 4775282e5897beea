"""Bringing tables/ and data/ in line with the log. Anyone may do it, at any time and again."""

from contextlib import suppress

from stablevec.results import Run
from stablevec.storage.erasures import erased_files
from stablevec.storage.layout import Layout
from stablevec.storage.manifest import Commit


def publish(layout: Layout, commits: list[Commit], start: int) -> None:
    """Publish `commits`. The first `start` are taken as done, if only runs follow them."""
    if start and all(isinstance(commit.change, Run) for commit in commits[start:]):
        commits, present = commits[start:], {}
    else:
        present = (layout.root / "tables").walk() | layout.scratch.walk()
    erased = erased_files(layout, commits) & present.keys()
    # A source that is gone is the audit's to name, or was erased by a later commit.
    for commit in commits:
        for source, target in layout.links(commit):
            with suppress(FileNotFoundError):
                if target not in present:
                    source.copy_to(target)
        for key in (key for key, file in commit.files.items() if file.moved):
            target = layout.published(commit, key)
            with suppress(FileNotFoundError):
                if target in present and (
                    erased or present[target].size != commit.files[key].bytes
                ):
                    layout.file(commit, key).copy_to(target, replace=True)
    for path in erased:  # last, since they are the sign that there is work to do
        path.remove()
