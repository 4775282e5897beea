"""Events sorted by client, in shards whose sessions and vectors can be made on their own."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from operator import attrgetter
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stablevec import limits
from stablevec.clock import Interval
from stablevec.compute import parallel
from stablevec.compute.arrays import positions
from stablevec.compute.grouping import count_marked, count_rows, deal_rows, group_rows, take
from stablevec.compute.parts import Parts
from stablevec.compute.spill import give_back
from stablevec.events.batch import NO_NAMES, NOTHING, Batch, Events
from stablevec.events.fingerprints import hash_names
from stablevec.events.sessions import order_sessions


@dataclass(frozen=True)
class Shard(Events):
    """Some clients, in the order of their ids, with each one's events together.

    In a shard with sessions, each session's events are together and in order, and the column
    "opens" marks its first.
    """

    offsets: np.ndarray  # client k has the events from offsets[k] to offsets[k + 1]

    @classmethod
    def of(cls, batches: list[Batch], pages: pa.StringArray | None = None) -> Self:
        """Sort the batches' events by client. Give `pages` if all batches are numbered by them."""
        renumbered, batches = {}, batches or [NOTHING]
        if pages is None:
            pages, renumbered["page"] = _unify([batch.pages for batch in batches])
        clients, numbers = _unify([batch.clients for batch in batches])
        by_id = pc.sort_indices(clients).cast(pa.int32())
        rank = pc.inverse_permutation(by_id).to_numpy()
        groups = [take(rank, each) for each in numbers]
        offsets, columns = _group(batches, groups, len(clients), renumbered)
        return cls(clients.take(by_id), pages, columns, offsets)

    def in_sessions(self, gap: str) -> Self:
        """The same events in sessions. The column "opens" replaces "session" and "order"."""
        rows, opens = order_sessions(self, self.offsets, gap)
        roles = self.columns.keys() - {"session", "order"}
        return replace(
            self, columns={role: take(self[role], rows) for role in roles} | {"opens": opens}
        )

    def where(self, keep: np.ndarray) -> Self:
        """The events that `keep` marks, and their clients. It must leave no hole in a session."""
        counts = count_marked(self.offsets, keep)
        if counts.sum() == len(self) and counts.all():
            return self
        columns = {role: values[keep] for role, values in self.columns.items()}
        if "opens" in columns:
            columns["opens"] |= ~np.roll(keep, 1)[keep]
        offsets = np.append(0, np.cumsum(counts[counts > 0]))
        return type(self)(self.clients.filter(counts > 0), self.pages, columns, offsets)

    def within(self, interval: Interval) -> Self:
        return self.where(interval.holds(self["time"]))

    def slice(self, start: int, stop: int) -> Self:
        """The clients from number `start` up to `stop`."""
        offsets = self.offsets[start : stop + 1]
        columns = {role: values[offsets[0] : offsets[-1]] for role, values in self.columns.items()}
        return type(self)(self.clients[start:stop], self.pages, columns, offsets - offsets[0])

    def of_clients(self, keep: np.ndarray) -> Self:
        """The clients that `keep` marks."""
        return self.where(np.repeat(keep, np.diff(self.offsets)))

    def sample(self, share: float) -> Self:
        """About this `share` of the clients, chosen by their ids alone."""
        return self.of_clients(hash_names(self.clients) // 2 % 65536 < 65536 * share)

    def numbered_by(self, pages: pa.StringArray) -> Self:
        """With each event's page as its position in `pages`, or -1."""
        page = take(positions(self.pages, pages), self["page"])
        return replace(self, pages=pages, columns=self.columns | {"page": page})

    def in_time_order(self) -> Self:
        """With each client's events sorted by time, and so without sessions."""
        time, columns = self["time"], {r: c for r, c in self.columns.items() if r != "opens"}
        if not np.isin(np.flatnonzero(time[1:] < time[:-1]) + 1, self.offsets).all():
            rows, _ = order_sessions(replace(self, columns={"time": time}), self.offsets, "1d")
            columns = {role: take(values, rows) for role, values in columns.items()}
        return replace(self, columns=columns)


@dataclass(frozen=True)
class Shards:
    """All the shards of a log. Each holds one range of client ids, and the ranges rise."""

    parts: Parts[Shard]
    count: int
    pages: pa.StringArray  # every shard numbers its pages by these

    def within(self, interval: Interval) -> Self:
        return replace(self, parts=self.parts.map(partial(Shard.within, interval=interval)))

    def kept_if_free(self) -> Self:
        return replace(self, parts=self.parts.kept(if_free=True))


@dataclass
class Sorter:
    """Turns batches into shards when these are first needed: a repeated run needs none."""

    batches: Parts[Batch]
    bounds: pa.StringArray  # the client ids at which one shard ends and the next starts
    size: int  # how many events may be cut at a time
    session_gap: str | None

    @cached_property
    def shards(self) -> Shards:
        count = len(self.bounds) + 1
        if count == 1:
            shards = Parts.of(whole := Shard.of([*self.batches]))
            pages = whole.pages
        else:
            pages = _all_pages(self.batches).sort()
            split = partial(_split, size=self.size, bounds=self.bounds, pages=pages)
            shards = self.batches.regroup(split, partial(Shard.of, pages=pages), count)
        del self.batches  # which frees their room for the sessions
        give_back()
        if self.session_gap:
            shards = shards.map(partial(Shard.in_sessions, gap=self.session_gap))
        return Shards(shards.kept(), count, pages)


def _unify(names: list[pa.StringArray]) -> tuple[pa.StringArray, list[np.ndarray]]:
    """Each distinct name once, and for each list the positions of its names among those."""
    unified = pa.chunked_array(names).dictionary_encode().combine_chunks()
    return unified.dictionary, np.split(
        unified.indices.to_numpy(), np.cumsum([*map(len, names)])[:-1]
    )


def _group(
    batches: list[Batch],
    groups: list[np.ndarray],
    count: int,
    renumbered: dict[str, list[np.ndarray]],
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Sort events stably into `count` groups. Returns where each group starts, and the columns.

    For each batch, `groups` has the group of each client, and `renumbered` the new number of each
    client or page. The column "client" is kept only if it is renumbered.
    """
    offsets = np.zeros(count + 1, np.int64)
    for batch, group in zip(batches, groups, strict=True):
        count_rows(batch["client"], group, offsets[1:])
    offsets = offsets.cumsum()

    def column(role: str) -> np.ndarray:
        free, out = offsets.copy(), np.empty(offsets[-1], batches[0][role].dtype)
        for at, batch in enumerate(batches):
            values = batch.filled(role)
            values = take(renumbered[role][at], values) if role in renumbered else values
            deal_rows(batch["client"], groups[at], values, free, out)
        return out

    present = {role for batch in batches for role in batch.columns}
    roles = [*(present - {"client", "event_id"}) | {*renumbered}]
    return offsets, dict(zip(roles, parallel.stream(column, roles), strict=True))


def _all_pages(batches: Parts[Batch]) -> pa.StringArray:
    found = [NO_NAMES]
    for pages in batches.map(attrgetter("pages")):
        found.append(pages)
        if sum(map(len, found[1:])) > len(found[0]):
            found = [pa.chunked_array(found).unique()]
            remedy = "Strip ids and query strings from them, with SQL in `page_column`."
            limits.check(len(found[0]), limits.NAMES, "Distinct page names", remedy)
    return pa.chunked_array(found).unique()


def _split(
    batches: Iterable[Batch], size: int, bounds: pa.StringArray, pages: pa.StringArray
) -> Iterator[list[Batch]]:
    """Take about `size` events at a time, and cut them into one piece for each shard."""
    taken, held = list[Batch](), 0
    for batch in batches:
        taken, held = [*taken, batch], held + len(batch)
        if held >= size:
            yield _pieces(taken, bounds, pages)
            taken, held = [], 0
    if held:
        yield _pieces(taken, bounds, pages)


def _pieces(batches: list[Batch], bounds: pa.StringArray, pages: pa.StringArray) -> list[Batch]:
    clients, numbers = _unify([batch.clients for batch in batches])
    shard = pc.search_sorted(bounds, clients, side="right").to_numpy().astype(np.int32)
    client_ends, by_shard = group_rows(shard, len(bounds) + 1)
    within_shard = np.empty(len(clients), np.int32)
    within_shard[by_shard] = np.arange(len(clients)) - client_ends[shard[by_shard]]
    renumbered = {
        "client": [take(within_shard, each) for each in numbers],
        "page": [pc.search_sorted(pages, b.pages).to_numpy().astype(np.int32) for b in batches],
    }
    ends, columns = _group(batches, [take(shard, n) for n in numbers], len(bounds) + 1, renumbered)
    return [
        Batch(
            clients.take(by_shard[a:b]),
            NO_NAMES,
            {role: c[start:stop] for role, c in columns.items()},
        )
        for (a, b), (start, stop) in zip(pairwise(client_ends), pairwise(ends), strict=True)
    ]
