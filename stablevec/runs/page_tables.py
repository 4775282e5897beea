"""Between placement's arrays and the store's tables."""

from dataclasses import fields

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stablevec.compute.arrays import positions
from stablevec.placement.company import first_company
from stablevec.placement.decisions import Decision, Decisions, Frozen
from stablevec.results import PageRun
from stablevec.storage.history import History
from stablevec.storage.schemas import SCHEMAS, checksums, from_lists, times, to_lists

UNKNOWN_ERROR = 0.5  # the relative error of a page that was placed before errors were recorded


def frozen_space(history: History) -> Frozen:
    pages, embeddings = history.vectors(history.versions)
    first, later = history.first_pages, history.versions[1:]
    contexts = history.read("contexts", history.versions, ["context"])["context"]
    none = np.empty((first, 0), np.float32)
    sources: dict[str, list[str]] = {}
    for row in history.read("placements", later, ["page", "sources"]).to_pylist():
        if row["sources"]:
            sources[row["page"]] = [s for name in row["sources"] for s in sources.get(name, [name])]
    roots, renamed = np.arange(len(pages)), first_names(history)
    new, old = (pa.array([*names], pa.string()) for names in (renamed, renamed.values()))
    roots[positions(new, pages)] = positions(old, pages)
    recorded = history.read("errors", later, ["page", "mse"])
    errors = np.zeros(len(pages))
    errors[first:] = UNKNOWN_ERROR * embeddings.var(0).mean()
    errors[positions(recorded["page"].combine_chunks(), pages)] = recorded["mse"].to_numpy()
    contexts = from_lists(contexts, history.dim()) if len(contexts) else none
    return Frozen(pages, embeddings, contexts, sources, roots, errors)


def first_names(history: History) -> dict[str, str]:
    """For each page that got its vector by a rename, the name that first had the vector."""
    renaming = [entry for entry in history.standing() if entry.run.scores.renamed]
    names: dict[str, str] = {}
    for row in history.read("placements", renaming, ["page", "origin", "sources"]).to_pylist():
        if row["origin"] == "renamed" and row["sources"]:  # `forget` may have taken the source
            names[row["page"]] = names.get(row["sources"][0], row["sources"][0])
    return names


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
    if placement.frozen:
        tables["errors"] = decision_table(placement.placed, "errors")
    if renamed := [decision for decision in placement.placed if decision.origin == "renamed"]:
        tables["renames"] = decision_table(renamed, "renames")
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
    rows, profiles = first_company(census, rows[rows >= 0], embeddings[rows >= 0], placement.frozen)
    if len(rows):
        profiled = {"page": census.pages.take(rows), "profile": to_lists(profiles)}
        tables["profiles"] = pa.table(profiled)
    return tables
