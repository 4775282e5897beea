"""The Feast repos that serve a store: making one, and erasing from them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import resources
from pathlib import Path

import pyarrow as pa

from stablevec.errors import InputError
from stablevec.filesystem import Location
from stablevec.keywords import File
from stablevec.storage.commits import CommitLog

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
    root: Location, repo: File | None, ids: pa.StringArray, dry_run: bool
) -> Iterator[list[str] | None]:
    """After the block, erase clients from `repo` and from the repo around the store at `root`.

    Gives the names of the views that are erased from, or None if there is no repo.
    """
    around = isinstance(root, os.PathLike) and (root.parent / TEMPLATE[0]).status()
    folders = {Path(each).resolve(): None for each in (repo, around and str(root.parent)) if each}
    if not folders:
        yield None
        return
    from stablevec.feast import online  # Feast takes seconds to import

    repos = [online.client_views(folder, root) for folder in folders]
    if repo and not repos[0][1]:
        raise InputError(f"`repo` {repo} has no online view of the clients in {root}.")
    try:
        yield [view.name for _, views in repos for view in views]
    finally:  # a damaged store is no reason to go on serving them
        for config, views in [] if dry_run else repos:
            online.erase(config, views, root, ids)
