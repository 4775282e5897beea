"""`forget`: each file and manifest that names a client or a page is written again without it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import timedelta

import pyarrow as pa
import pyarrow.compute as pc

from stablevec.compute.arrays import without
from stablevec.errors import InputError, StoreError
from stablevec.options import Reading
from stablevec.results import Erasure, Rewrite, Run, Snapshot
from stablevec.runs.erasing import Eraser, orphans, regrouped, runs_of
from stablevec.storage import forgotten, parquet, traces
from stablevec.storage.checked import verify
from stablevec.storage.drafts import Draft
from stablevec.storage.history import History
from stablevec.storage.manifest import Commit, read_manifest
from stablevec.storage.redaction import Redactor


def plan_forget(store: History, clients: pa.StringArray, pages: pa.StringArray) -> Draft[Erasure]:
    """A damaged file is left as it is, and named in the erasure's `damaged`."""
    eraser = Eraser(store)
    damaged: list[str] = []
    (clients_listed, new_clients), (pages_listed, new_pages) = (
        _add_to_list(eraser, kind, names, damaged)
        for kind, names in ((forgotten.CLIENTS, clients), (forgotten.PAGES, pages))
    )
    search = _Search(eraser, Redactor(clients_listed, pages_listed))
    for run, commit in runs_of(store):
        written = _latest_reading(store, run, commit)
        if (reading := search.redactor.reading(written)) != written:
            eraser.amend(commit, commit.with_reading(reading))
        for key in commit.files:
            try:
                search.clean(commit, run.model_copy(update={"reading": reading}), key)
            except StoreError:
                damaged.append(store.layout.file(commit, key).path)
    erasure = Erasure(
        kind="forget",
        clients=new_clients,
        pages=new_pages,
        unseen=len(search.unseen(clients, "client_id")) + len(search.unseen(pages, "page")),
        orphans=orphans(store, timedelta(0)),  # a killed run's files may name them too
        damaged=damaged,
        erased_pages=sorted(search.found["page"]),
    )
    return eraser.draft(erasure)


def page_names(pages: str | Iterable[str]) -> pa.StringArray:
    names = list(pages) if isinstance(pages, Iterable) and not isinstance(pages, str) else [pages]
    for name in names:
        if not isinstance(name, str) or not name:
            raise InputError(f"{name!r} is no page's name. Give it as text.")
    return pa.array(names, pa.string()).unique()


def check_whole(erasure: Erasure) -> Erasure:
    """Raise an error if `forget` had to skip a damaged file, so that no one takes it as done."""
    if erasure.damaged and not erasure.dry_run:
        raise StoreError(
            f"{erasure}\nRestore the damaged files from a backup, or remove them by `prune()` with "
            "`damaged=True` or by `drop()`. Then run this again."
        )
    return erasure


def _latest_reading(store: History, run: Run, commit: Commit) -> Reading:
    """A killed `forget` may have amended a manifest, but not yet put the new one in its place."""
    if commit.amendment and not commit.is_amended:
        amended = read_manifest(store.layout.amendment(commit)).change
        return amended.reading if isinstance(amended, Run) else run.reading
    return run.reading


def _add_to_list(
    eraser: Eraser, kind: str, names: pa.StringArray, damaged: list[str]
) -> tuple[forgotten.Forgotten, int]:
    """The sound parts of the store's list with `names` added, and how many of those are new."""
    sound = []
    for path, file in forgotten.files(eraser.store, kind):
        try:
            verify(path, file)
            sound.append((path, file))
        except StoreError:
            damaged.append(path.path)
    listed = forgotten.of_files(sound)
    if len(rows := listed.rows(names.filter(~listed.holds(names)))):
        eraser.tables[kind] = rows
    return listed.plus(rows), len(rows)


@dataclass(frozen=True)
class _Search:
    eraser: Eraser
    redactor: Redactor
    # The keys of the rows that are deleted, by their column.
    found: dict[str, set[str]] = field(default_factory=lambda: {"client_id": set(), "page": set()})

    def unseen(self, names: pa.StringArray, column: str) -> pa.StringArray:
        return without(names, pa.array(self.found[column], pa.string()))

    def clean(self, commit: Commit, run: Run, key: str) -> None:
        """Have a file written again, if it holds a trace."""
        path, file = self.eraser.store.layout.file(commit, key), commit.files[key]
        if not (found := traces.find(path, file, self.redactor, run.reading)):
            return
        rows, left = found
        keyed = self.found.keys() & rows.column_names
        gone = {name: without(rows[name], left[name]) for name in keyed}
        for name, keys in gone.items():
            self.found[name].update(keys.to_pylist())
        verify(path, file)
        rewrite = Rewrite(commit=commit.id, key=key, clients=0, removed=len(rows) - len(left))
        if isinstance(run, Snapshot) and key == "clients":
            live = parquet.read_checked(path, file, ["client_id", "events"])[: run.clients]
            rest = live.filter(pc.invert(pc.is_in(live["client_id"], gone["client_id"])))
            before, after = (int(each["events"].to_numpy().sum()) for each in (live, rest))
            counts = {"clients": len(rest), "events": (before - after, after)}
            rewrite = rewrite.model_copy(update=counts)

        def groups() -> Iterator[pa.Table]:
            for group in parquet.read_groups(path, file):
                yield traces.without_traces(group, self.redactor, run.reading)

        self.eraser.rewrite(commit, run, rewrite, regrouped(groups()))
