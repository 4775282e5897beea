"""Read-only SQL over the views in views.sql."""

import glob
import re
import tempfile
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path

import duckdb
import pyarrow as pa

from stablevec.errors import InputError, StoreError
from stablevec.reports.sql_files import CheckedFiles
from stablevec.storage.layout import Layout
from stablevec.storage.manifest import Commit
from stablevec.storage.scaffold import views_text

Parameters = Sequence[object] | Mapping[str, object] | None


def run_query(
    layout: Layout, commits: list[Commit], known_at: datetime | None, query: str, params: Parameters
) -> pa.Table:
    """Run one SELECT over exactly these commits, whether or not they are published yet."""
    files = CheckedFiles(layout, commits)
    with tempfile.TemporaryDirectory() as folder, _connect(folder) as database:
        manifests = Path(folder, "manifests.json")
        manifests.write_bytes(b"".join(commit.text for commit in commits))
        database.register_filesystem(files)
        if bucket := layout.root.file_system():  # for the user's own files, in place of httpfs
            database.register_filesystem(bucket)
        if known_at:
            database.execute(f"set variable known_at = '{known_at.isoformat()}'")
        database.execute(
            _stored_files_macro(files.names | {"commits": [glob.escape(str(manifests))]})
        )
        database.execute(views_text())
        try:
            kinds = [statement.type for statement in database.extract_statements(query)]
            if kinds != [duckdb.StatementType.SELECT]:
                raise InputError("The views are read-only: give one SELECT (a PIVOT needs IN).")
            return database.execute(query, params).to_arrow_table()
        except (duckdb.Error, OSError) as error:
            raise _explained(error) from None


def _connect(spill: str) -> duckdb.DuckDBPyConnection:
    database = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "temp_directory": spill,
        }
    )
    database.execute("set TimeZone = 'UTC'; set python_enable_replacements = false")
    return database.execute("set enable_progress_bar = false")


def _stored_files_macro(files: dict[str, list[str]]) -> str:
    """SQL that makes the views read these `files`, not the published folders."""
    variables = [
        f"set variable {table}_files = [{', '.join(map(_literal, paths))}];"
        for table, paths in files.items()
    ]
    macro = "create macro stored_files(folder, ending) as getvariable(folder || '_files')"
    return "".join(variables) + macro


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _explained(error: Exception) -> InputError | StoreError:
    """Of an error that Python raised under it, DuckDB keeps only the name and the text."""
    if damage := re.search(rf"{StoreError.__name__}: (.*)", str(error)):
        return StoreError(damage[1])
    # Without the query, and without a server's answer, which repeats credentials.
    brief = re.split(r"\n\nLINE|(?<=status code: \d{3})", str(error))[0]
    return InputError(brief.expandtabs(1).strip())
