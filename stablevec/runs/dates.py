"""The dates at which a run's windows end, and how long a refresh's window is."""

import re
from datetime import UTC, datetime, timedelta
from itertools import count, islice, takewhile
from zoneinfo import ZoneInfo

from dateutil.relativedelta import relativedelta

from stablevec import clock
from stablevec.errors import InputError
from stablevec.events.windows import EventLog
from stablevec.options import ALL_DATES
from stablevec.results import PageRun
from stablevec.storage.history import History

MAX_DATES = 5000
REFRESH_WINDOW = timedelta(days=365)


def refresh_length(history: History) -> timedelta:
    """The window that a refresh was last given, or else the usual one."""
    if given := [run.refresh_window for run, _ in history.entries(PageRun) if run.refresh_window]:
        return clock.span(given[-1])
    if history.trained.reading.cleaning:
        return clock.span(ALL_DATES)
    return max(REFRESH_WINDOW, history.trained.window.until - history.trained.window.since)


def steps(start: datetime, every: str, end: datetime | None, log: EventLog) -> list[datetime]:
    """The dates from `start` to `end`, or to the events' end, in steps of the local calendar."""
    if log.undated:
        raise InputError("`every` needs dates. Name their column with `time_column`.")
    months = re.fullmatch(r"([1-9]\d{0,2})mo", str(every).strip().lower())
    try:
        step = (
            relativedelta(months=int(months[1])) if months else clock.span(clock.canonical(every))
        )
    except InputError:
        raise InputError(f'`every` takes a step such as 1mo, 2w or 10d, not "{every}".') from None
    stop = end or min(log.end + timedelta(hours=1), clock.now())
    local = start.astimezone(ZoneInfo(log.reading.timezone))
    steps = takewhile(lambda moment: moment <= stop, (local + step * number for number in count()))
    moments = {moment.astimezone(UTC) for moment in islice(steps, MAX_DATES + 1)}
    if not 0 < len(moments) <= MAX_DATES:
        raise InputError(
            f"`every={every!r}` from {clock.show(start)} to {clock.show(stop)} must give 1 to "
            f"{MAX_DATES:,} dates."
        )
    return sorted({*moments, end} if end else moments)
