"""Making tables/ and data/ agree with the commits. Any process may do so, any number of times."""

from contextlib import suppress

from stablevec.filesystem import Location, Status
from stablevec.results import Run
from stablevec.storage.erasures import erased_files, unpublished_files
from stablevec.storage.layout import Layout
from stablevec.storage.manifest import Commit


def publish(layout: Layout, commits: list[Commit], start: int) -> None:
    """Publish `commits`. The first `start` are taken as done, if only runs follow them."""
    if start and all(isinstance(commit.change, Run) for commit in commits[start:]):
        commits, present = commits[start:], {}
    else:
        present = (layout.root / "tables").walk() | layout.scratch.walk()
    erased = erased_files(layout, commits) & present.keys()
    for path in unpublished_files(layout, commits) & present.keys():
        path.remove()
    for commit in commits:
        for source, target in layout.links(commit):
            if target not in present:
                _copy(source, target)
        _swap_rewritten(layout, commit, present, bool(erased))
        if commit.amendment and not commit.is_amended:
            for manifest in reversed(layout.links(commit)[-1]):  # the log's own is the sign
                _copy(layout.amendment(commit), manifest, replace=True)
    for path in erased:  # last, since they are the sign that there is work to do
        path.remove()


def _swap_rewritten(
    layout: Layout, commit: Commit, present: dict[Location, Status], erasing: bool
) -> None:
    for key, file in commit.files.items():
        status = file.moved and present.get(layout.published(commit, key))
        if status and (erasing or status.size != file.bytes):
            _copy(layout.file(commit, key), layout.published(commit, key), replace=True)


def _copy(source: Location, target: Location, replace: bool = False) -> None:
    """Copy a file if it exists. If not, it was erased, or else the audit will report it."""
    with suppress(FileNotFoundError):
        source.copy_to(target, replace)
