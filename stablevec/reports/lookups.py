"""Looking up what a space holds: its pages, their neighbours and evidence, and its clients."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stablevec.compute.neighbours import cosine, nearest
from stablevec.errors import InputError
from stablevec.results import Explanation, PageRun, Run, Segmentation, Snapshot
from stablevec.storage.history import Entry, History
from stablevec.storage.schemas import from_lists

Vector = Iterable[float]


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


def clients(history: History, snapshot: Entry[Snapshot]) -> pa.Table:
    columns = ["client_id", "as_of", "embedding", "version", "events", "coverage"]
    return history.read("clients", [snapshot], columns).slice(0, snapshot.run.clients)


def similar(history: History, page: str | Vector, top: int, version: int | None) -> pa.Table:
    if top < 1:
        raise InputError(f"`top` must be 1 or more, not {top}.")
    known = pages(history, version)
    vectors = from_lists(known["embedding"], history.dim())
    if isinstance(page, str) or not isinstance(page, Iterable):
        row = row_of(history, page, known["page"])
        (rows,), (cosines,) = nearest(vectors[[row]], vectors, top, own=np.array([row]))
    else:
        cosines = _cosines(history, _checked(page), vectors, version)
        cosines = cosines[rows := np.argsort(-cosines, kind="stable")[:top]]
    found = known.select(["page", "version", "origin"]).take(rows)
    return found.add_column(1, "similarity", pa.array(cosines.astype(float)))


def _checked(given: Vector) -> np.ndarray:
    try:
        vector = np.array(given.as_py() if isinstance(given, pa.Scalar) else given, np.float64)
    except (ValueError, TypeError):
        vector = np.empty(0)
    if vector.size not in vector.shape or not np.isfinite(vector).all() or not vector.any():
        raise InputError("Give a page's name, or one vector of finite numbers that are not all 0.")
    return (vector.ravel() / np.abs(vector).max()).astype(np.float32)


def _cosines(
    history: History, vector: np.ndarray, vectors: np.ndarray, version: int | None
) -> np.ndarray:
    """Each page's cosine with a vector. For a client's vector, only its taste is compared."""
    if len(vector) == history.dim():
        return cosine(vectors, vector)
    from stablevec.audience.tastes import Tastes
    from stablevec.runs.poolings import stored_method

    for pooling in sorted(history.poolings, key=lambda name: name != history.usual_pooling):
        if (first := history.first_snapshot(pooling)) and first.run.dim == len(vector):
            method = stored_method(history, first, version or len(history.versions))
            return Tastes(method, first.run.as_of).cosines(vector)
    lengths = "".join(f", and one of {name} {history.dim(name):,}" for name in history.poolings)
    raise InputError(
        f"The vector has {len(vector):,} numbers, but a page's has {history.dim():,}{lengths}."
    )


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
