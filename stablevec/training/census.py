"""A window's events as a census of its pages, with the pair counts of those that can be trained."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial, reduce
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from stablevec import limits
from stablevec.compute.arrays import positions
from stablevec.compute.jit import kernel
from stablevec.compute.parts import Parts
from stablevec.compute.sparse import RowBlock, stack
from stablevec.events.shards import Shard, Shards
from stablevec.options import Admission, Training
from stablevec.progress import progress
from stablevec.training.association import Association
from stablevec.training.backlog import MOST_ROWS, NO_BACKLOG, Backlog, backlog_of
from stablevec.training.pairs import count_pairs, count_type
from stablevec.training.screen import OPEN, Screen

# A bot's session has over BOT_EVENTS events, and over BOT_RATIO times the median session's.
BOT_EVENTS, BOT_RATIO = 2000, 100
# A crawler has over BOT_EVENTS in all, and over CRAWLER_RATIO times the client at this quantile.
CRAWLER_RATIO, CRAWLER_QUANTILE = 50, 0.9


@dataclass(frozen=True)
class Census:
    """Every page of a window. The first `size` are the vocabulary: those that a model has."""

    pages: pa.StringArray
    size: int
    events: np.ndarray
    clients: np.ndarray
    first_seen: np.ndarray  # microseconds
    named: np.ndarray  # whether enough clients visited the page for its name to be stored
    frequent: np.ndarray  # whether it has enough events to be trained
    association: Association | None  # of the vocabulary, if there are events
    sequences: Callable[[], list[np.ndarray]] = list  # each session, as rows of the vocabulary
    bots: int = 0  # events that were left out
    earlier: np.ndarray | int = 0  # how many of each page's `events` are from before the window
    backlog: Callable[[], pa.Table] = NO_BACKLOG.slice  # what later runs need of its rare pages


class _Visits(NamedTuple):
    events: np.ndarray  # by page, as are the next two
    clients: np.ndarray
    first_seen: np.ndarray
    lengths: Counter[int]  # how many sessions have each number of events
    totals: Counter[int]  # how many clients have each number of events


def take_census(
    shards: Shards,
    admission: Admission,
    training: Training,
    text: bool,
    screen: Screen = OPEN,
    earlier: pa.Table = NO_BACKLOG,
) -> Census:
    """Count the window's pages and pairs, adding each page's evidence in the `earlier` backlog.

    The vocabulary is the pages that are named, frequent and have a neighbour, most visited first.
    """
    with progress("Counting pairs", 3) as advance:
        shards = screen.events(shards).kept_if_free()
        everyone = _visits(shards.parts)
        sessions, visits = (shards.parts, everyone) if text else _people(shards.parts, everyone)
        bots = everyone.events.sum() - visits.events.sum()
        advance(1)
        backlog = Backlog(earlier, shards.pages, visits.events > 0)
        visits = visits._replace(
            events=visits.events + backlog.events,
            clients=backlog.combined(np.maximum, "clients", visits.clients),
            first_seen=backlog.combined(np.minimum, "day", visits.first_seen),
        )
        named = screen.named(shards.pages, visits.clients, admission)
        frequent = visits.events >= admission.min_count
        keys = pa.table({"events": -visits.events, "page": shards.pages})
        ranked = pc.sort_indices(keys, [("events", "ascending"), ("page", "ascending")]).to_numpy()
        ranked = ranked[: np.count_nonzero(visits.events)]
        vocabulary = ranked[(named & frequent)[ranked]]
        limits.check_vocabulary(len(vocabulary), training.dim, "Raise `min_count`.")
        pairs = _count(
            sessions, shards.count, vocabulary, visits.events[vocabulary], training.context
        )
        pairs = backlog.added_to(pairs, vocabulary, training.context)
        pairs, vocabulary = _without_loners(pairs, vocabulary)
        advance(1)
        association = Association.of(pairs, visits.events[vocabulary], training.context)
    order = np.append(vocabulary, ranked[~np.isin(ranked, vocabulary)])
    waiting = ranked[(named & ~frequent & (positions(shards.pages, screen.stored) < 0))[ranked]]
    waiting = waiting[np.cumsum(visits.events[waiting]) <= MOST_ROWS]
    return Census(
        pages=shards.pages.take(order),
        size=len(vocabulary),
        events=visits.events[order],
        clients=visits.clients[order],
        first_seen=visits.first_seen[order],
        named=named[order],
        frequent=frequent[order],
        association=association,
        sequences=lambda: [*chain(*sessions.map(partial(_sequences, vocabulary)))],
        bots=bots,
        earlier=backlog.events[order],
        backlog=lambda: pa.concat_tables(
            [earlier, backlog_of(sessions, waiting, named, visits.clients, training.context)]
        ),
    )


def count_visits(shard: Shard) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each page's events, its distinct clients, and the time of its first event."""
    return _count_visits(shard.offsets, shard["page"], shard["time"], len(shard.pages))


