"""What a run must satisfy, given the space's history, before anything is computed."""

import re
from datetime import UTC, datetime, timedelta
from itertools import count, islice, takewhile
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

from dateutil.relativedelta import relativedelta

from stablevec import clock
from stablevec.errors import InputError
from stablevec.options import ALL_DATES, Pooling, Reading
from stablevec.results import PageRun, Window
from stablevec.storage.history import History, space_names

if TYPE_CHECKING:
    from stablevec.events.log import EventLog

MAX_DATES = 5000
SLACK = timedelta(days=7)
REFRESH_WINDOW = timedelta(days=365)


def check_exists(history: History) -> History:
    if not history.versions:
        found = ", ".join(space_names(history.commits)) or "none"
        raise InputError(
            f'There is no space "{history.space}" in {history.layout.root} (found: {found}). '
            "Make it with `stablevec train`, or name another store with --store."
        )
    return history


def refresh_length(history: History) -> timedelta:
    if history.trained.reading.cleaning:
        return clock.span(ALL_DATES)
    return max(REFRESH_WINDOW, history.trained.window.until - history.trained.window.since)


def same_run(
    history: History, window: Window, reading: Reading, timed: bool = True, **settings: object
) -> PageRun | None:
    """The earlier run, if any, with these events and `settings`, whichever files held them.

    Undated text that is not `timed` by --until matches whenever it was given before.
    """

    def essence(window: Window, reading: Reading) -> tuple[object, ...]:
        until = window.until if timed or not window.undated else None
        return until, window.fingerprint, reading.session_gap, bool(reading.order_column)

    for run in _repeatable(history):
        if essence(run.window, run.reading) == essence(window, reading) and all(
            getattr(run, name) == value for name, value in settings.items()
        ):
            return run.model_copy(update={"repeated": True})
    return None


def _repeatable(history: History) -> list[PageRun]:
    """A refresh from before a revert would now find other pages missing, so it is run anew."""
    start = history.reverts[-1].commit.number if history.reverts else 0
    runs = history.entries(PageRun)
    return [run for run, commit in runs if run.kind != "refresh" or commit.number > start]


def check_new(history: History) -> None:
    if history.versions:
        raise InputError(
            f'The space "{history.space}" exists, with other input or options. Add pages to it '
            "with `stablevec refresh`, or choose another name: a retrain is a new space."
        )


def vectors_window(history: History, fingerprint: str, until: datetime | None) -> Window:
    """Without events a run takes effect now, or whenever the same vectors did before."""
    before = [run for run in _repeatable(history) if run.vectors == fingerprint]
    until = until or (before[-1].window.until if before else clock.now())
    if until > clock.now():
        raise InputError(f"{clock.show(until)} is in the future.")
    return Window(since=until, until=until)


def check_forward(history: History, until: datetime) -> None:
    """After a revert, a refresh may reuse an earlier window. It then takes effect at its commit."""
    latest = history.latest
    latest = history.trained if latest.withdraws or latest.takes_effect else latest
    if until < latest.effective_at:
        raise InputError(
            f"Time cannot go backward: version {latest.version} of {history.space} took effect at "
            f"{clock.show(latest.effective_at)}, and this window ends at {clock.show(until)}. "
            "Give later events or a later --until."
        )


def check_effective(history: History, as_of: datetime) -> None:
    if not history.effective(as_of):
        when, earlier = clock.show(as_of), f"{history.space}_history"
        first = f"train {earlier} FILES --until {when}"
        if history.trained.kind == "import":
            first = f"import {earlier} FILE --effective-at {when}"
        raise InputError(
            f"{history.space} has no version as of {when}: its first took effect at "
            f"{clock.show(history.trained.effective_at)} and may know later events. To build that "
            f"history, run `stablevec {first}` with its options, then "
            f"`stablevec pool {earlier} FILES --as-of {when}`."
        )


def check_recipe(
    history: History, name: str, recipe: Pooling, reading: Reading | None = None
) -> None:
    def timing(reading: Reading) -> tuple[object, ...]:
        return reading.session_gap, reading.session_column == "", reading.dwell_column == ""

    if entry := history.first_snapshot(name):
        first = entry.run
        retimed = recipe.max_dwell and reading and timing(reading) != timing(first.reading)
        if recipe != first.recipe or retimed:
            sessions = ", and with its sessions and dwell column" if retimed else ""
            raise InputError(
                f'The pooling "{name}" of {history.space} is frozen as {first.recipe.flags()}'
                f"{sessions}. Give this one another name with --name."
            )


def dates(start: datetime, every: str, end: datetime | None, log: "EventLog") -> list[datetime]:
    """In steps of the local calendar from `start` to `end` itself, else to the events' end."""
    if log.undated:
        raise InputError("--every needs dates. Name their column with --time-column.")
    months = re.fullmatch(r"([1-9]\d{0,2})mo", str(every).strip().lower())
    try:
        step = (
            relativedelta(months=int(months[1])) if months else clock.span(clock.canonical(every))
        )
    except InputError:
        raise InputError(f'--every takes a step such as 1mo, 2w or 10d, not "{every}".') from None
    stop = end or min(log.end + timedelta(hours=1), clock.now())
    local = start.astimezone(ZoneInfo(log.reading.timezone))
    steps = takewhile(lambda moment: moment <= stop, (local + step * number for number in count()))
    moments = {moment.astimezone(UTC) for moment in islice(steps, MAX_DATES + 1)}
    if not 0 < len(moments) <= MAX_DATES:
        raise InputError(
            f"--every {every} from {clock.show(start)} to {clock.show(stop)} must give 1 to "
            f"{MAX_DATES:,} dates."
        )
    return sorted({*moments, end} if end else moments)


def check_whole(
    history: History, window: Window, extent: tuple[datetime, datetime], shorter: str
) -> None:
    """Last month's files must not pass for a year. `shorter` is the option that cuts the window."""
    if window.undated:
        return
    first, last = extent
    start = max(window.since, history.first_event or first)
    if first - start > SLACK:
        fault = f"starts at {clock.show(first)}, but it should reach back to {clock.show(start)}"
        remedy = f"shorten the window with {shorter}"
    elif window.until - last > SLACK and not window.text:  # documents come in bursts
        fault = f"ends at {clock.show(last)}, but the window ends at {clock.show(window.until)}"
        remedy = "end the window earlier"
    else:
        return
    raise InputError(
        f"The input covers only part of the window: it {fault}. "
        f"Give the missing files, {remedy}, or pass --allow-partial."
    )
