"""What `explain_client` finds, and how it reads in words."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from pydantic import Field

from stablevec import clock
from stablevec.options import Record
from stablevec.wording import counted

LISTED = 5  # the pages that the summary shows of each kind


class PageEffect(Record):
    """The score with all of a client's events, less the score without those on one page."""

    page: str
    events: int
    effect: float


class ClientExplanation(Record):
    """What one client's vector holds, and what a linear model makes of it. Print it for words."""

    client_id: str
    pooling: str
    as_of: datetime
    events: int
    coverage: float  # the share of those whose page has a vector
    nearest_pages: dict[str, float]  # with their cosines to the client's taste, nearest first
    segments: dict[int, int]  # the client's segment, for each stored k
    # Of a profile. `activity` has, for each coordinate, the share of clients with a lower value.
    first_event: datetime | None = None
    last_event: datetime | None = None
    activity: dict[str, float] = Field(default_factory=dict)
    usual_hour: int | None = None  # in UTC; None if the events do not gather around one
    usual_weekday: str | None = None
    usual_pause_days: float | None = None  # None if the client was active on one day only
    # With events: how many the vector would count if it were made from those, and their pages.
    events_replayed: int | None = None
    visited_pages: dict[str, int] = Field(default_factory=dict)  # the most visited first
    # With weights. The blocks add up to the score less the average client's. Largest first.
    score: float | None = None
    average_score: float | None = None
    blocks: dict[str, float] = Field(default_factory=dict)
    pages: list[PageEffect] = Field(default_factory=list)  # with events too

    def __str__(self) -> str:
        return "\n".join(self.lines())

    def lines(self) -> Iterator[str]:
        yield f'Client "{self.client_id}" in {self.pooling}, as of {clock.show(self.as_of)}'
        yield f"  activity: {self._activity()}"
        if self.activity:
            overall, lately = (int(100 * self.activity[f"events_{s}"]) for s in ("long", "7d"))
            yield f"  rank: more active than {overall}% of clients overall, and {lately}% lately"
            yield f"  rhythm: {self._rhythm()}"
        for k, segment in self.segments.items():
            yield f"  segment: {segment} of {k}"
        if not self.nearest_pages:
            yield "  taste: none, since no page of theirs has a vector"
        near = {page: f"{cosine:.2f}" for page, cosine in self.nearest_pages.items()}
        yield from _listed("pages nearest to their taste, by cosine", near)
        visited = {page: f"{count:,}" for page, count in self.visited_pages.items()}
        yield from _listed("pages that they visited most", visited)
        if self.score is not None:
            yield f"  score: {self.score:.4g}, and {self.average_score:.4g} for the average client"
        blocks = {block: f"{effect:+.3g}" for block, effect in self.blocks.items()}
        yield from _listed("what each block adds to that average", blocks, len(blocks))
        for sign, verb in ((1, "raised"), (-1, "lowered")):
            moved = {e.page: f"{e.effect:+.3g}" for e in self.pages if e.effect * sign > 0}
            yield from _listed(f"pages that {verb} the score most", moved)
        if self.events_replayed not in (None, self.events):
            yield (
                f"  The snapshot counts {counted(self.events, 'event')}, but the given ones come "
                f"to {self.events_replayed:,}. The pages' figures hold for the given ones only."
            )

    def _activity(self) -> str:
        facts = counted(self.events, "event")
        if self.first_event and self.last_event:
            idle = (self.as_of - self.last_event) / timedelta(days=1)
            facts += f" since {self.first_event.date()}, the last {_days(idle)} before the snapshot"
        if self.coverage < 1:
            facts += f"; {1 - self.coverage:.0%} on pages without a vector"
        return facts

    def _rhythm(self) -> str:
        pause = self.usual_pause_days
        facts = ["active on one day only" if pause is None else f"back after about {_days(pause)}"]
        if self.usual_hour is not None:
            facts += [f"mostly around {self.usual_hour:02}:00 UTC"]
        facts += [f"mostly on or near {self.usual_weekday}"] if self.usual_weekday else []
        return "; ".join(facts if facts[1:] else [*facts, "at no particular time"])


def _listed(title: str, figures: dict[str, str], most: int = LISTED) -> Iterator[str]:
    shown = [*figures.items()][:most]
    if shown:
        width = max(len(figure) for _, figure in shown)
        yield f"  {title}:"
        yield from (f"    {figure:>{width}}  {name}" for name, figure in shown)


def _days(days: float) -> str:
    return counted(round(days), "day") if days >= 1 else counted(max(round(24 * days), 1), "hour")
