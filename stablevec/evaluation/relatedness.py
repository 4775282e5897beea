"""How well cosines agree with people's scores of word pairs, as in Patel (2023)."""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import reduce
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from sklearn.cluster import KMeans
from threadpoolctl import threadpool_limits

from stablevec.compute.arrays import positions
from stablevec.compute.neighbours import cosine, spearman, unit
from stablevec.errors import InputError
from stablevec.options import Reading
from stablevec.tables import Source
from stablevec.tables.columns import Column, Wanted
from stablevec.tables.sources import read_batches

COLUMNS = {
    "word1": Column(("word1",), "name"),
    "word2": Column(("word2",), "name"),
    "score": Column(("score", "relatedness", "similarity", "Human (mean)", "SimLex999"), "raw"),
}
LEAST_PAIRS = 3
RESAMPLES = 1000
RELATED = 0.8  # of the scale
MOST_CLUSTERED = 20_000


class Pairs(NamedTuple):
    words: pa.StringArray  # all the first words, then all the second
    scores: np.ndarray


def _is_pair(fields: list[str]) -> bool:
    """Published pairs often have no header: two words and a number, after any comments."""
    return bool(re.fullmatch(r"\s*-?[\d.,]+([eE][-+]?\d+)?\s*", fields[2]))


def read_pairs(source: Source, encoding: str) -> Pairs:
    encoding = Reading().updated({"encoding": encoding}).encoding
    rows = [
        {role: "" if value is None else str(value).strip() for role, value in row.items()}
        for batch in read_batches(
            source, Wanted(COLUMNS, encoding=encoding, header=(*COLUMNS,), is_row=_is_pair)
        )
        for row in batch.to_pylist()
    ]
    rows = [row for row in rows if any(row.values())]
    scores = np.full(len(rows), np.nan)
    for at, row in enumerate(rows):
        with suppress(ValueError):
            scores[at] = float(row["score"].replace(",", "."))
        if not (np.isfinite(scores[at]) and all(row.values())):
            raise InputError(f"Pair {at + 1} is not two words and a number.")
    words = [row[name] for name in ("word1", "word2") for row in rows]
    return Pairs(pa.array(words, pa.string()), scores)


def compare(
    spaces: Mapping[str, tuple[pa.StringArray, np.ndarray]],
    pairs: Pairs,
    related: float | None,
    clusters: int,
) -> pa.Table:
    """A row a space. `low` and `high` bound a 95% bootstrap interval of `spearman`.

    `together` is the share of the related pairs that fall in one K-Means cluster, and `chance`
    that share for two of the pairs' words at random.
    """
    rows = {name: _find(pairs.words, pages) for name, (pages, _) in spaces.items()}
    covered = {name: each.min(0, initial=0) >= 0 for name, each in rows.items()}
    shared = np.logical_and.reduce([*covered.values()])
    scores = pairs.scores[shared]
    if len(scores) < LEAST_PAIRS or np.ptp(scores) == 0:
        counts = ", ".join(f"{name} {each.sum():,}" for name, each in covered.items())
        raise InputError(
            f"Of {len(shared):,} pairs, too few with different scores have both words in every "
            f"space (covered: {counts})."
        )
    close = scores >= (RELATED * np.ceil(pairs.scores.max()) if related is None else related)
    everywhere = reduce(lambda a, b: a.filter(pc.is_in(a, b)), (p for p, _ in spaces.values()))
    results = []
    for name, (pages, vectors) in spaces.items():
        found = rows[name][:, shared]
        cosines = cosine(*vectors[found])
        vocabulary = np.union1d(positions(everywhere[:MOST_CLUSTERED], pages), found)
        if not 1 < clusters <= len(vocabulary):
            raise InputError(f"`clusters` must be from 2 to the {len(vocabulary):,} shared words.")
        with threadpool_limits(1):
            means = KMeans(clusters, n_init=3, random_state=0).fit(unit(vectors[vocabulary]))
        labels = means.labels_[np.searchsorted(vocabulary, found)]
        rng = np.random.default_rng(0)  # every space gets the same resamples
        samples = (rng.integers(len(scores), size=len(scores)) for _ in range(RESAMPLES))
        spread = [spearman(cosines[sample], scores[sample]) for sample in samples]
        results.append(
            {
                "space": name,
                "dim": vectors.shape[1],
                "spearman": spearman(cosines, scores),
                "low": np.quantile(spread, 0.025),
                "high": np.quantile(spread, 0.975),
                "pairs": len(scores),
                "coverage": covered[name].mean(),
                "related": int(close.sum()),
                "together": (labels[0] == labels[1])[close].mean() if close.any() else None,
                "chance": np.square(np.bincount(labels.ravel()) / labels.size).sum(),
            }
        )
    return pa.Table.from_pylist(results)


def _find(words: pa.StringArray, pages: pa.StringArray) -> np.ndarray:
    """The rows of the first words and of the second, as written or else as cleaned; or -1."""
    exact, lower = (
        positions(each, pages) for each in (words, pc.utf8_lower(pc.utf8_normalize(words, "NFKC")))
    )
    return np.where(exact >= 0, exact, lower).reshape(2, -1)
