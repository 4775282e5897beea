"""The records of runs about clients: a snapshot of their vectors, and their segments."""

from datetime import date, datetime
from typing import Any, Literal

from pydantic import Field

from stablevec import clock
from stablevec.options import Pooling
from stablevec.results.runs import Run
from stablevec.wording import counted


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
    # After late events it also stores settled profiles: their time, and their events' fingerprint.
    settled_at: datetime | None = None
    settled_fingerprint: str | None = None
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
        return f"{counted(self.clients, 'client')} in {self.pooling}{state}"

    def figures(self) -> dict[str, Any]:
        return super().figures() | self.model_dump(include={"pooling", "clients", "coverage"})

    def __str__(self) -> str:
        headline = f"{self.space} as of {clock.show(self.as_of)}: {self.outcome}"
        details = [f"events covered: {self.coverage:.1%}, by version {self.version}"]
        if self.carried_from:
            details += [f"carried forward from the profiles as of {clock.show(self.carried_from)}"]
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


class Segmentation(Run):
    """The centres of `k` segments, fitted on one snapshot. It reads no events."""

    kind: Literal["segments"] = "segments"
    pooling: str
    k: int
    snapshot: str  # the id of that snapshot's commit

    @property
    def as_of(self) -> datetime:
        return self.window.until

    @property
    def coverage(self) -> None:
        return None

    @property
    def outcome(self) -> str:
        return f"{self.k:,} segments of {self.pooling}"
