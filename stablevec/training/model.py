"""A window's events as a census of its pages, and a model of those with enough evidence."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from stablevec.events.batch import Batch
from stablevec.events.keys import positions
from stablevec.events.sessions import make_sessions
from stablevec.options import Admission, Training
from stablevec.progress import progress
from stablevec.training.association import Association
from stablevec.training.pairs import count_pairs
from stablevec.training.trainers import Corpus, fit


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


@dataclass(frozen=True)
class Model:
    """Vectors for a census's vocabulary: `given` from outside, or trained when first asked for."""

    census: Census
    training: Training
    given: np.ndarray | None = None

    @cached_property
    def vectors(self) -> tuple[np.ndarray, np.ndarray]:
        """Embeddings and context vectors, a row a page. The latter may have no columns."""
        if self.given is not None:
            return self.given, self.given[:, :0]
        census = self.census
        assert census.association
        corpus = Corpus(census.pages[: census.size], census.association, census.sequences)
        return fit(corpus, self.training)


def take_census(events: Batch, session_gap: str, admission: Admission, context: int) -> Census:
    """The vocabulary is the named, frequent pages with a neighbour: most visited first."""
    with progress("Counting pairs", 3) as advance:
        sessions = make_sessions(events, session_gap)
        advance(1)
        named = sessions.clients >= admission.min_clients
        frequent = sessions.events >= admission.min_count
        keys = pa.table({"events": -sessions.events, "page": events.pages})
        ranked = pc.sort_indices(keys, [("events", "ascending"), ("page", "ascending")]).to_numpy()
        vocabulary = ranked[(named & frequent)[ranked]]
        pairs, vocabulary = _without_loners(count_pairs(sessions, vocabulary, context), vocabulary)
        advance(1)
        association = Association.of(pairs, sessions.events[vocabulary], context)
    order = np.append(vocabulary, ranked[~np.isin(ranked, vocabulary)])
    first_seen = np.full(len(order), np.iinfo(np.int64).max)
    np.minimum.at(first_seen, events.page, events.time)
    return Census(
        pages=events.pages.take(order),
        size=len(vocabulary),
        events=sessions.events[order],
        clients=sessions.clients[order],
        first_seen=first_seen[order],
        named=named[order],
        frequent=frequent[order],
        association=association,
        sequences=partial(sessions.sequences, vocabulary),
    )


def outside_model(
    pages: pa.StringArray, vectors: np.ndarray, training: Training, seen: Census | None = None
) -> Model:
    """Someone else's vectors, with what the events `seen`, if any, add about their pages."""
    if seen is None:
        nothing, every = np.zeros(len(pages), np.int64), np.ones(len(pages), bool)
        census = Census(pages, len(pages), nothing, nothing, nothing, every, every, None)
        return Model(census, training, vectors)
    rows = positions(pages, seen.pages)
    # A model trained on the same log may hold a name that the log shows to be one client's.
    safe = np.append(seen.named, True)[rows]
    pages, vectors, rows = pages.filter(safe), vectors[safe], rows[safe]
    others = np.setdiff1d(np.arange(len(seen.pages)), rows)
    order = np.append(rows, others)
    assert seen.association
    census = Census(
        pages=pa.concat_arrays([pages, seen.pages.take(others)]),
        size=len(pages),
        events=np.append(seen.events, 0)[order],
        clients=np.append(seen.clients, 0)[order],
        first_seen=np.append(seen.first_seen, 0)[order],
        named=np.append(seen.named, True)[order],
        frequent=np.append(seen.frequent, False)[order],
        association=seen.association.rearranged(np.where(rows < seen.size, rows, -1)),
    )
    return Model(census, training, vectors)


def _without_loners(pairs: csr_array, vocabulary: np.ndarray) -> tuple[csr_array, np.ndarray]:
    """Nothing says where a page belongs that was never seen near another."""
    lengths = np.diff(pairs.indptr)
    social = lengths > 1
    single = np.flatnonzero(lengths == 1)
    social[single] = pairs.indices[pairs.indptr[single]] != single
    return (pairs, vocabulary) if social.all() else (pairs[social][:, social], vocabulary[social])
