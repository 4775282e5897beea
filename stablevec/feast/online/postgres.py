"""A view's table in PostgreSQL."""

from collections.abc import Iterable

import pyarrow as pa
from feast.infra.online_stores.postgres_online_store.postgres import PostgreSQLOnlineStore
from feast.utils import to_naive_utc
from psycopg import sql

from stablevec.compute.arrays import without
from stablevec.feast import compat
from stablevec.feast.encoding import EncodedRows
from stablevec.feast.online.table import ListedTable

NAME_BYTES = 63  # PostgreSQL cuts longer names
KEYS_PER_STATEMENT = 50_000


class PostgresTable(ListedTable[PostgreSQLOnlineStore]):
    @property
    def address(self) -> str:
        at = self.config.online_store
        return f"{at.host}:{at.port}/{at.database}/{at.db_schema}/{self.name[:NAME_BYTES]}"

    def exists(self) -> bool:
        quoted = sql.Identifier(self.name).as_string()
        return self._run("select to_regclass(%s) is not null", quoted)[0][0]

    def keys_except(self, kept: pa.Array) -> pa.Array:
        rows = self._run("select distinct entity_key from {table}")
        return without(pa.array([key for (key,) in rows], pa.binary()), kept)

    def write(self, blocks: Iterable[EncodedRows]) -> None:
        """Feast's write passes over a row with a later event time, so that time is set back."""
        set_back = "update {table} set event_ts = %s where event_ts > %s and entity_key = any(%s)"
        for block in blocks:
            time = to_naive_utc(block.time)  # as Feast sends it, whatever the session's zone
            self._run(set_back, time, time, block.keys.to_pylist())
            super().write([block])

    def delete(self, keys: pa.Array) -> None:
        for start in range(0, len(keys), KEYS_PER_STATEMENT):
            some = keys.slice(start, KEYS_PER_STATEMENT).to_pylist()
            self._run("delete from {table} where entity_key = any(%s)", some)

    def _run(self, statement: str, *parameters: object) -> list[tuple]:
        query = sql.SQL(statement).format(table=sql.Identifier(self.name))
        with compat.postgres_connection(self.store, self.config) as connection:
            cursor = connection.execute(query, parameters)
            return cursor.fetchall() if cursor.description else []
