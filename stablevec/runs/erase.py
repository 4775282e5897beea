"""`forget` and `prune`: snapshot files are written again without some of their rows."""

import time
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from stablevec.compute.arrays import without
from stablevec.results import Erasure, Rewrite, Run, Snapshot
from stablevec.storage import forgotten, parquet
from stablevec.storage.drafts import Draft
from stablevec.storage.erasures import erased_files
from stablevec.storage.history import History, space_names
from stablevec.storage.layout import table_of
from stablevec.storage.manifest import Commit


def plan_forget(store: History, ids: pa.StringArray) -> Draft[Erasure]:
    """Erase the clients `ids` from each snapshot file. Null rows hold the id, so they go too."""
    rewrites, unseen = [], ids
    for commit in store.commits:
        for key in (key for key in commit.files if table_of(key) == "clients"):
            path = store.layout.file(commit, key)
            rows = parquet.read_checked(path, commit.files[key], ["client_id", "version"])
            if len(hits := rows.filter(pc.is_in(rows["client_id"], ids))):
                unseen = without(unseen, hits["client_id"].combine_chunks())
                left = pc.count(rows["version"]).as_py() - pc.count(hits["version"]).as_py()
                rewrites.append(Rewrite(commit=commit.id, key=key, clients=left, removed=len(hits)))
    listed = forgotten.read(store)
    new = without(ids, ids.filter(listed.holds(ids)))
    # A killed pooling may have left their vectors in a file of no commit.
    orphans = [name for name in _orphans(store, timedelta(0)) if "-clients" in name]
    erasure = Erasure(
        kind="forget", clients=len(new), unseen=len(unseen), rewrites=rewrites, orphans=orphans
    )
    return _draft(store, erasure, ids, {"forgotten": listed.rows(new)} if len(new) else {})


def plan_prune(
    store: History, space: str | None, before: datetime | None, keep: int | None, age: timedelta
) -> Draft[Erasure]:
    """A pruned snapshot keeps its null rows: an online store may not have seen them yet."""
    rewrites, spaces = [], [space] if space else space_names(store.commits)
    for name in spaces if before or keep else ():
        history = History(store.layout, store.commits, name)
        for pooling in history.poolings:
            dates = [run.as_of for run, _ in history.snapshots(pooling)]
            # The snapshot that is served at `before` stays, and so does the newest.
            served = max((date for date in dates if not before or date <= before), default=dates[0])
            first_kept = min(served, dates[-(keep or 1) :][0])
            rewrites += [
                Rewrite(commit=commit.id, key="clients", clients=0, removed=run.clients)
                for run, commit in history.snapshots(pooling, replaced_too=True)
                if run.as_of < first_kept and not run.pruned
            ]
    erasure = Erasure(kind="prune", rewrites=rewrites, orphans=_orphans(store, age))
    return _draft(store, erasure, None, {})


def _describe(store: History, erasure: Erasure) -> pa.Table:
    """A row for each file that loses rows or is deleted."""
    commits, rows = {commit.id: commit for commit in store.commits}, list[tuple]()
    for rewrite in erasure.rewrites:
        run = commits[rewrite.commit].change
        assert isinstance(run, Run)
        pooling = run.pooling if isinstance(run, Snapshot) else rewrite.key.partition(".")[2]
        file = store.layout.file(commits[rewrite.commit], rewrite.key).name
        rows += [(run.space, pooling, run.window.until, rewrite.removed, file)]
    rows += [(None, None, None, None, name) for name in erasure.orphans]
    names = ("space", "pooling", "as_of", "rows", "file")
    return pa.table({name: [row[at] for row in rows] for at, name in enumerate(names)})


def _orphans(store: History, age: timedelta) -> list[str]:
    """The files of no commit that have this `age`. A live writer that loses one starts again."""
    used = {store.layout.file(commit, key) for commit in store.commits for key in commit.files}
    used |= erased_files(store.layout, store.commits)
    latest = time.time() - age.total_seconds() if age else float("inf")
    return sorted(
        path.name
        for path, status in store.layout.scratch.walk().items()
        if path not in used and status.modified <= latest and path.parent == store.layout.scratch
    )


def _draft(
    store: History, erasure: Erasure, ids: pa.Array | None, tables: dict[str, pa.Table]
) -> Draft[Erasure]:
    commits = {commit.id: commit for commit in store.commits}
    sources = {f"clients.{n}": (commits[r.commit], r.key) for n, r in enumerate(erasure.rewrites)}
    settled = {
        "deleted": [
            *(store.layout.file(*each).name for each in sources.values()),
            *erasure.orphans,
        ],
        "repeated": not (tables or sources or erasure.orphans),
        "files": _describe(store, erasure),
    }
    return Draft(
        erasure.model_copy(update=settled),
        tables | {key: _rows_left(store, *source, ids) for key, source in sources.items()},
        about={key: commit.change for key, (commit, _) in sources.items()},
    )


def _rows_left(
    store: History, commit: Commit, key: str, ids: pa.Array | None
) -> Iterator[pa.Table]:
    """A clients file's rows without those of `ids`, or, without `ids`, its null rows alone."""
    path, nulls = store.layout.file(commit, key), []
    parquet.verify(path, commit.files[key])

    def vectors() -> Iterator[pa.Table]:
        for rows in parquet.read_groups(path):
            rows = rows if ids is None else rows.filter(pc.invert(pc.is_in(rows["client_id"], ids)))
            if rows["version"].null_count:
                nulls.append(rows)
            elif ids is not None:
                yield rows

    yield from chain(parquet.whole_groups(vectors()), nulls)
