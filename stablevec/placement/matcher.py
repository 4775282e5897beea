"""Existing pages whose names are nearly a new page's, and whether they agree with each other.

From Rodríguez-González et al., "Enforcing vector space stability in embeddings with evolving
vocabularies".
"""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import cdist

from stablevec.compute import parallel
from stablevec.compute.jit import kernel
from stablevec.compute.neighbours import cosine, unit
from stablevec.options import Placing
from stablevec.placement.decisions import Decision, Frozen

MAX_CANDIDATES = 50


class Candidates(NamedTuple):
    """The existing pages with the nearest names, nearest first."""

    rows: np.ndarray
    distances: np.ndarray


def find_candidates(
    new: Sequence[str], existing: Sequence[str], max_distance: float
) -> list[Candidates]:
    """For each new name, those whose edit distance over the longer length is below the limit."""
    names = np.array(existing, object)
    (lengths, marks), (new_lengths, new_marks) = _bigrams(existing), _bigrams(new)

    def find(at: int) -> Candidates:
        rows = _possible(new_lengths[at], new_marks[at], lengths, marks, max_distance)
        longer = np.maximum(lengths[rows], new_lengths[at])
        most = int(max_distance * longer.max(initial=0))
        edits = cdist([new[at]], names[rows], scorer=Levenshtein.distance, score_cutoff=most)[0]
        near = np.flatnonzero(edits / longer < max_distance)
        near = near[np.argsort(edits[near] / longer[near], kind="stable")[:MAX_CANDIDATES]]
        return Candidates(rows[near], edits[near] / longer[near])

    costs = np.arange(len(new) + 1) * (len(existing) // 8 + 1)
    return [*chain(*parallel.blocks(lambda start, stop: [*map(find, range(start, stop))], costs))]


def _bigrams(names: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Each name's length, and 256 bits that mark the hashes of its pairs of adjacent letters."""
    lengths = np.fromiter(map(len, names), np.int64, len(names))
    letters = np.frombuffer("".join(names).encode("utf-32-le"), np.uint32)
    owners = np.repeat(np.arange(len(names)), lengths)
    bits = (letters[:-1] * np.uint32(0x9E3779B1) ^ letters[1:]) * np.uint32(0x85EBCA6B) >> 24
    marks, inside = np.zeros((len(names), 256), bool), owners[:-1] == owners[1:]
    marks[owners[1:][inside], bits[inside]] = True
    return lengths, np.packbits(marks, axis=1).view(np.uint64)


@kernel
def _possible(
    length: int, mark: np.ndarray, lengths: np.ndarray, marks: np.ndarray, max_distance: float
) -> np.ndarray:
    """The names that may be near enough: an edit changes the length by one, and two bigrams."""
    rows, count = np.empty(len(lengths), np.int64), 0
    for row in range(len(lengths)):
        lost = gained = 0
        for word in range(4):
            lost += _ones(mark[word] & ~marks[row, word])
            gained += _ones(marks[row, word] & ~mark[word])
        least = max((max(lost, gained) + 1) // 2, abs(lengths[row] - length), 1)
        rows[count] = row
        count += least < max_distance * max(lengths[row], length) + 1e-9
    return rows[:count].copy()


@kernel
def _ones(bits: np.uint64) -> int:
    """LLVM makes one instruction of this."""
    count = 0
    while bits:
        bits &= bits - np.uint64(1)
        count += 1
    return count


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
