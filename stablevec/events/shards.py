"""Events cut by client, so that each shard's sessions and vectors can be made on their own."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stablevec import limits
from stablevec.compute.parts import LocalParts, Parts
from stablevec.events.batch import NOTHING, ROWS, Batch, merge
from stablevec.events.hashing import hash_names
from stablevec.events.pieces import Summary
from stablevec.events.sessions import group_rows, take


@dataclass(frozen=True)
class Shards:
    """Each has a range of client ids, in order, with all their events in the order they came."""

    parts: Parts[Batch]
    count: int
    pages: pa.StringArray  # that every shard's events are numbered by

    @classmethod
    def one(cls, events: Batch) -> Self:
        return cls(LocalParts.of(events), 1, events.pages)

    @classmethod
    def of(cls, batches: Parts[Batch], summaries: list[Summary], count: int, size: int) -> Self:
        """`count` shards, cut from about `size` events at a time."""
        pages, bounds = _all_pages(batches), _bounds(summaries, count)
        hashes = hash_names(pages)
        order = np.argsort(hashes)
        split = partial(_split, size=size, bounds=bounds, hashes=hashes[order])
        pages = pages.take(order)
        count = len(bounds) + 1
        return cls(batches.regroup(split, partial(merge, pages=pages), count), count, pages)

    def within(self, start: int, stop: int) -> Self:
        return replace(self, parts=self.parts.map(partial(Batch.within, start=start, stop=stop)))


def _all_pages(batches: Parts[Batch]) -> pa.StringArray:
    found = [NOTHING.pages]
    for pages in batches.map(lambda events: events.pages):
        found.append(pages)
        if sum(map(len, found[1:])) > len(found[0]):
            found = [pa.chunked_array(found).unique()]
            remedy = (
                "Strip ids and query strings from them, with an SQL expression in --page-column."
            )
            limits.check(len(found[0]), limits.NAMES, "Distinct page names", remedy)
    return pa.chunked_array(found).unique()


def _bounds(summaries: list[Summary], count: int) -> pa.StringArray:
    """The ids at which the events fall into `count` even shares."""
    sample = pa.concat_arrays([each.sample for each in summaries])
    weights = np.concatenate(
        [np.full(len(s.sample), s.events / max(len(s.sample), 1)) for s in summaries]
    )
    order = pc.sort_indices(sample).to_numpy()
    passed = np.cumsum(weights[order])
    return sample.take(
        order[np.searchsorted(passed, passed[-1] * np.arange(1, count) / count)]
    ).unique()


def _split(
    batches: Iterable[Batch], size: int, bounds: pa.StringArray, hashes: np.ndarray
) -> Iterator[list[Batch]]:
    def shares(events: Batch) -> list[Batch]:
        shard = pc.search_sorted(bounds, events.clients, side="right").to_numpy().astype(np.int32)
        name_ends, names = group_rows(shard, len(bounds) + 1)
        ends, rows = group_rows(shard[events.client], len(bounds) + 1)
        place = np.empty(len(names), np.int32)  # of each client, in its shard
        place[names] = np.arange(len(names)) - name_ends[shard[names]]
        # A page's hash finds it faster than its name, however many pages the log has.
        number = np.searchsorted(hashes, hash_names(events.pages)).astype(np.int32)
        events = replace(events, client=place[events.client], page=number[events.page])
        return [
            Batch(
                events.clients.take(names[name_ends[at] : name_ends[at + 1]]),
                NOTHING.pages,
                **{
                    name: take(getattr(events, name), rows[ends[at] : ends[at + 1]])
                    for name in ROWS
                },
            )
            for at in range(len(bounds) + 1)
        ]

    run, held = list[Batch](), 0
    for batch in batches:
        run, held = [*run, batch], held + len(batch.time)
        if held >= size:
            yield shares(merge(run))
            run, held = [], 0
    if held:
        yield shares(merge(run))
