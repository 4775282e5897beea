"""The Feast repos that serve a store: making one, and erasing from them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from stablevec.errors import InputError
from stablevec.filesystem import Location
from stablevec.keywords import File
from stablevec.storage.commits import CommitLog

if TYPE_CHECKING:
    from stablevec.feast.erasing import ServingRepo

NO_KEYS = pa.array([], pa.string())
TEMPLATE = ("feature_store.yaml", "features.py")


def init_repo(folder: Path) -> None:
    """Write the template and an empty store to `folder`. Nothing that exists is overwritten."""
    template = resources.files("stablevec.feature_repo")
    contents = {folder / name: template.joinpath(name).read_bytes() for name in TEMPLATE}
    for path, content in contents.items():
        if path.exists() and path.read_bytes() != content:
            raise InputError(
                f"{path} exists and is not stablevec's. Name another folder, or add stablevec "
                "to that repo as docs/feast.md shows."
            )
    log = CommitLog(folder / "store")
    log.migrate()
    log.publish()
    for path, content in contents.items():
        if not path.exists():
            path.write_bytes(content)


@contextmanager
def erasing_online(
    root: Location,
    repo: File | None,
    dry_run: bool,
    clients: pa.StringArray = NO_KEYS,
    pages: pa.StringArray = NO_KEYS,
    space: str = "",
) -> Iterator[list[str] | None]:
    """After the block, erase `clients`, `pages` or all of `space` from the online stores of `repo`
    and of the repo around the store at `root`.

    Gives the names of the views that are erased from, or None if there is no repo.
    """
    repos = serving_repos(root, repo)
    views = [each.views(bool(len(clients)), bool(len(pages)), space) for each in repos]
    if repo and not views[0]:
        what = space or ("the clients" if len(clients) else "the pages")
        raise InputError(f"`repo` {repo} has no online view of {what} in {root}.")
    names = [name for some in views for name in some] if repos else None
    if dry_run or not repos:
        yield names
        return
    try:
        before = CommitLog(root).read()
        yield names
    finally:  # a damaged store is no reason to go on serving them
        for each in repos:
            each.delete(each.views(clients=bool(len(clients))), clients)
            each.delete(each.views(pages=bool(len(pages))), pages)
    for each in repos:
        each.empty(each.views(space=space))
        each.note_erasure(before, CommitLog(root).read())


def serving_repos(root: Location, repo: File | None) -> list["ServingRepo"]:
    """`repo`, then the Feast repo that the store at `root` lies in, if there is one."""
    around = isinstance(root, os.PathLike) and (root.parent / TEMPLATE[0]).status()
    folders = {Path(each).resolve(): None for each in (repo, around and str(root.parent)) if each}
    if not folders:
        return []
    from stablevec.feast.erasing import ServingRepo  # Feast takes seconds to import

    return [ServingRepo(folder, root) for folder in folders]
