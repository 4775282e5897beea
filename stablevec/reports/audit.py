"""The guarantees, checked again from the files alone."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import islice, pairwise, product

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from stablevec import clock
from stablevec.errors import StoreError
from stablevec.filesystem import Location
from stablevec.options import Pooling
from stablevec.progress import progress
from stablevec.results import PageRun, Snapshot
from stablevec.storage import forgotten, parquet
from stablevec.storage.commits import CommitLog
from stablevec.storage.erasures import apply_erasures, erased_files
from stablevec.storage.history import History, space_names
from stablevec.storage.layout import EMPTY, Layout, table_of
from stablevec.storage.manifest import Commit, read_manifest
from stablevec.storage.schemas import ROW_GROUP

CHECKS = (
    "checksums",
    "files",
    "frozen",
    "finite",
    "time order",
    "one recipe",
    "min clients",
    "forgotten",
)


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


def audit(log: CommitLog) -> Audit:
    layout, result = log.layout, Audit([], [], [])
    # Listed before the log is read, so that a writer's new files are not taken for strays.
    folders = (layout.scratch, layout.root / "tables")
    listed = {path for folder in folders for path in folder.walk()}
    commits = []
    for number in log.numbers():
        try:
            commits.append(read_manifest(layout.manifest(number)))
        except StoreError as error:
            result.problems.append(Finding("checksums", str(error)))
    if result.problems:
        return result  # without every manifest, the other checks would only mislead
    result.problems.extend(_check_chain(layout, commits))
    commits = apply_erasures(commits)
    lingering = erased_files(layout, commits) & listed
    with progress("Auditing", 2 * len(commits)) as advance:
        for commit in commits:
            _check_files(layout, commit, bool(lingering), result)
            advance(1)
        _check_strays(layout, commits, listed, lingering, result)
        for space in space_names(commits):
            history = History(layout, commits, space)
            for check in (_check_versions, _check_names, _check_snapshots):
                result.problems.extend(dict.fromkeys(check(history)))
            advance(len(history.entries(PageRun)) + len(history.entries(Snapshot)))
        result.problems.extend(_check_forgotten(History(layout, commits, "")))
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


def _check_files(layout: Layout, commit: Commit, erasing: bool, result: Audit) -> None:
    """While an erasure is unfinished, a published file may still be the one that it replaces."""
    for key, file in commit.files.items():
        try:
            parquet.verify(layout.file(commit, key), file)
        except StoreError as error:
            result.problems.append(Finding("checksums", str(error)))
    links = layout.links(commit)
    published, moved = links[-1][1].status(), any(file.moved for file in commit.files.values())
    for source, copy in links:
        ours, theirs = source.status(), copy.status()
        if not theirs:
            findings = result.problems if published else result.notes
            findings.append(Finding("files", f"{copy} is missing. The next write restores it."))
        elif ours and ours != theirs and source.sha256() != copy.sha256():
            findings = result.notes if erasing and moved else result.problems
            findings.append(Finding("checksums", f"{copy} differs from {source}."))


def _check_strays(
    layout: Layout,
    commits: list[Commit],
    listed: set[Location],
    lingering: set[Location],
    result: Audit,
) -> None:
    expected = {path for commit in commits for link in layout.links(commit) for path in link}
    expected |= {layout.file(commit, key) for commit in commits for key in commit.files}
    for path in sorted(listed - expected, key=str):
        if path in lingering:
            result.notes.append(
                Finding("files", f"{path} is erased, and the next write deletes it.")
            )
        elif path.parent == layout.scratch:
            result.notes.append(Finding("files", f"{path} belongs to no commit and is not read."))
        elif not _is_empty_table(path):
            detail = f"{path} belongs to no commit, but Feast and DuckDB would read it."
            result.problems.append(Finding("files", detail))


def _load(path: Location, *columns: str) -> Iterator[pa.Table]:
    """A file's row groups, even if its checksum is off. An unreadable one fails that check."""
    with suppress(OSError, ValueError, pa.ArrowException):
        for rows in parquet.read_groups(path, columns):
            rows.validate(full=True)
            if rows.num_columns == len(columns):
                yield rows


def _is_empty_table(path: Location) -> bool:
    with suppress(OSError, pa.ArrowException), path.open() as source:
        return path.name == EMPTY and pq.read_metadata(source).num_rows == 0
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
        if run.withdraws:
            added = {page: version for page, version in added.items() if version != run.withdraws}
            continue
        path = history.layout.file(commit, "pages")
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
        groups = _load(history.layout.file(commit, "clients"), "embedding", "version", "as_of")
        for rows in islice(groups, -(-run.clients // ROW_GROUP)):  # the null rows follow
            yield from _check_rows(name, rows, "as_of", run, history.dim(run.pooling))


def _check_forgotten(store: History) -> Iterator[Finding]:
    with suppress(StoreError):  # the checksums name it
        listed = forgotten.read(store)
        files = [(c, key) for c in store.commits for key in c.files if table_of(key) == "clients"]
        for path in (store.layout.file(*each) for each in files if len(listed.hashes)):
            groups = _load(path, "client_id")
            if any(listed.holds(rows["client_id"].combine_chunks()).any() for rows in groups):
                yield Finding("forgotten", f"{path} holds a client who was forgotten.")


def _check_rows(
    name: str, rows: pa.Table, time_column: str, run: PageRun | Snapshot, dim: int
) -> Iterator[Finding]:
    def every(condition: pa.ChunkedArray) -> bool:
        return pc.all(condition.fill_null(False), min_count=0).as_py()

    if not every(pc.equal(pc.list_value_length(rows["embedding"]), dim)):
        yield Finding("finite", f"{name} has a vector that is not {dim} values long.")
    if not every(pc.is_finite(pc.list_flatten(rows["embedding"]))):
        yield Finding("finite", f"{name} has a value that is not finite.")
    stamps = {
        time_column: run.as_of if isinstance(run, Snapshot) else run.effective_at,
        "version": run.version,
    }
    if not all(every(pc.equal(rows[column], value)) for column, value in stamps.items()):
        yield Finding("time order", f"{name} has a row stamped with another time or version.")
