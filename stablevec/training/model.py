"""Vectors for the pages of a census that have enough evidence."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from stablevec.compute.arrays import positions
from stablevec.options import Training
from stablevec.training.census import Census
from stablevec.training.trainers import Corpus, fit


@dataclass(frozen=True)
class Model:
    """Vectors for a census's vocabulary: `given` from outside, or trained when first asked for."""

    census: Census
    training: Training
    given: np.ndarray | None = None
    mapped: tuple[np.ndarray, np.ndarray] | None = None  # the trained ones, in other coordinates

    @cached_property
    def vectors(self) -> tuple[np.ndarray, np.ndarray]:
        """Embeddings and context vectors, one row for each page. Only skip-gram has the latter."""
        if self.mapped:
            return self.mapped
        if self.given is not None:
            return self.given, self.given[:, :0]
        census = self.census
        assert census.association
        corpus = Corpus(census.pages[: census.size], census.association, census.sequences)
        return fit(corpus, self.training)


def outside_model(
    pages: pa.StringArray, vectors: np.ndarray, training: Training, seen: Census | None = None
) -> Model:
    """Another tool's vectors as a model. `seen` adds what the events say about their pages."""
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
        bots=seen.bots,
    )
    return Model(census, training, vectors)
