"""Read-only SQL over the views in views.sql."""

import glob
import re
import tempfile
from collections.abc import Mapping, Sequence
from datetime import datetime
from importlib import resources
from typing import Any

import duckdb
import pyarrow as pa

from stablevec.errors import InputError, StoreError
from stablevec.filesystem import Location
from stablevec.results import Run
from stablevec.storage.layout import EMPTY, VIEWS, Layout, table_of
from stablevec.storage.manifest import Commit
from stablevec.storage.schemas import SCHEMAS

Parameters = Sequence[Any] | Mapping[str, Any] | None


def run_query(
    layout: Layout, commits: list[Commit], known_at: datetime | None, query: str, params: Parameters
) -> pa.Table:
    """Run one SELECT over exactly these commits, whether or not they are published yet."""
    with tempfile.TemporaryDirectory() as spill:
        settings: dict[str, Any] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "temp_directory": spill,
        }
        with duckdb.connect(config=settings) as database:
            database.execute("set TimeZone = 'UTC'; set python_enable_replacements = false")
            database.execute("set enable_progress_bar = false")
            if files := layout.root.file_system():  # in place of DuckDB's httpfs extension
                database.register_filesystem(files)
            if known_at:
                database.execute(f"set variable known_at = '{known_at.isoformat()}'")
            try:
                database.execute(_stored_files(layout, commits))
                database.execute(resources.files(__package__).joinpath(VIEWS).read_text())
            except duckdb.Error as error:
                raise StoreError(f"{_brief(error)} Run `audit()`.") from None
            try:
                kinds = [statement.type for statement in database.extract_statements(query)]
                if kinds != [duckdb.StatementType.SELECT]:
                    raise InputError("The views are read-only: give one SELECT (a PIVOT needs IN).")
                return database.execute(query, params).to_arrow_table()
            except duckdb.Error as error:
                raise InputError(_brief(error)) from None


def _stored_files(layout: Layout, commits: list[Commit]) -> str:
    """SQL that makes the views read the files of `commits`, not the published folders."""
    files: dict[str, list[Location]] = {table: [layout.folder(table) / EMPTY] for table in SCHEMAS}
    for commit in commits:
        files.setdefault("commits", []).append(layout.manifest(commit.number))
        for key in commit.files if isinstance(commit.change, Run) else ():
            files[table_of(key)].append(layout.file(commit, key))
    variables = [
        f"set variable {table}_files = [{', '.join(map(_literal, paths))}];"
        for table, paths in files.items()
    ]
    macro = "create macro stored_files(folder, ending) as getvariable(folder || '_files')"
    return "".join(variables) + macro


def _literal(path: Location) -> str:
    return "'" + glob.escape(str(path)).replace("'", "''") + "'"


def _brief(error: duckdb.Error) -> str:
    """The message without the query, and without a server's answer, which repeats credentials."""
    return re.split(r"\n\nLINE|(?<=status code: \d{3})", str(error))[0].expandtabs(1).strip()
