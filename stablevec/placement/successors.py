"""Which new pages are old ones under another name.

A successor starts when its predecessor stops, with the same traffic, clients and neighbours. Each
kind of evidence multiplies a pair's odds, and the pairs then compete for the pages.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, diags_array, vstack

from stablevec.compute import parallel
from stablevec.placement.names import name_parts
from stablevec.placement.survey import BINS, Lives, Survey
from stablevec.placement.traces import CONTEXT, Side, Traces, beyond_rivals, likeness, sides, trace
from stablevec.progress import progress

CLIENT_WEIGHT, NEIGHBOUR_WEIGHT, NAME_WEIGHT = 35, 50, 10  # log-odds for a unit of likeness
UNLIKE_WEIGHT = 60  # against a pair whose neighbours differ more than a page's own do over time
MOST_EVIDENCE = 14  # in log-odds: no likeness outweighs the wrong time or traffic
DOUBT = 10
ROUNDS = 4
SHORTLIST = 8
# A block of new pages is compared with the stopped pages of most similar traffic, so that the work
# stays linear, and with pages that go on, which show how alike different pages can be.
BLOCK, CANDIDATES, CONTROLS = 2048, 3072, 1024
SIBLINGS = 3
# What a pair needs to be called a rename, however good its odds.
LEAST_EVENTS, MOST_RATIO, LONGEST_GAP, MOST_LEFT = 10, 3, 0.1, 0.05


class Successor(NamedTuple):
    """A new page, the pages that it may have been, and the evidence for the first of them."""

    row: int  # among the survey's pages
    predecessors: np.ndarray  # rows of the space, the likeliest first
    chances: np.ndarray  # what they lack of 1 is the chance that the page is really new
    certainty: float
    client_likeness: float
    neighbour_likeness: float
    name_likeness: float
    traffic_ratio: float


class _Shortlist(NamedTuple):
    """Each has a row for each new page, and a column for each of its likeliest predecessors."""

    old: np.ndarray  # among the survey's rows
    odds: np.ndarray
    likeness: np.ndarray  # with a last axis: clients, neighbours and names


def find_successors(survey: Survey) -> list[Successor]:
    """The new pages that may have a predecessor."""
    lives, known = survey.lives, survey.stored[survey.rows] >= 0
    new, old = np.flatnonzero(survey.newcomers), np.flatnonzero(known & (lives.end < 1))
    if not len(new) or not len(old):
        return []
    new = new[np.argsort(-lives.first_rate[new], kind="stable")]
    search = _Search(survey, new, old[np.argsort(-lives.last_rate[old], kind="stable")])
    with progress("Finding renamed pages", ROUNDS + 1) as advance:
        bridges, share = csr_array((len(known), len(known)), dtype=np.float32), 0.3
        for _ in range(ROUNDS):
            found = search.shortlist(search.pairs, bridges, strictness=0.8)
            for _ in range(3):
                share = search.renamed_share(found, chances := _chances(found, share))
            if chances.max() < 0.5:  # guesses that start from nothing would only confirm each other
                return []
            # A likely pair lets the next round compare the neighbours of the pages around it.
            bridges = search.bridges(found, _chances(found, share, boldness=10))
            advance(1)
        # Two pages that are always seen together would confirm each other even if swapped.
        checked = search.shortlist(search.without_siblings(), bridges, strictness=1)
    # A wrong rename is worse than none, so the check asks for ten times the odds.
    return search.successors(found, chances, checked, _chances(checked, share, boldness=0.1))


@dataclass(frozen=True)
class _Search:
    survey: Survey
    new: np.ndarray  # among the survey's rows, by falling traffic
    old: np.ndarray  # likewise, those that have stopped

    @cached_property
    def size(self) -> int:
        return len(self.survey.rows)

    @cached_property
    def staying(self) -> np.ndarray:
        return ~np.isin(np.arange(self.size), np.append(self.new, self.old))

    @cached_property
    def traces(self) -> Traces:
        changes = np.full(self.size, self.survey.arrival)
        changes[self.new], changes[self.old] = -(2**62), 2**62
        return trace(self.survey, changes)

    @cached_property
    def pairs(self) -> csr_array:
        """The damped pair counts, without those of a page with itself."""
        pairs = self.traces.pairs.astype(np.float32).tocoo()
        pairs.data[pairs.row % self.size == pairs.col % self.size] = 0
        return (pairs.tocsr() / (CONTEXT / 2)).log1p()

    @cached_property
    def clients_and_names(self) -> tuple[tuple[Side, Side], tuple[Side, Side]]:
        visits = self.traces.visits.astype(np.float32).log1p()
        parts = name_parts(self.survey.shards.pages.take(self.survey.rows))
        after, before = (np.isin(np.arange(self.size), each) for each in (self.new, self.old))
        after, before = (
            parts.multiply((e | self.staying)[:, None]).tocsr() for e in (after, before)
        )
        return sides(visits[self.size :], visits[: self.size], DOUBT), sides(after, before, 1)

    def without_siblings(self) -> csr_array:
        """The pairs, less each page's strongest with pages that came or went."""
        pairs = self.pairs.copy()
        rarity = np.tile(~self.staying, 2) * (pairs.sum(0) + 1) ** -0.25
        rows = np.repeat(np.arange(2 * self.size), np.diff(pairs.indptr))
        order = np.lexsort((-pairs.data * rarity[pairs.indices], rows))
        strongest = order[np.arange(len(rows)) - pairs.indptr[rows] < SIBLINGS]
        pairs.data[strongest[rarity[pairs.indices[strongest]] > 0]] = 0
        return pairs

    def bridges(self, found: _Shortlist, chances: np.ndarray) -> csr_array:
        """From each new page to the old ones that it may be."""
        at, rank = np.nonzero(chances > 0.03)
        entries = chances[at, rank].astype(np.float32), (self.new[at], found.old[at, rank])
        return csr_array(entries, shape=(self.size, self.size))

    def shortlist(self, pairs: csr_array, bridges: csr_array, strictness: float) -> _Shortlist:
        """Neighbours are compared under their old names, as far as the `bridges` give them.

        A pair loses if it is less alike than `strictness` times what one page's halves would be.
        """
        staying = self.staying.astype(np.float32)
        old_names = vstack([diags_array(staying + bridges.sum(0)), diags_array(staying) + bridges])
        near = pairs @ old_names.tocsr()
        clients, names = self.clients_and_names
        neighbours = sides(near[self.size :], near[: self.size], DOUBT)
        block = partial(self._block, clients, neighbours, names, strictness)
        blocks = parallel.stream(block, range(0, len(self.new), BLOCK))
        return _Shortlist(*map(np.concatenate, zip(*blocks, strict=True)))

    def _block(
        self,
        clients: tuple[Side, Side],
        neighbours: tuple[Side, Side],
        names: tuple[Side, Side],
        strictness: float,
        start: int,
    ) -> _Shortlist:
        lives, new = self.survey.lives, self.new[start : start + BLOCK]
        middle = np.searchsorted(-lives.last_rate[self.old], -np.median(lives.first_rate[new]))
        first = max(min(middle - CANDIDATES // 2, len(self.old) - CANDIDATES), 0)
        old, controls = self.old[first : first + CANDIDATES], np.flatnonzero(self.staying)
        rows, columns = (np.append(each, controls[:CONTROLS]) for each in (new, old))
        cosines = [likeness(*each, rows, columns) for each in (clients, neighbours, names)]
        by_clients, by_neighbours, by_names = map(beyond_rivals, cosines)
        scores = CLIENT_WEIGHT * by_clients + NEIGHBOUR_WEIGHT * by_neighbours
        scores += NAME_WEIGHT * by_names * (scores > 0)  # names only choose among pages that fit
        odds = _standing_out(scores)[: len(new), : len(old)] * self._fit(new, old)
        floors = strictness * self._floors(
            controls[:CONTROLS], cosines[1][len(new) :, len(old) :].diagonal()
        )
        lacking = np.minimum.outer(floors[new], floors[old]) - cosines[1][: len(new), : len(old)]
        odds *= np.exp(-UNLIKE_WEIGHT * np.maximum(lacking, 0))
        best = np.argpartition(-odds, min(SHORTLIST, len(old)) - 1, 1)[:, :SHORTLIST]
        at = np.arange(len(new))[:, None], best
        return _Shortlist(old[best], odds[at], np.stack([each[at] for each in cosines], 2))

    def _floors(self, controls: np.ndarray, own_likeness: np.ndarray) -> np.ndarray:
        """For each page, the likeness to itself that nine in ten `controls` of its size reach."""
        if not len(controls):
            return np.full(self.size, -1, np.float32)
        before, after = np.split(self.traces.visits.sum(1), 2)
        sizes = np.minimum(before, after)[controls] + 1
        order, events = np.argsort(sizes, kind="stable"), before + after
        groups = np.array_split(order, len(controls) // 20 + 1)
        usual = np.log([np.median(sizes[group]) for group in groups])
        floors = [np.quantile(own_likeness[group], 0.1) for group in groups]
        return np.interp(np.log1p(events), [0, *usual], [0, *floors]).astype(np.float32)

    def _fit(self, new: np.ndarray, old: np.ndarray) -> np.ndarray:
        """The odds that time and traffic give each pair."""
        lives = Lives(*(each.astype(np.float32) for each in self.survey.lives))
        events = self.survey.events[self.survey.rows].astype(np.float32)
        first, last = lives.first_rate[new, None], lives.last_rate[old]
        gap, usual = lives.start[new, None] - lives.end[old], 2 / first + 2 / last + 1 / BINS
        timing = np.where(gap > 0, (1 + abs(gap) / usual) ** -3, np.exp(-50 * abs(gap))) / usual
        variance = 0.2 + 2 / events[new, None] + 2 / events[old]
        traffic = (1 + np.log(first / last) ** 2 / variance / 4) ** -2.5 / np.sqrt(variance)
        # The more pages start at that time, or have that traffic, the less it singles one out.
        return timing / (timing.sum(0) + 1) * traffic / traffic.mean(1, keepdims=True)

    def renamed_share(self, found: _Shortlist, chances: np.ndarray) -> float:
        """Of the new pages or of the stopped ones, judged more by the busy, which show it best."""
        paired = np.bincount(found.old.ravel(), chances.ravel(), self.size)
        paired[self.new] = chances.sum(1)
        weights = np.sqrt(self.survey.events[self.survey.rows])
        # Pages that stopped long before these came had their chance in an earlier refresh.
        arrival = self.survey.elapsed[np.searchsorted(self.survey.edges, self.survey.arrival)]
        lately = self.old[self.survey.lives.end[self.old] > arrival - LONGEST_GAP]
        shares = (
            (np.average(paired[some], weights=weights[some]) * len(some) + 0.5) / (len(some) + 2)
            for some in (self.new, lately)
            if len(some)
        )
        return min(max(shares), 0.9)

    def successors(
        self, found: _Shortlist, chances: np.ndarray, checked: _Shortlist, rechecked: np.ndarray
    ) -> list[Successor]:
        survey, lives, result = self.survey, self.survey.lives, []
        for at in np.flatnonzero(chances.sum(1) > 0.05):
            order = np.lexsort((found.old[at], -chances[at]))
            new, old = self.new[at], found.old[at, order[0]]
            ratio = lives.first_rate[new] / lives.last_rate[old]
            plausible = (
                survey.events[survey.rows[[new, old]]].min() >= LEAST_EVENTS
                and 1 / MOST_RATIO < ratio < MOST_RATIO
                and abs(lives.start[new] - lives.end[old]) < LONGEST_GAP
                and lives.late_rate[old] < MOST_LEFT * lives.last_rate[old]
            )
            certainty = min(chances[at].max(), rechecked[at, checked.old[at] == old].sum())
            clients, neighbours, names = found.likeness[at, order[0]].tolist()
            result.append(
                Successor(
                    int(survey.rows[new]),
                    survey.stored[survey.rows[found.old[at, order]]],
                    chances[at, order],
                    float(certainty * plausible),
                    clients,
                    neighbours,
                    names,
                    float(ratio),
                )
            )
        return result


def _standing_out(scores: np.ndarray) -> np.ndarray:
    """Each pair's odds against the mean of the others in its row and in its column."""
    odds = np.exp(scores.clip(-20, 20), dtype=np.float64)
    of_row, of_column = (
        (odds.sum(axis, keepdims=True) - odds + 1e-3) / max(odds.shape[axis] - 1, 1)
        for axis in (1, 0)
    )
    return np.minimum(odds / np.sqrt(of_row * of_column), np.exp(MOST_EVIDENCE))


def _chances(found: _Shortlist, share: float, boldness: float = 1) -> np.ndarray:
    """That each pair is right, if a page has one partner at most and `share` of them have one.

    By belief propagation (Williams and Lau, 2014).
    """
    odds = found.odds * boldness * share / (1 - share) ** 2
    free = np.ones_like(odds)  # how far each old page is not claimed by others
    for _ in range(8):
        offers = odds * free
        claims = odds / np.maximum(1 + offers.sum(1, keepdims=True) - offers, 1)
        claimed = np.bincount(found.old.ravel(), claims.ravel())[found.old]
        free = 1 / np.maximum(1 + claimed - claims, 1)
    return odds * free / (1 + (odds * free).sum(1, keepdims=True))
