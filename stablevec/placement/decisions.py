"""A space as a refresh finds it, and what is decided about each page that it lacks."""

from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

import numpy as np
import pyarrow as pa

from stablevec.results import PageScores
from stablevec.training.model import Model


@dataclass(frozen=True)
class Frozen:
    """A space's pages. Those of version 1 come first: they alone have `contexts`."""

    pages: pa.StringArray
    embeddings: np.ndarray
    contexts: np.ndarray  # without columns if the space was imported
    sources: dict[str, list[str]]  # for a matched page, the pages whose mean it is

    @cached_property
    def names(self) -> list[str]:
        return self.pages.to_pylist()

    @cached_property
    def rows(self) -> dict[str, int]:
        return {name: row for row, name in enumerate(self.names)}


@dataclass
class Decision:
    """One page's fate and the evidence for it. A page has an origin or a reason to wait."""

    row: int  # in the census
    page: str
    events: int | None
    clients: int | None
    first_seen: datetime | None
    reason: str | None
    origin: str | None = None
    embedding: np.ndarray | None = None
    confidence: float | None = None
    candidates: list[str] = field(default_factory=list)
    distances: list[float] = field(default_factory=list)
    similarities: list[float] = field(default_factory=list)
    sources: list[str] = field(default_factory=list)
    neighbours: list[str] = field(default_factory=list)  # in the fresh model

    def place(self, origin: str, embedding: np.ndarray, confidence: float | None = None) -> None:
        self.origin, self.reason = origin, None
        self.embedding, self.confidence = embedding, confidence


@dataclass(frozen=True)
class Decisions:
    """What a `model` made of the pages that a space, `frozen` if it exists, did not have."""

    model: Model
    frozen: Frozen | None
    placed: list[Decision]
    pending: list[Decision]
    scores: PageScores
