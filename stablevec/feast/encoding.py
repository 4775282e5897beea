"""A block of rows as the bytes that Feast's serializers would give, built a column at a time.

Every fixed part is cut from what those serializers return for a sample.
"""

import re
from dataclasses import dataclass
from datetime import datetime
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from feast import FeatureView, RepoConfig, ValueType
from feast.infra.key_encoding_utils import serialize_entity_key
from feast.infra.online_stores.helpers import extract_text_and_num
from feast.protos.feast.types.EntityKey_pb2 import EntityKey
from feast.protos.feast.types.Value_pb2 import FloatList, Value

from stablevec.feast.rows import OnlineRows

# What `OnlineStore.online_write_batch` takes: key, values, event time and creation time.
FeastRow: TypeAlias = tuple[EntityKey, dict[str, Value], datetime, datetime | None]

FIELDS = {
    ValueType.STRING: "string_val",
    ValueType.INT32: "int32_val",
    ValueType.INT64: "int64_val",
    ValueType.DOUBLE: "double_val",
}
# A serialized entity key of one join key, in serialization 3 or 2. Its numbers have four bytes.
_KEY = re.compile(
    rb"(?:\x01\0\0\0\x02\0\0\0.{4}|\x02\0\0\0)[^\0-\x1f]+"  # the join key's name
    rb"(?:(?P<text>\x02)|[\x03\x04])\0\0\0(?P<length>.{4})(?P<id>.*)",  # a string or an integer
    re.DOTALL,
)
_NONE = pa.scalar(None)


@dataclass(frozen=True)
class EncodedFeature:
    """One feature of each row. Values that all rows share are held once, as scalars."""

    value: pa.Array | pa.Scalar  # serialized Value messages
    # What SQL stores keep beside them:
    text: pa.Array | pa.Scalar = _NONE
    number: pa.Array | pa.Scalar = _NONE


@dataclass(frozen=True)
class EncodedRows:
    """`OnlineRows` in the form that online stores keep."""

    ids: pa.Array  # in the entity's type
    keys: pa.BinaryArray  # serialized entity keys, in byte order
    features: dict[str, EncodedFeature]
    time: datetime
    written_at: datetime


_NULL = EncodedFeature(pa.scalar(Value().SerializeToString()))


def encode(block: OnlineRows, view: FeatureView, config: RepoConfig) -> EncodedRows:
    """Rows whose key the entity's type cannot hold, such as 007 for an integer, are left out."""
    rows, ids = typed_ids(block.keys, view)
    keys = serialize_keys(ids, view, config)
    order = pc.sort_indices(keys).to_numpy()  # B-trees take keys fastest in order
    rows, features = rows[order], {}
    for field in view.features:
        if block.embeddings is None or block.details is None:
            features[field.name] = _NULL
        elif field.name == "embedding":
            features[field.name] = _vectors(block.embeddings, rows)
        else:
            column = block.details[field.name].combine_chunks().take(rows)
            kind = field.dtype.to_value_type()
            is_time = kind == ValueType.UNIX_TIMESTAMP
            features[field.name] = _times(column) if is_time else _scalars(column, FIELDS[kind])
    return EncodedRows(ids.take(order), keys.take(order), features, block.time, block.written_at)


def entity_key(view: FeatureView, key: str | int) -> EntityKey:
    column = view.entity_columns[0]
    value = Value(**{FIELDS[column.dtype.to_value_type()]: key})  # type: ignore[arg-type]
    return EntityKey(join_keys=[column.name], entity_values=[value])


def sample_key(view: FeatureView) -> EntityKey:
    """The key of an empty string or of 0."""
    return entity_key(
        view, "" if view.entity_columns[0].dtype.to_value_type() == ValueType.STRING else 0
    )


def id_in(key: bytes) -> str | None:
    """The id in a serialized entity key, or None if `key` is not exactly one."""
    match = _KEY.fullmatch(key)
    if not match or int.from_bytes(match["length"], "little") != len(match["id"]):
        return None
    if match["text"]:
        return match["id"].decode(errors="replace")
    return str(int.from_bytes(match["id"], "little", signed=True))


def feast_rows(block: EncodedRows, view: FeatureView) -> list[FeastRow]:
    columns = [listed(each.value, len(block.ids)) for each in block.features.values()]
    return [
        (
            entity_key(view, key),
            dict(zip(block.features, map(Value.FromString, values), strict=True)),
            block.time,
            block.written_at,
        )
        for key, *values in zip(block.ids.to_pylist(), *columns, strict=True)
    ]


