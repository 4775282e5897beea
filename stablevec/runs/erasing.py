"""Drafting an erasure: the files that it writes again, and those that it deletes."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import timedelta
from itertools import chain

import pyarrow as pa

from stablevec.results import Erasure, Rewrite, Run, Snapshot
from stablevec.storage import parquet
from stablevec.storage.drafts import Draft, Rows
from stablevec.storage.erasures import erased_files
from stablevec.storage.history import History
from stablevec.storage.layout import MANIFEST, table_of
from stablevec.storage.manifest import Commit
from stablevec.storage.schemas import TIME

LISTING = pa.schema(
    {
        "space": pa.string(),
        "pooling": pa.string(),
        "as_of": TIME,
        "rows": pa.int64(),
        "file": pa.string(),
    }
)


@dataclass
class Eraser:
    """Collects what an erasure does to the files of a store."""

    store: History
    rewrites: list[Rewrite] = field(default_factory=list)
    amended: list[str] = field(default_factory=list)
    deleted: list[str] = field(default_factory=list)
    tables: dict[str, Rows] = field(default_factory=dict)
    about: dict[str, Run] = field(default_factory=dict)
    listing: list[dict[str, object]] = field(default_factory=list)

    def rewrite(self, commit: Commit, run: Run, rewrite: Rewrite, rows: Rows) -> None:
        """Replace one of a commit's files by `rows`, with `run` as their lineage."""
        key = f"{table_of(rewrite.key)}.{len(self.rewrites)}"
        self.tables[key], self.about[key] = rows, run
        self.rewrites.append(rewrite)
        self.delete(commit, rewrite.key, rewrite.removed)

    def delete(self, commit: Commit, key: str, rows: int) -> None:
        self.deleted.append(self.store.layout.file(commit, key).name)
        self.note(commit, key, rows)

    def note(self, commit: Commit, key: str, rows: int) -> None:
        """Tell users that one of a commit's files loses `rows`."""
        run = commit.change
        assert isinstance(run, Run)
        pooling = run.pooling if isinstance(run, Snapshot) else key.partition(".")[2] or None
        row = run.space, pooling, run.window.until, rows, self.store.layout.file(commit, key).name
        self.listing.append(dict(zip(LISTING.names, row, strict=True)))

    def amend(self, commit: Commit, text: bytes) -> None:
        """Replace a commit's manifest."""
        self.tables[f"{MANIFEST}.{len(self.amended)}"] = text
        self.amended.append(commit.id)
        self.listing.append({"file": self.store.layout.manifest(commit.number).name})
        if commit.amendment:
            self.deleted.append(self.store.layout.amendment(commit).name)

    def draft(self, erasure: Erasure) -> Draft[Erasure]:
        listing = self.listing + [{"file": name} for name in erasure.orphans]
        settled = {
            "rewrites": self.rewrites,
            "amended": self.amended,
            "deleted": self.deleted + erasure.orphans,
            "repeated": not (listing or self.tables),
            "files": pa.Table.from_pylist(listing, LISTING),
        }
        return Draft(erasure.model_copy(update=settled), self.tables, self.about)


def runs_of(store: History) -> Iterator[tuple[Run, Commit]]:
    """The runs of all spaces, dropped ones too."""
    return ((commit.change, commit) for commit in store.commits if isinstance(commit.change, Run))


def orphans(store: History, age: timedelta) -> list[str]:
    """The files of no commit that have this `age`. A live writer that loses one starts again."""
    layout = store.layout
    used = {path for commit in store.commits for path in layout.files(commit)}
    used |= erased_files(layout, store.commits)
    latest = time.time() - age.total_seconds() if age else float("inf")
    return sorted(
        path.name
        for path, status in layout.scratch.walk().items()
        if path not in used and status.modified <= latest and path.parent == layout.scratch
    )


def regrouped(groups: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Row groups that lost rows, laid out as readers expect: full ones first, null rows last."""
    nulls: list[pa.Table] = []

    def vectors() -> Iterator[pa.Table]:
        for rows in groups:
            if "embedding" in rows.column_names and rows["embedding"].null_count:
                nulls.append(rows)
            else:
                yield rows

    yield from chain(parquet.whole_groups(vectors()), nulls)


def stamped(rows: pa.Table, run: Run, commit: Commit) -> pa.Table:
    """New rows for a commit's file, as if that commit had written them."""
    stamps = {"space": run.space, "commit_id": commit.id, "written_at": commit.committed_at}
    for name, value in stamps.items():
        rows = rows.append_column(name, pa.repeat(value, len(rows)))
    return rows
