"""What each page did to a client's score: the score with its events, less the score without."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from stablevec.clock import Interval
from stablevec.events.shards import Shard
from stablevec.pooling.carried import Carried, Stored
from stablevec.pooling.clients import Clients
from stablevec.pooling.method import Method
from stablevec.pooling.methods import clients_at
from stablevec.pooling.profile import Profile

WORK = 30_000_000  # events that are pooled in all, which sets how many pages a long history gets
AT_ONCE = 1 << 19
LEAST_PAGES = 20


@dataclass(frozen=True)
class Replay:
    """One client's `events`, to be pooled again. A profile may start from a stored one."""

    events: Shard
    method: Method
    session_gap: str
    window: Interval  # from the time of that stored profile, if any, to that of the vector
    start: Stored | None

    def whole(self) -> Clients:
        """The client with all their events, or no one if those give no vector."""
        return self._without(np.array([-1]))

    def effects(
        self, score: Callable[[np.ndarray], np.ndarray], usual: float
    ) -> Iterator[tuple[str, int, float]]:
        """Each page's name, events and effect. A client without any vector would score `usual`."""
        counts = np.bincount(self.events["page"])
        most = min(max(WORK // len(self.events), LEAST_PAGES), np.count_nonzero(counts))
        pages = np.argsort(-counts, kind="stable")[:most]
        step = max(AT_ONCE // (len(self.events) + self.method.dim // 16), 1)
        (whole,) = score(self.whole().embeddings())
        for some in np.split(pages, range(step, len(pages), step)):
            left, scores = self._without(some), np.full(len(some), usual)
            if len(left.ids):
                scores[left.ids.cast(pa.int64()).to_numpy()] = score(left.embeddings())
            names = self.events.pages.take(some).to_pylist()
            yield from zip(names, counts[some].tolist(), (whole - scores).tolist(), strict=True)

    def _without(self, pages: np.ndarray) -> Clients:
        """For each of `pages`, a copy of the client who lacks it, with its place as their id."""
        keep = self.events["page"] != pages[:, None]
        rows, counts = np.nonzero(keep)[1], keep.sum(1)
        ids = pa.array([f"{at:09}" for at in range(len(pages))])
        columns = {role: values[rows] for role, values in self.events.columns.items()}
        offsets = np.append(0, np.cumsum(counts[counts > 0]))
        copies = Shard(ids.filter(counts > 0), self.events.pages, columns, offsets)
        if self.start is None or not isinstance(self.method, Profile):
            if "session" in self.method.extras:
                copies = copies.in_sessions(self.session_gap)
            return clients_at(self.window.until, copies, self.method)
        start, same = self.start, np.zeros(len(pages), np.int64)
        facts = start.events, start.covered, start.first_event, start.last_event
        events, covered, first, last = (each[same] for each in facts)
        stored = Stored(
            ids, events, covered, first, last, lambda rows: start.embeddings(same[rows])
        )
        return Carried(copies, self.method, self.window, stored=stored)
