"""The guarantees, checked again from the files alone."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import islice, pairwise, product
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from stablevec import clock
from stablevec.errors import StoreError
from stablevec.lineage import PageRun, Snapshot
from stablevec.options import Pooling
from stablevec.progress import progress
from stablevec.storage import disk, parquet
from stablevec.storage.history import History, space_names
from stablevec.storage.layout import EMPTY, Layout
from stablevec.storage.log import Log
from stablevec.storage.manifest import Commit, read_manifest
from stablevec.storage.schemas import ROW_GROUP

CHECKS = ("checksums", "files", "frozen", "finite", "time order", "one recipe", "min clients")


@dataclass(frozen=True)
class Finding:
    check: str
    detail: str


@dataclass(frozen=True)
class Audit:
    """`notes` are what a killed writer leaves behind. They harm no reader."""

    problems: list[Finding]
    notes: list[Finding]
    passed: list[str]  # the checks that ran and found no problem

    @property
    def ok(self) -> bool:
        return not self.problems


def audit(log: Log) -> Audit:
    layout, result = log.layout, Audit([], [], [])
    # Listed before the log is read, so that a writer's new files are not taken for strays.
    folders = (layout.scratch, layout.root / "tables")
    listed = {path for folder in folders for path in folder.rglob("*") if not path.is_dir()}
    commits = []
    for number in log.numbers():
        try:
            commits.append(read_manifest(layout.manifest(number)))
        except StoreError as error:
            result.problems.append(Finding("checksums", str(error)))
    if result.problems:
        return result  # without every manifest, the other checks would only mislead
    result.problems.extend(_check_chain(layout, commits))
    with progress("Auditing", 2 * len(commits)) as advance:
        for commit in commits:
            _check_files(layout, commit, result)
            advance(1)
        _check_strays(layout, commits, listed, result)
        for space in space_names(commits):
            history = History(layout, commits, space)
            for check in (_check_versions, _check_names, _check_snapshots):
                result.problems.extend(dict.fromkeys(check(history)))
            advance(len(history.entries(PageRun)) + len(history.entries(Snapshot)))
    failed = {problem.check for problem in result.problems}
    result.passed.extend(check for check in CHECKS if check not in failed)
    return result


def _check_chain(layout: Layout, commits: list[Commit]) -> Iterator[Finding]:
    for parent, child in pairwise(commits):
        path = layout.manifest(child.number)
        if child.parent != parent.checksum or child.number != parent.number + 1:
            yield Finding("checksums", f"{path} does not follow the manifest before it.")
        if child.committed_at <= parent.committed_at:
            yield Finding("time order", f"{path} was committed before the manifest before it.")


def _check_files(layout: Layout, commit: Commit, result: Audit) -> None:
    for table, file in commit.files.items():
        try:
            parquet.verify(layout.data(commit.id, table), file)
        except StoreError as error:
            result.problems.append(Finding("checksums", str(error)))
    links = layout.links(commit)
    published = links[-1][1].exists()
    for source, copy in links:
        if not copy.exists():
            findings = result.problems if published else result.notes
            findings.append(Finding("files", f"{copy} is missing. The next write restores it."))
        elif source.exists() and not _same(source, copy):
            result.problems.append(Finding("checksums", f"{copy} differs from {source}."))


def _same(one: Path, other: Path) -> bool:
    return one.samefile(other) or disk.sha256(one) == disk.sha256(other)


def _check_strays(layout: Layout, commits: list[Commit], listed: set[Path], result: Audit) -> None:
    expected = {path for commit in commits for link in layout.links(commit) for path in link}
    for path in sorted(listed - expected):
        if path.parent == layout.scratch:
            result.notes.append(Finding("files", f"{path} belongs to no commit and is not read."))
        elif not _is_empty_table(path):
            detail = f"{path} belongs to no commit, but Feast and DuckDB would read it."
            result.problems.append(Finding("files", detail))


def _load(path: Path, *columns: str) -> Iterator[pa.Table]:
    """A file's row groups, even if its checksum is off. An unreadable one fails that check."""
    with suppress(OSError, ValueError, pa.ArrowException), pq.ParquetFile(path) as file:
        for group in range(file.num_row_groups):
            rows = file.read_row_group(group, columns)
            rows.validate(full=True)
            if rows.num_columns == len(columns):
                yield rows


def _is_empty_table(path: Path) -> bool:
    with suppress(OSError, pa.ArrowException):
        return path.name == EMPTY and pq.read_metadata(path).num_rows == 0
    return False


def _check_versions(history: History) -> Iterator[Finding]:
    added: dict[str, int] = {}
    previous: datetime | None = None
    for number, (run, commit) in enumerate(history.versions, 1):
        name = f"{run.space} version {run.version}"
        if run.version != number or (previous and run.effective_at < previous):
            yield Finding("time order", f"{name} does not come after the version before it.")
        if run.effective_at > commit.committed_at:
            yield Finding("time order", f"{name} takes effect after it was committed.")
        previous = run.effective_at
        path = history.layout.data(commit.id, "pages")
        for rows in _load(path, "page", "embedding", "version", "effective_at"):
            for page in rows["page"].to_pylist():
                if page in added:
                    detail = f'{name} has a second vector for "{page}" of version {added[page]}.'
                    yield Finding("frozen", detail)
                added.setdefault(page, run.version)
            yield from _check_rows(name, rows, "effective_at", run, history.dim())


def _check_names(history: History) -> Iterator[Finding]:
    for (run, commit), table in product(history.entries(PageRun), ("placements", "pending")):
        path, least = history.layout.data(commit.id, table), run.admission.min_clients
        for rows in _load(path, "clients"):
            # A page with no clients came with outside vectors, not from the log.
            if any(0 < clients < least for clients in rows["clients"].drop_null().to_pylist()):
                yield Finding("min clients", f"{path} names a page with under {least} clients.")


def _check_snapshots(history: History) -> Iterator[Finding]:
    recipes: dict[str, Pooling] = {}
    for run, commit in history.entries(Snapshot):
        name = f"{run.space} snapshot {run.pooling} as of {clock.show(run.as_of)}"
        if recipes.setdefault(run.pooling, run.recipe) != run.recipe:
            yield Finding("one recipe", f"{name} has another recipe than the pooling's first.")
        then = [each for each in history.effective(run.as_of) if each.commit.number < commit.number]
        if run.version != len(then) or run.as_of > commit.committed_at:
            yield Finding("time order", f"{name} does not use the version effective at that time.")
        groups = _load(history.layout.data(commit.id, "clients"), "embedding", "version", "as_of")
        for rows in islice(groups, -(-run.clients // ROW_GROUP)):  # the null rows follow
            yield from _check_rows(name, rows, "as_of", run, history.dim(run.pooling))


def _check_rows(
    name: str, rows: pa.Table, time_column: str, run: PageRun | Snapshot, dim: int
) -> Iterator[Finding]:
    def every(condition: pa.ChunkedArray) -> bool:
        return pc.all(condition.fill_null(False), min_count=0).as_py()

    if not every(pc.equal(pc.list_value_length(rows["embedding"]), dim)):
        yield Finding("finite", f"{name} has a vector that is not {dim} values long.")
    if not every(pc.is_finite(pc.list_flatten(rows["embedding"]))):
        yield Finding("finite", f"{name} has a value that is not finite.")
    stamps = {time_column: run.window.until, "version": run.version}
    if not all(every(pc.equal(rows[column], value)) for column, value in stamps.items()):
        yield Finding("time order", f"{name} has a row stamped with another time or version.")
