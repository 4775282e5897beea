"""Between the algorithms' arrays and the store's tables."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stablevec.lineage import PageRun, Snapshot
from stablevec.placement.decisions import Decision, Frozen, Placement
from stablevec.placement.profiles import first_profiles
from stablevec.pooling.clients import Clients
from stablevec.storage.history import Entry, History
from stablevec.storage.schemas import ROW_GROUP, SCHEMAS, TIME, checksums, to_lists, to_matrix
from stablevec.training.model import Census


def page_vectors(history: History, versions: list[Entry[PageRun]]) -> tuple[pa.Array, np.ndarray]:
    rows = history.read("pages", versions, ["page", "embedding"])
    return rows["page"].combine_chunks(), to_matrix(rows["embedding"], history.dim())


def frozen_space(history: History) -> Frozen:
    contexts = history.read("contexts", history.versions, ["context"])["context"]
    none = np.empty((history.trained.scores.added, 0), np.float32)
    placed = history.read("placements", history.versions[1:], ["page", "sources"]).to_pylist()
    return Frozen(
        *page_vectors(history, history.versions),
        contexts=to_matrix(contexts, history.dim()) if len(contexts) else none,
        sources={row["page"]: row["sources"] for row in placed if row["sources"]},
    )


def decision_table(decisions: list[Decision], *tables: str) -> pa.Table:
    """Those of the decisions' fields that `tables` store."""
    types = {field.name: field.type for table in tables for field in SCHEMAS[table]}
    names = [field.name for field in fields(Decision) if field.name in types]
    return pa.table({n: pa.array([getattr(d, n) for d in decisions], types[n]) for n in names})


def page_tables(
    run: PageRun, placement: Placement, census: Census, frozen: Frozen | None = None
) -> dict[str, pa.Table]:
    tables = {}
    for name, decisions in {"placements": placement.placed, "pending": placement.pending}.items():
        if decisions:
            versions = pa.repeat(run.version, len(decisions))
            tables[name] = decision_table(decisions, name).append_column("version", versions)
    if not placement.placed:
        return tables
    embeddings = np.array([decision.embedding for decision in placement.placed])
    tables["pages"] = pa.table(
        {
            **{name: tables["placements"][name] for name in ("page", "version", "origin")},
            "embedding": to_lists(embeddings),
            "effective_at": _times(run.effective_at, len(embeddings)),
            "checksum": checksums(embeddings),
        }
    )
    rows = np.array([decision.row for decision in placement.placed])
    rows, profiles = first_profiles(census, rows, embeddings, frozen)
    if len(rows):
        profiled = {"page": census.pages.take(rows), "profile": to_lists(profiles)}
        tables["profiles"] = pa.table(profiled)
    return tables


def client_rows(history: History, run: Snapshot, clients: Clients) -> Iterator[pa.Table]:
    """The snapshot's rows, then a null row wherever Feast would otherwise find an old vector."""

    def rows(ids: pa.Array, as_of: datetime, **columns: object) -> pa.Table:
        stamps = {"pooling": pa.repeat(run.pooling, len(ids)), "as_of": _times(as_of, len(ids))}
        return pa.table({"client_id": ids, **stamps, **columns})

    def members(entries: list[Entry[Snapshot]]) -> pa.Array:
        stored = history.read("clients", entries, ["client_id", "version"])
        return stored["client_id"].filter(stored["version"].is_valid()).combine_chunks()

    def gone(were: pa.Array, are: pa.Array) -> pa.Array:
        return were.filter(pc.invert(pc.is_in(were, are))).unique() if len(were) else were

    def null_rows() -> list[pa.Table]:
        snapshots = history.snapshots(run.pooling)
        before = [entry for entry in snapshots if entry.run.as_of < run.as_of][-1:]
        replaced = [entry for entry in snapshots if entry.run.as_of == run.as_of]
        after = [entry for entry in snapshots if entry.run.as_of > run.as_of][:1]
        now = rows(gone(members(before + replaced), clients.ids), run.as_of)
        return [now, *(rows(gone(clients.ids, members([e])), e.run.as_of) for e in after)]

    with ThreadPoolExecutor(1) as pool:
        nulls = pool.submit(null_rows)
        for some, embeddings in clients.blocks(ROW_GROUP):
            yield rows(
                clients.ids[some],
                run.as_of,
                embedding=to_lists(embeddings),
                version=pa.repeat(run.version, len(embeddings)),
                events=clients.events[some],
                coverage=clients.covered[some] / clients.events[some],
                checksum=checksums(embeddings),
            )
        yield from nulls.result()


def _times(moment: datetime, count: int) -> pa.Array:
    return pa.repeat(pa.scalar(moment, TIME), count)
