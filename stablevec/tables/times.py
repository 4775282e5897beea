"""A column of times, however it is typed or spelled, as microseconds since 1970."""

import re
from contextlib import suppress
from datetime import date, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser

from stablevec.clock import DAY
from stablevec.compute.arrays import filled
from stablevec.errors import InputError
from stablevec.tables.columns import Wanted
from stablevec.tables.expressions import evaluate
from stablevec.tables.keys import PLACEHOLDERS, with_nulls

DATE_ORDERS = {"dmy": "%d %m {}", "mdy": "%m %d {}", "ymd": "{} %m %d"}  # {} is the year

_COMPACT = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_ZEROS = r"^[-0/.: TZ+]*$"  # such as MySQL's 0000-00-00 00:00:00
# Only cuts a time into its parts. strptime and dateutil read the date, and DuckDB the rest.
_PARTS = (
    r"(?i)^(?P<date>.+?)(?:(?:T|,? +(?:at )?)(?P<clock>\d\d?:\d\d[\d:.,]*)[ \x{202f}]*"
    r"(?P<half>[AP]M)? *(?P<utc>Z|UTC|GMT)?(?P<shift>[+-][\d:]+)?)?$"
)
_CLOCK = "epoch_us(try_cast(if(clock = '', '0:00', replace(clock, ',', '.')) as time))"
_NOON = 43_200_000_000
_MICROS = f"""
    epoch_us(day) - 1000000 * date_part('timezone', try_cast('00:00:00' || shift as timetz))
    + if(half = '', {_CLOCK}, {_CLOCK} % {_NOON} + if(half ilike 'PM', {_NOON}, 0))
"""


class AmbiguousDateError(InputError):
    """A date such as 03/04/2024 came without a date order."""


class DateOrderError(InputError):
    """A date can be read, but not in the order given."""


def to_times(column: pa.Array, wanted: Wanted, label: str) -> pa.Int64Array:
    """Microseconds, or null for a blank or a placeholder.

    A date without a clock is its day's last microsecond, so that an event counts only once its day
    is over. `wanted.dates_are_starts` makes it the first.
    """
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_temporal(kind := column.type):
        times = _from_timestamps(column, wanted)
    elif pa.types.is_integer(kind) or pa.types.is_floating(kind):
        times = _from_numbers(column, wanted, label)
    else:
        text = column.cast(pa.string())
        if (plain := _plain(text)) is None:
            text = with_nulls(pc.utf8_trim_whitespace(text), PLACEHOLDERS)
            plain = _plain(text := pc.if_else(pc.match_substring_regex(text, _ZEROS), None, text))
        if plain is not None:
            return to_times(plain, wanted, label)
        times = _from_spelled(text, wanted, label)
    return _day_ends(times, wanted) if wanted.midnights_are_dates else times


def at_midnight(times: np.ndarray, zone: str) -> np.ndarray:
    """Whether each of some times is the start of a day, in UTC or in `zone`."""
    local = pc.local_timestamp(pa.array(times, pa.timestamp("us", zone))).cast(pa.int64())
    return (times % DAY == 0) | (local.to_numpy() % DAY == 0)


def _day_ends(times: pa.Array, wanted: Wanted) -> pa.Array:
    """Each midnight as the last microsecond of the local day that it falls in."""
    zone = wanted.timezone
    days = pc.local_timestamp(times.cast(pa.timestamp("us", zone))).cast(pa.date32())
    return pc.if_else(at_midnight(filled(times, 1), zone), _from_timestamps(days, wanted), times)


def _plain(text: pa.Array) -> pa.Array | None:
    """The text cast to dates, times or numbers, if all values have one ISO 8601 or numeric form."""
    for kind in (pa.timestamp("us", "UTC"), pa.date32(), pa.timestamp("us"), "int64", "float64"):
        with suppress(pa.ArrowInvalid):
            text.slice(0, 64).cast(kind)  # a failing cast is slow, so try a few first
            plain = text.cast(kind)
            bare = kind == pa.timestamp("us") and pc.min(pc.binary_length(text)).as_py() == 10
            return None if bare else plain  # dates among times would become midnights
    return None


def _from_timestamps(column: pa.Array, wanted: Wanted) -> pa.Array:
    own, zone = getattr(column.type, "tz", None), wanted.timezone
    day_ends = pa.types.is_date(column.type) and not wanted.dates_are_starts
    times = column.cast(options=pc.CastOptions(pa.timestamp("us", own), allow_time_truncate=True))
    if day_ends:
        times = pc.add(times, pa.scalar(DAY - 1, pa.duration("us")))
    if own is None and zone != "UTC":
        ambiguous = "latest" if day_ends else "earliest"
        times = pc.assume_timezone(times, zone, ambiguous=ambiguous, nonexistent="latest")
    return times.cast(pa.int64())


