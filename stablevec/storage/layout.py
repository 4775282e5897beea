"""Where each file of a store lives."""

import re
from dataclasses import dataclass

from stablevec.errors import InputError
from stablevec.filesystem import Location
from stablevec.results import Run, Snapshot
from stablevec.storage.manifest import Commit, DataFile

EMPTY = "empty.parquet"
FOLDERS = ("commits", "data", "tables")
MANIFEST = "manifest"  # the key of an earlier commit's manifest, as an erasure wrote it again
VIEWS = "views.sql"


def check_name(name: str, kind: str) -> str:
    """Refuse a name that a folder or a Feast view could not have."""
    plain = r"[A-Za-z0-9]+([_-][A-Za-z0-9]+)*"
    if not isinstance(name, str) or len(name) > 64 or not re.fullmatch(plain, name):
        raise InputError(
            f'"{name}" cannot name a {kind}. Use up to 64 letters and digits, '
            "with single _ or - between them."
        )
    return name


def view_name(space: str, pooling: str | None = None) -> str:
    name = f"{space}_clients_{pooling}" if pooling else f"{space}_pages"
    return name.replace("-", "_")  # Feast makes a SQLite table of this name, unquoted


def table_of(key: str) -> str:
    """A commit's files are keyed by table or, if it has several of one, as `clients.mean`."""
    return key.partition(".")[0]


@dataclass(frozen=True)
class Layout:
    root: Location

    @property
    def scratch(self) -> Location:
        """Where unfinished files are written: no reader lists this folder."""
        return self.root / "data"

    def manifest(self, number: int) -> Location:
        return self.root / f"commits/{number:010}.json"

    def data(self, commit_id: str, key: str) -> Location:
        ending = "json" if table_of(key) == MANIFEST else "parquet"
        return self.root / f"data/{commit_id}-{key}.{ending}"

    def file(self, commit: Commit, key: str) -> Location:
        """Where a commit's rows are now: an erasure moves those that it keeps."""
        return self.data(*commit.files[key].moved or (commit.id, key))

    def amendment(self, commit: Commit) -> Location:
        """The file that an erasure puts in the place of a commit's manifest."""
        assert commit.amendment and commit.amendment.moved
        return self.data(*commit.amendment.moved)

    def files(self, commit: Commit) -> dict[Location, DataFile]:
        """All of a commit's files in data/."""
        files = {self.file(commit, key): file for key, file in commit.files.items()}
        return files | ({self.amendment(commit): commit.amendment} if commit.amendment else {})

    def relative(self, path: Location) -> str:
        return path.path.removeprefix(self.root.path).lstrip("/")

    def folder(self, table: str, space: str = "", pooling: str = "") -> Location:
        """A folder for readers that take every file they find: Feast and plain DuckDB."""
        return self.root / "tables" / table / space / (pooling if table == "clients" else "")

    def folder_of(self, key: str, run: Run) -> Location:
        pooling = run.pooling if isinstance(run, Snapshot) else key.partition(".")[2]
        if isinstance(run, Snapshot) and run.reverted:  # out of Feast's sight, but not of SQL's
            pooling += ".reverted"
        return self.folder(table_of(key), run.space, pooling)

    def published(self, commit: Commit, key: str) -> Location:
        assert isinstance(commit.change, Run)
        return self.folder_of(key, commit.change) / f"{commit.id}.parquet"

    def links(self, commit: Commit) -> list[tuple[Location, Location]]:
        """Each file of a commit and its name under tables/, in the order they are published.

        The manifest is last: the SQL views show only commits whose manifest is there.
        """
        manifest, keys = self.manifest(commit.number), commit.files
        tables = [
            (self.file(commit, key), self.published(commit, key))
            for key in (keys if isinstance(commit.change, Run) else ())
        ]
        return [*tables, (manifest, self.folder("commits") / manifest.name)]
