"""What each run records: its events, its parameters and its results."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from stablevec import clock
from stablevec.options import Admission, Placing, Pooling, Reading, Record, Training


class Tally(Record):
    """How many events a run used, and how many it left out for each reason."""

    used: int
    before: int = 0
    after: int = 0
    future: int = 0
    incomplete: int = 0

    def __str__(self) -> str:
        reasons = {
            "before the window": self.before,
            "after the window": self.after,
            "dated in the future": self.future,
            "without a client, page or time": self.incomplete,
        }
        left_out = ", ".join(f"{count:,} {reason}" for reason, count in reasons.items() if count)
        return f"used {self.used:,} events, left out {left_out or 'none'}"


class Window(Record):
    """The events in `[since, until)`."""

    since: datetime
    until: datetime
    first_event: datetime
    events: Tally
    fingerprint: str

    def __str__(self) -> str:
        return f"{clock.show(self.since)} to {clock.show(self.until)}: {self.events}"


class MirrorScore(Record):
    """How well a mirror placed anchors that it had not seen."""

    anchors: int
    held_out: int
    mse: float
    relative_error: float  # the MSE over that of the mean vector: 1 is no better than a guess
    cosine: float


class PageScores(Record):
    """What became of the pages that a training or a refresh saw for the first time."""

    trained: int = 0
    matched: int = 0
    mirrored: int = 0
    pending: int
    unnamed: int  # seen by too few clients for their names to be stored
    coverage_before: float
    coverage_after: float
    mirror: MirrorScore | None = None

    @property
    def added(self) -> int:
        return self.trained + self.matched + self.mirrored


class Run(Record):
    space: str
    version: int  # the version that the run made or, if it made none, used
    window: Window
    reading: Reading
    # True on the copy that is returned when the same run is asked for again. Never stored.
    repeated: bool = Field(default=False, exclude=True)


class PageRun(Run):
    """A training or a refresh. It makes a version if it adds a page."""

    kind: Literal["train", "refresh"]
    training: Training
    admission: Admission
    placing: Placing | None
    scores: PageScores

    @property
    def effective_at(self) -> datetime:
        return self.window.until


class Snapshot(Run):
    """The client vectors of one pooling as of one instant."""

    kind: Literal["pool"] = "pool"
    pooling: str
    recipe: Pooling
    clients: int
    coverage: float  # the share of the window's events whose page has a vector
    replaces: str | None  # the id of the commit whose snapshot this one replaced

    @property
    def as_of(self) -> datetime:
        return self.window.until


class Explanation(Record):
    """The evidence about one page, and the run that weighed it. It has an origin or a reason."""

    page: str
    version: int
    origin: str | None = None
    reason: str | None = None  # why it is pending
    events: int
    clients: int
    confidence: float | None = None
    candidates: list[str] = Field(default_factory=list)
    distances: list[float] = Field(default_factory=list)
    similarities: list[float] = Field(default_factory=list)
    sources: list[str] = Field(default_factory=list)
    run: PageRun
    commit_id: str
    input_files: list[str]


class Migration(Record):
    """A step from one store format to the next."""

    kind: Literal["migrate"] = "migrate"
    step: str


Change = Annotated[PageRun | Snapshot | Migration, Field(discriminator="kind")]
