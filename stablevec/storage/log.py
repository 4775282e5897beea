"""The commit protocol: data under unique names, then the next manifest if no one else has it."""

import uuid
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache
from importlib import import_module, metadata, resources
from pathlib import Path
from typing import Generic, Self, TypeVar

import pyarrow as pa

from stablevec import clock
from stablevec.errors import InputError
from stablevec.lineage import Change, Migration, PageRun, Run, Snapshot
from stablevec.storage import disk, parquet
from stablevec.storage.history import History
from stablevec.storage.layout import EMPTY, FOLDERS, VIEWS, Layout, view_name
from stablevec.storage.manifest import FORMAT, Commit, DataFile, read_manifest
from stablevec.storage.schemas import SCHEMAS

Kind = TypeVar("Kind", PageRun, Snapshot)


@dataclass(frozen=True)
class Draft(Generic[Kind]):
    """A run and its tables, whole or in parts. The log adds who wrote them and when."""

    run: Kind
    tables: Mapping[str, pa.Table | Iterable[pa.Table]] = field(default_factory=dict)


class Log:
    def __init__(self, root: Path) -> None:
        self.layout = Layout(root)
        self._parsed: dict[tuple[int, int, int], Commit] = {}

    def numbers(self) -> range:
        """Every commit number up to the highest. A listing may skip a file that is just added."""
        names = (path.stem for path in self.layout.manifest(0).parent.glob("[0-9]" * 10 + ".json"))
        return range(max(map(int, names), default=-1) + 1)

    def existing(self) -> Self:
        if not self.numbers():
            raise InputError(
                f"There is no store at {self.layout.root}. "
                "Check the path, or make one with `stablevec train`."
            )
        return self

    def read(self, known_at: datetime | None = None) -> list[Commit]:
        """The commits, oldest first; none if there is no store yet."""
        # Newest first, so that a newer format is named before anything else can go wrong.
        commits = [self._manifest(number) for number in reversed(self.numbers())]
        commits.reverse()
        return commits[:1] + [c for c in commits[1:] if not known_at or c.committed_at <= known_at]

    def history(self, space: str, known_at: datetime | None = None) -> History:
        return History(self.layout, self.read(known_at), space)

    def check_room(self) -> None:
        """A store starts only where nothing else is, so all that it later holds is its own."""
        root = self.layout.root
        if root.exists() and not self.numbers():
            ours = {*FOLDERS, VIEWS} if self.layout.manifest(0).parent.is_dir() else set()
            names = (path.name for path in root.iterdir() if path.name != "lost+found")
            if not root.is_dir() or any(name[0] != "." and name not in ours for name in names):
                raise InputError(f"{root} is neither a store nor an empty folder.")

    def create(self) -> None:
        """Make a store, if there is none, by running every migration."""
        self.check_room()
        steps = [step.name for step in resources.files("stablevec.migrations").iterdir()]
        steps = sorted(step[:-3] for step in steps if step[0].isdigit() and step.endswith(".py"))
        for number, step in enumerate(steps, 1):
            commits = self.read()
            if not commits or commits[-1].format < number:
                import_module(f"stablevec.migrations.{step}").upgrade(self.layout)
                self._append(commits, uuid.uuid4().hex, Migration(step=step), {}, number)
                self.publish()

    def commit(self, space: str, plan: Callable[[History], Draft[Kind]]) -> Kind:
        """Commit what `plan` drafts, planning again whenever another writer changes the space."""
        while True:
            history = self.history(space)
            draft = plan(history)
            if not draft.run.repeated:
                self.create()
            if draft.run.repeated or self._try(history, draft):
                self.publish()
                return draft.run

    def publish(self) -> None:
        """Link all committed files into tables/. This also finishes a killed writer's job."""
        for commit in self.read():
            for source, target in self.layout.links(commit):
                if not target.exists() and source.exists():
                    disk.link_if_absent(source, target)

    def _manifest(self, number: int) -> Commit:
        """Parsed once: a replay reads the log several times for each of its many commits."""
        path = self.layout.manifest(number)
        try:
            status = path.stat()
        except FileNotFoundError:
            return read_manifest(path)
        identity = number, status.st_ino, status.st_ctime_ns
        if identity not in self._parsed:
            self._parsed[identity] = read_manifest(path)
        return self._parsed[identity]

    def _try(self, history: History, draft: Draft[Kind]) -> bool:
        commit_id, run = uuid.uuid4().hex, draft.run
        try:
            _check_view_is_free(history.commits, run)
            files = self._write(commit_id, _after(history.commits), draft)
            # Commits to other spaces leave the draft valid, so it only takes a later number.
            while (now := self.history(run.space)).entries(Run) == history.entries(Run):
                _check_view_is_free(now.commits, run)
                if self._append(now.commits, commit_id, run, files, FORMAT):
                    return True
            return False
        finally:
            # The log, not the way out of the block, says whether the commit happened.
            if all(commit.id != commit_id for commit in self.read()):
                for table in draft.tables:
                    self.layout.data(commit_id, table).unlink(missing_ok=True)

    def _write(self, commit_id: str, now: datetime, draft: Draft[Kind]) -> dict[str, DataFile]:
        stamps = {"space": draft.run.space, "commit_id": commit_id, "written_at": now}
        lineage = {"stablevec": draft.run.model_dump_json()}
        files = {}
        for name, rows in draft.tables.items():
            schema = SCHEMAS[name].with_metadata(lineage)
            parts = (
                _conform(part, schema, stamps)
                for part in ([rows] if isinstance(rows, pa.Table) else rows)
            )
            files[name] = parquet.write_table(self.layout.data(commit_id, name), schema, parts)
            # Feast raises on a folder without files, even for the moment before publishing.
            folder = self.layout.folder_of(name, draft.run)
            disk.link_if_absent(self.layout.folder(name) / EMPTY, folder / EMPTY)
        return files

    def _append(
        self,
        commits: list[Commit],
        commit_id: str,
        change: Change,
        files: dict[str, DataFile],
        store_format: int,
    ) -> bool:
        scratch = self.layout.scratch
        commit = Commit(
            format=store_format,
            number=len(commits),
            id=commit_id,
            parent=commits[-1].checksum if commits else None,
            libraries=_libraries(),
            committed_at=_after(commits),
            change=change,
            files=files,
        )
        return disk.put_if_absent(self.layout.manifest(commit.number), commit.signed(), scratch)


