"""Client ids, page names and session ids as text, whatever type their column has."""

from collections.abc import Sequence
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stablevec import limits
from stablevec.compute.arrays import filled
from stablevec.errors import InputError

NULLS = ("", "\\N", "NULL", "null", "NA", "N/A", "#N/A", "n/a", "NaN", "nan", "NaT", "None")
WHOLE_FLOAT = r"^\d+\.0$"


def with_nulls(text: pa.Array, spellings: Sequence[str] = NULLS) -> pa.Array:
    if (pc.min(pc.binary_length(text)).as_py() or 0) > max(map(len, spellings)):
        return text
    missing = pc.is_in(text, pa.array(spellings))
    return pc.if_else(missing, None, text) if pc.any(missing).as_py() else text


def with_points(numbers: pa.Array) -> pa.Array:
    """12,5 as 12.5. A comma before three digits may part thousands, so it stays."""
    return pc.replace_substring_regex(numbers, r"^(-?\d+),(\d\d?|\d{4,})$", r"\1.\2")


def saved_as_floats(ids: pa.Array) -> bool:
    """Once one whole number is missing, pandas saves all as floats."""
    tried = (ids.drop_null()[:8], ids)  # a few are enough to rule it out
    return all(pc.all(pc.match_substring_regex(each, WHOLE_FLOAT)).as_py() for each in tried)


def restore_ids(text: pa.Array, where: str, floats: bool) -> pa.Array:
    """7.0 as 7, if they are `floats`. Long ones that Excel has rounded are refused."""
    if any(b"+" in bytes(part.buffers()[2] or b"") for part in getattr(text, "chunks", [text])):
        for rounded in text.filter(pc.match_substring_regex(text, r"^\d(\.\d+)?[eE]\+\d+$"))[:1]:
            raise InputError(
                f"{where} holds floats such as {rounded}, which have lost digits. Save ids as text."
            )
    if not floats:
        return text
    whole = pc.match_substring_regex(text, WHOLE_FLOAT)
    return pc.if_else(whole, pc.utf8_slice_codeunits(text, 0, -2), text)


def check_length(names: pa.StringArray, where: str) -> None:
    longest = pc.max(pc.binary_length(names)).as_py() or 0
    remedy = "Shorten it with an SQL expression, or leave it out with --where."
    limits.check(longest, limits.KEY_BYTES, f"{where} bytes of a key", remedy)


def encode_keys(column: pa.Array, where: str) -> tuple[pa.StringArray, np.ndarray]:
    """Distinct keys as text, and each row's position among them: -1 if null or empty."""
    if pa.types.is_string_view(column.type) or pa.types.is_null(column.type):
        column = column.cast(pa.string())
    encoded = getattr(column, "storage", column).dictionary_encode()
    names = encoded.dictionary
    if names.type == pa.binary(16):
        names = pa.array([str(UUID(bytes=name)) for name in names.to_pylist()], pa.string())
    if pa.types.is_decimal(names.type):
        names = names.cast(pa.decimal128(38, 0))
    if pa.types.is_floating(names.type):
        # pandas turns whole-number ids into floats as soon as one is missing.
        values = names.to_numpy(zero_copy_only=False)
        missing, exact = np.isnan(values), 2 ** (np.finfo(values.dtype).nmant + 1)
        values = np.where(missing, 0, values)
        if (np.abs(values) >= exact).any() or (values % 1).any():
            raise InputError(f"{where} holds floats, which lose digits. Store ids as text.")
        names = pa.array(values.astype(np.int64), mask=missing)
    names = names.cast(pa.string()).fill_null("")
    names.validate(full=True)
    check_length(names, where)
    codes = filled(encoded.indices.cast(pa.int32()), -1)
    if (empty := pc.equal(names, "").to_numpy(zero_copy_only=False)).any():
        codes = np.where(empty[codes], np.int32(-1), codes)
    return names, codes
