"""`revert`: withdrawing the pages that a refresh added, or a snapshot."""

from collections.abc import Iterator
from datetime import datetime

import pyarrow as pa
import pyarrow.compute as pc

from stablevec import clock
from stablevec.errors import InputError
from stablevec.results import Erasure, PageRun, PageScores, Rewrite, Snapshot, Window
from stablevec.runs.erasing import Eraser, stamped
from stablevec.runs.null_rows import client_stamps, ending_rows, members, served_before
from stablevec.storage import parquet
from stablevec.storage.drafts import Draft
from stablevec.storage.history import Entry, History
from stablevec.storage.schemas import times


def plan_revert(history: History, version: int) -> Draft[PageRun]:
    """A new version without the pages of `version`, from the moment it is committed."""
    if done := next((run for run, _ in history.versions if run.withdraws == version), None):
        return Draft(done.model_copy(update={"repeated": True}))
    refreshes = {entry.run.version: entry for entry in history.standing()[1:]}
    if version not in refreshes:
        raise InputError(
            f"Only a refresh can be reverted, and version {version} of {history.space} is none "
            f"(refreshes: {', '.join(map(str, refreshes)) or 'none'})."
        )
    pages = history.read("pages", [refreshes[version]], ["page"])["page"]
    later = [entry for number, entry in refreshes.items() if number > version]
    withdrawn = set(pages.to_pylist())
    for row in reversed(
        history.read("placements", later, ["version", "page", "sources"]).to_pylist()
    ):
        if withdrawn.intersection(row["sources"]):
            raise InputError(
                f'Version {row["version"]} gave "{row["page"]}" a vector from version {version}. '
                f"Revert version {row['version']} first."
            )

    now, last = history.now(), history.last_run
    run = PageRun(
        kind="revert",
        space=history.space,
        version=history.latest.version + 1,
        window=Window(since=now, until=now),
        reading=last.reading,
        training=last.training,
        admission=last.admission,
        withdraws=version,
        scores=PageScores(
            withdrawn=len(pages), pending=0, unnamed=0, coverage_before=None, coverage_after=None
        ),
    )
    # Null rows, so that Feast finds neither the pages nor the clients built on them.
    tables = {"pages": pa.table({"page": pages, "effective_at": times(now, len(pages))})}
    for pooling in history.poolings:
        for served, _ in history.snapshots(pooling)[-1:]:
            if served.version >= version and not history.withdrawn_at(served):
                ids = served_before(history, pooling, now).ids
                tables[f"clients.{pooling}"] = client_stamps(ids, pooling, now)
    return Draft(run, tables)


def plan_withdrawal(history: History, as_of: datetime, pooling: str | None) -> Draft[Erasure]:
    """Withdraw the snapshot `as_of` a time, in one pooling or in all, as if it was never made."""
    made = [entry for entry in history.entries(Snapshot) if pooling in (None, entry.run.pooling)]
    if not (chosen := [entry for entry in made if entry.run.as_of == as_of]):
        times = sorted({run.as_of for run, _ in made}, key=lambda time: abs(time - as_of))
        nearest = ", ".join(map(clock.show, sorted(times[:3]))) or "none"
        raise InputError(
            f"{history.space} has no such snapshot as of {clock.show(as_of)} (nearest: {nearest})."
        )
    chosen = [entry for entry in chosen if not entry.run.reverted]
    eraser, layout = Eraser(history), history.layout
    for run, commit in chosen:
        eraser.note(commit, "clients", run.clients)
    for name in dict.fromkeys(run.pooling for run, _ in chosen):
        _mend_null_rows(eraser, name, as_of)
    erasure = Erasure(
        kind="withdraw",
        space=history.space,
        snapshots=[commit.id for _, commit in chosen],
        unpublished=[layout.relative(layout.published(commit, "clients")) for _, commit in chosen],
    )
    return eraser.draft(erasure)


def _mend_null_rows(eraser: Eraser, pooling: str, as_of: datetime) -> None:
    """Move earlier snapshots' null rows from `as_of` to the time of the next snapshot."""
    history = eraser.store
    previous = [entry for entry in history.snapshots(pooling) if entry.run.as_of < as_of][-1:]
    following = [entry for entry in history.snapshots(pooling) if entry.run.as_of > as_of]
    made = history.snapshots(pooling, replaced_too=True)
    chosen = [entry for entry in made if entry.run.as_of == as_of]
    for entry in made:
        run, commit = entry
        # A file has null rows at a later time if it was backfilled, or mended here before.
        backfilled = any(each.commit.number < commit.number for each in chosen)
        suspect = backfilled or commit.files["clients"].moved or [entry] == previous
        if run.as_of >= as_of or not suspect or not history.is_sound(commit, "clients"):
            continue
        added = []
        if [entry] == previous:
            ending = ending_rows(history, run, members(history, previous).ids, following)
            added = [stamped(rows, run, commit) for rows in ending if len(rows)]
        stamps = history.read("clients", [entry], ["as_of"])["as_of"]
        removed = len(stamps.filter(pc.equal(stamps, as_of)))
        if added or removed:
            rewrite = Rewrite(commit=commit.id, key="clients", clients=run.clients, removed=removed)
            eraser.rewrite(commit, run, rewrite, _with_null_rows(history, entry, as_of, added))


def _with_null_rows(
    history: History, entry: Entry[Snapshot], ended: datetime, added: list[pa.Table]
) -> Iterator[pa.Table]:
    """A snapshot's rows without those stamped `ended`, and then the `added` ones."""
    path, file = history.layout.file(entry.commit, "clients"), entry.commit.files["clients"]
    for rows in parquet.read_groups(path, file):
        yield rows.filter(pc.not_equal(rows["as_of"], ended))
    yield from added
