"""Ids, names and numbers as they were meant, whatever type or spelling an export gave them."""

from collections.abc import Sequence
from contextlib import suppress
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stablevec import limits
from stablevec.compute.arrays import has_byte
from stablevec.errors import InputError

NULLS = ("", "\\N", "NULL", "null", "NA", "N/A", "#N/A", "n/a", "NaN", "nan", "NaT", "None")
_UNKNOWN = ("(not set)", "not set", "anonymous", "undefined", "unknown", "guest", "(none)", "nil")
# What trackers write where they have no id. Thousands of people may share one.
PLACEHOLDERS = (
    *NULLS,
    *(spell(word) for word in _UNKNOWN for spell in (str.lower, str.upper, str.title)),
    *("none", "NONE", "Null", "<NA>", "[object Object]", " ", "-", "-1", "-1.0"),
    *(str(UUID(int=0)), UUID(int=0).hex),
)
# A whole number that a float has cut short: 1.23E+18, or 16 digits and more before ".0".
ROUNDED = r"^-?(\d(\.\d+[eE]\+?|[eE]\+)\d+|(9\d{15}|\d{17,})\.0)$"


def to_names(column: pa.Array, label: str) -> pa.DictionaryArray:
    """The values as text, exactly. An empty one is null. `label` starts any message."""
    encoded = _encoded(column)
    return _decoded_by(encoded, with_nulls(_as_text(encoded.dictionary, label), [""]))


def to_ids(column: pa.Array, label: str) -> pa.DictionaryArray:
    """As `to_names`, but a placeholder is null, 7.0 is 7, and bytes that are not text are hex.

    The dictionary may hold an id twice, as when the column has both 7 and 7.0.
    """
    encoded = _encoded(column)
    ids = with_nulls(_as_text(_readable(encoded.dictionary), label), PLACEHOLDERS)
    if has_byte(ids, b".") or has_byte(ids, b"+"):
        if pc.any(pc.match_substring_regex(ids, ROUNDED)).as_py():
            raise floats_refused(label)
        ids = _without_zero_fraction(ids)
    return _decoded_by(encoded, ids)


def to_numbers(column: pa.Array, kind: str, label: str) -> pa.Array:
    """The values as numbers of the Arrow type `kind`. Text may have a decimal comma."""
    if is_text(column.type):
        column = with_nulls(pc.utf8_trim_whitespace(column.cast(pa.string())))
        if has_byte(column, b","):  # 1,200 is ambiguous, so it is left to fail
            column = pc.replace_substring_regex(column, r"^(-?\d+),(\d\d?|\d{4,})$", r"\1.\2")
        column = _without_zero_fraction(column)
    try:
        return column.cast(kind)
    except pa.ArrowInvalid:
        number, example = ("whole number", "1200") if kind == "int64" else ("number", "1200.5")
        raise InputError(
            f"{label} holds a value that cannot be read as a {number}. Write it as {example}, "
            "without a unit or a thousands separator."
        ) from None


def with_nulls(text: pa.Array, spellings: Sequence[str] = NULLS) -> pa.Array:
    """The text, with null in place of each of the `spellings`."""
    if (pc.min(pc.binary_length(text)).as_py() or 0) > max(map(len, spellings)):
        return text
    missing = pc.is_in(text, pa.array(spellings))
    return pc.if_else(missing, None, text) if pc.any(missing).as_py() else text


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string())


def check_length(names: pa.StringArray, label: str) -> None:
    """Refuse a name or id that is over the limit of bytes."""
    longest = pc.max(pc.binary_length(names)).as_py() or 0
    remedy = "Shorten it with an SQL expression, or leave it out with `where`."
    limits.check(longest, limits.KEY_BYTES, f"{label} bytes of a key", remedy)


def floats_refused(label: str) -> InputError:
    return InputError(f"{label} holds floats, which may have lost digits. Save ids as text.")


def not_flat(label: str) -> InputError:
    return InputError(
        f"{label} holds a list or an object. A row must be one event: flatten a list of events "
        "first, or pick one value with an SQL expression such as hits[1].page."
    )


def _readable(ids: pa.Array) -> pa.Array:
    """Binary ids as text: decoded if they are UTF-8, and else in hex."""

    def spelled(raw: bytes) -> str:
        try:
            return raw.decode()
        except UnicodeDecodeError:
            return raw.hex()

    raw = pa.types.is_binary(ids.type) or pa.types.is_large_binary(ids.type)
    if not (raw or pa.types.is_fixed_size_binary(ids.type)) or ids.type == pa.binary(16):
        return ids
    with suppress(pa.ArrowInvalid):
        return ids.cast(pa.string())
    return pa.array(map(spelled, ids.to_pylist()), pa.string())


def _encoded(column: pa.Array) -> pa.DictionaryArray:
    if pa.types.is_null(column.type):
        column = column.cast(pa.string())
    return getattr(column, "storage", column).dictionary_encode()


def _as_text(keys: pa.Array, label: str) -> pa.StringArray:
    if keys.type == pa.binary(16):
        keys = pa.array([str(UUID(bytes=key)) for key in keys.to_pylist()], pa.string())
    if pa.types.is_decimal(keys.type):
        keys = keys.cast(pa.decimal128(38, 0))
    if pa.types.is_floating(keys.type):
        # pandas turns whole-number ids into floats as soon as one is missing.
        values = keys.to_numpy(zero_copy_only=False)
        missing, exact = np.isnan(values), 2 ** (np.finfo(values.dtype).nmant + 1)
        values = np.where(missing, 0, values)
        if (np.abs(values) >= exact).any() or (values % 1).any():
            raise floats_refused(label)
        keys = pa.array(values.astype(np.int64), mask=missing)
    keys = keys.cast(pa.string())
    keys.validate(full=True)
    check_length(keys, label)
    return keys


def _decoded_by(encoded: pa.DictionaryArray, keys: pa.StringArray) -> pa.DictionaryArray:
    """The same rows with another dictionary. A row is null if its new key is."""
    codes = encoded.indices.cast(pa.int32())
    if keys.null_count:
        codes, keys = pc.if_else(keys.is_valid().take(codes), codes, None), keys.fill_null("")
    return pa.DictionaryArray.from_arrays(codes, keys, safe=False)


def _without_zero_fraction(text: pa.StringArray) -> pa.StringArray:
    """Once one whole number is missing, pandas saves the others as 7.0."""
    if pc.any(pc.ends_with(text, ".0")).as_py():
        return pc.replace_substring_regex(text, r"^(-?\d+)\.0$", r"\1")
    return text
