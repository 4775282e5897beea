"""What every pooling method is: a state that is fitted once, and a way to encode clients."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime
from typing import ClassVar, NamedTuple, Self

import numpy as np
import pyarrow as pa

from stablevec import clock
from stablevec.events.shards import Shard
from stablevec.options import Pooling

State = dict[str, np.ndarray]  # matrices, by name
Instants = datetime | np.ndarray  # one time for all clients, or each one's own in microseconds


class Material(NamedTuple):
    """What a method may be fitted on. All of it precedes the pooling's first snapshot."""

    vectors: np.ndarray  # of the version in effect then
    trained: int  # how many of them, from the first on, are version 1's
    seed: int
    sample: Callable[[], Shard]  # some clients' events, with pages numbered as for `encode`


@dataclass(frozen=True)
class Method(ABC):
    """A recipe, ready to pool with the pages of one version."""

    recipe: Pooling
    pages: pa.StringArray
    vectors: np.ndarray  # (pages, dim)
    state: State  # what `fit` gave

    extras: ClassVar[tuple[str, ...]] = ()  # the optional columns of events that it reads

    @classmethod
    def fit(cls, recipe: Pooling, material: Material) -> State:
        """The state, which the pooling's first snapshot stores for good."""
        return {}

    def moved_to(self, pages: pa.StringArray, vectors: np.ndarray) -> Self:
        """The same method for a space that is aligned to this one's."""
        return replace(self, pages=pages, vectors=vectors)

    @property
    def dim(self) -> int:
        """The length of a client's vector."""
        return self.vectors.shape[1]

    @property
    def window(self) -> int:
        """The length of the recipe's window, in microseconds."""
        return clock.span(self.recipe.window) // clock.TICK

    @property
    def coordinates(self) -> list[tuple[str, str]]:
        """The block and name of each number in a client's vector, if they have names."""
        return []

    @abstractmethod
    def encode(self, events: Shard, as_of: Instants) -> np.ndarray:
        """A float32 row for each client of `events`, which all count.

        Their "page" is a row of `vectors`, or -1 for a page without one.
        """


def micros_of(instants: Instants, clients: int) -> np.ndarray:
    """Each client's time, in microseconds."""
    return np.full(clients, clock.micros(instants)) if isinstance(instants, datetime) else instants
