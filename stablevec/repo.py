"""The Feast repos that serve a store: making one, erasing from them and auditing them."""

import os
from collections.abc import Callable
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from stablevec.errors import InputError, StablevecError
from stablevec.filesystem import Location
from stablevec.keywords import File
from stablevec.reports.audit import Audit, Finding
from stablevec.reports.status import IsOnline
from stablevec.results import Erasure
from stablevec.storage.commits import CommitLog

if TYPE_CHECKING:
    from stablevec.feast.erasing import ServingRepo

NO_KEYS = pa.nulls(0, pa.string())  # pa.array would import pandas, which slows every command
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


def erase_everywhere(
    log: CommitLog,
    repo: File | None,
    erase: Callable[[], Erasure],
    clients: pa.StringArray = NO_KEYS,
    pages: pa.StringArray = NO_KEYS,
    space: str = "",
    *,
    dry_run: bool,
) -> Erasure:
    """Run `erase` on the store. Then erase `clients`, `pages` or all of `space` from the online
    stores of `repo` and of the repo around the store."""
    if not (repos := _serving_repos(log.layout.root, repo)):
        return erase()
    from stablevec.feast.erasing import Target

    target = Target(clients, pages, space)
    if repo and not repos[0].views(target):
        what = space or ("the clients" if len(clients) else "the pages")
        raise InputError(f"`repo` {repo} has no online view of {what} in {log.layout.root}.")
    target = target._replace(space="")  # until it is dropped
    try:
        before, erasure = log.history(""), erase()
        named_after_clients = pa.array(erasure.erased_pages, pa.string())
        target = Target(clients, pa.concat_arrays([pages, named_after_clients]).unique(), space)
    finally:  # a damaged store is no reason to go on serving them
        for each in [] if dry_run else repos:
            each.erase(target)
    for each in [] if erasure.repeated or dry_run else repos:
        each.note_erasure(before, log.history(""))
    views = [view for each in repos for view in each.views(target)]
    return erasure.model_copy(update={"views": views})


def audit_online(log: CommitLog, repo: File | None, result: Audit) -> None:
    """Add to `result` what the online stores still have of forgotten clients and pages."""
    store = log.history("")
    if not repo and not any(commit.change.kind == "forget" for commit in store.commits):
        return
    try:
        found = [each.count_forgotten(store) for each in _serving_repos(log.layout.root, repo)]
    except StablevecError as error:
        if repo:
            raise
        found = []
        result.notes.append(Finding("forgotten", str(error)))
    for view, count in (pair for counts in found for pair in counts.items()):
        if count is None:
            result.notes.append(
                Finding("forgotten", f"The online store cannot list the ids of {view}.")
            )
        elif count:
            remedy = "Materialize it, or run `forget()` again."
            result.problems.append(
                Finding("forgotten", f"{view} has {count:,} of them online. {remedy}")
            )
            result.passed[:] = [check for check in result.passed if check != "forgotten"]


def online_test(root: Location, repo: File | None) -> IsOnline:
    """Tells whether `repo`, or else the repo around the store, has materialized a snapshot."""
    repos = _serving_repos(root, repo)
    return repos[0].has_materialized if repos else lambda history, snapshot: None


def _serving_repos(root: Location, repo: File | None) -> list["ServingRepo"]:
    """`repo`, then the Feast repo that the store at `root` lies in, if there is one."""
    around = isinstance(root, os.PathLike) and (root.parent / TEMPLATE[0]).status()
    folders = {Path(each).resolve(): None for each in (repo, around and str(root.parent)) if each}
    if not folders:
        return []
    from stablevec.feast.erasing import ServingRepo  # Feast takes seconds to import

    return [ServingRepo(folder, root) for folder in folders]
