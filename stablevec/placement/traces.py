"""What pages leave in a log before and after a change of names, and how alike two traces are."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array, vstack

from stablevec.events.shards import Shard
from stablevec.placement.survey import Survey
from stablevec.training.pairs import count_pairs

MOST_EVENTS = 2_000_000  # a larger log is traced on some of its clients
CONTEXT = 3
RIVALS = 10  # a likeness counts only as far as it exceeds that of so many nearest others


class Traces(NamedTuple):
    """Each has a row for each page before the change, and then one for each page after it."""

    visits: csr_array  # by client
    pairs: csr_array  # with the pages near it in sessions, whose columns are numbered likewise


def trace(survey: Survey, changes: np.ndarray) -> Traces:
    """An event on one of the `survey`'s rows is after the change from that row's time on."""
    size, pages = len(survey.rows), len(survey.events)
    number, times = np.full(pages, 2 * size), np.full(pages, 2**62)
    number[survey.rows], times[survey.rows] = np.arange(size), changes
    share = MOST_EVENTS / survey.events.sum()
    visits, pairs = list[csr_array](), csr_array((2 * size, 2 * size), dtype=np.int64)
    for each in survey.shards.parts.map(partial(_trace, number, times, size, share)):
        visits, pairs = [*visits, each.visits], pairs + each.pairs
    return Traces(vstack(visits).T.tocsr(), pairs.sorted_indices())


def _trace(number: np.ndarray, times: np.ndarray, size: int, share: float, shard: Shard) -> Traces:
    shard = shard.sample(share)
    sided = number[shard["page"]] + size * (shard["time"] >= times[shard["page"]])
    entries = np.ones(len(shard), np.int32), sided, shard.offsets
    visits = csr_array(entries, shape=(len(shard.clients), 2 * size + 1), copy=True)
    visits.sum_duplicates()
    columns = shard.columns | {"page": sided.astype(np.int32)}
    halves = replace(shard, pages=pa.nulls(2 * size + 1, pa.string()), columns=columns)
    return Traces(visits[:, :-1], count_pairs(halves, np.arange(2 * size), CONTEXT))


@dataclass(frozen=True)
class Side:
    """Pages' traces on one side of the change. Each is its row less `total` times `usual`."""

    rows: csr_array
    totals: np.ndarray
    usual: np.ndarray
    lengths: np.ndarray


def sides(after: csr_array, before: csr_array, doubt: float) -> tuple[Side, Side]:
    """Only the columns that both have count, and a rare one counts for more.

    A row that rests on few columns may agree with another by chance. One with `doubt` of them is
    taken to be half noise.
    """
    masses = after.sum(0), before.sum(0)
    shared = (masses[0] > 0) & (masses[1] > 0)
    weights = np.where(shared, (sum(masses) + 1e-9) ** -0.25, 0).astype(np.float32)

    def side(matrix: csr_array, mass: np.ndarray) -> Side:
        rows, totals = matrix.multiply(weights).tocsr(), matrix @ shared.astype(np.float32)
        rows.eliminate_zeros()
        usual, squares = mass * weights / max(mass[shared].sum(), 1e-9), rows.power(2)
        squared = squares.sum(1) - 2 * totals * (rows @ usual) + totals**2 * (usual @ usual)
        columns = squares.sum(1) ** 2 / (squares.power(2).sum(1) + 1e-20)
        lengths = np.sqrt(np.maximum(squared, 1e-6) * (1 + doubt / (columns + 1e-3)))
        return Side(rows, totals, usual, lengths)

    return side(after, masses[0]), side(before, masses[1])


def likeness(after: Side, before: Side, new: np.ndarray, old: np.ndarray) -> np.ndarray:
    """The cosine between each of the `new` rows and each of the `old`."""
    ours, theirs = after.rows[new], before.rows[old]
    products = (ours @ theirs.T).toarray()
    products -= np.outer(after.totals[new], theirs @ after.usual)
    by_chance = ours @ before.usual - after.totals[new] * (after.usual @ before.usual)
    products -= np.outer(by_chance, before.totals[old])
    return products / after.lengths[new, None] / before.lengths[old]


def beyond_rivals(cosines: np.ndarray) -> np.ndarray:
    """Some pages are like many others, which says little (CSLS; Conneau et al., 2018)."""
    count = min(RIVALS, *cosines.shape)
    of_rows = np.partition(cosines, -count, 1)[:, -count:].mean(1)
    of_columns = np.partition(cosines.T, -count, 1)[:, -count:].mean(1)
    return cosines - (of_rows[:, None] + of_columns) / 2
