"""The labelled clients' features, from a pooling method or a baseline, a shard at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from stablevec import clock
from stablevec.clock import Interval
from stablevec.compute.parts import Parts
from stablevec.evaluation.baselines import Svd, rfm
from stablevec.events.shards import Shard, Shards
from stablevec.options import Pooling
from stablevec.pooling.method import Material, Method
from stablevec.pooling.methods import METHODS, clients_at
from stablevec.pooling.sample import sample_clients

BASELINES = ("rfm", "svd+rfm")


class Setting(NamedTuple):
    """A time at which clients are pooled, and the pages' vectors that are used for it."""

    space: str  # its name in the table of scores
    as_of: datetime
    pages: pa.StringArray
    vectors: np.ndarray
    trained: int  # how many of the pages are version 1's
    fits: bool  # whether methods are fitted here, or stay as they were in the setting before


class Features(NamedTuple):
    ids: pa.StringArray
    vectors: np.ndarray  # a row for each of those clients
    covered: int = 0  # how many of their events have a page with a vector
    total: int = 0  # out of so many, or 0 if the features need no page vectors

    @property
    def coverage(self) -> float | None:
        return self.covered / self.total if self.total else None


@dataclass(frozen=True)
class Labelled:
    """The clients whose features are wanted, and the log that methods are fitted on."""

    events: Parts[Shard]
    log: Shards
    settings: list[Setting]
    seed: int

    def features(self, name: str, recipe: Pooling) -> dict[str, Features]:
        """The features of the method or baseline with this `name`, by setting."""
        found = self._baseline(name, recipe) if name in BASELINES else self._pooled(recipe)
        found = map(_as_noise, found, self.settings) if name == "random" else found
        return dict(zip((setting.space for setting in self.settings), found, strict=True))

    def _pooled(self, recipe: Pooling) -> Iterator[Features]:
        kind = METHODS[recipe.method]
        for _, as_of, pages, vectors, trained, fits in self.settings:
            if fits:
                past = self.log.within(Interval(clock.EPOCH, as_of)).parts
                sample = partial(sample_clients, past, pages)
                state = kind.fit(recipe, Material(vectors, trained, self.seed, sample))
            yield self._joined(partial(_pool, as_of, kind(recipe, pages, vectors, state)))

    def _baseline(self, name: str, recipe: Pooling) -> Iterator[Features]:
        svd = None
        for setting in self.settings:
            window = Interval(setting.as_of - clock.span(recipe.window), setting.as_of)
            if name == "svd+rfm" and setting.fits:
                svd = Svd.fit(sample_clients(self.log.within(window).parts, self.log.pages))
            yield self._joined(partial(_hand_made, window, svd))

    def _joined(self, of_shard: Callable[[Shard], Features]) -> Features:
        ids, vectors, covered, total = zip(*self.events.map(of_shard), strict=True)
        return Features(pa.concat_arrays(ids), np.vstack(vectors), sum(covered), sum(total))


def _pool(as_of: datetime, method: Method, events: Shard) -> Features:
    clients = clients_at(as_of, events, method)
    return Features(clients.ids, clients.embeddings(), clients.covered.sum(), clients.total)


def _hand_made(window: Interval, svd: Svd | None, events: Shard) -> Features:
    events = events.within(window)
    totals = rfm(events, clock.micros(window.until))
    return Features(events.clients, np.hstack([svd.encode(events), totals]) if svd else totals)


def _as_noise(features: Features, setting: Setting) -> Features:
    rng = np.random.default_rng([*setting.space.encode()])
    return features._replace(vectors=rng.normal(size=features.vectors.shape))
