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
from stablevec.options import SENSITIVE_NAME, Pooling
from stablevec.progress import progress
from stablevec.results import PageRun, Run, Segmentation, Snapshot
from stablevec.storage import traces
from stablevec.storage.checked import verify
from stablevec.storage.commits import CommitLog
from stablevec.storage.erasures import apply_erasures, erased_files, unpublished_files
from stablevec.storage.history import History, space_names
from stablevec.storage.layout import EMPTY, MANIFEST, Layout, table_of
from stablevec.storage.manifest import Commit, read_manifest
from stablevec.storage.redaction import Redactor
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
    """The result of an audit. `notes` are harmless, such as a killed writer's stray files."""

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
    lingering = (erased_files(layout, commits) | unpublished_files(layout, commits)) & listed
    erasing = bool(lingering) or any(c.amendment and not c.is_amended for c in commits)
    with progress("Auditing", 2 * len(commits)) as advance:
        for commit in commits:
            _check_files(layout, commit, erasing, result)
            advance(1)
        _check_strays(layout, commits, listed, lingering, result)
        for space in space_names(commits):
            history = History(layout, commits, space)
            for check in (_check_versions, _check_names, _check_snapshots, _check_segments):
                result.problems.extend(dict.fromkeys(check(history)))
            advance(len(history.entries(Run)))
        _check_forgotten(History(layout, commits, ""), result)
    failed = {problem.check for problem in result.problems}
    result.passed.extend(check for check in CHECKS if check not in failed)
    return result


def _check_chain(layout: Layout, commits: list[Commit]) -> Iterator[Finding]:
    """An amended manifest keeps its place in the chain only if an erasure vouches for it."""
    files = (each for commit in commits for each in commit.files.items())
    amendments = {file.sha256 for key, file in files if table_of(key) == MANIFEST}
    for parent, child in pairwise(commits):
        path = layout.manifest(child.number)
        checksum = parent.original if parent.sha256 in amendments else parent.checksum
        if child.parent != checksum or child.number != parent.number + 1:
            yield Finding("checksums", f"{path} does not follow the manifest before it.")
        if child.committed_at <= parent.committed_at:
            yield Finding("time order", f"{path} was committed before the manifest before it.")


def _check_files(layout: Layout, commit: Commit, erasing: bool, result: Audit) -> None:
    """While an erasure is unfinished, a published file may still be the one that it replaces."""
    for path, file in layout.files(commit).items():
        try:
            verify(path, file)
        except StoreError as error:
            result.problems.append(Finding("checksums", str(error)))
    if commit.amendment and not commit.is_amended:
        detail = f"{layout.manifest(commit.number)} is amended by the next write."
        result.notes.append(Finding("checksums", detail))
    links = layout.links(commit)
    published = links[-1][1].status()
    moved = any(file.moved for file in layout.files(commit).values())
    for source, copy in links:
        ours, theirs = source.status(), copy.status()
        if not theirs:
            reverted = isinstance(commit.change, Snapshot) and commit.change.reverted
            findings = result.problems if published and not reverted else result.notes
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
    expected |= {path for commit in commits for path in layout.files(commit)}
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
    with suppress(OSError, ValueError, pa.ArrowException), path.open() as source:
        file = pq.ParquetFile(source)
        for rows in (file.read_row_group(group, columns) for group in range(file.num_row_groups)):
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
        if table not in commit.files:
            continue
        path, least = history.layout.file(commit, table), run.admission.min_clients
        more = max(run.admission.min_clients_sensitive, least) if commit.format >= 3 else least
        for rows in _load(path, "page", "clients"):
            needed = pc.if_else(pc.match_substring_regex(rows["page"], SENSITIVE_NAME), more, least)
            # A page with no clients came with outside vectors, not from the log.
            too_few = pc.and_(pc.greater(rows["clients"], 0), pc.less(rows["clients"], needed))
            for limit in needed.filter(too_few).unique().to_pylist():
                yield Finding("min clients", f"{path} names a page with under {limit} clients.")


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


def _check_segments(history: History) -> Iterator[Finding]:
    for run, commit in history.entries(Segmentation):
        for rows in _load(history.layout.file(commit, "segments"), "centre", "weights"):
            for column in rows.columns:
                name = f"{run.space} with {run.outcome}"
                yield from _check_vectors(name, column, history.dim(run.pooling))


def _check_forgotten(store: History, result: Audit) -> None:
    try:
        redactor = Redactor.of(store)
    except StoreError:  # the checksums name it
        return
    for commit in store.commits if redactor else ():
        if not isinstance(run := commit.change, Run):
            continue
        if redactor.reading(run.reading) != run.reading:
            path = store.layout.manifest(commit.number)
            unfinished = commit.amendment and not commit.is_amended
            findings = result.notes if unfinished else result.problems
            findings.append(Finding("forgotten", f"{path} names a forgotten client or page."))
        for path, file in ((store.layout.file(commit, k), f) for k, f in commit.files.items()):
            with suppress(StoreError):
                if traces.find(path, file, redactor, run.reading):
                    detail = f"{path} names a forgotten client or page."
                    result.problems.append(Finding("forgotten", detail))


def _check_rows(
    name: str, rows: pa.Table, time_column: str, run: PageRun | Snapshot, dim: int
) -> Iterator[Finding]:
    yield from _check_vectors(name, rows["embedding"], dim)
    stamps = {
        time_column: run.as_of if isinstance(run, Snapshot) else run.effective_at,
        "version": run.version,
    }
    if not all(_every(pc.equal(rows[column], value)) for column, value in stamps.items()):
        yield Finding("time order", f"{name} has a row stamped with another time or version.")


def _check_vectors(name: str, vectors: pa.ChunkedArray, dim: int) -> Iterator[Finding]:
    if not _every(pc.equal(pc.list_value_length(vectors), dim)):
        yield Finding("finite", f"{name} has a vector that is not {dim} values long.")
    if not _every(pc.is_finite(pc.list_flatten(vectors))):
        yield Finding("finite", f"{name} has a value that is not finite.")


def _every(condition: pa.ChunkedArray) -> bool:
    return pc.all(condition.fill_null(False), min_count=0).as_py()