def _from_numbers(column: pa.Array, wanted: Wanted, label: str) -> pa.Array:
    """Read numbers as dates such as 20240401, or as seconds or a finer unit since 1970.

    For times from 1980 on, a number's size tells which. A few numbers that fit none of these are
    taken for placeholders. If many do not fit, the column is refused.
    """
    numbers = column.fill_null(0).to_numpy()
    numbers = numbers.astype(np.int64 if numbers.dtype.kind in "iu" else np.float64)
    given = numbers > 0
    for digits, form in _COMPACT.items():
        compact = (numbers >= 1970 * 10 ** (digits - 4)) & (numbers < 2200 * 10 ** (digits - 4))
        if numbers.dtype == np.int64 and compact.any() and _few(numbers[given & ~compact], compact):
            times = pc.strptime(pa.array(numbers, mask=~compact).cast(pa.string()), form, "us")
            return _from_timestamps(times.cast(pa.date32()) if digits == 8 else times, wanted)
    unit = np.searchsorted([3e8, 1e10, 3e11, 1e13, 3e14, 1e16, 3e17, 9e18], numbers, "right")
    known = unit % 2 == 1
    if not _few(numbers[given & ~known], known):
        raise _not_a_time(label, numbers[given & ~known][0])
    numbers = np.where(known, numbers, 0)
    micros = np.where(unit == 7, numbers // 1000, numbers * 1000 ** np.maximum(2 - unit // 2, 0))
    return pa.array(micros.round().astype(np.int64), mask=~known)


def _few(odd: np.ndarray, usual: np.ndarray) -> bool:
    """Whether the distinct `odd` values are at most a tenth of the rows that `usual` marks."""
    return 10 * len(np.unique(odd)) <= int(np.count_nonzero(usual))


def _from_spelled(text: pa.Array, wanted: Wanted, label: str) -> pa.Array:
    """Dates are few, so each is read once, in Python. The clocks are read in bulk."""
    found = pc.extract_regex(text, _PARTS)
    parts = dict(zip(found.type.names, found.flatten(), strict=True))
    dates = parts["date"].dictionary_encode()
    days = [_day(spelled, wanted.date_order, label) for spelled in dates.dictionary.to_pylist()]
    parts["day"] = pa.array(days, pa.date32()).take(dates.indices)
    micros = evaluate(_MICROS, parts).combine_chunks()
    for spelled in text.filter(pc.and_(micros.is_null(), text.is_valid()))[:1]:
        raise _not_a_time(label, spelled)
    local = pc.and_(pc.equal(parts["utc"], ""), pc.equal(parts["shift"], ""))
    times = pc.if_else(local, _from_timestamps(micros.cast(pa.timestamp("us")), wanted), micros)
    return pc.if_else(pc.equal(parts["clock"], ""), _from_timestamps(parts["day"], wanted), times)


def _day(spelled: str, order: str | None, label: str) -> date:
    if re.search("[A-Za-z]{3}", spelled):
        readings = dict.fromkeys(DATE_ORDERS, _with_month_name(spelled, order == "ymd"))
    else:
        readings = {each: _numeric(spelled, form) for each, form in DATE_ORDERS.items()}
    days = sorted({day for day in readings.values() if day})
    if not days:
        raise _not_a_time(label, spelled)
    if not order and len(days) > 1:
        raise AmbiguousDateError(
            f'{label} holds "{spelled}", which could be {" or ".join(map(str, days))}. '
            "Say which with `date_order`: dmy, mdy or ymd."
        )
    if day := readings[order] if order else days[0]:
        return day
    raise DateOrderError(f'{label} holds "{spelled}", which is no date in the order {order}.')


def _numeric(spelled: str, form: str) -> date | None:
    for each in ("%Y %m %d", form.format("%Y"), form.format("%y")):
        with suppress(ValueError):
            return datetime.strptime(re.sub("[-/.]", " ", spelled).strip(), each).date()
    return None


def _with_month_name(spelled: str, year_first: bool) -> date | None:
    """Parse with two different defaults, to refuse a date that lacks a part or holds a clock."""
    with suppress(ValueError, OverflowError):
        defaults = (datetime(2001, 1, 1, 1), datetime(2002, 3, 3, 3))
        one, other = (parser.parse(spelled, default=d, yearfirst=year_first) for d in defaults)
        if one.date() == other.date() and one.hour != other.hour:
            return one.date()
    return None


def _not_a_time(label: str, value: object) -> InputError:
    """The value may be personal data from another column, so only its shape is shown."""
    shape = re.sub(r"[^\W\d]", "a", re.sub(r"\d", "9", str(value)[:40]))
    return InputError(
        f'{label} holds a value of the shape "{shape}", which is not a time that can be read. '
        "Write times as 2024-04-01T09:30:00, or in seconds or finer since 1970."
    )
