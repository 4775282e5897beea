"""The screen between events and a model: it hides events, withholds names and merges renames."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stablevec import clock
from stablevec.compute.arrays import positions, without
from stablevec.compute.grouping import take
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
    first_names: Mapping[str, str] = field(default_factory=dict)  # by later name of a page
    starts: Mapping[str, int] = field(default_factory=dict)  # when a page starts to count
    share: float = 1  # the share of the clients that is let through

    def events(self, shards: Shards) -> Shards:
        """The events that a model may learn from, with each page under its first name.

        Forgotten clients' events are left out, and so are those that brought a withdrawn page.
        """
        parts = shards.parts
        if is_forgotten := self.forgotten_clients:
            parts = parts.map(lambda shard: shard.of_clients(~is_forgotten(shard.clients)))
        if self.share < 1:
            parts = parts.map(partial(Shard.sample, share=self.share))
        ends = {page: clock.micros(end) for page, end in self.withdrawn.items()}
        shards = _starting_at(ends, replace(shards, parts=parts))
        return _starting_at(self.starts, _merged(self.first_names, shards))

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


def _merged(first_names: Mapping[str, str], shards: Shards) -> Shards:
    """The events of each later name go to its first one, which is added if the window lacks it."""
    found = positions(shards.pages, pa.array([*first_names], pa.string()))
    if not len(later := np.flatnonzero(found >= 0)):
        return shards
    firsts = pa.array([*first_names.values()], pa.string()).take(found[later])
    pages = pa.concat_arrays([shards.pages, without(firsts.unique(), shards.pages)])
    number = np.arange(len(shards.pages), dtype=np.int32)
    number[later] = positions(firsts, pages)

    def renumbered(shard: Shard) -> Shard:
        page = take(number, shard["page"])
        return replace(shard, pages=pages, columns=shard.columns | {"page": page})

    return replace(shards, parts=shards.parts.map(renumbered), pages=pages)


def _starting_at(starts: Mapping[str, int], shards: Shards) -> Shards:
    if not starts:
        return shards
    times = np.array([*starts.values(), -(2**62)])[positions(shards.pages, pa.array([*starts]))]
    return replace(shards, parts=shards.parts.map(partial(_from_each_pages_start, times)))


def _from_each_pages_start(starts: np.ndarray, shard: Shard) -> Shard:
    """Drop each page's events before its start. A session that loses events stays one session."""
    keep = shard["time"] >= starts[shard["page"]]
    kept = shard.where(keep)
    opens = np.diff(np.cumsum(shard["opens"])[keep], prepend=0) > 0
    return replace(kept, columns=kept.columns | {"opens": opens})