@kernel
def _count_visits(
    offsets: np.ndarray, page: np.ndarray, time: np.ndarray, pages: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    events, clients = np.zeros(pages, np.int64), np.zeros(pages, np.int64)
    latest, first_seen = np.zeros(pages, np.int64), np.full(pages, 2**62)
    for client in range(1, len(offsets)):
        for at in range(offsets[client - 1], offsets[client]):
            events[page[at]] += 1
            clients[page[at]] += latest[page[at]] != client
            latest[page[at]] = client
            first_seen[page[at]] = min(first_seen[page[at]], time[at])
    return events, clients, first_seen


def _lengths(shard: Shard) -> np.ndarray:
    return np.diff(np.flatnonzero(shard["opens"]), append=len(shard))


def _people(sessions: Parts[Shard], visits: _Visits) -> tuple[Parts[Shard], _Visits]:
    """The sessions and their visits without bots and crawlers."""
    longest = _most(visits.lengths, 0.5, BOT_RATIO)
    busiest = _most(visits.totals, CRAWLER_QUANTILE, CRAWLER_RATIO)
    if max(visits.lengths, default=0) <= longest and max(visits.totals, default=0) <= busiest:
        return sessions, visits
    sessions = sessions.map(partial(_without_bots, longest, busiest)).kept(if_free=True)
    return sessions, _visits(sessions)


def _without_bots(longest: int, busiest: int, shard: Shard) -> Shard:
    lengths = _lengths(shard)
    shard = shard.where(np.repeat(lengths <= longest, lengths))
    return shard.of_clients(np.diff(shard.offsets) <= busiest)


def _sequences(vocabulary: np.ndarray, shard: Shard) -> list[np.ndarray]:
    """Each session with two or more pages of the `vocabulary`, as their rows in it."""
    number = np.full(len(shard.pages), -1, np.int32)
    number[vocabulary] = np.arange(len(vocabulary))
    tokens = number[shard["page"]]
    starts = np.flatnonzero(np.diff(np.cumsum(shard["opens"])[tokens >= 0])) + 1
    return [each for each in np.split(tokens[tokens >= 0], starts) if len(each) > 1]


def _visits(sessions: Parts[Shard]) -> _Visits:
    def count(shard: Shard) -> _Visits:
        return _Visits(
            *count_visits(shard), *map(_histogram, (_lengths(shard), np.diff(shard.offsets)))
        )

    def add(one: _Visits, other: _Visits) -> _Visits:
        return _Visits(
            one.events + other.events,
            one.clients + other.clients,
            np.minimum(one.first_seen, other.first_seen),
            one.lengths + other.lengths,
            one.totals + other.totals,
        )

    return reduce(add, sessions.map(count))


def _histogram(sizes: np.ndarray) -> Counter[int]:
    distinct, times = np.unique(sizes, return_counts=True)
    return Counter(dict(zip(distinct.tolist(), times.tolist(), strict=True)))


def _most(histogram: Counter[int], quantile: float, ratio: int) -> int:
    """The most events that a person may have. Sizes of 1 would pull the quantile down to 1."""
    sizes = sorted(size for size in histogram if size > 1) or [1]
    passed = np.cumsum([histogram[size] for size in sizes])
    return max(BOT_EVENTS, ratio * sizes[np.searchsorted(passed, passed[-1] * quantile)])


def _count(
    sessions: Parts[Shard], shards: int, vocabulary: np.ndarray, events: np.ndarray, context: int
) -> csr_array:
    size, kind = len(vocabulary), count_type(events.max(initial=0), context)
    if shards == 1 or not size:
        return next(iter(sessions.map(lambda each: count_pairs(each, vocabulary, context))))
    # The shards' counts are added up in blocks of rows, each about as large as one shard's.
    work = np.cumsum(np.sqrt(events))
    cuts = np.unique([0, *np.searchsorted(work, work[-1] * np.arange(shards) / shards), size])

    def blocks(some: Iterable[Shard]) -> Iterator[list[csr_array]]:
        for each in some:
            pairs = count_pairs(each, vocabulary, context).astype(kind, copy=False)
            yield [pairs[start:stop] for start, stop in pairwise(cuts)]

    sums = sessions.regroup(blocks, _sum, len(cuts) - 1).one_by_one()
    return stack(
        (RowBlock(np.diff(b.indptr), b.indices.astype(np.int32, copy=False), b.data) for b in sums),
        size,
    )


def _sum(blocks: list[csr_array]) -> csr_array:
    half = len(blocks) // 2
    return _sum(blocks[:half]) + _sum(blocks[half:]) if half else blocks[0]


def _without_loners(pairs: csr_array, vocabulary: np.ndarray) -> tuple[csr_array, np.ndarray]:
    """Drop the pages that were never seen near another: nothing says where they belong."""
    lengths = np.diff(pairs.indptr)
    social = lengths > 1
    single = np.flatnonzero(lengths == 1)
    social[single] = pairs.indices[pairs.indptr[single]] != single
    return (pairs, vocabulary) if social.all() else (pairs[social][:, social], vocabulary[social])
