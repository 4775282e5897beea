"""What a model may not learn from, and which pages it may not name."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stablevec import clock
from stablevec.compute.arrays import positions
from stablevec.events.batch import NO_NAMES
from stablevec.events.shards import Shard, Shards
from stablevec.options import SENSITIVE_NAME, Admission

NameTest = Callable[[pa.StringArray], np.ndarray]


@dataclass(frozen=True)
class Screen:
    """By default it keeps out only the names that too few clients have visited."""

    stored: pa.StringArray = field(default_factory=lambda: NO_NAMES)  # the space's pages
    forgotten_clients: NameTest | None = None
    forgotten_pages: NameTest | None = None
    # Each page that a revert withdrew, and the end of the window that had brought it.
    withdrawn: Mapping[str, datetime] = field(default_factory=dict)

    def events(self, shards: Shards) -> Shards:
        """Without forgotten clients, and without the events that brought the withdrawn pages."""
        parts = shards.parts
        if is_forgotten := self.forgotten_clients:
            parts = parts.map(lambda shard: shard.of_clients(~is_forgotten(shard.clients)))
        if self.withdrawn:
            starts = np.array([*map(clock.micros, self.withdrawn.values()), 0])
            starts = starts[positions(shards.pages, pa.array(list(self.withdrawn)))]
            parts = parts.map(partial(_from_each_pages_start, starts))
        return replace(shards, parts=parts)

    def named(self, pages: pa.StringArray, clients: np.ndarray, admission: Admission) -> np.ndarray:
        """Whether each page's name may be stored, given how many `clients` visited it."""
        named = clients >= admission.min_clients
        new = np.flatnonzero(named & (positions(pages, self.stored) < 0))
        names = pages.take(new)
        sensitive = pc.match_substring_regex(names, SENSITIVE_NAME).to_numpy(zero_copy_only=False)
        too_rare = sensitive & (clients[new] < admission.min_clients_sensitive)
        named[new] = ~too_rare & ~self._is_forgotten(names)
        return named

    def lets_in(self, pages: pa.StringArray, named: pa.StringArray) -> np.ndarray:
        """Which of another tool's `pages` may enter. A withdrawn one must be `named` by events."""
        withdrawn = positions(pages, pa.array(list(self.withdrawn), pa.string())) >= 0
        return ~self._is_forgotten(pages) & (~withdrawn | (positions(pages, named) >= 0))

    def _is_forgotten(self, pages: pa.StringArray) -> np.ndarray:
        return self.forgotten_pages(pages) if self.forgotten_pages else np.zeros(len(pages), bool)


OPEN = Screen()


def _from_each_pages_start(starts: np.ndarray, shard: Shard) -> Shard:
    """A session that loses events stays one session."""
    keep = shard["time"] >= starts[shard["page"]]
    kept = shard.where(keep)
    opens = np.diff(np.cumsum(shard["opens"])[keep], prepend=0) > 0
    return replace(kept, columns=kept.columns | {"opens": opens})
