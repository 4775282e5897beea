"""A column of times, however it is typed or spelled, as microseconds since 1970."""

import re
from contextlib import suppress
from datetime import date, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser

from stablevec.errors import InputError
from stablevec.tables.expressions import evaluate
from stablevec.tables.keys import with_nulls

DATE_ORDERS = {"dmy": "%d %m {}", "mdy": "%m %d {}", "ymd": "{} %m %d"}  # {} is the year

_COMPACT = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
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


def to_times(column: pa.Array, zone: str, order: str | None, label: str) -> pa.Int64Array:
    """Microseconds, or null for a blank. A time that names no zone is taken in `zone`."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    kind = column.type
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return _from_timestamps(column, zone)
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        return _from_numbers(column, zone, label)
    text = column.cast(pa.string())
    if (plain := _plain(text)) is None:
        plain = _plain(text := with_nulls(pc.utf8_trim_whitespace(text)))
    if plain is None:
        return _from_spelled(text, zone, order, label)
    return to_times(plain, zone, order, label)


def _plain(text: pa.Array) -> pa.Array | None:
    """As ISO 8601 times or as numbers, if all are written in one such way."""
    for kind in (pa.timestamp("us", "UTC"), pa.timestamp("us"), pa.int64(), pa.float64()):
        with suppress(pa.ArrowInvalid):
            text.slice(0, 64).cast(kind)  # a failing cast is slow, so try a few first
            return text.cast(kind)
    return None


def _from_timestamps(column: pa.Array, zone: str) -> pa.Array:
    own = getattr(column.type, "tz", None)
    times = column.cast(options=pc.CastOptions(pa.timestamp("us", own), allow_time_truncate=True))
    if own is None and zone != "UTC":
        times = pc.assume_timezone(times, zone, ambiguous="earliest", nonexistent="latest")
    return times.cast(pa.int64())


def _from_numbers(column: pa.Array, zone: str, label: str) -> pa.Array:
    """From 1980 on, a number's size tells 20240401 from seconds, and those from finer units."""
    numbers = column.fill_null(0).to_numpy()
    numbers = numbers.astype(np.int64 if numbers.dtype.kind in "iu" else np.float64)
    for digits, form in _COMPACT.items():
        year = numbers[numbers != 0] // 10 ** (digits - 4)
        if numbers.dtype == np.int64 and len(year) and ((year >= 1970) & (year < 2200)).all():
            text = pc.if_else(numbers == 0, None, column.cast(pa.string()))
            return _from_timestamps(pc.strptime(text, form, "us"), zone)
    missing = np.isnan(numbers) | (numbers == 0)
    unit = np.searchsorted([3e8, 1e10, 3e11, 1e13, 3e14, 1e16, 3e17, 1e19], numbers, "right")
    if (odd := (unit % 2 == 0) & ~missing).any():
        raise _not_a_time(label, numbers[odd][0])
    numbers = np.where(missing, 0, numbers)
    micros = np.where(unit == 7, numbers // 1000, numbers * 1000 ** np.maximum(2 - unit // 2, 0))
    return pa.array(micros.round().astype(np.int64), mask=missing)


def _from_spelled(text: pa.Array, zone: str, order: str | None, label: str) -> pa.Array:
    """Dates are few, so each is read once, in Python. The clocks are read in bulk."""
    found = pc.extract_regex(text, _PARTS)
    parts = dict(zip(found.type.names, found.flatten(), strict=True))
    dates = parts["date"].dictionary_encode()
    days = [_day(spelled, order, label) for spelled in dates.dictionary.to_pylist()]
    parts["day"] = pa.array(days, pa.date32()).take(dates.indices)
    micros = evaluate(_MICROS, parts).combine_chunks()
    for spelled in text.filter(pc.and_(micros.is_null(), text.is_valid()))[:1]:
        raise _not_a_time(label, spelled)
    local = pc.and_(pc.equal(parts["utc"], ""), pc.equal(parts["shift"], ""))
    return pc.if_else(local, _from_timestamps(micros.cast(pa.timestamp("us")), zone), micros)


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
    """dateutil fills in from its default, so two defaults expose a missing part, or a clock."""
    with suppress(ValueError, OverflowError):
        defaults = (datetime(2001, 1, 1, 1), datetime(2002, 3, 3, 3))
        one, other = (parser.parse(spelled, default=d, yearfirst=year_first) for d in defaults)
        if one.date() == other.date() and one.hour != other.hour:
            return one.date()
    return None


def _not_a_time(label: str, value: object) -> InputError:
    return InputError(
        f'{label} holds "{str(value)[:60]}", which is not a time that can be read. Write times as '
        "2024-04-01T09:30:00, with or without an offset, or in seconds or finer since 1970."
    )
