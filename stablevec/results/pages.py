"""The record of a run that adds or withdraws pages, and the evidence about one page."""

from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from stablevec import clock
from stablevec.options import Admission, Placing, Pooling, Record, Training
from stablevec.results.runs import Run
from stablevec.wording import counted

LISTED = 10  # the skipped renames that a summary shows


class MirrorScore(Record):
    """How well a mirror placed anchors that it had not seen.

    In a refresh that mirrors pages, `relative_error` is what those can expect, by their events.
    """

    anchors: int
    held_out: int
    mse: float
    relative_error: float  # the MSE over that of the mean vector: 1 is no better than a guess
    probe_error: float | None = None  # that of the probes, by their events
    linear_error: float  # the same for a linear map, which page names cannot help
    cosine: float
    confidence_rank: float  # Spearman's correlation of their confidence with their cosine

    def passes(self, max_error: float) -> bool:
        # New pages with few events are hard to place, even by a mirror that the probes show sound.
        error = min(self.relative_error, self.probe_error or self.relative_error)
        # Telling names can place anchors well from a log that has nothing to do with them.
        return max(error, 2 * self.linear_error - 1) <= max_error

    def __str__(self) -> str:
        return (
            f"relative error {self.relative_error:.2f} and cosine {self.cosine:.2f} "
            f"on {self.held_out:,} of {self.anchors:,} anchors, held out"
        )


class Alignment(Record):
    """The older space in whose coordinates a space starts, and how closely the two agree."""

    space: str
    version: int
    pages: int  # that both have
    page_error: float  # relative, as a mirror's, and weighted by events
    client_error: float  # of profiles if the older space has them, and else of means
    poolings: dict[str, Pooling]

    def __str__(self) -> str:
        return (
            f"aligned to {self.space} version {self.version}: relative error "
            f"{self.page_error:.2f} on {counted(self.pages, 'page')}, "
            f"and {self.client_error:.2f} on clients"
        )


class SkippedRename(Record):
    """A row of `renames` that could not be applied."""

    old: str
    new: str
    reason: str

    def __str__(self) -> str:
        return f'"{self.old}" to "{self.new}": {self.reason}'


class PageScores(Record):
    """What became of the pages that a training or a refresh saw for the first time."""

    trained: int = 0
    imported: int = 0
    renamed: int = 0
    matched: int = 0
    mirrored: int = 0
    withdrawn: int = 0
    pending: int
    unnamed: int  # seen by too few clients for their names to be stored
    bots: int = 0  # events left out, since their session or client has too many for a person
    coverage_before: float | None
    coverage_after: float | None
    recent_coverage: float | None = None  # afterwards, of the window's last events
    expected_error: float | None = None  # the relative error of all added pages, by their events
    skipped_renames: int = 0
    mirror: MirrorScore | None = None

    @property
    def added(self) -> int:
        return self.trained + self.imported + self.renamed + self.matched + self.mirrored


