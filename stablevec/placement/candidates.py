"""The pairs of a new page and a stopped one that may be one page, and the odds for each.

A successor starts when its predecessor stops, with the same traffic, clients and neighbours. Each
kind of evidence multiplies a pair's odds. Pages are numbered as the survey's rows.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, diags_array, eye_array, hstack

from stablevec.placement.likeness import Likeness, Places, likeliest_pairs
from stablevec.placement.names import name_parts
from stablevec.placement.survey import BINS, Survey
from stablevec.placement.traces import Traces, trace

TRACE_WEIGHT, NAME_WEIGHT = 5.5, 1  # log-odds, if a likeness is twice that of the pair's rivals
MOST_EVIDENCE = 14  # in log-odds: no likeness outweighs the wrong time or traffic
LONGEST_GAP = 0.1  # from a page's end to its successor's start, or back, in the survey's time
DOUBT = 10
CONTROLS = 384
SIBLINGS = 3
GENERATIONS = 3


class Candidates(NamedTuple):
    new: np.ndarray
    old: np.ndarray
    odds: np.ndarray
    likeness: np.ndarray  # with a column each for clients, near pages, steps and names


@dataclass(frozen=True)
class Search:
    """Compares the `new` pages with the `old`. A page that came and went may be both.

    Controls are some of the other pages, each cut in two at a time. They show how alike different
    pages can be, and how alike one page is to itself.
    """

    survey: Survey
    new: np.ndarray
    old: np.ndarray

    def candidates(self, traces: Traces, bridges: csr_array) -> Candidates:
        """`bridges` has the chance that each page is the successor of each other."""
        early, late = (half[: len(self._staying)] for half in self._halves)
        late = np.append(np.searchsorted(self._moving, self.new), late)
        early = np.append(np.searchsorted(self._moving, self.old), early)
        # An old page also has the traces of those that it may have been.
        inherited = bridges[self._moving][:, self._moving]
        inherited.resize(traces.near.shape[0], traces.near.shape[0])
        before = (eye_array(*inherited.shape, dtype=np.float32) + inherited).tocsr()[early]
        first_names = self._first_names(bridges)
        near, *steps = (each @ first_names for each in traces[1:])
        counts = traces.clients, near, hstack(steps, "csr")
        kinds = [Likeness.of(each[late], before @ each, DOUBT) for each in counts]
        ones, others, cosines, rivals = likeliest_pairs([*kinds, self._names], *self._places)

        beyond = (cosines - rivals) / (rivals + 0.1)
        scores = TRACE_WEIGHT * beyond[:, :-1].sum(1)
        scores += NAME_WEIGHT * beyond[:, -1] * (scores > 0)  # names choose among pages that fit
        odds = _standing_out(scores, (ones, len(early)), (others, len(late)))
        real = (ones < len(self.new)) & (others < len(self.old))
        new, old = self.new[ones[real]], self.old[others[real]]
        return Candidates(new, old, odds[real] * self._fit(new, old), cosines[real])

    @cached_property
    def traces(self) -> Traces:
        lives, stopped = self.survey.lives, self._controls[len(self._staying) :]
        middles = self.survey.time_of((lives.start + lives.end)[stopped] / 2)
        cuts = np.append(np.full(len(self._staying), self.survey.arrival), middles)
        return trace(self.survey, self._moving, self._controls, cuts)

    def without_siblings(self) -> Traces:
        """The traces, less each page's strongest neighbours among the pages that came or went."""
        clients, *neighbours = self.traces
        near = neighbours[0]
        ties = near.data * (self._moves * (near.sum(0) + 1) ** -0.25)[near.indices]
        rows, strongest = np.repeat(np.arange(near.shape[0]), np.diff(near.indptr)), ties < 0
        for _ in range(SIBLINGS):
            best = np.full(near.shape[0], 1e-9)
            np.maximum.at(best, rows, ties * ~strongest)
            strongest |= ties == best[rows]
        siblings = csr_array((strongest, near.indices, near.indptr), near.shape)
        return Traces(clients, *(each - each * siblings for each in neighbours))

    @cached_property
    def floors(self) -> np.ndarray:
        """For each page, how alike the near pages of nine in ten controls of its size stay."""
        early, late = self._halves
        # With the old pages, columns count as in the search. The controls alone share too few.
        old = np.searchsorted(self._moving, self.old)
        after, before = (self.traces.near[np.append(half, old)] for half in (late, early))
        own = Likeness.of(after, before, DOUBT).diagonal()
        sizes = np.log1p(self.traces.clients.expm1().sum(1))
        halves = np.minimum(sizes[early], sizes[late])
        groups = np.array_split(np.argsort(halves, kind="stable"), len(halves) // 20 + 1)
        points = [(np.median(halves[some]), np.quantile(own[some], 0.1)) for some in groups]
        floors = np.zeros(len(self._moves))
        floors[self._moving] = np.interp(
            sizes[: len(self._moving)], *np.transpose([(0, 0), *points])
        )
        return floors

    @cached_property
    def _moving(self) -> np.ndarray:
        return np.union1d(self.new, self.old)

    @cached_property
    def _moves(self) -> np.ndarray:
        return np.isin(np.arange(len(self.survey.rows)), self._moving)

    @cached_property
    def _staying(self) -> np.ndarray:
        """The controls that go on."""
        return _mostly_busy(np.flatnonzero(~self._moves))

    @cached_property
    def _controls(self) -> np.ndarray:
        """Some old pages too. They would be their own rivals, so they serve only the `floors`."""
        return np.append(self._staying, _mostly_busy(self.old))

    @property
    def _halves(self) -> np.ndarray:
        """The controls' rows in the traces: the earlier halves, and the later."""
        return len(self._moving) + np.arange(2 * len(self._controls)).reshape(2, -1)

    @cached_property
    def _names(self) -> Likeness:
        parts = name_parts(self.survey.shards.pages.take(self.survey.rows))
        new, old = (parts[np.append(pages, self._staying)] for pages in (self.new, self.old))
        return Likeness.of(new, old, doubt=1)

    @cached_property
    def _places(self) -> tuple[Places, Places]:
        """A page is shortlisted with those of its time and traffic, not those alive with it."""
        lives, staying = self.survey.lives, self._staying

        def places(
            pages: np.ndarray, time: np.ndarray, rate: np.ndarray, bound: np.ndarray
        ) -> Places:
            time = np.append(time[pages], np.full(len(staying), self.survey.elapsed_at_arrival))
            points = np.stack([0.5 * time, 0.03 * np.log(rate[np.append(pages, staying)])], 1)
            return Places(points, np.append(bound[pages], np.ones(len(staying))))

        return (
            places(self.new, lives.start, lives.first_rate, lives.start + LONGEST_GAP),
            places(self.old, lives.end, lives.last_rate, -lives.end),
        )

    def _first_names(self, bridges: csr_array) -> csr_array:
        """Each page as a mix of the first names that it may have had, if they tell anything.

        A name that only one side of the change has would make every pair look less alike.
        """
        lasts = (self.survey.lives.end == 1) & ~self.survey.newcomers
        telling = np.maximum(lasts, bridges.sum(0)) * (1 - bridges.sum(1))
        names = own = diags_array(telling, format="csr", dtype=np.float32)
        for _ in range(GENERATIONS):
            names = own + bridges @ names
        return names * (names > 0.02)

    def _fit(self, new: np.ndarray, old: np.ndarray) -> np.ndarray:
        """The odds that time and traffic give each pair."""
        of_new, of_old = self._crowding
        return self._timing(new, old) / of_old[old] * self._traffic(new, old) / of_new[new]

    @cached_property
    def _crowding(self) -> np.ndarray:
        """The more pages share a page's traffic, or start at its end, the less that says."""
        new, old = (pages[:: len(pages) // 128 + 1] for pages in (self.new, self.old))
        crowding = np.ones((2, len(self.survey.rows)))
        crowding[0, self.new] = self._traffic(self.new[:, None], old).mean(1)
        crowding[1, self.old] += self._timing(new, self.old[:, None]).mean(1) * len(self.new)
        return crowding

    def _timing(self, new: np.ndarray, old: np.ndarray) -> np.ndarray:
        lives = self.survey.lives
        gap = lives.start[new] - lives.end[old]
        usual = 2 / lives.first_rate[new] + 2 / lives.last_rate[old] + 1 / BINS
        return np.where(gap > 0, (1 + abs(gap) / usual) ** -3, np.exp(-50 * abs(gap))) / usual

    def _traffic(self, new: np.ndarray, old: np.ndarray) -> np.ndarray:
        lives, events = self.survey.lives, self.survey.events[self.survey.rows]
        variance = 0.01 + self.survey.volatility + 2 / events[new] + 2 / events[old]
        change = np.log(lives.first_rate[new] / lives.last_rate[old])
        return (1 + change**2 / variance / 4) ** -2.5 / np.sqrt(variance)


def _mostly_busy(pages: np.ndarray) -> np.ndarray:
    """Up to `CONTROLS` of the pages: all the first, and ever fewer of the later ones."""
    lead = CONTROLS / 8
    ranks = (np.geomspace(lead, len(pages) + lead, CONTROLS) - lead).astype(int)
    return pages[np.isin(np.arange(len(pages)), ranks)]


def _standing_out(scores: np.ndarray, *sides: tuple[np.ndarray, int]) -> np.ndarray:
    """Each pair's odds against the mean of the other pairs that its pages could be in.

    A side is each pair's page, and how many partners such a page could have.
    """
    odds = np.exp(scores.clip(-20, 20), dtype=np.float64)
    one, other = (
        (np.bincount(pages, odds)[pages] - odds + 1e-3) / max(partners - 1, 1)
        for pages, partners in sides
    )
    return np.minimum(odds / np.sqrt(one * other), np.exp(MOST_EVIDENCE))
