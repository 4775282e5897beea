"""`prune` and `drop`: deleting old snapshots, damaged files and whole spaces."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import datetime, timedelta

import pyarrow as pa

from stablevec.errors import StoreError
from stablevec.results import Erasure, Rewrite, Run, Snapshot
from stablevec.runs import checks
from stablevec.runs.erasing import Eraser, orphans, stamped
from stablevec.runs.null_rows import client_stamps, members
from stablevec.storage import parquet
from stablevec.storage.drafts import Draft
from stablevec.storage.history import Entry, History, space_names
from stablevec.storage.layout import table_of
from stablevec.storage.manifest import Commit
from stablevec.storage.schemas import ROW_GROUP, SCHEMAS

# The tables without which a space's pages are still whole, and a run can still be made.
DISPENSABLE = ("inputs", "pending", "backlog", "ledger", "seen", "segments")

Files = dict[tuple[str, str], Entry[Run]]  # by commit id and key


def plan_prune(
    store: History,
    space: str | None,
    before: datetime | None,
    keep: int | None,
    age: timedelta,
    damaged: bool,
) -> Draft[Erasure]:
    eraser, lossy = Eraser(store), False
    for name in [space] if space else space_names(store.commits):
        history = History(store.layout, store.commits, name)
        files = _old_files(history, before, keep) if before or keep else {}
        if damaged:
            files |= _damaged_files(history.entries(Run), history)
        _empty(eraser, history, files)
        lossy |= any(not history.is_sound(entry.commit, key) for (_, key), entry in files.items())
    return eraser.draft(Erasure(kind="prune", lacks_null_rows=lossy, orphans=orphans(store, age)))


def plan_mend(history: History, pooling: str, times: Collection[datetime]) -> Draft[Erasure]:
    """Empty the damaged files of a pooling's replaced snapshots as of these `times`."""
    standing = {commit.id for _, commit in history.snapshots(pooling)}
    replaced = [
        Entry[Run](run, commit)
        for run, commit in history.snapshots(pooling, replaced_too=True)
        if run.as_of in times and commit.id not in standing
    ]
    _empty(eraser := Eraser(history), history, _damaged_files(replaced, history))
    return eraser.draft(Erasure(kind="prune", lacks_null_rows=True))


def plan_drop(history: History) -> Draft[Erasure]:
    """Delete every file of a space. Its manifests stay in the log."""
    eraser, layout, unpublished = Eraser(history), history.layout, []
    if not history.dropped:
        checks.check_exists(history)
    for _, commit in history.entries(Run):
        for key, file in commit.files.items():
            eraser.delete(commit, key, file.rows)
            unpublished.append(layout.relative(layout.published(commit, key)))
    return eraser.draft(Erasure(kind="drop", space=history.space, unpublished=unpublished))


def _is_about_clients(key: str) -> bool:
    return "client_id" in SCHEMAS[table_of(key)].names


def _old_files(history: History, before: datetime | None, keep: int | None) -> Files:
    """The snapshot that is served at `before` stays, and so do the `keep` newest."""
    files: Files = {}
    for pooling in history.poolings:
        if not (dates := [run.as_of for run, _ in history.snapshots(pooling)]):
            continue
        served = max((date for date in dates if not before or date <= before), default=dates[0])
        first_kept = min(served, dates[-(keep or 1) :][0])
        for run, commit in history.entries(Snapshot):
            if run.pooling == pooling and run.as_of < first_kept and not run.pruned:
                keys = filter(_is_about_clients, commit.files)
                files |= {(commit.id, key): Entry[Run](run, commit) for key in keys}
    return files


def _damaged_files(entries: list[Entry[Run]], history: History) -> Files:
    """Those of the damaged files that the space can do without."""
    return {
        (entry.commit.id, key): entry
        for entry in entries
        for key in entry.commit.files
        if (key in DISPENSABLE or _is_about_clients(key))
        and not history.is_sound(entry.commit, key)
    }


def _empty(eraser: Eraser, history: History, files: Files) -> None:
    """Remove the files' rows. Null rows stay, since an online store may not have seen them."""
    for (_, key), (run, commit) in files.items():
        removed, rows = commit.files[key].rows, iter(list[pa.Table]())
        if table_of(key) == "clients":
            removed = run.clients if isinstance(run, Snapshot) else 0
            rows = _null_rows(history, run, commit, key, files)
        rewrite = Rewrite(commit=commit.id, key=key, clients=0, removed=removed)
        eraser.rewrite(commit, run, rewrite, rows)


def _null_rows(
    history: History, run: Run, commit: Commit, key: str, emptied: Files
) -> Iterator[pa.Table]:
    """A file's readable null rows, and a new one for each older vector that it superseded."""
    pooling = run.pooling if isinstance(run, Snapshot) else key.partition(".")[2]
    live_groups = -(-run.clients // ROW_GROUP) if isinstance(run, Snapshot) else 0
    path, time = history.layout.file(commit, key), run.window.until
    with suppress(StoreError), parquet.open_checked(path, commit.files[key]) as stored:
        for group in range(live_groups, stored.num_row_groups):
            yield stored.read_row_group(group, use_threads=False)
    hidden = [entry for entry in history.snapshots(pooling) if entry.run.as_of < time][-1:]
    hidden += [
        entry
        for entry in history.snapshots(pooling, replaced_too=True)
        if entry.run.as_of == time and entry.commit.number < commit.number
    ]
    kept = [each for each in hidden if (each.commit.id, "clients") not in emptied]
    yield stamped(client_stamps(members(history, kept).ids, pooling, time), run, commit)