def concatenate(*parts: bytes | pa.Array | pa.Scalar) -> pa.BinaryArray:
    """Row by row, the parts one after another."""
    return pc.binary_join_element_wise(*parts, b"")


def listed(values: bytes | pa.Array | pa.Scalar, rows: int) -> list[bytes]:
    """Each row's value, whether or not they all share one."""
    return (values if isinstance(values, pa.Array) else pa.repeat(values, rows)).to_pylist()


def typed_ids(keys: pa.StringArray, view: FeatureView) -> tuple[np.ndarray, pa.Array]:
    """The rows whose key the view's entity can hold, and those keys in its type."""
    kind = view.entity_columns[0].dtype.to_value_type()
    if kind == ValueType.STRING:
        return np.arange(len(keys)), keys
    rows = pc.indices_nonzero(pc.match_substring_regex(keys, r"^(0|-?[1-9][0-9]{0,18})$"))
    numbers, whole = keys.take(rows).cast(pa.decimal128(19)), pa.int64()
    whole = pa.int32() if kind == ValueType.INT32 else whole
    bound = pa.scalar(str(2 ** (whole.bit_width - 1))).cast(numbers.type)
    fits = pc.and_(pc.less(numbers, bound), pc.greater_equal(numbers, pc.negate(bound)))
    return rows.filter(fits).to_numpy(), numbers.filter(fits).cast(whole)


def serialize_keys(ids: pa.Array, view: FeatureView, config: RepoConfig) -> pa.BinaryArray:
    """A serialized key ends with its value: a string's length and bytes, or a whole number."""
    textual = pa.types.is_string(ids.type)
    prefix = serialize_entity_key(sample_key(view), config.entity_key_serialization_version)
    numbers = (pc.binary_length(ids) if textual else ids).to_numpy()
    raw = _binary(numbers.view(np.uint8).reshape(-1, numbers.itemsize))
    return concatenate(prefix[: -numbers.itemsize], raw, ids.cast(pa.binary()) if textual else b"")


def _vectors(embeddings: np.ndarray, rows: np.ndarray) -> EncodedFeature:
    """A float list is a prefix that depends on its length, then the little-endian floats."""
    size = embeddings.shape[1]
    prefix = Value(float_list_val=FloatList(val=[0] * (size // 4))).SerializeToString()[:-size]
    values = np.empty((len(rows), len(prefix) + size), np.uint8)
    values[:, : len(prefix)] = np.frombuffer(prefix, np.uint8)
    for start in range(0, len(rows), 256):  # few enough to stay in cache on their way
        values[start : start + 256, len(prefix) :] = embeddings[rows[start : start + 256]]
    return EncodedFeature(_binary(values))


def _scalars(column: pa.Array, field: str) -> EncodedFeature:
    """These columns have few distinct values, so Feast serializes each of them."""
    distinct = column.dictionary_encode()
    messages = [Value(**{field: value}) for value in distinct.dictionary.to_pylist()]
    values = pa.array([message.SerializeToString() for message in messages], pa.binary())
    beside = [extract_text_and_num(message, True) for message in messages]
    texts = pa.array([text for text, _ in beside], pa.string())
    forms = values, texts, pa.array([number for _, number in beside], pa.float64())
    return EncodedFeature(
        *(form[0] if len(form) == 1 else form.take(distinct.indices) for form in forms)
    )


def _times(column: pa.Array) -> EncodedFeature:
    """A time is a tag, then its whole seconds as a varint: seven bits a byte, the lowest first."""
    seconds = column.cast(pa.int64()).to_numpy() // 1_000_000
    if len(seconds) and seconds.min() == seconds.max():
        return EncodedFeature(pa.scalar(Value(unix_timestamp_val=seconds[0]).SerializeToString()))
    rest = seconds[:, None] >> np.arange(0, 42, 7)  # enough for the year 9999
    values = np.empty((len(seconds), 7), np.uint8)
    values[:, 0] = Value(unix_timestamp_val=0).SerializeToString()[0]
    values[:, 1:] = rest & 127 | (rest > 127) << 7
    used = np.column_stack([np.ones((len(seconds), 2), bool), rest[:, 1:] > 0])
    offsets = np.append(0, np.cumsum(used.sum(1))).astype(np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(values[used])]
    return EncodedFeature(pa.Array.from_buffers(pa.binary(), len(seconds), buffers))


def _binary(rows: np.ndarray) -> pa.BinaryArray:
    offsets = np.arange(len(rows) + 1, dtype=np.int32) * rows.shape[1]
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(rows.ravel())]
    return pa.Array.from_buffers(pa.binary(), len(rows), buffers)
