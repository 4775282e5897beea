"""What every mirror is given."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from stablevec.options import Placing
from stablevec.training.model import Model

# Neighbours are sought among so many of the most visited pages, so that the search stays linear.
LANDMARKS = 1 << 15


@dataclass(frozen=True)
class Task:
    """Place `pages` in the frozen space. They and the `anchors` are rows of the fresh model."""

    model: Model
    anchors: np.ndarray  # in random order, but for the probes
    embeddings: np.ndarray  # the anchors' frozen embeddings
    contexts: np.ndarray  # and context vectors; without columns if the space has none
    errors: np.ndarray  # the mean squared error that those embeddings have themselves
    probes: int  # how many anchors, from the first on, are probes
    pages: np.ndarray
    placing: Placing

    def hiding(self, hidden: np.ndarray) -> Self:
        """The task of placing some anchors as if they were new: their answers are left out."""
        known = np.delete(np.arange(len(self.anchors)), hidden)
        return replace(
            self,
            anchors=self.anchors[known],
            embeddings=self.embeddings[known],
            contexts=self.contexts[known],
            errors=self.errors[known],
            probes=0,
            pages=self.anchors[hidden],
        )
