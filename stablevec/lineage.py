"""What each run records: its events, its parameters and its results."""

from datetime import datetime
from typing import Annotated, Any, Literal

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

    def __str__(self) -> str:
        return (
            f"relative error {self.relative_error:.2f} and cosine {self.cosine:.2f} "
            f"on {self.held_out:,} of {self.anchors:,} anchors, held out"
        )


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

    def figures(self) -> dict[str, Any]:
        """The run as one flat row."""
        window = {"since": self.window.since, "until": self.window.until}
        events = {f"events_{reason}": count for reason, count in self.window.events}
        return {"space": self.space, "version": self.version} | window | events

    def _summary(self, headline: str, details: list[str]) -> str:
        again = ["This run was made before, so nothing changed."] if self.repeated else []
        return "\n".join([*again, headline, *(f"  {line}" for line in (self.window, *details))])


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

    @property
    def coverage(self) -> float:
        return self.scores.coverage_after

    @property
    def outcome(self) -> str:
        scores = self.scores
        if self.kind == "train":
            return f"{scores.trained:,} pages trained, {scores.pending:,} pending"
        return (
            f"{scores.matched:,} matched, {scores.mirrored:,} mirrored, {scores.pending:,} pending"
        )

    def figures(self) -> dict[str, Any]:
        mirror = {f"mirror_{name}": value for name, value in self.scores.mirror or ()}
        return super().figures() | self.scores.model_dump(exclude={"mirror"}) | mirror

    def __str__(self) -> str:
        scores, details = self.scores, []
        before = f"{scores.coverage_before:.1%} before, " if self.kind == "refresh" else ""
        details += [f"events covered: {before}{scores.coverage_after:.1%}{before and ' after'}"]
        if scores.mirror:
            details += [f"mirror: {scores.mirror}"]
        if scores.unnamed:
            least = self.admission.min_clients
            details += [f"not named: {scores.unnamed:,} pages seen by fewer than {least} clients"]
        state = f"version {self.version}"
        state = state if scores.added else f"has nothing to add and stays at {state}"
        return self._summary(f"{self.space} {state}: {self.outcome}", details)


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

    @property
    def outcome(self) -> str:
        return f"{self.clients:,} clients in {self.pooling}{', replaced' if self.replaces else ''}"

    def figures(self) -> dict[str, Any]:
        return super().figures() | self.model_dump(include={"pooling", "clients", "coverage"})

    def __str__(self) -> str:
        headline = f"{self.space} as of {clock.show(self.as_of)}: {self.outcome}"
        coverage = f"events covered: {self.coverage:.1%}, by version {self.version}"
        return self._summary(headline, [coverage])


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
