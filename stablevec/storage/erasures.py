"""What an erasure changes about earlier commits. Its own manifest says which files it replaces."""

from datetime import datetime

from stablevec.filesystem import Location
from stablevec.results import Erasure, Rewrite, Run, Snapshot
from stablevec.storage.layout import MANIFEST, Layout, table_of
from stablevec.storage.manifest import Commit, DataFile


def apply_erasures(commits: list[Commit], known_at: datetime | None = None) -> list[Commit]:
    """The commits with the files that they have now, and snapshots with the clients now left.

    What is deleted is gone at any `known_at`. A snapshot that was reverted after it still stands.
    """
    current = {commit.id: commit for commit in commits}
    for commit in commits:
        if not isinstance(erasure := commit.change, Erasure):
            continue
        own = {
            key: file.model_copy(update={"moved": (commit.id, key)})
            for key, file in commit.files.items()
        }
        for number, rewrite in enumerate(erasure.rewrites):
            file = own.pop(f"{table_of(rewrite.key)}.{number}")
            current[rewrite.commit] = _rewritten(current[rewrite.commit], erasure, rewrite, file)
        for number, amended in enumerate(erasure.amended):
            update = {"amendment": own.pop(f"{MANIFEST}.{number}")}
            current[amended] = current[amended].model_copy(update=update)
        known = not known_at or commit.committed_at <= known_at
        for reverted in erasure.snapshots if known else ():
            run = current[reverted].change.model_copy(update={"reverted": True})
            current[reverted] = current[reverted].model_copy(update={"change": run})
        for old in commits[: commit.number] if erasure.kind == "drop" else ():
            if isinstance(old.change, Run) and old.change.space == erasure.space:
                current[old.id] = current[old.id].model_copy(update={"files": {}, "dropped": True})
        current[commit.id] = commit.model_copy(update={"files": {k: commit.files[k] for k in own}})
    return list(current.values())


def _rewritten(old: Commit, erasure: Erasure, rewrite: Rewrite, file: DataFile) -> Commit:
    run = old.change
    if isinstance(run, Snapshot) and rewrite.key == "clients":
        pruned = run.pruned or erasure.kind == "prune"
        run = run.model_copy(update={"clients": rewrite.clients, "pruned": pruned})
    return old.model_copy(update={"change": run, "files": old.files | {rewrite.key: file}})


def erased_files(layout: Layout, commits: list[Commit]) -> set[Location]:
    """The files in data/ that must no longer exist."""
    return {layout.scratch / name for erasure in _erasures(commits) for name in erasure.deleted}


def unpublished_files(layout: Layout, commits: list[Commit]) -> set[Location]:
    """The files in tables/ that must no longer exist."""
    return {layout.root / path for erasure in _erasures(commits) for path in erasure.unpublished}


def _erasures(commits: list[Commit]) -> list[Erasure]:
    return [commit.change for commit in commits if isinstance(commit.change, Erasure)]
