"""A block of rows as the bytes that Feast's serializers would give, built a column at a time.

Every fixed part is cut from what those serializers return for a sample.
"""

from dataclasses import dataclass
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from feast import FeatureView, RepoConfig, ValueType
from feast.infra.key_encoding_utils import serialize_entity_key
from feast.infra.online_stores.helpers import extract_text_and_num
from feast.protos.feast.types.EntityKey_pb2 import EntityKey
from feast.protos.feast.types.Value_pb2 import FloatList, Value

from stablevec.feast.rows import OnlineRows

FIELDS = {
    ValueType.STRING: "string_val",
    ValueType.INT32: "int32_val",
    ValueType.INT64: "int64_val",
    ValueType.DOUBLE: "double_val",
}


@dataclass(frozen=True)
class EncodedFeature:
    """One feature of each row. Values that all rows share are held once, as scalars."""

    value: pa.Array | pa.Scalar  # serialized Value messages
    text: pa.Array | pa.Scalar  # what SQL stores keep beside them


@dataclass(frozen=True)
class EncodedRows:
    """`OnlineRows` in the form that online stores keep."""

    ids: pa.Array  # in the entity's type
    keys: pa.BinaryArray  # serialized entity keys, in byte order
    features: dict[str, EncodedFeature]
    time: datetime
    written_at: datetime
    delete: bool


_NO_TEXT = pa.scalar(None, pa.string())
_NULL = EncodedFeature(pa.scalar(Value().SerializeToString()), _NO_TEXT)


def encode(block: OnlineRows, view: FeatureView, config: RepoConfig) -> EncodedRows:
    """Rows whose key the entity's type cannot hold, such as 007 for an integer, are left out."""
    rows, ids = _typed(block.keys, view.entity_columns[0].dtype.to_value_type())
    keys = _serialize_keys(ids, view, config)
    order = pc.sort_indices(keys).to_numpy()  # B-trees take keys fastest in order
    rows, features = rows[order], {}
    for field in view.features:
        if block.embeddings is None or block.details is None:
            features[field.name] = _NULL
        elif field.name == "embedding":
            features[field.name] = _vectors(block.embeddings, rows)
        else:
            column = block.details[field.name].combine_chunks().take(rows)
            features[field.name] = _scalars(column, FIELDS[field.dtype.to_value_type()])
    stamps = block.time, block.written_at, block.delete
    return EncodedRows(ids.take(order), keys.take(order), features, *stamps)


def entity_key(view: FeatureView, key: str | int) -> EntityKey:
    column = view.entity_columns[0]
    value = Value(**{FIELDS[column.dtype.to_value_type()]: key})  # type: ignore[arg-type]
    return EntityKey(join_keys=[column.name], entity_values=[value])


def concatenate(*parts: bytes | pa.Array | pa.Scalar) -> pa.BinaryArray:
    """Row by row, the parts one after another."""
    return pc.binary_join_element_wise(*parts, b"")


def listed(values: bytes | pa.Array | pa.Scalar, rows: int) -> list[bytes]:
    """Each row's value, whether or not they all share one."""
    return (values if isinstance(values, pa.Array) else pa.repeat(values, rows)).to_pylist()


def _typed(keys: pa.StringArray, kind: ValueType) -> tuple[np.ndarray, pa.Array]:
    if kind == ValueType.STRING:
        return np.arange(len(keys)), keys
    rows = pc.indices_nonzero(pc.match_substring_regex(keys, r"^(0|-?[1-9][0-9]{0,18})$"))
    numbers, whole = keys.take(rows).cast(pa.decimal128(19)), pa.int64()
    whole = pa.int32() if kind == ValueType.INT32 else whole
    bound = pa.scalar(str(2 ** (whole.bit_width - 1))).cast(numbers.type)
    fits = pc.and_(pc.less(numbers, bound), pc.greater_equal(numbers, pc.negate(bound)))
    return rows.filter(fits).to_numpy(), numbers.filter(fits).cast(whole)


def _serialize_keys(ids: pa.Array, view: FeatureView, config: RepoConfig) -> pa.BinaryArray:
    """A serialized key ends with its value: a string's length and bytes, or a whole number."""
    textual = pa.types.is_string(ids.type)
    sample = entity_key(view, "" if textual else 0)
    prefix = serialize_entity_key(sample, config.entity_key_serialization_version)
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
    return EncodedFeature(_binary(values), _NO_TEXT)


def _scalars(column: pa.Array, field: str) -> EncodedFeature:
    """These columns have few distinct values, so Feast serializes each of them."""
    distinct = column.dictionary_encode()
    messages = [Value(**{field: value}) for value in distinct.dictionary.to_pylist()]
    values = pa.array([message.SerializeToString() for message in messages], pa.binary())
    texts = pa.array([extract_text_and_num(each, False)[0] for each in messages], pa.string())
    if len(messages) == 1:
        return EncodedFeature(values[0], texts[0])
    return EncodedFeature(values.take(distinct.indices), texts.take(distinct.indices))


def _binary(rows: np.ndarray) -> pa.BinaryArray:
    offsets = np.arange(len(rows) + 1, dtype=np.int32) * rows.shape[1]
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(rows.ravel())]
    return pa.Array.from_buffers(pa.binary(), len(rows), buffers)
