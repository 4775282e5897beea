"""Whether files that have some of the same events overlap, or only share a log's real repeats.

Where two exports overlap, nearly all of one's events in their common time are in the other. Where
one log was dealt out over several files, few are. A file's first and last instant are weighed on
their own, since a cut between two files may go through the events of one instant.
"""

from collections import defaultdict
from functools import partial
from typing import NamedTuple

import numpy as np

from stablevec.compute.grouping import group_rows
from stablevec.compute.parts import Parts
from stablevec.events.batch import Batch
from stablevec.events.machine import Summary

PLAIN, DOUBTFUL = 0.97, 0.5  # shares of a file's events that another has too
RARE = 0.125  # if fewer files than this share start with a shared event, it is by chance
FIRST, MIDDLE, LAST = range(3)  # the zones of a file's time
UNKNOWN, REAL, DOUBT, COPY = range(4)  # the verdicts on an event that several files have


class _Holders(NamedTuple):
    """The sources that hold each shared event: one row for each, grouped by event."""

    rows: np.ndarray  # its first row among the suspects
    source: np.ndarray
    time: np.ndarray
    repeats: np.ndarray  # how often it has the event
    starts: np.ndarray  # the first holder of each event

    @classmethod
    def of(cls, suspects: np.ndarray) -> "_Holders":
        key, source = suspects["key"], suspects["source"]
        rows = np.flatnonzero(_changes(key) | _changes(source))
        count, first = np.diff(rows, append=len(key)), _changes(key[rows])
        shared = ~(first & np.roll(first, -1)) & ~suspects["by_id"][rows]
        rows, starts = rows[shared], np.flatnonzero(first[shared])
        return cls(rows, source[rows], suspects["time"][rows], count[shared], starts)

    def most(self, values: np.ndarray) -> np.ndarray:
        """For each event, the largest of its holders' values. For booleans: whether any is true."""
        return np.maximum.reduceat(values, self.starts)


