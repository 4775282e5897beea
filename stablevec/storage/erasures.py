"""What `forget` and `prune` change about earlier commits.

Manifests are never rewritten. An erasure's own manifest names the files that it supersedes.
"""

from stablevec.filesystem import Location
from stablevec.results import Erasure, Snapshot
from stablevec.storage.layout import Layout
from stablevec.storage.manifest import Commit


def apply_erasures(commits: list[Commit]) -> list[Commit]:
    """The commits with the files that they have now, and snapshots with the clients now left."""
    current = {commit.id: commit for commit in commits}
    for commit in commits:
        if not isinstance(erasure := commit.change, Erasure):
            continue
        own = dict(commit.files)
        for number, rewrite in enumerate(erasure.rewrites):
            old, key = current[rewrite.commit], f"clients.{number}"
            file, run = own.pop(key).model_copy(update={"moved": (commit.id, key)}), old.change
            if isinstance(run, Snapshot):
                pruned = run.pruned or erasure.kind == "prune"
                run = run.model_copy(update={"clients": rewrite.clients, "pruned": pruned})
            files = old.files | {rewrite.key: file}
            current[old.id] = old.model_copy(update={"change": run, "files": files})
        current[commit.id] = commit.model_copy(update={"files": own})
    return list(current.values())


def erased_files(layout: Layout, commits: list[Commit]) -> set[Location]:
    """The files that must no longer exist."""
    erasures = (commit.change for commit in commits if isinstance(commit.change, Erasure))
    return {layout.scratch / name for erasure in erasures for name in erasure.deleted}
