"""What every pooling method is: a state that is fitted once, and a way to encode clients."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from datetime import datetime
from typing import ClassVar

import numpy as np
import pyarrow as pa

from stablevec.events.shards import Shard
from stablevec.options import Pooling


@dataclass(frozen=True)
class Method(ABC):
    """A recipe, ready to pool with the pages of one version."""

    recipe: Pooling
    pages: pa.StringArray
    vectors: np.ndarray  # (pages, dim)
    state: np.ndarray  # what `fit` gave

    extras: ClassVar[tuple[str, ...]] = ()  # the optional columns of events that it reads

    @classmethod
    def fit(cls, recipe: Pooling, vectors: np.ndarray, seed: int) -> np.ndarray:
        """The state, from the vectors of version 1. The first snapshot stores it for good."""
        return vectors[:0]

    @property
    def dim(self) -> int:
        """The length of a client's vector."""
        return self.vectors.shape[1]

    @abstractmethod
    def encode(self, events: Shard, as_of: datetime) -> np.ndarray:
        """A float32 row for each client of `events`, which all lie in the window.

        Their "page" is a row of `vectors`, or -1 for a page without one. Each client has at least
        one page with a vector.
        """
