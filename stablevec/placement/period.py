"""The part of a window that a fresh model learns from.

Pages that never lived at the same time share no session. Where many are replaced, a model of the
whole window would learn when each page lived, and misplace the new ones.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import pyarrow as pa

from stablevec.compute.arrays import positions
from stablevec.events.shards import Shard, Shards
from stablevec.placement.mirror import MIN_ANCHORS
from stablevec.placement.survey import Survey

MOST_GONE = 0.15  # of the period's events, on pages that have stopped


@dataclass(frozen=True)
class Period:
    """The sessions from `start` on, and the earlier ones that have a `new` page."""

    start: int  # microseconds
    new: pa.StringArray
    known: pa.StringArray  # only their events are left out, so every other page is counted in full
    window_events: int

    @classmethod
    def of(
        cls, survey: Survey, identity: np.ndarray, stored: pa.StringArray, min_count: int
    ) -> Self | None:
        """None for the whole window, which is also taken if the period has too few anchors.

        `identity` is each surveyed page's row in the space, or -1.
        """
        own, stopped = identity[survey.rows], survey.lives.end < 1
        gone = stopped & (own >= 0) & ~np.isin(own, own[~stopped])
        from_end = np.cumsum(survey.counts[:-1][gone].sum(0)[::-1])[::-1] / survey.events.sum()
        few = from_end <= MOST_GONE * (1 - survey.elapsed[:-1])
        start = min(survey.edges[np.append(few, True).argmax()], survey.arrival)
        events = survey.counts[:-1][own >= 0][:, survey.edges[1:] > start].sum(1)
        if start <= survey.edges[0] or np.count_nonzero(events >= min_count) < MIN_ANCHORS:
            return None
        pages = survey.shards.pages
        known = pa.concat_arrays([stored, pages.filter(identity >= 0)])
        return cls(int(start), pages.take(survey.rows[own < 0]), known, int(survey.events.sum()))

    def events(self, shards: Shards) -> Shards:
        new, known = (positions(shards.pages, names) >= 0 for names in (self.new, self.known))
        return replace(shards, parts=shards.parts.map(partial(_within, self.start, new, known)))


def _within(start: int, new: np.ndarray, known: np.ndarray, shard: Shard) -> Shard:
    page, session = shard["page"], np.cumsum(shard["opens"])
    wanted = np.bincount(session, new[page] | (shard["time"] >= start)) > 0
    return shard.where(wanted[session] | ~known[page])
