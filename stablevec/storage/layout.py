"""Where each file of a store lives."""

import re
from dataclasses import dataclass
from pathlib import Path

from stablevec.errors import InputError
from stablevec.lineage import Run, Snapshot
from stablevec.storage.manifest import Commit

EMPTY = "empty.parquet"
FOLDERS = ("commits", "data", "tables")
VIEWS = "views.sql"


def check_name(name: str, kind: str) -> str:
    """Names become folders and Feast views, so they are held to what both allow."""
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


@dataclass(frozen=True)
class Layout:
    root: Path

    @property
    def scratch(self) -> Path:
        """Where unfinished files are written: no reader lists this folder."""
        return self.root / "data"

    def manifest(self, number: int) -> Path:
        return self.root / "commits" / f"{number:010}.json"

    def data(self, commit_id: str, table: str) -> Path:
        return self.root / "data" / f"{commit_id}-{table}.parquet"

    def folder(self, table: str, space: str = "", pooling: str = "") -> Path:
        """A folder for readers that take every file they find: Feast and plain DuckDB."""
        return self.root / "tables" / table / space / (pooling if table == "clients" else "")

    def folder_of(self, table: str, run: Run) -> Path:
        return self.folder(table, run.space, run.pooling if isinstance(run, Snapshot) else "")

    def links(self, commit: Commit) -> list[tuple[Path, Path]]:
        """Each file of a commit and its name under tables/, in the order they are published.

        The manifest is last: the SQL views show only commits whose manifest is there.
        """
        run, manifest = commit.change, self.manifest(commit.number)
        tables = [
            (self.data(commit.id, table), self.folder_of(table, run) / f"{commit.id}.parquet")
            for table in commit.files
            if isinstance(run, Run)
        ]
        return [*tables, (manifest, self.folder("commits") / manifest.name)]
