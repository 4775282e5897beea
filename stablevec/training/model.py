"""A window's events as a census of its pages, and a model trained on those with enough evidence."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from stablevec.events.reader import Events
from stablevec.events.sessions import make_sessions
from stablevec.options import Admission, Training
from stablevec.progress import progress
from stablevec.training import skipgram
from stablevec.training.association import Association
from stablevec.training.pairs import count_pairs

# (association, dim, seed) to each page's embedding and context vector
Trainer = Callable[[Association, int, int], tuple[np.ndarray, np.ndarray]]
TRAINERS: dict[str, Trainer] = {"skipgram": skipgram.fit}


@dataclass(frozen=True)
class Census:
    """Every page of a window. The vocabulary comes first, most visited first, then by name."""

    pages: pa.StringArray
    events: np.ndarray
    clients: np.ndarray
    named: np.ndarray  # whether enough clients visited the page for its name to be stored
    frequent: np.ndarray  # whether it has enough events to be trained
    association: Association  # of the vocabulary: named, frequent pages that have a neighbour

    @property
    def size(self) -> int:
        """How many pages the vocabulary has."""
        return len(self.association.mass)


@dataclass(frozen=True)
class Model:
    """Vectors for a census's vocabulary, trained when first asked for."""

    census: Census
    training: Training

    @cached_property
    def vectors(self) -> tuple[np.ndarray, np.ndarray]:
        """Embeddings and context vectors, each (census.size, dim)."""
        trainer = TRAINERS[self.training.trainer]
        return trainer(self.census.association, self.training.dim, self.training.seed)


def take_census(events: Events, admission: Admission, context: int) -> Census:
    with progress("Counting pairs", 3) as advance:
        sessions = make_sessions(events)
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
    return Census(
        pages=events.pages.take(order),
        events=sessions.events[order],
        clients=sessions.clients[order],
        named=named[order],
        frequent=frequent[order],
        association=association,
    )


def _without_loners(pairs: csr_array, vocabulary: np.ndarray) -> tuple[csr_array, np.ndarray]:
    """Nothing says where a page belongs that was never seen near another."""
    lengths = np.diff(pairs.indptr)
    social = lengths > 1
    single = np.flatnonzero(lengths == 1)
    social[single] = pairs.indices[pairs.indptr[single]] != single
    return (pairs, vocabulary) if social.all() else (pairs[social][:, social], vocabulary[social])
