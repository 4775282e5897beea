"""Which new pages are old ones under another name: the candidate pairs compete for the pages."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from stablevec.placement.candidates import LONGEST_GAP, Candidates, Search
from stablevec.placement.survey import Survey
from stablevec.progress import progress

MOST_ROUNDS = 16
LEAST_GROWTH = 1.05  # of the likely pairs, for which another round is made
# What the odds are multiplied by: to bridge neighbours, to weigh predecessors, and to be sure.
BOLD, FAIR, CAREFUL = 4, 0.4, 0.1
UNLIKE_WEIGHT = 60  # against a pair whose neighbours differ more than a page's own do over time
# What a pair needs to be called a rename, however good its odds.
LEAST_EVENTS, MOST_RATIO, MOST_LEFT = 10, 3, 0.05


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


def find_successors(survey: Survey, estimated: np.ndarray) -> list[Successor]:
    """The new pages that may have a predecessor.

    The space's `estimated` pages may have one too. That is sought again, since it links the
    neighbours and clients of successive names.
    """
    lives, stored = survey.lives, survey.stored[survey.rows]
    new = np.flatnonzero(survey.newcomers | np.isin(stored, estimated) & (lives.start > 0))
    old = np.flatnonzero((stored >= 0) & (lives.end < 1))
    if not survey.newcomers.any() or not len(old):
        return []
    search, size = Search(survey, new, old), len(stored)
    bridges, share, likely = csr_array((size, size), dtype=np.float32), 0.3, 0.0
    with progress("Finding renamed pages"):
        for _ in range(MOST_ROUNDS):
            found = search.candidates(search.traces, bridges)
            for _ in range(3):
                share = _renamed_share(search, found, chances := _chances(found, share, FAIR))
            if chances.max(initial=0) < 0.5:  # guesses from nothing would only confirm each other
                return []
            # A likely pair lets the next round compare the neighbours of the pages around it.
            bridges = _as_matrix(found, _chances(found, share, BOLD), size)
            if LEAST_GROWTH * likely + 1 > (likely := chances @ chances):
                break
        if _made_up(found, chances, search.floors):
            return []
        # Two pages that are always seen together would confirm each other even if swapped.
        checked = search.candidates(search.without_siblings(), bridges)
    chances = _chances(_against_floors(found, search.floors), share, FAIR)
    rechecked = _chances(checked, share, CAREFUL)
    return _successors(survey, found, chances, _as_matrix(checked, rechecked, size))


def _chances(found: Candidates, share: float, boldness: float) -> np.ndarray:
    """That each pair is right, if a page has one partner at most and `share` of them have one.

    By belief propagation (Williams and Lau, 2014).
    """

    def total(values: np.ndarray, pages: np.ndarray) -> np.ndarray:
        return np.bincount(pages, values)[pages]

    offers = odds = found.odds * boldness * share / (1 - share) ** 2
    for _ in range(8):
        claims = odds / np.maximum(1 + total(offers, found.new) - offers, 1)
        offers = odds / np.maximum(1 + total(claims, found.old) - claims, 1)
    return offers / (1 + total(offers, found.new))


def _renamed_share(search: Search, found: Candidates, chances: np.ndarray) -> float:
    """Of the new pages or of the stopped ones, judged more by the busy, which show it best."""
    survey, weights = search.survey, np.sqrt(search.survey.events[search.survey.rows])

    def share(pages: np.ndarray, some: np.ndarray) -> float:
        paired = np.bincount(pages, chances, len(weights))[some] @ weights[some]
        return (paired / max(weights[some].sum(), 1) * len(some) + 0.5) / (len(some) + 2)

    # Pages that stopped long before these came had their chance in an earlier refresh.
    lately = search.old[survey.lives.end[search.old] > survey.elapsed_at_arrival - LONGEST_GAP]
    return min(
        max(share(found.new, np.flatnonzero(survey.newcomers)), share(found.old, lately)), 0.85
    )


def _made_up(found: Candidates, chances: np.ndarray, floors: np.ndarray) -> bool:
    """Whether wrong pairs have built on each other. Few right ones are far below their floor."""
    below = _lacking(found, 0.8 * floors)[chances > 0.9] > 0
    return bool(below.sum() > len(below) / 20 + np.sqrt(len(below)) / 2)


def _lacking(found: Candidates, floors: np.ndarray) -> np.ndarray:
    return np.minimum(floors[found.new], floors[found.old]) - found.likeness[:, 1]


def _against_floors(found: Candidates, floors: np.ndarray) -> Candidates:
    lacking = _lacking(found, floors).clip(0)
    return found._replace(odds=found.odds * np.exp(-UNLIKE_WEIGHT * lacking))


def _as_matrix(found: Candidates, chances: np.ndarray, size: int) -> csr_array:
    """From each new page to the old ones that it may well be."""
    some = chances > 0.03
    entries = chances[some].astype(np.float32), (found.new[some], found.old[some])
    return csr_array(entries, shape=(size, size))


def _successors(
    survey: Survey, found: Candidates, chances: np.ndarray, rechecked: csr_array
) -> list[Successor]:
    kept = np.flatnonzero(survey.newcomers[found.new] & (chances > 0.005))
    if not len(kept):
        return []
    kept = kept[np.lexsort((-chances[kept], found.new[kept]))]
    (new, old, _, likeness), chances = (each[kept] for each in found), chances[kept]
    lives, events = survey.lives, survey.events[survey.rows]
    ratio = lives.first_rate[new] / lives.last_rate[old]
    plausible = (
        (np.minimum(events[new], events[old]) >= LEAST_EVENTS)
        & (np.maximum(ratio, 1 / ratio) < MOST_RATIO)
        & (abs(lives.start[new] - lives.end[old]) < LONGEST_GAP)
        & (lives.late_rate[old] < MOST_LEFT * lives.last_rate[old])
    )
    certainty = np.minimum(chances, rechecked[new, old]) * plausible
    evidence = np.column_stack([certainty, likeness[:, [0, 1, 3]], ratio]).tolist()
    rows, predecessors = survey.rows[new].tolist(), survey.stored[survey.rows[old]]
    return [
        Successor(rows[first], predecessors[first:stop], chances[first:stop], *evidence[first])
        for first, stop in pairwise(np.flatnonzero(np.diff(new, prepend=-1, append=-1)))
        if chances[first:stop].sum() > 0.05
    ]
