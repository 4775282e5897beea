"""What comes back from a run, which is also what its manifest records."""

from datetime import date, datetime, timedelta
from typing import Annotated, Any, Literal

from pydantic import Field

from stablevec import clock
from stablevec.options import Admission, Placing, Pooling, Reading, Record, Training

LISTED = 10  # the skipped renames that a summary shows


class Tally(Record):
    """How many events a run used, and how many it left out for each reason."""

    used: int
    before: int = 0
    after: int = 0
    future: int = 0
    incomplete: int = 0
    stray: int = 0
    copied: int = 0
    forgotten: int = 0
    filtered: int = 0  # rows
    empty: int = 0  # documents

    def describe(self, text: bool = False) -> str:
        lacking = "documents without an id or date" if text else "without a client, page or time"
        reasons = {
            "before the window": self.before,
            "after the window": self.after,
            "dated in the future": self.future,
            lacking: self.incomplete,
            "years from all the others": self.stray,
            "that repeat another row": self.copied,
            "of forgotten clients": self.forgotten,
            "rows that fail `where`": self.filtered,
            "rows without words": self.empty,
        }
        left_out = ", ".join(f"{count:,} {reason}" for reason, count in reasons.items() if count)
        return f"used {self.used:,} {'words' if text else 'events'}, left out {left_out or 'none'}"


class Window(Record):
    """The events in `[since, until)`. A run from vectors alone has none, and no length."""

    since: datetime
    until: datetime
    first_event: datetime | None = None
    last_event: datetime | None = None  # since format 3
    events: Tally = Field(default_factory=lambda: Tally(used=0))
    fingerprint: str = ""
    text: bool = False  # whether the events are words
    undated: bool = False  # whether they had no dates, and count as just before `until`

    @property
    def interval(self) -> clock.Interval:
        return clock.Interval(self.since, self.until)

    def __str__(self) -> str:
        when = f"{clock.show(max(self.since, clock.EPOCH))} to {clock.show(self.until)}"
        if self.undated or not self.first_event:
            when = f"effective at {clock.show(self.until)}"
        when += ", since the text has no dates" if self.undated else ""
        return f"{when}: {self.events.describe(self.text)}" if self.first_event else when


class Gap(Record):
    """A time without events where there should have been some. `allow_partial` accepted it."""

    since: datetime
    until: datetime

    @property
    def interval(self) -> clock.Interval:
        return clock.Interval(self.since, self.until)

    def __str__(self) -> str:
        return " to ".join(map(clock.show, self.interval))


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
            f"{self.page_error:.2f} on {self.pages:,} pages, and {self.client_error:.2f} on clients"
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


class Run(Record):
    space: str
    version: int  # the version that the run made or, if it made none, used
    window: Window
    reading: Reading
    gaps: list[Gap] = Field(default_factory=list)
    # What later input is held to: the events of each day whose count differs from that of earlier
    # runs, and the longest time between one day's last event and the next event.
    days: dict[date, int] = Field(default_factory=dict, repr=False)
    longest_silence: timedelta | None = None
    # True on the copy that is returned when the same run is asked for again. Never stored.
    repeated: bool = Field(default=False, exclude=True)

    def figures(self) -> dict[str, Any]:
        """The run as one flat row."""
        window = self.window.model_dump(include={"since", "until", "first_event", "last_event"})
        window["gaps"] = [gap.model_dump() for gap in self.gaps]
        events = {f"events_{reason}": count for reason, count in self.window.events}
        return {"space": self.space, "version": self.version} | window | events

    def _summary(self, headline: str, details: list[str]) -> str:
        again = ["This run was made before, so nothing changed."] if self.repeated else []
        lines: list[object] = [self.window]
        if self.window.first_event and self.window.last_event and not self.window.undated:
            first, last = map(clock.show, (self.window.first_event, self.window.last_event))
            lines += [f"first event {first}, last event {last}"]
        if self.gaps:
            more = f" and {len(self.gaps) - 3:,} more" if self.gaps[3:] else ""
            lines += [f"partial input: no events from {', '.join(map(str, self.gaps[:3]))}{more}"]
        return "\n".join([*again, headline, *(f"  {line}" for line in (*lines, *details))])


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
            return f"{self.scores.withdrawn:,} pages of version {self.withdraws} withdrawn"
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
            details += [f"not renamed: {more:,} more rows of `renames`"]
        if scores.unnamed:
            least, more = self.admission.min_clients, self.admission.min_clients_sensitive
            details += [
                f"not named: {scores.unnamed:,} pages seen by fewer than {least} clients, "
                f"or {max(least, more)} if they have a query string or an @"
            ]
        if self.withheld:
            details += [f"kept out: {self.withheld:,} reverted pages; `readmit=True` lets them in"]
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


