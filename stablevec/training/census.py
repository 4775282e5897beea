"""A window's events as a census of its pages, with the pair counts of those that can be trained."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from stablevec import limits
from stablevec.compute.parts import Parts
from stablevec.compute.sparse import RowBlock, stack
from stablevec.events.batch import Batch
from stablevec.events.sessions import Sessions, make_sessions
from stablevec.events.shards import Shards
from stablevec.options import Admission, Reading, Training
from stablevec.progress import progress
from stablevec.training.association import Association
from stablevec.training.pairs import count_pairs, count_type

# A session is a bot's if it has more events than this, and so many times the median session's.
BOT_EVENTS, BOT_RATIO = 2000, 100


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


class _Visits(NamedTuple):
    """By page, but for `lengths`: how many sessions have each."""

    events: np.ndarray
    clients: np.ndarray
    first_seen: np.ndarray
    lengths: Counter[int]


def take_census(
    shards: Shards, reading: Reading, admission: Admission, training: Training
) -> Census:
    """The vocabulary is the named, frequent pages with a neighbour: most visited first."""
    with progress("Counting pairs", 3) as advance:
        sessions = shards.parts.map(partial(_sessions, gap=reading.session_gap)).kept()
        visits, bots = _visits(sessions), 0
        if not reading.cleaning and max(visits.lengths) > (most := _longest(visits.lengths)):
            sessions = sessions.map(lambda each: (each[0].up_to(most), each[1])).kept(if_free=True)
            bots, visits = visits.events.sum(), _visits(sessions)
            bots -= visits.events.sum()
        advance(1)
        named = visits.clients >= admission.min_clients
        frequent = visits.events >= admission.min_count
        keys = pa.table({"events": -visits.events, "page": shards.pages})
        ranked = pc.sort_indices(keys, [("events", "ascending"), ("page", "ascending")]).to_numpy()
        ranked = ranked[: np.count_nonzero(visits.events)]
        vocabulary = ranked[(named & frequent)[ranked]]
        limits.check_vocabulary(len(vocabulary), training.dim, "Raise --min-count.")
        alone = sessions.map(lambda each: each[0])
        pairs = _count(alone, shards.count, vocabulary, visits.events[vocabulary], training.context)
        pairs, vocabulary = _without_loners(pairs, vocabulary)
        advance(1)
        association = Association.of(pairs, visits.events[vocabulary], training.context)
    order = np.append(vocabulary, ranked[~np.isin(ranked, vocabulary)])
    return Census(
        pages=shards.pages.take(order),
        size=len(vocabulary),
        events=visits.events[order],
        clients=visits.clients[order],
        first_seen=visits.first_seen[order],
        named=named[order],
        frequent=frequent[order],
        association=association,
        sequences=lambda: [*chain(*alone.map(lambda each: each.sequences(vocabulary)))],
        bots=bots,
    )


def _sessions(events: Batch, gap: str) -> tuple[Sessions, np.ndarray]:
    """Without the rows, which only pooling needs, and with each page's first time."""
    sessions, first_seen = make_sessions(events, gap), np.full(len(events.pages), 2**62)
    np.minimum.at(first_seen, events.page, events.time)
    return replace(sessions, rows=sessions.rows[:0].copy()), first_seen


def _visits(sessions: Parts[tuple[Sessions, np.ndarray]]) -> _Visits:
    def count(each: tuple[Sessions, np.ndarray]) -> _Visits:
        lengths, times = np.unique(each[0].lengths(), return_counts=True)
        found = Counter(dict(zip(lengths.tolist(), times.tolist(), strict=True)))
        return _Visits(*each[0].visits(), each[1], found)

    def add(one: _Visits, other: _Visits) -> _Visits:
        first_seen = np.minimum(one.first_seen, other.first_seen)
        return _Visits(one[0] + other[0], one[1] + other[1], first_seen, one[3] + other[3])

    return reduce(add, sessions.map(count))


def _longest(lengths: Counter[int]) -> int:
    """That a person's session may be. Single events would pull the median down to 1."""
    sizes = sorted(size for size in lengths if size > 1) or [1]
    passed = np.cumsum([lengths[size] for size in sizes])
    return max(BOT_EVENTS, BOT_RATIO * sizes[np.searchsorted(passed, passed[-1] / 2)])


def _count(
    sessions: Parts[Sessions], shards: int, vocabulary: np.ndarray, events: np.ndarray, context: int
) -> csr_array:
    size, kind = len(vocabulary), count_type(events.max(initial=0), context)
    if shards == 1 or not size:
        return next(iter(sessions.map(lambda each: count_pairs(each, vocabulary, context))))
    # The shards' counts are added up in blocks of rows, each about as large as one shard's.
    work = np.cumsum(np.sqrt(events))
    cuts = np.unique([0, *np.searchsorted(work, work[-1] * np.arange(shards) / shards), size])

    def blocks(some: Iterable[Sessions]) -> Iterator[list[csr_array]]:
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
    """Nothing says where a page belongs that was never seen near another."""
    lengths = np.diff(pairs.indptr)
    social = lengths > 1
    single = np.flatnonzero(lengths == 1)
    social[single] = pairs.indices[pairs.indptr[single]] != single
    return (pairs, vocabulary) if social.all() else (pairs[social][:, social], vocabulary[social])
