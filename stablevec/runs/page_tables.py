"""Between placement's arrays and the store's tables."""

from dataclasses import fields

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stablevec.placement.company import first_company
from stablevec.placement.decisions import Decision, Decisions, Frozen
from stablevec.results import PageRun
from stablevec.storage.history import History
from stablevec.storage.schemas import SCHEMAS, checksums, from_lists, times, to_lists


def frozen_space(history: History) -> Frozen:
    contexts = history.read("contexts", history.versions, ["context"])["context"]
    none = np.empty((history.first_pages, 0), np.float32)
    placed = history.read("placements", history.versions[1:], ["page", "sources"]).to_pylist()
    return Frozen(
        *history.vectors(history.versions),
        contexts=from_lists(contexts, history.dim()) if len(contexts) else none,
        sources={row["page"]: row["sources"] for row in placed if row["sources"]},
    )


def decision_table(decisions: list[Decision], *tables: str) -> pa.Table:
    """Those of the decisions' fields that `tables` store."""
    types = {field.name: field.type for table in tables for field in SCHEMAS[table]}
    names = [field.name for field in fields(Decision) if field.name in types]
    return pa.table({n: pa.array([getattr(d, n) for d in decisions], types[n]) for n in names})


def page_tables(run: PageRun, placement: Decisions) -> dict[str, pa.Table]:
    tables, census = {}, placement.model.census
    for name, decisions in {"placements": placement.placed, "pending": placement.pending}.items():
        if decisions:
            versions = pa.repeat(run.version, len(decisions))
            tables[name] = decision_table(decisions, name).append_column("version", versions)
    placed = pa.array([decision.page for decision in placement.placed], pa.string())
    if not run.window.text and len(backlog := census.backlog()):
        tables["backlog"] = backlog.filter(~pc.field("page").isin(placed))
    if not placement.placed:
        return tables
    embeddings = np.array([decision.embedding for decision in placement.placed])
    tables["pages"] = pa.table(
        {
            **{name: tables["placements"][name] for name in ("page", "version", "origin")},
            "embedding": to_lists(embeddings),
            "effective_at": times(run.effective_at, len(embeddings)),
            "checksum": checksums(embeddings),
        }
    )
    rows = np.array([decision.row for decision in placement.placed])
    rows, profiles = first_company(census, rows, embeddings, placement.frozen)
    if len(rows):
        profiled = {"page": census.pages.take(rows), "profile": to_lists(profiles)}
        tables["profiles"] = pa.table(profiled)
    return tables
