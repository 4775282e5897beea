"""The Arrow schema of each stored table, and vectors between Arrow and numpy."""

import numpy as np
import pyarrow as pa

TIME = pa.timestamp("us", "UTC")
VECTOR = pa.list_(pa.float32())
ROW_GROUP = 16_384

_WRITTEN = {"space": pa.string(), "commit_id": pa.string(), "written_at": TIME}
_COLUMNS = {
    "pages": {
        "page": pa.string(),
        "embedding": VECTOR,
        "version": pa.int64(),
        "origin": pa.string(),
        "effective_at": TIME,
    },
    "contexts": {"page": pa.string(), "context": VECTOR},
    "placements": {
        "version": pa.int64(),
        "page": pa.string(),
        "origin": pa.string(),
        "events": pa.int64(),
        "clients": pa.int64(),
        "candidates": pa.list_(pa.string()),
        "distances": pa.list_(pa.float64()),
        "similarities": pa.list_(pa.float64()),
        "sources": pa.list_(pa.string()),
        "confidence": pa.float64(),
    },
    "pending": {
        "version": pa.int64(),
        "page": pa.string(),
        "events": pa.int64(),
        "clients": pa.int64(),
        "reason": pa.string(),
    },
    "clients": {
        "pooling": pa.string(),
        "client_id": pa.string(),
        "as_of": TIME,
        "embedding": VECTOR,
        "version": pa.int64(),
        "events": pa.int64(),
        "coverage": pa.float64(),
    },
    "inputs": {
        "path": pa.string(),
        "bytes": pa.int64(),
        "events": pa.int64(),
        "fingerprint": pa.string(),
    },
}
SCHEMAS = {name: pa.schema(columns | _WRITTEN) for name, columns in _COLUMNS.items()}


def to_lists(matrix: np.ndarray) -> pa.ChunkedArray:
    """A float32 matrix as a list column, in chunks that 32-bit offsets can address."""
    matrix = np.ascontiguousarray(matrix, np.float32)
    offsets = np.arange(ROW_GROUP + 1, dtype=np.int32) * matrix.shape[1]
    blocks = (matrix[start : start + ROW_GROUP] for start in range(0, len(matrix), ROW_GROUP))
    lists = [pa.ListArray.from_arrays(offsets[: len(rows) + 1], rows.ravel()) for rows in blocks]
    return pa.chunked_array(lists, VECTOR)


def to_matrix(column: pa.ChunkedArray, dim: int) -> np.ndarray:
    """The rows of a list column that are not null, as (rows, dim)."""
    values = [chunk.flatten().to_numpy(zero_copy_only=False) for chunk in column.chunks]
    return np.concatenate([np.empty(0, np.float32), *values]).reshape(-1, dim)
