"""How a commit is made: write its files under unique names, then create the next manifest."""

import os
import re
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from functools import cache, lru_cache
from importlib import import_module, metadata, resources
from typing import Self

from stablevec.compute import parallel
from stablevec.errors import InputError, StoreError, UnknownOutcomeError
from stablevec.filesystem import Location, locate
from stablevec.results import Change, Erasure, Migration, Run, Snapshot
from stablevec.storage.drafts import Draft, Kind
from stablevec.storage.erasures import apply_erasures
from stablevec.storage.history import History, live_runs, time_after
from stablevec.storage.layout import EMPTY, FOLDERS, VIEWS, Layout, view_name
from stablevec.storage.manifest import FORMAT, Commit, DataFile, read_manifest
from stablevec.storage.publishing import publish

MANIFEST_NAME = re.compile(r"\d{10}\.json")

Plan = Callable[[History], Draft[Kind]]


class CommitLog:
    def __init__(self, root: str | os.PathLike[str] | Location) -> None:
        self.layout = Layout(locate(root))

    def numbers(self) -> dict[int, object]:
        """Each commit's number, and its manifest's identity or None if the listing missed it."""
        listed = {
            int(path.name[:10]): status.identity
            for path, status in self.layout.manifest(0).parent.walk().items()
            if MANIFEST_NAME.fullmatch(path.name)
        }
        return {number: listed.get(number) for number in range(max(listed, default=-1) + 1)}

    def existing(self) -> Self:
        if not self.numbers():
            raise InputError(
                f"There is no store at {self.layout.root}. "
                "Check the path, or make one with `train()`."
            )
        return self

    def read(self, known_at: datetime | None = None) -> list[Commit]:
        """The commits made by `known_at`, oldest first. Later erasures apply all the same."""

        def parse(listed: tuple[int, object]) -> Commit:
            path = self.layout.manifest(listed[0])
            return read_manifest(path) if listed[1] is None else _parsed(path, listed[1])

        # Newest first, so that a newer format is named before anything else can go wrong.
        listing, readers = reversed(self.numbers().items()), self.layout.root.readers
        parsed = parallel.stream(parse, listing, readers) if readers > 1 else map(parse, listing)
        commits = apply_erasures([*parsed][::-1], known_at)
        return commits[:1] + [c for c in commits[1:] if not known_at or c.committed_at <= known_at]

    def history(self, space: str, known_at: datetime | None = None) -> History:
        return History(self.layout, self.read(known_at), space)

    def check_room(self) -> None:
        """Refuse to make a store in a folder that holds other files, which it might delete."""
        root = self.layout.root
        if not self.numbers():
            names = {name for name in root.names() if name[0] != "."} - {"lost+found"}
            started = "commits" in names or (self.layout.folder("pages") / EMPTY).status()
            if root.status() or names - ({*FOLDERS, VIEWS} if started else set()):
                raise InputError(f"{root} is neither a store nor an empty folder.")

    def migrate(self) -> list[str]:
        """Run the steps that the store lacks, and return their names. A new store takes all."""
        self.check_room()
        steps = [step.name for step in resources.files("stablevec.migrations").iterdir()]
        steps = sorted(step[:-3] for step in steps if step[0].isdigit() and step.endswith(".py"))
        applied = []
        while (done := commits[-1].format if (commits := self.read()) else 0) < FORMAT:
            import_module(f"stablevec.migrations.{steps[done]}").upgrade(self.layout)
            if self._append(commits, uuid.uuid4().hex, Migration(step=steps[done]), {}, done + 1):
                applied.append(steps[done])
        return applied

    def commit(self, space: str, plan: Plan[Kind]) -> Kind:
        """Commit what `plan` drafts, planning again whenever another writer gets in its way.

        For an erasure, which is about the whole store, `space` is "".
        """
        return next(self.commit_each(self.history(space), [plan]))

    def commit_each(self, history: History, plans: Iterable[Plan[Kind]]) -> Iterator[Kind]:
        """Commit one plan after another, reading and publishing only what is new each time."""
        published = 0
        for plan in plans:
            run = None
            while run is None:
                history = history.updated(self._extended(history.commits))
                run = self._attempt(history, plan)
            published = len(self.publish(self._extended(history.commits), published))
            yield run

    def publish(self, commits: list[Commit] | None = None, start: int = 0) -> list[Commit]:
        """Bring tables/ up to date, and again if others commit meanwhile. Returns the log."""
        commits = commits or self.read()
        while True:
            publish(self.layout, commits, start)
            if len(commits) == len(commits := self._extended(commits)):
                return commits

    def _extended(self, commits: list[Commit]) -> list[Commit]:
        """`commits` and those made since. After an erasure or a migration, all are read again."""
        while status := (path := self.layout.manifest(len(commits))).status():
            commits = [*commits, _parsed(path, status.identity)]
            if not isinstance(commits[-1].change, Run):
                return self.read()
        return commits

    def _attempt(self, history: History, plan: Plan[Kind]) -> Kind | None:
        try:
            draft = plan(history)
            if draft.run.repeated:
                return draft.run
            draft = draft.redacted(history)
            return draft.run if self._try(history, draft) else None
        except (StoreError, FileNotFoundError):
            # An erasure deletes files that a plan may be reading or writing.
            since = self.read()[len(history.commits) :]
            if not any(isinstance(commit.change, Erasure) for commit in since):
                raise
            return None

    def _try(self, history: History, draft: Draft[Kind]) -> bool:
        commit_id, run, keep = uuid.uuid4().hex, draft.run, False
        _check_view_is_free(history.commits, run)
        if not history.commits or history.commits[-1].format < FORMAT:
            self.migrate()
        try:
            files = draft.write(self.layout, commit_id, history.now())
            # Commits to other spaces leave the draft valid, so it only takes a later number.
            while True:
                now = self._extended(history.commits)
                if any(_clash(run, commit.change) for commit in now[len(history.commits) :]):
                    return False
                _check_view_is_free(now, run)
                if keep := self._append(now, commit_id, run, files, FORMAT):
                    return True
        except UnknownOutcomeError:
            keep = True
            raise
        finally:
            # An error may follow a commit that happened, so ask the log before deleting.
            if not keep and all(commit.id != commit_id for commit in self.read()):
                for key in draft.tables:
                    with suppress(OSError):
                        self.layout.data(commit_id, key).remove()

    def _append(
        self,
        commits: list[Commit],
        commit_id: str,
        change: Change,
        files: dict[str, DataFile],
        store_format: int,
    ) -> bool:
        commit = Commit(
            format=store_format,
            number=len(commits),
            id=commit_id,
            parent=commits[-1].checksum if commits else None,
            libraries=_libraries(),
            committed_at=time_after(commits),
            change=change,
            files=files,
        )
        manifest, published = self.layout.links(commit)[-1]
        if published.status() and not manifest.status():
            raise StoreError.damaged(manifest, "is missing")
        return manifest.put(commit.signed(), self.layout.scratch)