def _conform(rows: pa.Table, schema: pa.Schema, stamps: dict[str, object]) -> pa.Table:
    """A column that `rows` lacks is filled with its stamp, or else with nulls."""
    columns = [
        rows[name]
        if name in rows.column_names
        else pa.repeat(pa.scalar(stamps.get(name), kind), len(rows))
        for name, kind in zip(schema.names, schema.types, strict=True)
    ]
    return pa.table(columns, schema=schema)


def _after(commits: list[Commit]) -> datetime:
    """Now, unless a clock was set back: later commits win ties, so their times must rise."""
    return max([clock.now(), *(commit.committed_at + clock.TICK for commit in commits[-1:])])


@cache
def _libraries() -> dict[str, str]:
    names = ("stablevec", "numpy", "scipy", "numba", "pyarrow", "rapidfuzz")
    return {name: metadata.version(name) for name in names}


def _check_view_is_free(commits: list[Commit], run: Run) -> None:
    """SQLite and some file systems ignore case, so two names that differ in it would mix."""

    def owner(run: Run) -> tuple[str, str | None]:
        return run.space, run.pooling if isinstance(run, Snapshot) else None

    for other in {owner(commit.change) for commit in commits if isinstance(commit.change, Run)}:
        if other != owner(run) and view_name(*other).lower() == view_name(*owner(run)).lower():
            raise InputError(
                f"Feast could not tell this from the existing {' '.join(filter(None, other))}: "
                f"both would be the view {view_name(*other)}. Choose another name."
            )
