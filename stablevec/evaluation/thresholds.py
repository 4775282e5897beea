"""The matcher's thresholds, tried on the space's own pages as if each were new."""

from itertools import product

import numpy as np
import pyarrow as pa

from stablevec.compute.neighbours import cosine
from stablevec.options import Placing
from stablevec.placement.decisions import Frozen
from stablevec.placement.matcher import coherence
from stablevec.placement.names import find_candidates

DISTANCES = (0.05, 0.1, 0.15, 0.2, 0.3)
SIMILARITIES = (0.5, 0.6, 0.75, 0.85, 0.95)
FALSE_BELOW, GOOD_ABOVE = 0.5, 0.75  # cosines between a match and the page's true vector
MOST_FALSE = 0.02
SAMPLE = 3000


def calibrate(frozen: Frozen) -> pa.Table:
    """A row for each pair of thresholds, under the rule for pages too rare to mirror.

    A match is `false` if it lands far from the true vector. A page is `missed` if it is not
    matched, though some distance would give it a good vector.
    """
    first = len(frozen.contexts)  # placed pages may be copies of their namesakes
    names, vectors = frozen.names[:first], frozen.embeddings[:first]
    sample = np.random.default_rng(0).permutation(first)[:SAMPLE]
    found = find_candidates([names[row] for row in sample], names, max(DISTANCES))
    agreement, quality = np.full((2, len(sample), len(DISTANCES)), -1.0)
    for (at, row), (column, limit) in product(enumerate(sample), enumerate(DISTANCES)):
        others = found[at].rows[(found[at].distances < limit) & (found[at].rows != row)]
        if len(others) > 1:
            agreement[at, column] = coherence(vectors[others])
            quality[at, column] = cosine(vectors[others].mean(0), vectors[row])
    matchable, rows = (quality > GOOD_ABOVE).any(1), []
    for (column, distance), similarity in product(enumerate(DISTANCES), SIMILARITIES):
        matched = agreement[:, column] > similarity
        rows.append(
            {
                "max_distance": distance,
                "min_similarity": similarity,
                "pages": len(sample),
                "matched": int(matched.sum()),
                "false": int((matched & (quality[:, column] < FALSE_BELOW)).sum()),
                "missed": int((matchable & ~matched).sum()),
            }
        )

    usual = next(row for row in rows if Placing().updated(row) == Placing())

    def is_sound(row: dict[str, float]) -> bool:
        """As many right matches as the defaults make, and no larger a share of false ones."""
        tolerated = max(MOST_FALSE, usual["false"] / max(usual["matched"], 1))
        return (
            row["min_similarity"] >= GOOD_ABOVE  # or a match could oust a better vector
            and row["matched"] - row["false"] >= usual["matched"] - usual["false"]
            and row["false"] <= tolerated * row["matched"] + 1e-9
        )

    def rank(row: dict[str, float]) -> tuple[float, ...]:
        """Few false matches, then few missed; with nothing to choose by, the defaults."""
        unsafe = row["false"] > MOST_FALSE * row["matched"]
        return unsafe, row["false" if unsafe else "missed"], row["false"], row is not usual

    best = min(filter(is_sound, rows), key=rank)
    return pa.Table.from_pylist([row | {"recommended": row is best} for row in rows])
