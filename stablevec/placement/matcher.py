"""Existing pages whose names are nearly a new page's, and whether they agree with each other.

From Rodríguez-González et al., "Enforcing vector space stability in embeddings with evolving
vocabularies".
"""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import cdist

from stablevec.compute.neighbours import cosine, unit
from stablevec.options import Placing
from stablevec.placement.decisions import Decision, Frozen

MAX_CANDIDATES = 50
CELLS = 1 << 24  # distances held at once


class Candidates(NamedTuple):
    """The existing pages with the nearest names, nearest first."""

    rows: np.ndarray
    distances: np.ndarray


def find_candidates(
    new: Sequence[str], existing: Sequence[str], max_distance: float
) -> list[Candidates]:
    """For each new name, those whose edit distance over the longer length is below the limit."""
    lengths = np.array([len(name) for name in existing])
    found = [Candidates(np.empty(0, np.int64), np.empty(0))] * len(new)
    by_length = sorted(range(len(new)), key=lambda at: len(new[at]))
    for length, group in groupby(by_length, key=lambda at: len(new[at])):
        # Names differ by at least one edit, and by at least the difference of their lengths.
        longer = np.maximum(lengths, length)
        rows = np.flatnonzero(np.maximum(abs(lengths - length), 1) / longer < max_distance)
        if not len(rows):
            continue
        names, longer, members = [existing[row] for row in rows.tolist()], longer[rows], list(group)
        most, step = int(max_distance * longer.max()), max(CELLS // len(rows), 1)
        for start in range(0, len(members), step):
            block = members[start : start + step]
            edits = cdist(
                [new[at] for at in block],
                names,
                scorer=Levenshtein.distance,
                score_cutoff=most,
                workers=pa.cpu_count(),
            )
            for at, row_edits in zip(block, edits, strict=True):
                near = np.flatnonzero(row_edits <= most)
                distances = row_edits[near] / longer[near]
                best = np.argsort(distances, kind="stable")[:MAX_CANDIDATES]
                best = best[distances[best] < max_distance]
                found[at] = Candidates(rows[near[best]], distances[best])
    return found


def coherence(vectors: np.ndarray) -> float:
    """The mean cosine over all pairs of two or more vectors."""
    units, count = unit(vectors.astype(np.float64)), len(vectors)
    return float(np.square(units.sum(0)).sum() - np.square(units).sum()) / (count * (count - 1))


def match(decision: Decision, found: Candidates, frozen: Frozen, placing: Placing) -> None:
    """Record the candidates, and give the page their vector if all the evidence agrees."""
    if not len(found.rows):
        return
    paper, mirrored = placing.preset == "paper", decision.embedding

    def vectors_of(candidates: list[str]) -> tuple[list[str], np.ndarray]:
        # A matched page counts as its sources: two copies of one vector would confirm each other.
        copies = {} if paper else frozen.sources
        sources = sorted({page for name in candidates for page in copies.get(name, [name])})
        return sources, frozen.embeddings[[frozen.rows[page] for page in sources]]

    decision.candidates = [frozen.names[row] for row in found.rows]
    sources, vectors = vectors_of(decision.candidates)
    agreements = [coherence(vectors)] if len(sources) > 1 else []
    embedding = vectors.mean(0, np.float64).astype(np.float32)
    if placing.match == "best":
        sources, embedding = (
            vectors_of(decision.candidates[:1])[0],
            frozen.embeddings[found.rows[0]],
        )
    compared = embedding if mirrored is None else mirrored
    decision.distances = found.distances.tolist()
    decision.similarities = cosine(frozen.embeddings[found.rows], compared).tolist()
    agreement = float(cosine(embedding, compared))
    if mirrored is not None and not paper:
        agreements.append(agreement)
    if agreements and min(agreements) > placing.min_similarity:
        trust = agreements[0] if decision.confidence is None else decision.confidence * agreement
        decision.place("matched", embedding, trust)
        decision.sources = sources
