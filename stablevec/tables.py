"""Between the algorithms' arrays and the store's tables."""

from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stablevec.lineage import PageRun, Snapshot
from stablevec.placement.place import Decision, Frozen, Placement
from stablevec.pooling.clients import Clients
from stablevec.storage.history import Entry, History
from stablevec.storage.schemas import SCHEMAS, TIME, to_lists, to_matrix


def page_vectors(history: History, versions: list[Entry[PageRun]]) -> tuple[pa.Array, np.ndarray]:
    rows = history.read("pages", versions, ["page", "embedding"])
    return rows["page"].combine_chunks(), to_matrix(rows["embedding"], history.trained.training.dim)


def frozen_space(history: History) -> Frozen:
    contexts = history.read("contexts", history.versions, ["context"])["context"]
    placed = history.read("placements", history.versions[1:], ["page", "sources"]).to_pylist()
    return Frozen(
        *page_vectors(history, history.versions),
        contexts=to_matrix(contexts, history.trained.training.dim),
        sources={row["page"]: row["sources"] for row in placed if row["sources"]},
    )


def page_tables(
    run: PageRun, placement: Placement, contexts: np.ndarray | None = None
) -> dict[str, pa.Table]:
    def evidence(table: str, decisions: list[Decision]) -> pa.Table:
        fields = [field for field in SCHEMAS[table] if field.name in Decision.__annotations__]
        columns = {
            f.name: pa.array([getattr(d, f.name) for d in decisions], f.type) for f in fields
        }
        return pa.table(columns | {"version": pa.repeat(run.version, len(decisions))})

    tables = {}
    if placement.pending:
        tables["pending"] = evidence("pending", placement.pending)
    if placement.placed:
        placed = tables["placements"] = evidence("placements", placement.placed)
        columns = {name: placed[name] for name in ("page", "version", "origin")}
        columns["embedding"] = to_lists(np.array([each.embedding for each in placement.placed]))
        columns["effective_at"] = _times(run.effective_at, len(placed))
        tables["pages"] = pa.table(columns)
        if contexts is not None:
            tables["contexts"] = pa.table({"page": placed["page"], "context": to_lists(contexts)})
    return tables


def client_table(history: History, run: Snapshot, clients: Clients) -> pa.Table:
    """The snapshot's rows, then a null row wherever Feast would otherwise find an old vector."""
    present = {
        "client_id": clients.ids,
        "as_of": _times(run.as_of, run.clients),
        "embedding": to_lists(clients.embeddings),
        "version": pa.repeat(run.version, run.clients),
        "events": clients.events,
        "coverage": clients.covered / clients.events,
    }

    def members(entries: list[Entry[Snapshot]]) -> pa.Array:
        rows = history.read("clients", entries, ["client_id", "version"])
        return rows["client_id"].filter(rows["version"].is_valid()).combine_chunks()

    def gone(were: pa.Array, are: pa.Array, as_of: datetime) -> pa.Table:
        ids = were.filter(pc.invert(pc.is_in(were, are))).unique()
        return pa.table({"client_id": ids, "as_of": _times(as_of, len(ids))})

    snapshots = history.snapshots(run.pooling)
    before = [entry for entry in snapshots if entry.run.as_of < run.as_of][-1:]
    replaced = [entry for entry in snapshots if entry.run.as_of == run.as_of]
    after = [entry for entry in snapshots if entry.run.as_of > run.as_of][:1]
    parts = [pa.table(present), gone(members(before + replaced), clients.ids, run.as_of)]
    parts += [gone(clients.ids, members([entry]), entry.run.as_of) for entry in after]
    rows = pa.concat_tables(parts, promote_options="default")
    return rows.append_column("pooling", pa.repeat(run.pooling, len(rows)))


def _times(moment: datetime, count: int) -> pa.Array:
    return pa.repeat(pa.scalar(moment, TIME), count)
