"""A view's table in SQLite, written many rows to a statement."""

import sqlite3
from collections.abc import Iterable
from contextlib import closing
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
from feast.infra.online_stores.sqlite import SqliteOnlineStore, adapt_datetime_epoch
from feast.utils import to_naive_utc

from stablevec.compute.arrays import without
from stablevec.feast import compat
from stablevec.feast.encoding import EncodedFeature, EncodedRows
from stablevec.feast.online.table import ListedTable

KEYS_PER_STATEMENT = 64
PAGE_BYTES = 16_384  # with SQLite's own 4,096, writing takes almost half as long again
NEW_FILE_BYTES = 1_000_000  # a file up to this size is rebuilt with such pages in no time
CACHE_KIB = 200_000  # holds a transaction, so that readers are locked out only while it commits
TRANSACTION_BYTES = 100_000_000
ROW_BYTES = 200  # about, with its two index entries and without its value


class SqliteTable(ListedTable[SqliteOnlineStore]):
    @property
    def address(self) -> str:
        return f"{self.config.online_store.path}/{self.name.lower()}"  # SQLite ignores case

    def exists(self) -> bool:
        return Path(compat.sqlite_path(self.config)).exists() and bool(self._columns())

    def keys_except(self, kept: pa.Array) -> pa.Array:
        with self._connect() as database:
            rows = database.execute(f"select distinct entity_key from {self._quoted}")
            return without(pa.array((key for (key,) in rows), pa.binary()), kept)

    def write(self, blocks: Iterable[EncodedRows]) -> None:
        """A transaction holds whole blocks, so a key's features always change together."""
        with_numbers, held = "value_num" in self._columns(), 0
        with self._connect() as database, database:
            _widen_pages_if_new(database)
            database.execute(f"pragma cache_size = -{CACHE_KIB}")
            for block in blocks:
                _upsert(database, self._quoted, block, with_numbers)
                values = [each.value for each in block.features.values()]
                held += sum(each.nbytes for each in values if isinstance(each, pa.Array))
                held += ROW_BYTES * len(block.keys) * len(values)
                if held > TRANSACTION_BYTES:
                    database.commit()
                    held = 0

    def delete(self, keys: pa.Array) -> None:
        with self._connect() as database, database:
            rows = zip(keys.to_pylist(), strict=True)
            database.executemany(f"delete from {self._quoted} where entity_key = ?", rows)

    def compact(self) -> None:
        """Deleted and overwritten rows stay readable in the file until it is rebuilt."""
        with self._connect() as database:
            database.executescript("vacuum; pragma wal_checkpoint(truncate)")

    @property
    def _quoted(self) -> str:
        return compat.quote_sqlite_name(self.name)

    def _columns(self) -> list[str]:
        with self._connect() as database:
            rows = database.execute("select name from pragma_table_info(?)", [self.name])
            return [name for (name,) in rows]

    def _connect(self) -> closing[sqlite3.Connection]:
        return closing(sqlite3.connect(compat.sqlite_path(self.config), timeout=60))


def _widen_pages_if_new(database: sqlite3.Connection) -> None:
    size, count = database.execute("select * from pragma_page_size, pragma_page_count").fetchone()
    if size < PAGE_BYTES and size * count <= NEW_FILE_BYTES:
        database.executescript(f"pragma page_size = {PAGE_BYTES}; vacuum")


def _upsert(
    database: sqlite3.Connection, table: str, block: EncodedRows, with_numbers: bool
) -> None:
    """Binding costs as much as inserting, so what rows share is written into the statement.

    `with_numbers` fills the column that Feast's search filters read. The one for its vector search
    stays empty, since Feast fails to fill it for a null.
    """
    columns = ["value", "value_text", *["value_num"] * with_numbers, "event_ts", "created_ts"]
    bound = [block.keys]

    def term(values: pa.Array | pa.Scalar) -> str:
        if isinstance(values, pa.Scalar):
            return database.execute("select quote(?)", [values.as_py()]).fetchone()[0]
        bound.append(values)
        return f"?{{{len(bound) - 1}}}"

    # Feast's adapter reads the naive UTC time as local, and its converter undoes that.
    times = [adapt_datetime_epoch(to_naive_utc(time)) for time in (block.time, block.written_at)]

    def row(name: str, feature: EncodedFeature) -> str:
        values = [feature.value, feature.text, *[feature.number] * with_numbers]
        return ",".join(["?{0}", term(pa.scalar(name)), *map(term, values), *map(str, times)])

    one_key = ",".join(f"({row(*each)})" for each in sorted(block.features.items()))
    updates = ", ".join(f"{column} = excluded.{column}" for column in columns)

    def statement(keys: int) -> str:
        numbers = np.arange(1, keys * len(bound) + 1).reshape(keys, -1).tolist()
        return (
            f"insert into {table} (entity_key, feature_name, {', '.join(columns)})"
            f" values {','.join(one_key.format(*each) for each in numbers)}"
            f" on conflict (entity_key, feature_name) do update set {updates}"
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
