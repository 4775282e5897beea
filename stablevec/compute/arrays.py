"""Small steps between Arrow and numpy."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def filled(numbers: pa.Array, missing: int | np.generic) -> np.ndarray:
    """The numbers, with `missing` in place of each null."""
    return (numbers.fill_null(missing) if numbers.null_count else numbers).to_numpy()


def positions(keys: pa.Array, among: pa.Array) -> np.ndarray:
    """Where each key stands in `among`, or -1."""
    return filled(pc.index_in(keys, among), -1)


def without(keys: pa.Array, others: pa.Array) -> pa.Array:
    """The keys that are not among the `others`."""
    return keys.filter(pc.invert(pc.is_in(keys, others))) if len(keys) else keys


def has_byte(text: pa.StringArray, byte: bytes) -> bool:
    """Whether the text's buffer holds `byte`: a quick way to rule out a slower search."""
    return bool((np.frombuffer(text.buffers()[2] or b"", np.uint8) == ord(byte)).any())
