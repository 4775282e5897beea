"""Encoded rows into Feast's SQLite table, many to a statement."""

import sqlite3
from collections.abc import Iterable
from contextlib import closing
from itertools import chain, islice

import numpy as np
import pyarrow as pa
from feast import FeatureView, RepoConfig
from feast.infra.online_stores.helpers import compute_table_id
from feast.infra.online_stores.sqlite import SqliteOnlineStore, adapt_datetime_epoch
from feast.utils import to_naive_utc

from stablevec.compute.arrays import without
from stablevec.feast import compat
from stablevec.feast.encoding import EncodedRows

KEYS_PER_STATEMENT = 64
CACHE_KIB = 200_000  # holds a transaction, so that readers are locked out only while it commits
TRANSACTION_BYTES = 100_000_000
ROW_BYTES = 200  # about, with its two index entries and without its value


def write(
    store: SqliteOnlineStore, config: RepoConfig, view: FeatureView, blocks: Iterable[EncodedRows]
) -> None:
    """A transaction holds whole blocks, so a key's features always change together."""
    table, held = _table(config, view), 0
    with _connect(config) as database, database:
        database.execute(f"pragma cache_size = -{CACHE_KIB}")
        for block in blocks:
            if block.delete:
                _delete(database, table, block.keys)
            else:
                _upsert(database, table, block)
            values = [each.value for each in block.features.values()]
            held += sum(each.nbytes for each in values if isinstance(each, pa.Array))
            held += ROW_BYTES * len(block.keys) * len(values)
            if held > TRANSACTION_BYTES:
                database.commit()
                held = 0


def sweep(store: SqliteOnlineStore, config: RepoConfig, view: FeatureView, kept: pa.Array) -> None:
    """Delete the view's rows for all keys but those `kept`."""
    table = _table(config, view)
    with _connect(config) as database, database:
        rows = database.execute(f"select distinct entity_key from {table}")
        others = without(pa.array((key for (key,) in rows), pa.binary()), kept)
        _delete(database, table, others)
    if len(others):
        compact(config)


def compact(config: RepoConfig) -> None:
    """Deleted and overwritten rows stay readable in the file's free space until it is rebuilt."""
    with _connect(config) as database:
        database.executescript("vacuum; pragma wal_checkpoint(truncate)")


def _connect(config: RepoConfig) -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(compat.sqlite_path(config), timeout=60))


def _table(config: RepoConfig, view: FeatureView) -> str:
    versioned = config.registry.enable_online_feature_view_versioning
    return compat.quote_sqlite_name(compute_table_id(config.project, view, versioned))


def _delete(database: sqlite3.Connection, table: str, keys: pa.Array) -> None:
    rows = zip(keys.to_pylist(), strict=True)
    database.executemany(f"delete from {table} where entity_key = ?", rows)


def _upsert(database: sqlite3.Connection, table: str, block: EncodedRows) -> None:
    """Binding costs as much as inserting, so what rows share is written into the statement."""
    bound = [block.keys]

    def term(values: pa.Array | pa.Scalar) -> str:
        if isinstance(values, pa.Scalar):
            return database.execute("select quote(?)", [values.as_py()]).fetchone()[0]
        bound.append(values)
        return f"?{{{len(bound) - 1}}}"

    # Feast's adapter reads the naive UTC time as local, and its converter undoes that.
    times = [adapt_datetime_epoch(to_naive_utc(time)) for time in (block.time, block.written_at)]
    one_key = ",".join(
        f"(?{{0}},{term(pa.scalar(name))},{term(each.value)},{term(each.text)},{times[0]},{times[1]})"
        for name, each in sorted(block.features.items())
    )

    def statement(keys: int) -> str:
        numbers = np.arange(1, keys * len(bound) + 1).reshape(keys, -1).tolist()
        return (
            f"insert into {table}"
            " (entity_key, feature_name, value, value_text, event_ts, created_ts)"
            f" values {','.join(one_key.format(*row) for row in numbers)}"
            " on conflict (entity_key, feature_name) do update set value = excluded.value,"
            " value_text = excluded.value_text, event_ts = excluded.event_ts,"
            " created_ts = excluded.created_ts"
        )

    values = chain.from_iterable(zip(*map(_bindable, bound), strict=True))
    whole, rest = divmod(len(block.keys), KEYS_PER_STATEMENT)
    for keys, statements in ((KEYS_PER_STATEMENT, whole), (1, rest)):
        batches = ([*islice(values, keys * len(bound))] for _ in range(statements))
        database.executemany(statement(keys), batches)


def _bindable(column: pa.Array) -> Iterable[object]:
    """sqlite3 looks for an adapter for each `bytes`, which takes longer than to copy it."""
    values = column.to_numpy(zero_copy_only=False)
    return map(bytearray, values) if pa.types.is_binary(column.type) else values