class PageRun(Run):
    """A training, import, refresh or revert. It makes a version if it adds or withdraws a page."""

    kind: Literal["train", "import", "refresh", "revert"]
    training: Training
    admission: Admission
    placing: Placing | None = None
    alignment: Alignment | None = None
    refresh_window: str | None = None  # if one was given; later refreshes keep it
    vectors: str | None = None  # the fingerprint of the vectors given from outside
    renames: str | None = None  # and of the table of renames
    withdraws: int | None = None  # the version that a revert withdraws
    takes_effect: datetime | None = None  # of a refresh whose window ends before a revert
    readmit: bool = False  # whether withdrawn pages could return on the events that brought them
    withheld: int = 0  # the withdrawn pages that stayed out
    scores: PageScores
    last_coverage: float | None = None  # the previous run's `recent_coverage`
    skipped_renames: list[SkippedRename] = Field(default_factory=list, exclude=True, repr=False)
    # After a dry run, a pyarrow.Table with a row for each new page. Never stored.
    decisions: Any = Field(default=None, exclude=True, repr=False)

    @property
    def effective_at(self) -> datetime:
        return self.takes_effect or self.window.until

    @property
    def coverage(self) -> float | None:
        return self.scores.coverage_after

    @property
    def align_to(self) -> str | None:
        return self.alignment.space if self.alignment else None

    @property
    def recent_coverage(self) -> float | None:
        """Of the window's last events if that was measured, and else of all."""
        return self.coverage if self.scores.recent_coverage is None else self.scores.recent_coverage

    @property
    def gate_failure(self) -> str | None:
        """Why this refresh may not be committed: it places pages badly, or leaves too many out."""
        mirror, placing = self.scores.mirror, self.placing
        now, then = self.scores.recent_coverage, self.last_coverage
        if placing and mirror and self.scores.added and not mirror.passes(placing.max_error):
            return (
                f"The gate refuses this refresh. The relative error on held-out anchors is "
                f"{mirror.relative_error:.2f}, and {mirror.linear_error:.2f} for a linear map; 1 "
                f"is no better than the mean vector, and `max_error` is {placing.max_error}. Check "
                "that the input is this space's, or widen the window with `since`. If the pages "
                "have really changed (see `drift()`), train a new space."
            )
        if placing and then and now is not None and then - now > placing.max_unplaced:
            return (
                f"The gate refuses this refresh. It leaves {1 - now:.0%} of the recent events "
                f"without a vector, and the last run left {1 - then:.0%}. If pages were renamed, "
                "give `renames`, or wait until the new names have more events. If names hold ids, "
                "strip those in `page_column`. If the pages are really others, train a new space. "
                "To commit it as it is, pass `max_unplaced=1`."
            )
        return None

    @property
    def outcome(self) -> str:
        if self.withdraws:
            return f"{counted(self.scores.withdrawn, 'page')} of version {self.withdraws} withdrawn"
        origins = {"train": ["trained"], "import": ["imported"]}.get(self.kind)
        renamed = ["renamed"] if self.scores.renamed else []
        counts = [*(origins or [*renamed, "matched", "mirrored"]), "pending"]
        return ", ".join(f"{getattr(self.scores, name):,} {name}" for name in counts)

    def figures(self) -> dict[str, Any]:
        mirror = {f"mirror_{name}": value for name, value in self.scores.mirror or ()}
        errors = {"page_error", "client_error"}
        aligned = self.alignment.model_dump(include=errors) if self.alignment else {}
        return super().figures() | self.scores.model_dump(exclude={"mirror"}) | mirror | aligned

    def __str__(self) -> str:
        scores, details = self.scores, []
        if scores.coverage_after is not None:
            before = f"{scores.coverage_before:.1%} before, " if self.placing else ""
            details += [f"events covered: {before}{scores.coverage_after:.1%}{before and ' after'}"]
        if self.alignment:
            details += [str(self.alignment)]
        if scores.mirror:
            details += [f"mirror: {scores.mirror}"]
        if scores.expected_error is not None and scores.added > scores.mirrored:
            details += [f"all new pages: expected relative error {scores.expected_error:.2f}"]
        details += [f"not renamed: {each}" for each in self.skipped_renames[:LISTED]]
        if (more := scores.skipped_renames - len(self.skipped_renames[:LISTED])) > 0:
            details += [f"not renamed: {counted(more, 'more row')} of `renames`"]
        if scores.unnamed:
            least, more = self.admission.min_clients, self.admission.min_clients_sensitive
            details += [
                f"not named: {counted(scores.unnamed, 'page')} seen by fewer than {least} "
                f"clients, or {max(least, more)} if they have a query string or an @"
            ]
        if self.withheld:
            withheld = counted(self.withheld, "reverted page")
            details += [f"kept out: {withheld}; `readmit=True` lets them in"]
        if scores.bots:
            details += [f"not learned from: {scores.bots:,} events of bots"]
        if self.takes_effect:
            details += [f"takes effect at {clock.show(self.takes_effect)}, after the revert"]
        if self.withdraws:
            details += ["Snapshots built on them are null from now. Pool again, then materialize."]
        state = f"version {self.version}"
        state = (
            state if scores.added or self.withdraws else f"has nothing to add and stays at {state}"
        )
        state = state if self.decisions is None else f"{state} (a dry run, not committed)"
        return self._summary(f"{self.space} {state}: {self.outcome}", details)


class Explanation(Record):
    """The evidence about one page, and the run that weighed it. It has an origin or a reason."""

    page: str
    version: int
    origin: str | None = None
    reason: str | None = None  # why it is pending
    events: int | None
    clients: int | None
    first_seen: datetime | None
    confidence: float | None = None
    candidates: list[str] = Field(default_factory=list)
    distances: list[float] = Field(default_factory=list)
    similarities: list[float] = Field(default_factory=list)
    sources: list[str] = Field(default_factory=list)
    neighbours: list[str] = Field(default_factory=list)  # in the fresh model
    frozen_neighbours: list[str] = Field(default_factory=list)
    # Of a renamed page: whether `renames` said so, and else how it compares with its old name.
    declared: bool | None = None
    certainty: float | None = None
    client_likeness: float | None = None
    neighbour_likeness: float | None = None
    name_likeness: float | None = None
    traffic_ratio: float | None = None
    run: PageRun
    commit_id: str
    input_files: list[str]
