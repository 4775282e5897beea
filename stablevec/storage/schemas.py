"""The Arrow schema of each stored table, and vectors between Arrow and numpy."""

from datetime import datetime

import numpy as np
import pyarrow as pa

TIME = pa.timestamp("us", "UTC")
VECTOR = pa.list_(pa.float32())
ROW_GROUP = 16_384

_WRITTEN = {"space": pa.string(), "commit_id": pa.string(), "written_at": TIME}
_EVIDENCE = {
    "events": pa.int64(),
    "clients": pa.int64(),
    "first_seen": TIME,
    "candidates": pa.list_(pa.string()),
    "distances": pa.list_(pa.float64()),
    "similarities": pa.list_(pa.float64()),
}
_COLUMNS = {
    "pages": {
        "page": pa.string(),
        "embedding": VECTOR,
        "version": pa.int64(),
        "origin": pa.string(),
        "effective_at": TIME,
        "checksum": pa.int64(),
    },
    "contexts": {"page": pa.string(), "context": VECTOR},
    "profiles": {"page": pa.string(), "profile": VECTOR},
    "centres": {"pooling": pa.string(), "centre": VECTOR},  # the state of vlad until format 2
    "states": {"pooling": pa.string(), "matrix": pa.string(), "row": pa.list_(pa.float64())},
    "coordinates": {
        "pooling": pa.string(),
        "position": pa.int64(),
        "block": pa.string(),
        "name": pa.string(),
    },
    # What a snapshot of profiles has taken in. Times are microseconds.
    "ledger": {
        "events": pa.int64(),
        "first": pa.int64(),
        "last": pa.int64(),
        "fingerprint": pa.uint64(),
    },
    "seen": {"path": pa.string(), "stamp": pa.string(), "first": pa.int64(), "last": pa.int64()},
    "placements": {
        "version": pa.int64(),
        "page": pa.string(),
        "origin": pa.string(),
        **_EVIDENCE,
        "sources": pa.list_(pa.string()),
        "confidence": pa.float64(),
        "neighbours": pa.list_(pa.string()),
    },
    "pending": {"version": pa.int64(), "page": pa.string(), "reason": pa.string(), **_EVIDENCE},
    "errors": {"page": pa.string(), "mse": pa.float64()},
    "renames": {
        "page": pa.string(),
        "declared": pa.bool_(),
        "certainty": pa.float64(),
        "client_likeness": pa.float64(),
        "neighbour_likeness": pa.float64(),
        "name_likeness": pa.float64(),
        "traffic_ratio": pa.float64(),
    },
    "backlog": {
        "page": pa.string(),
        "day": TIME,
        "clients": pa.int64(),
        "neighbours": pa.list_(pa.string()),
    },
    "clients": {
        "pooling": pa.string(),
        "client_id": pa.string(),
        "as_of": TIME,
        "embedding": VECTOR,
        "version": pa.int64(),
        "events": pa.int64(),
        "coverage": pa.float64(),
        "first_event": TIME,  # of a profile
        "last_event": TIME,
        "checksum": pa.int64(),
    },
    "segments": {
        "pooling": pa.string(),
        "k": pa.int64(),
        "segment": pa.int64(),
        "centre": pa.list_(pa.float64()),
        "weights": pa.list_(pa.float64()),
        "bias": pa.float64(),
    },
    "inputs": {
        "path": pa.string(),
        "bytes": pa.int64(),
        "events": pa.int64(),
        "fingerprint": pa.string(),
    },
}
_COLUMNS["settled"] = _COLUMNS["clients"]  # profiles that later runs start from, never served
SCHEMAS = {name: pa.schema(columns | _WRITTEN) for name, columns in _COLUMNS.items()}
# The lists of forgotten clients and pages, which are never published.
FORGOTTEN = pa.schema({"key": pa.binary(), "hash": pa.binary(), "hint": pa.int32()})


def checksums(matrix: np.ndarray) -> np.ndarray:
    """The sum of each row's 32-bit words, with which one vector is checked without its file."""
    return matrix.view(np.uint32).sum(1, np.uint32).astype(np.int64)


def to_lists(matrix: np.ndarray, present: np.ndarray | None = None) -> pa.ChunkedArray:
    """A matrix as a list column, without a copy. Its rows go where `present` is true."""
    values = np.ascontiguousarray(matrix, np.float32).ravel()
    present = np.ones(len(matrix), bool) if present is None else present
    ends = np.append(0, np.cumsum(present)) * matrix.shape[1]
    chunks = []
    for start in range(0, len(present), ROW_GROUP):  # small enough for 32-bit offsets
        offsets = ends[start : start + ROW_GROUP + 1]
        nulls = pa.array(~present[start : start + ROW_GROUP])
        relative = (offsets - offsets[0]).astype(np.int32)
        chunks += [pa.ListArray.from_arrays(relative, values[offsets[0] : offsets[-1]], mask=nulls)]
    return pa.chunked_array(chunks, VECTOR)


def from_lists(column: pa.ChunkedArray, dim: int) -> np.ndarray:
    """The rows of a list column that are not null, as (rows, dim)."""
    values = [chunk.flatten().to_numpy(zero_copy_only=False) for chunk in column.chunks]
    return np.concatenate([np.empty(0, np.float32), *values]).reshape(-1, dim)


def times(moment: datetime, count: int) -> pa.Array:
    return pa.repeat(pa.scalar(moment, TIME), count)
