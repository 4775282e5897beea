"""The most alike pairs between two sets of sparse rows, without comparing all pairs."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array, hstack

from stablevec.compute import parallel
from stablevec.compute.jit import kernel
from stablevec.training.association import scaled

# How many products a comparison may cost: in any case, and for each row.
LEAST_WORK, ROW_WORK = 3e7, 1000
SHORTLIST = 32
RIVALS = 10


class Likeness(NamedTuple):
    """The cosines between rows less what chance gives them: `one @ other.T - left @ right.T`."""

    one: csr_array
    other: csr_array
    left: np.ndarray
    right: np.ndarray

    @classmethod
    def of(cls, one: csr_array, other: csr_array, doubt: float) -> Self:
        """Only the columns that both have count, and a rare one counts for more.

        A row that rests on few columns may agree with another by chance. One with `doubt` of them
        is taken to be half noise.
        """
        one, other = _affordable(one, other)
        weights = (one.sum(0) + other.sum(0) + 1e-9) ** -0.25
        (one, totals, usual), (other, others, usual_of_other) = (
            _standardized(each, weights, doubt) for each in (one, other)
        )
        left = totals, one @ usual_of_other - totals * (usual @ usual_of_other)
        return cls(one, other, np.stack(left, 1), np.stack([other @ usual, others], 1))

    def swapped(self) -> Self:
        return type(self)(self.other, self.one, self.right, self.left)

    def diagonal(self) -> np.ndarray:
        return (self.one * self.other).sum(1) - np.vecdot(self.left, self.right)


def _affordable(one: csr_array, other: csr_array) -> tuple[csr_array, csr_array]:
    """The shared columns. A column costs its entries squared, so long ones keep their largest."""
    sizes = np.array([np.bincount(each.indices, minlength=one.shape[1]) for each in (one, other)])
    shared, most = sizes.all(0), sizes.max(initial=0)
    budget = max(LEAST_WORK, ROW_WORK * (one.shape[0] + other.shape[0]))
    while np.minimum(sizes, most).prod(0).sum() > budget:
        most = most * 3 // 4

    def thinned(matrix: csr_array) -> csr_array:
        columns = matrix[:, shared].tocsc()
        for column in np.flatnonzero(np.diff(columns.indptr) > most):
            values = columns.data[columns.indptr[column] : columns.indptr[column + 1]]
            values[values <= np.partition(values, -most - 1)[-most - 1]] = 0
        columns.eliminate_zeros()
        return columns.tocsr()

    return thinned(one), thinned(other)


def _standardized(
    matrix: csr_array, weights: np.ndarray, doubt: float
) -> tuple[csr_array, np.ndarray, np.ndarray]:
    """Rows, their totals and the usual row, so that `rows - outer(totals, usual)` has unit rows."""
    totals, usual = matrix.sum(1), matrix.sum(0) * weights / max(matrix.data.sum(), 1e-9)
    rows = scaled(matrix, weights, np.ones(len(totals)))
    squares = csr_array((np.square(rows.data), rows.indices, rows.indptr), rows.shape)
    squared = squares.sum(1)
    np.square(squares.data, out=squares.data)
    columns = squared**2 / (squares.sum(1) + 1e-20)
    squared += totals**2 * (usual @ usual) - 2 * totals * (rows @ usual)
    scale = (np.maximum(squared, 1e-6) * (1 + doubt / (columns + 1e-3))) ** -0.5
    rows.data *= np.repeat(scale, np.diff(rows.indptr))
    return rows, totals * scale, usual


class Places(NamedTuple):
    """Where rows stand apart from their likeness. The distance counts against a pair."""

    points: np.ndarray  # (rows, 2)
    bounds: np.ndarray  # two rows are never paired if theirs add up to less than 0


class Pairs(NamedTuple):
    ones: np.ndarray
    others: np.ndarray
    cosines: np.ndarray  # with a column for each kind of likeness
    rivals: np.ndarray  # the same that the two rows have with their nearest others


def likeliest_pairs(kinds: Sequence[Likeness], of_ones: Places, of_others: Places) -> Pairs:
    """Each row of either side with the rows of the other that are most like it in all `kinds`."""
    forth, cosines_forth = _shortlists(kinds, of_ones, of_others)
    back, cosines_back = _shortlists([kind.swapped() for kind in kinds], of_others, of_ones)
    ones = np.append(np.nonzero(forth >= 0)[0], back[back >= 0])
    others = np.append(forth[forth >= 0], np.nonzero(back >= 0)[0])
    _, once = np.unique(ones * len(back) + others, return_index=True)
    ones, others = ones[once], others[once]
    cosines = np.vstack([cosines_forth[forth >= 0], cosines_back[back >= 0]])[once]
    # Some pages are like many others, which says little (CSLS; Conneau et al., 2018).
    of_one, of_other = (
        np.sort(each, 1)[:, -RIVALS:].mean(1).clip(0) for each in (cosines_forth, cosines_back)
    )
    return Pairs(ones, others, cosines, (of_one[ones] + of_other[others]) / 2)


def _shortlists(
    kinds: Sequence[Likeness], of_ones: Places, of_others: Places
) -> tuple[np.ndarray, np.ndarray]:
    """For each row of one side, some rows of the other, or -1, and their cosines in each kind."""
    rows = hstack([kind.one for kind in kinds], "csr")
    holders = hstack([kind.other for kind in kinds], "csr").T.tocsr()
    kind_of = np.repeat(np.arange(len(kinds)), [kind.one.shape[1] for kind in kinds])
    left = np.stack([kind.left for kind in kinds], 1).astype(np.float32)
    right = np.stack([kind.right for kind in kinds], 1).astype(np.float32)
    found = np.full((len(left), SHORTLIST), -1)
    cosines = np.zeros((len(left), SHORTLIST, len(kinds)), np.float32)

    def search(start: int, stop: int) -> None:
        some = slice(start, stop)
        _search(
            (rows.indptr[start : stop + 1], rows.indices, rows.data),
            (holders.indptr, holders.indices, holders.data),
            kind_of,
            (left[some], of_ones.points[some], of_ones.bounds[some]),
            (right, *of_others),
            found[some],
            cosines[some],
        )

    parallel.over_rows(search, rows.indptr)
    return found, cosines


@kernel
def _search(
    rows: tuple[np.ndarray, ...],
    holders: tuple[np.ndarray, ...],
    kind_of: np.ndarray,
    ones: tuple[np.ndarray, ...],
    others: tuple[np.ndarray, ...],
    found: np.ndarray,
    cosines: np.ndarray,
) -> None:
    """Sum each row's products with the others that hold its columns, and keep the best others."""
    (offsets, columns, values), (starts, holder, held) = rows, holders
    (left, points, bounds), (right, other_points, other_bounds) = ones, others
    sums = np.zeros((len(right), left.shape[1]), np.float32)
    met, last_met_by = np.empty(len(right) + 1, np.uint32), np.full(len(right), -1, np.int32)
    for row in range(len(found)):
        count = 0
        for at in range(offsets[row], offsets[row + 1]):
            kind, value = kind_of[columns[at]], values[at]
            for entry in range(np.uint64(starts[columns[at]]), np.uint64(starts[columns[at] + 1])):
                met[count] = other = np.uint32(holder[entry])
                count += last_met_by[other] != row
                last_met_by[other] = row
                sums[other, kind] += value * held[entry]
        scores, worst = np.full(found.shape[1], -1e9), np.int64(0)
        for other in met[:count]:
            score = -abs(points[row, 0] - other_points[other, 0])
            score -= abs(points[row, 1] - other_points[other, 1])
            for kind in range(sums.shape[1]):
                sums[other, kind] -= left[row, kind, 0] * right[other, kind, 0]
                sums[other, kind] -= left[row, kind, 1] * right[other, kind, 1]
                score += sums[other, kind]
            if score > scores[worst] and bounds[row] + other_bounds[other] >= 0:
                scores[worst], found[row, worst] = score, other
                for kind in range(sums.shape[1]):
                    cosines[row, worst, kind] = sums[other, kind]
                worst = np.int64(scores.argmin())
            for kind in range(sums.shape[1]):
                sums[other, kind] = 0
