"""A space's versions, snapshots and segments, as read from the store's commits."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import Generic, NamedTuple, Self, TypeVar

import numpy as np
import pyarrow as pa

from stablevec import clock
from stablevec.errors import InputError, StoreError
from stablevec.options import Pooling
from stablevec.results import Change, Erasure, PageRun, Rewrite, Run, Segmentation, Snapshot
from stablevec.storage import parquet
from stablevec.storage.checked import verify_once
from stablevec.storage.layout import Layout
from stablevec.storage.manifest import Commit
from stablevec.storage.schemas import SCHEMAS, from_lists

Kind = TypeVar("Kind", bound=Run)


class Entry(NamedTuple, Generic[Kind]):
    run: Kind
    commit: Commit


@dataclass(frozen=True)
class History:
    """The state of one space, derived from the store's commits."""

    layout: Layout
    commits: list[Commit]  # of the whole store
    space: str
    # Each version's pages and vectors, by commit. A run's later histories share them.
    _added: dict[str, tuple[pa.StringArray, np.ndarray]] = field(default_factory=dict)

    def entries(self, kind: type[Kind]) -> list[Entry[Kind]]:
        return self._by_kind[kind]

    @cached_property
    def _by_kind(self) -> dict[type[Run], list[Entry]]:
        found: dict[type[Run], list[Entry]] = defaultdict(list)
        for entry in live_runs(self.commits):
            if entry.run.space == self.space:
                found[Run].append(entry)
                found[type(entry.run)].append(entry)
        return found

    def updated(self, commits: list[Commit]) -> Self:
        """The same space, after more commits."""
        if any(isinstance(commit.change, Erasure) for commit in commits[len(self.commits) :]):
            if self.versions and commits[self.versions[0].commit.number].dropped:
                raise InputError(f'The space "{self.space}" was dropped while this ran.')
            self._added.clear()  # `forget` may have taken pages away
        return self if len(commits) == len(self.commits) else replace(self, commits=commits)

    @property
    def dropped(self) -> bool:
        """Whether the space was dropped, and no new space has taken its name."""
        drops = (each.change for each in self.commits if isinstance(each.change, Erasure))
        return not self.versions and any(
            drop.kind == "drop" and drop.space == self.space for drop in drops
        )

    def forgot_since(self, commit: Commit) -> bool:
        """Whether a client was forgotten after `commit`, whose input then had more events."""
        later = (each.change for each in self.commits[commit.number + 1 :])
        return any(isinstance(change, Erasure) and change.clients for change in later)

    def rewrites(self, commit: Commit, key: str) -> list[Rewrite]:
        """Each time that `forget` or `prune` took rows from one of a commit's files."""
        return self._rewrites.get((commit.id, key), [])

    @cached_property
    def _rewrites(self) -> dict[tuple[str, str], list[Rewrite]]:
        found = defaultdict(list)
        for change in (commit.change for commit in self.commits):
            if isinstance(change, Erasure) and change.kind != "withdraw":
                for rewrite in change.rewrites:
                    found[rewrite.commit, rewrite.key].append(rewrite)
        return found

    @property
    def resets(self) -> list[str]:
        """The ids of the commits after which an online store may hold keys that no file names."""

        def is_reset(change: Change) -> bool:
            if not isinstance(change, Snapshot | Erasure) or change.space not in (None, self.space):
                return False
            return change.lacks_null_rows or change.kind in ("forget", "drop", "withdraw")

        return [commit.id for commit in self.commits if is_reset(commit.change)]

    @cached_property
    def versions(self) -> list[Entry[PageRun]]:
        return [
            entry
            for entry in self.entries(PageRun)
            if entry.run.scores.added or entry.run.withdraws
        ]

    @property
    def trained(self) -> PageRun:
        return self.versions[0].run

    @property
    def latest(self) -> PageRun:
        return self.versions[-1].run

    @property
    def first_pages(self) -> int:
        """How many pages of version 1 there are. `forget` may have taken some."""
        return self.versions[0].commit.files["pages"].rows

    def standing(self, versions: list[Entry[PageRun]] | None = None) -> list[Entry[PageRun]]:
        """The `versions` (default: all) that added pages and that no revert among them undid."""
        versions = self.versions if versions is None else versions
        gone = {run.withdraws for run, _ in versions}
        return [e for e in versions if not e.run.withdraws and e.run.version not in gone]

    def withdrawn_at(self, run: PageRun | Snapshot) -> datetime | None:
        """When a revert ended a version's pages, or a snapshot that is built on them."""
        oldest = 1 if isinstance(run, Snapshot) else run.version
        for revert, _ in self.reverts:
            if oldest <= (revert.withdraws or 0) <= run.version < revert.version:
                return revert.effective_at
        return None

    @cached_property
    def reverts(self) -> list[Entry[PageRun]]:
        return [entry for entry in self.versions if entry.run.withdraws]

    def withdrawn_pages(self) -> dict[str, datetime]:
        """Each page that is withdrawn now, and the end of the last window that added it."""
        ends: dict[str, datetime] = {}
        for entry in self.versions if self.reverts else ():
            for page in self.read("pages", [entry], ["page"])["page"].to_pylist():
                if self.withdrawn_at(entry.run):
                    ends[page] = max(entry.run.window.until, ends.get(page, clock.EPOCH))
                else:
                    ends.pop(page, None)
        return ends

    @cached_property
    def last_entry(self) -> Entry[PageRun]:
        """The last training, import or refresh that no revert has undone."""
        runs = reversed(self.entries(PageRun))
        return next(e for e in runs if not (e.run.withdraws or self.withdrawn_at(e.run)))

    @property
    def last_run(self) -> PageRun:
        return self.last_entry.run

    def now(self) -> datetime:
        return time_after(self.commits)

    @property
    def first_event(self) -> datetime | None:
        """The time of the earliest event that a run used. An imported space may have none."""
        return min(
            filter(None, (run.window.first_event for run, _ in self.entries(Run))), default=None
        )

    def dim(self, pooling: str = "") -> int:
        """The length of the pages' vectors, or of a pooling's."""
        first = self.first_snapshot(pooling)
        return first.run.dim if first else self.trained.training.dim

    @cached_property
    def poolings(self) -> dict[str, Pooling]:
        return {run.pooling: run.recipe for run, _ in self.entries(Snapshot)}

    @property
    def inherited(self) -> dict[str, Pooling]:
        """The poolings of the space that this one was aligned to."""
        return self.trained.alignment.poolings if self.trained.alignment else {}

    @property
    def usual_pooling(self) -> str:
        """The name of the default pooling."""
        return (
            "mean"
            if "mean" in self.poolings | self.inherited or self.trained.reading.cleaning
            else "profile"
        )

    def effective(self, moment: datetime) -> list[Entry[PageRun]]:
        """The versions that had taken effect by `moment`."""
        return [entry for entry in self.versions if entry.run.effective_at <= moment]

    def snapshots(self, pooling: str, replaced_too: bool = False) -> list[Entry[Snapshot]]:
        """A pooling's snapshots in time order, without the reverted ones.

        With `replaced_too`, the replaced ones are included, and the order is that of the commits.
        """
        entries = [entry for entry in self.entries(Snapshot) if entry.run.pooling == pooling]
        entries = [entry for entry in entries if not entry.run.reverted]
        if replaced_too:
            return entries
        live = {entry.run.as_of: entry for entry in entries}
        return [live[as_of] for as_of in sorted(live)]

    def first_snapshot(self, pooling: str) -> Entry[Snapshot] | None:
        """The snapshot that froze the pooling's recipe, reading options and state."""
        return next((e for e in self.entries(Snapshot) if e.run.pooling == pooling), None)

    @cached_property
    def segmentations(self) -> dict[tuple[str, int], Entry[Segmentation]]:
        """The newest centres of each pooling and k, unless `prune` removed them as damaged."""
        newest = {(each.run.pooling, each.run.k): each for each in self.entries(Segmentation)}
        return {key: each for key, each in newest.items() if each.commit.files["segments"].rows}

    def is_sound(self, commit: Commit, key: str) -> bool:
        """Whether one of a commit's files is as it was written."""
        try:
            verify_once(self.layout.file(commit, key), commit.files[key])
        except StoreError:
            return False
        return True

    def read(
        self, table: str, entries: list[Entry[Kind]], columns: list[str] | None = None
    ) -> pa.Table:
        """The rows that `entries` wrote to `table`, once their checksums are verified.

        If one of the `entries` reverts another, the reverted one's rows are left out.
        """
        parts = [SCHEMAS[table].empty_table().select(columns or SCHEMAS[table].names)]
        of_pages: list[Entry[PageRun]] = [
            Entry(run, commit) for run, commit in entries if isinstance(run, PageRun)
        ]
        for _, commit in self.standing(of_pages) if of_pages else entries:
            if file := commit.files.get(table):
                rows = parquet.read_checked(self.layout.file(commit, table), file, columns)
                parts.append(rows.cast(parts[0].schema))
        return pa.concat_tables(parts)

    def vectors(self, versions: list[Entry[PageRun]]) -> tuple[pa.StringArray, np.ndarray]:
        """The pages that `versions` added, and their embeddings."""
        for entry in (standing := self.standing(versions)):
            if entry.commit.id not in self._added:
                rows = self.read("pages", [entry], ["page", "embedding"])
                added = rows["page"].combine_chunks(), from_lists(rows["embedding"], self.dim())
                self._added[entry.commit.id] = added
        pages, vectors = zip(*(self._added[commit.id] for _, commit in standing), strict=True)
        return pa.concat_arrays(pages), np.concatenate(vectors)


def time_after(commits: list[Commit]) -> datetime:
    """Now, or just after the last commit if a clock was set back: commit times must rise."""
    return max([clock.now(), *(commit.committed_at + clock.TICK for commit in commits[-1:])])


def live_runs(commits: list[Commit]) -> list[Entry[Run]]:
    """The runs of all spaces but those that were dropped."""
    return [Entry(c.change, c) for c in commits if isinstance(c.change, Run) and not c.dropped]


def space_names(commits: list[Commit]) -> list[str]:
    return sorted({run.space for run, _ in live_runs(commits)})