class Snapshot(Run):
    """The client vectors of one pooling as of one instant."""

    kind: Literal["pool"] = "pool"
    pooling: str
    recipe: Pooling
    dim: int
    clients: int
    coverage: float  # the share of the window's events whose page has a vector
    replaces: str | None  # the id of the commit whose snapshot this one replaced
    lacks_null_rows: bool = False  # since the snapshot before it was too damaged to be read
    newest_coverage: float | None = None  # among the last events, if there are enough new ones
    # Of profiles: the snapshot that was carried forward, by its commit's id and its time, and the
    # days whose late or corrected events could not be taken in.
    base: str | None = None
    carried_from: datetime | None = None
    skipped: list[date] = Field(default_factory=list)
    # What later commits say about it, never stored: a version that is now effective at its time,
    # when the revert of a version ended it, and whether it was pruned or itself reverted.
    newer: int | None = Field(default=None, exclude=True)
    withdrawn_at: datetime | None = Field(default=None, exclude=True)
    pruned: bool = Field(default=False, exclude=True)
    reverted: bool = Field(default=False, exclude=True)

    @property
    def as_of(self) -> datetime:
        return self.window.until

    @property
    def outcome(self) -> str:
        state = ", pruned" if self.pruned else ", replaced" if self.replaces else ""
        state = ", reverted" if self.reverted else state
        return f"{self.clients:,} clients in {self.pooling}{state}"

    def figures(self) -> dict[str, Any]:
        return super().figures() | self.model_dump(include={"pooling", "clients", "coverage"})

    def __str__(self) -> str:
        headline = f"{self.space} as of {clock.show(self.as_of)}: {self.outcome}"
        details = [f"events covered: {self.coverage:.1%}, by version {self.version}"]
        if self.carried_from:
            details += [f"carried forward from the snapshot as of {clock.show(self.carried_from)}"]
        if self.skipped:
            details += [f"without the changes to {', '.join(map(str, self.skipped))}"]
        if self.newer:
            details += [
                f"version {self.newer} is now effective then: `replace=True` would pool with it"
            ]
        if self.reverted:
            details += ["it stays reverted: give other events, or pass `replace=True`"]
        if self.withdrawn_at:
            when = clock.show(self.withdrawn_at)
            details += [f"null from the revert at {when}: pool as of that time or later"]
        return self._summary(headline, details)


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


class Rewrite(Record):
    """One of an earlier commit's files, which an erasure wrote again."""

    commit: str
    key: str
    clients: int  # the vectors that a snapshot has left
    removed: int  # rows
    # Since format 3, the events of the clients that `forget` took from a snapshot, and of the rest.
    events: tuple[int, int] | None = None


class Erasure(Record):
    """A `forget`, `prune` or `drop`, or the revert of a snapshot. It records no client or page."""

    kind: Literal["forget", "prune", "drop", "withdraw"]
    space: str | None = None  # that is dropped, or whose snapshots are withdrawn
    clients: int = 0  # newly forgotten
    pages: int = 0  # newly forgotten
    unseen: int = 0  # of the given ids and names, those that no row had
    snapshots: list[str] = Field(default_factory=list)  # the commits whose snapshots are withdrawn
    lacks_null_rows: bool = False  # since it pruned a file that was too damaged to be read
    # Each rewrite is this commit's file `<table>.<its place here>`, and each commit that is
    # amended gets the file `manifest.<its place here>` as its manifest.
    rewrites: list[Rewrite] = Field(default_factory=list)
    amended: list[str] = Field(default_factory=list)
    orphans: list[str] = Field(default_factory=list)  # files in data/ that belonged to no commit
    deleted: list[str] = Field(default_factory=list)  # all that leave data/
    unpublished: list[str] = Field(default_factory=list)  # all that leave tables/
    # Never stored: whether there was nothing to do, whether this is only a plan, a pyarrow.Table
    # with a row for each file, the damaged files that could not be erased from, the pages that
    # are erased, and the Feast views that are erased from online.
    repeated: bool = Field(default=False, exclude=True)
    dry_run: bool = Field(default=False, exclude=True)
    files: Any = Field(default=None, exclude=True, repr=False)
    damaged: list[str] = Field(default_factory=list, exclude=True)
    erased_pages: list[str] = Field(default_factory=list, exclude=True, repr=False)
    views: list[str] | None = Field(default=None, exclude=True)

    def __str__(self) -> str:
        if self.kind == "withdraw":
            return (
                f"{self.space}: {len(self.snapshots):,} snapshots reverted. Reads now give the "
                "snapshot before; online, they do after the next materialization."
            )
        rows = [count for count in self.files["rows"].to_pylist() if count is not None]
        lines = [
            f"{'Would delete' if self.dry_run else 'Deleted'} {sum(rows):,} rows of {len(rows):,} "
            f"files, and {len(self.orphans):,} stray files."
        ]
        counts = {
            "clients newly kept out": self.clients,
            "pages newly kept out": self.pages,
            "pages erased": len(self.erased_pages),
            "manifests that named them": len(self.amended),
            "ids and names that no row had": self.unseen,
        }
        lines += [f"  {what}: {count:,}" for what, count in counts.items() if count]
        lines += [f'  damaged, and not erased from: "{path}"' for path in self.damaged]
        if self.kind != "prune":
            online = "not reached without `repo`; its next materialization erases them"
            online = online if self.views is None else ", ".join(self.views) or "no view of them"
            lines += [f"  online store: {online}"]
        return "\n".join(lines)


class Migration(Record):
    """A step from one store format to the next."""

    kind: Literal["migrate"] = "migrate"
    step: str


Change = Annotated[PageRun | Snapshot | Erasure | Migration, Field(discriminator="kind")]
