"""A space as a refresh finds it, and what is decided about each page that it lacks."""

from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

import numpy as np
import pyarrow as pa

from stablevec.results import PageScores, SkippedRename
from stablevec.training.model import Model


@dataclass(frozen=True)
class Frozen:
    """A space's pages. Those of version 1 come first: they alone have `contexts`."""

    pages: pa.StringArray
    embeddings: np.ndarray
    contexts: np.ndarray  # without columns if the space was imported
    sources: dict[str, list[str]]  # for a matched or renamed page, the pages whose mean it is
    roots: np.ndarray  # the row of each page's first name: its own, unless it was renamed
    errors: np.ndarray  # the mean squared error expected of each vector: 0 in version 1

    @cached_property
    def names(self) -> list[str]:
        return self.pages.to_pylist()

    @cached_property
    def rows(self) -> dict[str, int]:
        return {name: row for row, name in enumerate(self.names)}

    @cached_property
    def centre(self) -> np.ndarray:
        return self.embeddings[: len(self.contexts) or None].mean(0, np.float64)

    @cached_property
    def spread(self) -> float:
        """The mean squared error of a guess at the `centre`."""
        return float(np.square(self.embeddings[: len(self.contexts) or None] - self.centre).mean())

    def expected_error(self, vectors: np.ndarray, errors: np.ndarray, events: np.ndarray) -> float:
        """The relative error, weighted by `events`, of `vectors` with these mean squared `errors`.

        A true vector lies as far from the centre as its estimate does, and further by the error.
        """
        spread = np.square(vectors - self.centre).mean(1) + errors
        spread = np.minimum(spread, self.spread + errors)  # or drifting off would score well
        return float(events @ errors / (events @ spread + 1e-30))

    def first_name(self, page: str) -> str:
        return self.names[self.roots[self.rows[page]]]


@dataclass
class Decision:
    """One page's fate and the evidence for it. A page has an origin or a reason to wait."""

    row: int  # in the census; -1 for a renamed page, which it counts under its first name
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
    mse: float | None = None  # that a placed page's vector can expect
    # Of a renamed page: whether users said so, and else the evidence.
    declared: bool | None = None
    certainty: float | None = None
    client_likeness: float | None = None
    neighbour_likeness: float | None = None
    name_likeness: float | None = None
    traffic_ratio: float | None = None

    def place(
        self,
        origin: str,
        embedding: np.ndarray,
        confidence: float | None = None,
        mse: float | None = None,
    ) -> None:
        self.origin, self.reason = origin, None
        self.embedding, self.confidence, self.mse = embedding, confidence, mse


@dataclass(frozen=True)
class Decisions:
    """What a `model` made of the pages that a space, `frozen` if it exists, did not have."""

    model: Model
    frozen: Frozen | None
    placed: list[Decision]
    pending: list[Decision]
    scores: PageScores
    skipped: list[SkippedRename] = field(default_factory=list)
