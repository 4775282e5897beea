"""Whether the existing pages whose names are nearly a new page's agree with each other.

From Rodríguez-González et al., "Enforcing vector space stability in embeddings with evolving
vocabularies".
"""

import numpy as np

from stablevec.compute.neighbours import cosine, unit
from stablevec.options import Placing
from stablevec.placement.decisions import Decision, Frozen
from stablevec.placement.names import Candidates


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
        sources = vectors_of(decision.candidates[:1])[0]
        embedding = frozen.embeddings[found.rows[0]]
    compared = embedding if mirrored is None else mirrored
    decision.distances = found.distances.tolist()
    decision.similarities = cosine(frozen.embeddings[found.rows], compared).tolist()
    agreement = float(cosine(embedding, compared))
    if mirrored is not None and not paper:
        agreements.append(agreement)
    if agreements and min(agreements) > placing.min_similarity:
        trust = agreements[0] if decision.confidence is None else decision.confidence * agreement
        # Unless the mirror has an estimate, the page is as far from the mean as its namesakes are.
        inherited = frozen.errors[[frozen.rows[page] for page in sources]].mean()
        mse = decision.mse or vectors.var(0).mean() * (1 + 2 / len(vectors)) + inherited
        decision.place("matched", embedding, trust, float(mse))
        decision.sources = sources
