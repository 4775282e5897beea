"""Looking up what a space holds: its pages, their neighbours and evidence, and its clients."""

from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stablevec.compute.neighbours import nearest
from stablevec.errors import InputError
from stablevec.results import Explanation, PageRun, Run, Segmentation, Snapshot
from stablevec.storage.history import Entry, History
from stablevec.storage.schemas import from_lists
from stablevec.storage.snapshots import served


def up_to(history: History, version: int | None) -> list[Entry[PageRun]]:
    if version is not None and not 1 <= version <= len(history.versions):
        last = len(history.versions)
        raise InputError(f"{history.space} has no version {version}: they run from 1 to {last}.")
    return history.versions[:version]


def pages(history: History, version: int | None) -> pa.Table:
    columns = ["page", "embedding", "version", "origin", "effective_at"]
    return history.read("pages", up_to(history, version), columns)


def pending(history: History) -> pa.Table:
    return history.read("pending", [history.last_entry], ["page", "events", "clients", "reason"])


def clients(history: History, pooling: str, moment: datetime) -> pa.Table:
    snapshot = served(history, pooling, moment)
    columns = ["client_id", "as_of", "embedding", "version", "events", "coverage"]
    return history.read("clients", [snapshot], columns).slice(0, snapshot.run.clients)


def similar(history: History, page: str, top: int, version: int | None) -> pa.Table:
    if top < 1:
        raise InputError(f"`top` must be 1 or more, not {top}.")
    known = pages(history, version)
    row = row_of(history, page, known["page"])
    vectors = from_lists(known["embedding"], history.dim())
    rows, cosines = nearest(vectors[[row]], vectors, top, own=np.array([row]))
    found = known.select(["page", "version", "origin"]).take(rows[0])
    return found.add_column(1, "similarity", pa.array(cosines[0].astype(float)))


def explain(history: History, page: str) -> Explanation:
    placed = [("placements", entry) for entry in history.standing()]
    for table, entry in [*placed, ("pending", history.last_entry)]:
        rows = history.read(table, [entry]).drop_columns(["space", "written_at"])
        if (row := _find(history, page, rows["page"])) >= 0:
            evidence = rows.slice(row, 1).to_pylist()[0]
            if table == "placements":
                near = similar(history, page, 10, entry.run.version)
                evidence["frozen_neighbours"] = near["page"].to_pylist()
            if evidence.get("origin") == "renamed":
                renames = history.read("renames", [entry]).drop_columns(["space", "written_at"])
                evidence |= renames.filter(pc.field("page") == evidence["page"]).to_pylist()[0]
            files = history.read("inputs", [entry])["path"].to_pylist()
            return Explanation(**evidence, run=entry.run, input_files=files)
    raise _no_vector(history, page, pages(history, None)["page"])


def runs(history: History) -> pa.Table:
    rows = [
        {
            "committed_at": commit.committed_at,
            "kind": run.kind,
            "version": run.version,
            "until": run.window.until,
            "events": run.window.events.used,
            "coverage": run.coverage,
            "outcome": run.outcome,
        }
        for run, commit in history.entries(Run)
        if isinstance(run, PageRun | Snapshot | Segmentation)
    ]
    return pa.Table.from_pylist(rows)


def row_of(history: History, page: str, names: pa.ChunkedArray) -> int:
    if (row := _find(history, page, names)) < 0:
        raise _no_vector(history, page, names)
    return row


def _find(history: History, page: str, names: pa.ChunkedArray) -> int:
    """A word is also looked for in lower case."""
    row = pc.index(names, str(page)).as_py()
    if row < 0 and history.trained.reading.cleaning:
        return pc.index(names, str(page).lower()).as_py()
    return row


def _no_vector(history: History, page: str, names: pa.ChunkedArray) -> InputError:
    from rapidfuzz import fuzz, process

    for run, _ in reversed(history.reverts):
        gone = history.read("pages", [history.versions[(run.withdraws or 0) - 1]], ["page"])
        if _find(history, page, gone["page"]) >= 0:
            return InputError(f'"{page}" was withdrawn by version {run.version}.')
    if _find(history, page, pending(history)["page"]) >= 0:
        return InputError(f'"{page}" is pending: see `explain()`.')
    alike = process.extract(
        str(page), names.to_pylist(), scorer=fuzz.ratio, processor=str.lower, limit=3
    )
    listed = ", ".join(f'"{name}"' for name, _, _ in alike)
    return InputError(f'{history.space} has no page "{page}". The nearest names are {listed}.')
