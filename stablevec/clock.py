"""Instants, intervals and durations. Arrays hold microseconds since 1970, and all else is UTC."""

import re
from datetime import UTC, date, datetime, time, timedelta
from typing import TYPE_CHECKING, NamedTuple
from zoneinfo import ZoneInfo

from stablevec.errors import InputError

if TYPE_CHECKING:
    import numpy as np

When = str | date | datetime

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
TICK = timedelta(microseconds=1)
DAY = 86_400_000_000  # in microseconds
_SECONDS = {"w": 604_800, "d": 86_400, "h": 3_600, "m": 60, "s": 1}


class Interval(NamedTuple):
    """The times from `since` up to, but without, `until`."""

    since: datetime
    until: datetime

    def holds(self, times: "np.ndarray") -> "np.ndarray":
        """Whether each of the `times`, in microseconds, lies inside."""
        return (times >= micros(self.since)) & (times < micros(self.until))


def now() -> datetime:
    return datetime.now(UTC)


def past(moment: datetime) -> datetime:
    """The same moment, unless it is still to come."""
    if moment > now():
        raise InputError(f"{show(moment)} is in the future, so its events are not all in.")
    return moment


def instant(when: When, timezone: str = "UTC") -> datetime:
    """Read an ISO 8601 date or time, or "now". One without a zone is taken in `timezone`."""
    if when == "now":
        return now()
    try:
        moment = datetime.fromisoformat(str(when).strip())
        moment = moment.replace(tzinfo=moment.tzinfo or ZoneInfo(timezone)).astimezone(UTC)
        return max(moment, EPOCH)  # no event is older
    except (ValueError, OverflowError):
        raise InputError(
            f'"{when}" is not a time. Write it as 2024-04-01 or 2024-04-01T09:30:00+02:00.'
        ) from None


def micros(moment: datetime) -> int:
    return (moment - EPOCH) // TICK


def from_micros(count: int) -> datetime:
    return EPOCH + int(count) * TICK


def show(moment: datetime) -> str:
    """The shortest text that `instant` reads back exactly, but for a bare date: midnight UTC."""
    moment = moment.astimezone(UTC)
    if moment.time() == time():
        return moment.date().isoformat()
    return moment.isoformat().replace("+00:00", "Z")


def span(duration: str) -> timedelta:
    """Read a duration such as 365d, 12h or 30m."""
    found = re.fullmatch(r"(\d{1,10})\s*([wdhms])", duration.strip().lower())
    seconds = int(found[1]) * _SECONDS[found[2]] if found else 0
    if not 0 < seconds <= 36_500 * _SECONDS["d"]:
        raise InputError(f'"{duration}" is not a duration from 1s to 36500d, such as 365d or 30m')
    return timedelta(seconds=seconds)


def canonical(duration: str | timedelta) -> str:
    """One spelling for each length: 2w, 336h and 14d are all 14d."""
    text = f"{duration.total_seconds():.0f}s" if isinstance(duration, timedelta) else str(duration)
    seconds = int(span(text).total_seconds())
    unit = next(unit for unit in "dhms" if seconds % _SECONDS[unit] == 0)
    return f"{seconds // _SECONDS[unit]}{unit}"
