"""A column of times, however it is typed or spelled, as microseconds since 1970."""

import re
from contextlib import suppress
from datetime import date, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser

from stablevec.clock import DAY
from stablevec.errors import InputError
from stablevec.options import Reading

UTC_MICROS = pa.timestamp("us", "UTC")
DATE_ORDERS = ("dmy", "mdy", "ymd")

_SPELLED = (
    r"(?i)^(?P<date>.+?)"
    r"(?:(?:T|,? +(?:at )?)(?P<hour>[01]?\d|2[0-3]):(?P<minute>[0-5]\d)"
    r"(?::(?P<second>[0-5]\d)(?:[.,](?P<fraction>\d{1,6})\d*)?)?[ \x{202f}]*(?:(?P<half>[AP])M)?"
    r" *(?:Z|UTC|GMT)?(?:(?P<sign>[+-])(?P<hours>[01]\d):?(?P<minutes>[0-5]\d)?)?)?$"
)
_COMPACT = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_ZONED = r"(?i):\d\d.*(Z|UTC|GMT|[+-]\d\d(:?\d\d)?)$"


class AmbiguousDateError(InputError):
    """A date such as 03/04/2024 came without a date order."""


class DateOrderError(InputError):
    """A date can be read, but not in the order given."""


def parse_times(column: pa.Array, reading: Reading, where: str) -> pa.Array:
    """Microseconds as int64, null where the column is null or blank."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        return parse_times(column.dictionary_decode(), reading, where)
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return _from_timestamps(column, reading)
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        return _from_numbers(column, reading, where)
    text = column.cast(pa.string())
    if (plain := _plain(text)) is None:
        text = pc.utf8_trim_whitespace(text)
        plain = _plain(text := pc.if_else(pc.equal(text, ""), None, text))
    return (
        _from_spelled(text, reading, where) if plain is None else parse_times(plain, reading, where)
    )


def _plain(text: pa.Array) -> pa.Array | None:
    """As ISO 8601 times or as numbers, if all are written in one such way."""
    for kind in (UTC_MICROS, pa.timestamp("us"), pa.int64(), pa.float64()):
        with suppress(pa.ArrowInvalid):
            text.slice(0, 64).cast(kind)  # a failing cast is slow, so try a few first
            return text.cast(kind)
    return None


def _from_timestamps(column: pa.Array, reading: Reading) -> pa.Array:
    zone = getattr(column.type, "tz", None)
    times = column.cast(options=pc.CastOptions(pa.timestamp("us", zone), allow_time_truncate=True))
    if zone is None and reading.timezone != "UTC":
        times = pc.assume_timezone(
            times, reading.timezone, ambiguous="earliest", nonexistent="latest"
        )
    return times.cast(pa.int64())


def _from_numbers(column: pa.Array, reading: Reading, where: str) -> pa.Array:
    """From 1980 on, a number's size tells 20240401 from seconds, and those from finer units."""
    numbers = column.fill_null(0).to_numpy()
    numbers = numbers.astype(np.int64 if numbers.dtype.kind in "iu" else np.float64)
    for digits, form in _COMPACT.items():
        year = numbers[numbers != 0] // 10 ** (digits - 4)
        if numbers.dtype == np.int64 and len(year) and ((year >= 1970) & (year < 2200)).all():
            text = pc.if_else(numbers == 0, None, column.cast(pa.string()))
            return _from_timestamps(pc.strptime(text, form, "us"), reading)
    missing = np.isnan(numbers) | (numbers == 0)
    unit = np.searchsorted([3e8, 1e10, 3e11, 1e13, 3e14, 1e16, 3e17, 1e19], numbers, "right")
    if (odd := (unit % 2 == 0) & ~missing).any():
        raise InputError(
            f"{where} holds {numbers[odd][0]}, which is no time in seconds, milli-, micro- or "
            "nanoseconds since 1970. Write times as 2024-04-01T09:30:00."
        )
    numbers = np.where(missing, 0, numbers)
    micros = np.where(unit == 7, numbers // 1000, numbers * 1000 ** np.maximum(2 - unit // 2, 0))
    return pa.array(micros.round().astype(np.int64), mask=missing)


def _from_spelled(text: pa.Array, reading: Reading, where: str) -> pa.Array:
    """Dates are few, so each is read once in Python; the clock parts are read in bulk."""
    parts = pc.extract_regex(text, _SPELLED)

    def number(name: str, width: int = 0) -> np.ndarray:
        digits = pc.utf8_rpad(parts.field(name), max(width, 1), "0")
        return digits.cast(pa.int64()).fill_null(0).to_numpy()

    def equals(name: str, value: str) -> np.ndarray:
        return pc.equal(pc.utf8_upper(parts.field(name)), value).to_numpy(zero_copy_only=False)

    if parts.null_count > text.null_count:
        raise _not_a_time(where, text.filter(pc.and_(parts.is_null(), text.is_valid()))[0].as_py())
    dates = pc.struct_field(parts, "date").dictionary_encode()
    days = [_day(spelled, reading.date_order, where) for spelled in dates.dictionary.to_pylist()]
    day = pa.array(days, pa.date32()).cast(pa.int32()).take(dates.indices).fill_null(0).to_numpy()
    hour, after_noon = number("hour"), equals("half", "P")
    hour = np.where(after_noon | equals("half", "A"), hour % 12 + 12 * after_noon, hour)
    offset = np.where(equals("sign", "-"), -1, 1) * (number("hours") * 60 + number("minutes"))
    seconds = (hour * 60 + number("minute") - offset) * 60 + number("second")
    micros = pa.array(day * np.int64(DAY) + seconds * 1_000_000 + number("fraction", 6))
    local = _from_timestamps(micros.cast(pa.timestamp("us")), reading)
    return pc.if_else(pc.match_substring_regex(text, _ZONED), micros, local)


def _day(spelled: str, order: str | None, where: str) -> date:
    if re.search("[A-Za-z]{3}", spelled):
        readings = dict.fromkeys(DATE_ORDERS, _with_month_name(spelled, order == "ymd"))
    else:
        readings = {each: _numeric(spelled, each) for each in DATE_ORDERS}
    days = sorted({day for day in readings.values() if day})
    if not days:
        raise _not_a_time(where, spelled)
    if not order and len(days) > 1:
        raise AmbiguousDateError(
            f'{where} holds "{spelled}", which could be {" or ".join(map(str, days))}. '
            "Say which with --date-order dmy, mdy or ymd."
        )
    if day := readings[order] if order else days[0]:
        return day
    raise DateOrderError(f'{where} holds "{spelled}", which is no date in --date-order {order}.')


def _numeric(spelled: str, order: str) -> date | None:
    if found := re.fullmatch(r"(\d{4}|\d\d?)[-/.] ?(\d\d?)[-/.] ?(\d{4}|\d\d?)\.?", spelled):
        part = dict(zip("ymd" if len(found[1]) == 4 else order, found.groups(), strict=True))
        year = "%Y" if len(part["y"]) == 4 else "%y"
        with suppress(ValueError):
            return datetime.strptime("{y} {m} {d}".format(**part), f"{year} %m %d").date()
    return None


def _with_month_name(spelled: str, year_first: bool) -> date | None:
    """dateutil fills in from its default, so two defaults expose a missing part, or a clock."""
    with suppress(ValueError, OverflowError):
        defaults = (datetime(2001, 1, 1, 1), datetime(2002, 3, 3, 3))
        one, other = (parser.parse(spelled, default=d, yearfirst=year_first) for d in defaults)
        if one.date() == other.date() and one.hour != other.hour:
            return one.date()
    return None


def _not_a_time(where: str, spelled: str) -> InputError:
    return InputError(
        f'{where} holds "{spelled[:60]}", which is not a time that can be read. '
        "Write times as 2024-04-01T09:30:00, with or without an offset."
    )