@lru_cache(maxsize=20_000)
def _parsed(path: Location, identity: object) -> Commit:
    """A manifest, cached by its `identity`: each commit and each Feast call reads the log."""
    return read_manifest(path)


def _clash(ours: Run | Erasure, theirs: Change) -> bool:
    if isinstance(ours, Run) and isinstance(theirs, Run):
        return ours.space == theirs.space
    return not isinstance(theirs, Migration)


@cache
def _libraries() -> dict[str, str]:
    names = ("stablevec", "numpy", "scipy", "numba", "pyarrow", "rapidfuzz")
    return {name: metadata.version(name) for name in names}


def _check_view_is_free(commits: list[Commit], run: Run | Erasure) -> None:
    """SQLite and some file systems ignore case, so two names that differ in it would mix."""

    def owner(run: Run) -> tuple[str, str | None]:
        return run.space, run.pooling if isinstance(run, Snapshot) else None

    if isinstance(run, Erasure):
        return
    for other in {owner(entry.run) for entry in live_runs(commits)}:
        if other != owner(run) and view_name(*other).lower() == view_name(*owner(run)).lower():
            raise InputError(
                f"Feast could not tell this from the existing {' '.join(filter(None, other))}: "
                f"both would be the view {view_name(*other)}. Choose another name."
            )