class Overlaps:
    """Judges the events that several sources have. Sources are numbered in reading order."""

    def __init__(self, summaries: list[Summary]) -> None:
        times: dict[str, list[int]] = defaultdict(list)
        openers: dict[str, int] = {}
        for number, each in enumerate(summaries):
            if each.events:
                times[each.source] += each.span
                openers.setdefault(each.source, number)
        self._openers = np.array([*openers.values()])  # each source's first batch
        self.numbers = {source: number for number, source in enumerate(times)}
        self._spans = np.array([(min(some), max(some)) for some in times.values()])
        self._firsts, self._lasts = np.sort(self._spans, axis=0).T.copy()
        # By source and zone: the share of its events that others have, how many distinct ones,
        # and whether its first row is among them.
        self._share, self._distinct, self._opening = np.zeros((3, len(times), 3))
        self._has_repeats = False  # whether any source has an event twice

    def meet(self, batch: Summary) -> bool:
        """Whether a batch's times meet those of another source."""
        first, last = batch.span
        return self._firsts.searchsorted(last, "right") - self._lasts.searchsorted(first) > 1

    def weigh(self, suspects: Parts[np.ndarray], batches: Parts[Batch]) -> None:
        """Gather the evidence for `verdicts`."""
        partners = defaultdict[int, set[int]](set)
        for pairs, has_repeats in suspects.map(_partners):
            self._has_repeats |= has_repeats
            for one, other in pairs.tolist():
                partners[one].add(other)
        common = {one: _joined(self._spans[[*others]]) for one, others in partners.items()}
        shared, events = np.zeros((2, *self._share.shape))
        for more in suspects.map(partial(self._count_shared, common)) if common else ():
            for total, counts in zip((shared, self._distinct, self._opening), more, strict=True):
                total += counts
        for source, counts in batches.map(partial(self._count_all, common)) if common else ():
            events[source] += counts
        self._share = np.where(events, shared / np.maximum(events, 1), np.nan)

    def verdicts(self, suspects: np.ndarray) -> np.ndarray:
        """A verdict for each suspect. Only a source's first row of an event carries the event's.

        The middles of the files decide, if they have events in a common time. At a seam, where one
        file ends with the event and the next starts with it, they can only show that it is real.
        """
        holders, verdicts = _Holders.of(suspects), np.full(len(suspects), REAL)
        source, zone = holders.source, self._zone(holders.source, holders.time)
        spanning = np.ptp(self._spans[source], axis=1) > 0
        seam = holders.most(zone == LAST) & holders.most(spanning & (zone == FIRST))
        seam &= ~holders.most(zone == MIDDLE)
        middle = self._share[source, MIDDLE]
        grades = np.select([middle >= PLAIN, middle >= DOUBTFUL, middle >= 0], [COPY, DOUBT, REAL])
        by_middles = holders.most(grades)
        decided = np.where(seam, by_middles == REAL, by_middles != UNKNOWN)
        by_event = np.where(decided, by_middles, self._by_ends(holders, zone, seam))
        verdicts[holders.rows] = np.repeat(by_event, np.diff(holders.starts, append=len(source)))
        return verdicts

    def _by_ends(self, holders: _Holders, zone: np.ndarray, seam: np.ndarray) -> np.ndarray:
        """The verdict on each event from the first or last instant of the files that have it."""
        source = holders.source
        shares = np.where(zone == MIDDLE, 0, self._share[source, zone])
        share = np.where(seam, -holders.most(-shares), holders.most(shares))
        if not self._has_repeats:  # so no cut between files has parted a real repeat
            return np.select([seam | (share >= PLAIN), share >= DOUBTFUL], [COPY, DOUBT], REAL)
        # One shared event may be a real repeat that a cut has parted. Several are an overlap.
        several = holders.most(self._distinct[source, zone] > 1)
        # A file that overlaps the one before starts with a shared row. By chance, few files do.
        opens = seam & (holders.most(self._opening[source, zone]) > 0)
        by_chance = np.mean(self._opening.any(axis=1)) < RARE
        cases = [(share >= PLAIN) & several, opens & by_chance, opens | (share >= DOUBTFUL)]
        return np.select(cases, [COPY, REAL, DOUBT], REAL)

    def _zone(self, source: np.ndarray | int, time: np.ndarray) -> np.ndarray:
        first, last = self._spans[source].T
        return (time > first) * (MIDDLE + (time == last))

    def _tally(
        self, source: int, common: np.ndarray, time: np.ndarray, count: np.ndarray | int
    ) -> np.ndarray:
        """A source's events by zone. In the middle, only those strictly inside `common` count."""
        zone, inside = self._zone(source, time), common.searchsorted(time) % 2 == 1
        return np.bincount(zone, count * (inside | (zone != MIDDLE)), 3)

    def _count_all(self, common: dict[int, np.ndarray], events: Batch) -> tuple[int, np.ndarray]:
        if (source := self.numbers.get(events.source, -1)) not in common:
            return 0, np.zeros(3)
        return source, self._tally(source, common[source], events["time"], 1)

    def _count_shared(self, common: dict[int, np.ndarray], suspects: np.ndarray) -> np.ndarray:
        """By source and zone: the events that others have too, the distinct ones, the first row."""
        holders, counts = _Holders.of(suspects), np.zeros((3, len(self.numbers), 3))
        rows = suspects[holders.rows]
        opening = (rows["batch"] == self._openers[holders.source]) & (rows["row"] == 0)
        ends, order = group_rows(holders.source, len(self.numbers))
        for source, spans in common.items():
            own = order[ends[source] : ends[source + 1]]
            for at, count in enumerate((holders.repeats[own], 1, opening[own])):
                counts[at, source] = self._tally(source, spans, holders.time[own], count)
        return counts


def _changes(values: np.ndarray) -> np.ndarray:
    """Whether each value differs from the one before."""
    return np.append(True, values[1:] != values[:-1])[: len(values)]


def _partners(suspects: np.ndarray) -> tuple[np.ndarray, bool]:
    """The pairs of sources that share an event, both ways, and whether a source has one twice."""
    holders = _Holders.of(suspects)
    later = np.delete(np.arange(len(holders.source)), holders.starts)
    one, other = (holders.source[each].astype(np.int64) for each in (later - 1, later))
    pairs = np.unique(np.append(one << 32 | other, other << 32 | one))
    again = ~_changes(suspects["key"]) & ~_changes(suspects["source"]) & ~suspects["by_id"]
    return np.column_stack(np.divmod(pairs, 1 << 32)), bool(again.any())


def _joined(spans: np.ndarray) -> np.ndarray:
    """Rising bounds, such that the times strictly inside some span come after an odd number."""
    firsts, lasts = np.sort(spans[spans[:, 0] < spans[:, 1]], axis=0).T
    apart = firsts[1:] >= lasts[:-1]
    starts, ends = np.append(True, apart)[: len(firsts)], np.append(apart, True)[: len(firsts)]
    return np.column_stack([firsts[starts], lasts[ends] - 1]).ravel()
