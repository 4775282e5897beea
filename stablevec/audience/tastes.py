"""Which pages a client's vector points to, for any pooling method.

A taste is the part of a vector that says which pages were visited, at length 1. A page's own taste
is that of a client who has seen it once and nothing else, as the method itself encodes it.
"""

from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

import numpy as np

from stablevec import clock
from stablevec.audience.ridge import contrast
from stablevec.compute.neighbours import unit
from stablevec.events.shards import Shard
from stablevec.pooling.method import Method

VALUES = 1 << 23  # of the pages' encoded vectors that are held at once
MINOR = 0.1  # of the first page's excess, below which that of another may be noise
PENALTY = 0.05  # in mean variances: keeps directions that few pages have from deciding


@dataclass(frozen=True)
class Tastes:
    method: Method
    as_of: datetime

    def of_clients(self, vectors: np.ndarray) -> np.ndarray:
        return unit(vectors[..., self._columns])

    def of_pages(self, rows: np.ndarray) -> np.ndarray:
        """The tastes of these rows of the method's pages."""
        columns = {
            "page": rows.astype(np.int32),
            "time": np.full(len(rows), clock.micros(self.as_of) - 1),
            "opens": np.ones(len(rows), bool),
        }
        pages = self.method.pages
        visits = Shard(pages.take(rows), pages, columns, np.arange(len(rows) + 1))
        return self.of_clients(self.method.encode(visits, self.as_of))

    def cosines(self, vector: np.ndarray) -> np.ndarray:
        """How near each page is to one client's taste."""
        taste, rows = self.of_clients(vector), np.arange(len(self.method.pages))
        parts = np.split(rows, rows[self._pages_at_once :: self._pages_at_once])
        return np.concatenate([np.vecdot(self.of_pages(part), taste) for part in parts]).clip(-1, 1)

    def distinctive(self, shifts: np.ndarray, events: np.ndarray, top: int) -> list[list[str]]:
        """For each group of clients, up to `top` pages that it visits more than others do.

        `shifts` has each group's mean taste less that of all clients, and `events` how often each
        page was visited. A regression across the pages turns a shift into the share of its visits
        that a group gives to each page, beyond the page's usual share.
        """
        rows, events = _distinct(self.method.vectors, events)
        busiest = np.argsort(-events, kind="stable")[: self._pages_at_once]
        rows, shares = rows[busiest], events[busiest] / events[busiest].sum()
        offsets = (tastes := self.of_pages(rows)) - shares @ tastes
        excess = contrast(offsets * np.sqrt(shares)[:, None], shifts, PENALTY) @ offsets.T * shares
        # The regression may use a page that the group leans away from, merely to offset others.
        excess[shifts @ offsets.T <= 0] = 0
        best = np.argsort(-excess, kind="stable")[:, :top]
        chosen = (
            order[own[order] > MINOR * max(own.max(), 0)]
            for order, own in zip(best, excess, strict=True)
        )
        return [self.method.pages.take(rows[each]).to_pylist() for each in chosen]

    @cached_property
    def _columns(self) -> list[int] | slice:
        blocks = [block for block, _ in self.method.coordinates]
        return [at for at, block in enumerate(blocks) if block == "taste"] or slice(None)

    @property
    def _pages_at_once(self) -> int:
        return VALUES // self.method.dim


def _distinct(vectors: np.ndarray, events: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Merge the names that share a vector. Returns each page's newest row and its total events."""
    bits = np.ascontiguousarray(vectors).view(f"V{vectors[0].nbytes}")[::-1, 0]
    _, newest, page = np.unique(bits, return_index=True, return_inverse=True)
    return len(vectors) - 1 - newest, np.bincount(page, events[::-1])
