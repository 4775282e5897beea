"""What every run records: its space, its version and the events that it read."""

from datetime import date, datetime, timedelta
from typing import Any

from pydantic import Field

from stablevec import clock
from stablevec.options import Reading, Record
from stablevec.wording import counted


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
        used = counted(self.used, "word" if text else "event")
        return f"used {used}, left out {left_out or 'none'}"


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
