"""Any other online store, through Feast's interface alone: it can read, write and drop a table."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime, timedelta

import pyarrow as pa
from feast.infra.online_stores.online_store import OnlineStore
from feast.protos.feast.types.EntityKey_pb2 import EntityKey
from feast.protos.feast.types.Value_pb2 import Value
from feast.utils import make_tzaware

from stablevec import clock
from stablevec.errors import StablevecError
from stablevec.feast import compat
from stablevec.feast.encoding import EncodedRows, FeastRow, entity_key, feast_rows, sample_key
from stablevec.feast.online.table import OnlineTable

READ_KEYS = 1000  # in one request
RESOLUTION = timedelta(seconds=1)  # the coarsest that a store keeps of an event time


class OtherTable(OnlineTable[OnlineStore]):
    """Its keys are the ids themselves, and a deleted row is one of nulls."""

    @property
    def address(self) -> str:
        apart = compat.keeps_versions_apart(self.store)
        return f"{self.config.online_store.type}/{self.name if apart else self.view.name}"

    def exists(self) -> bool:
        with suppress(Exception):  # each store has its own error for a missing table
            self._read([sample_key(self.view)])
            return True
        return False

    def keys_of(self, ids: pa.Array) -> pa.Array:
        return ids

    def write(self, blocks: Iterable[EncodedRows]) -> None:
        for block in blocks:
            self._overwrite(feast_rows(block, self.view))

    def delete(self, keys: pa.Array) -> None:
        entities = [entity_key(self.view, key) for key in keys.to_pylist()]
        found = zip(entities, self._read(entities), strict=True)
        self._overwrite([self._null_row(entity) for entity, (time, _) in found if time])

    def recreate(self) -> None:
        """Drop the table and make it again. A store may ignore that, so a marker row must go."""
        if any(kind.__name__ == "RedisOnlineStore" for kind in type(self.store).__mro__):
            raise self._cannot_empty("would also delete from other projects in its Redis")
        marker = sample_key(self.view)
        self._overwrite([self._null_row(marker)])
        self.store.update(self.config, [self.view], [], [], [], partial=True)
        self.store.update(self.config, [], [self.view], [], [], partial=True)
        if self._read([marker])[0][0]:
            raise self._cannot_empty("kept its rows when asked to drop them")

    def _cannot_empty(self, cause: str) -> StablevecError:
        return StablevecError(
            f"{self.view.name} holds rows that the store no longer has, and the online store "
            f"{self.config.online_store.type} {cause}. Delete them by other means and serve the "
            "view in a new Feast project, or use SQLite, Redis, PostgreSQL or DynamoDB."
        )

    def _null_row(self, entity: EntityKey) -> FeastRow:
        """Its time is as early as can be, so that it outranks no later write."""
        return entity, {field.name: Value() for field in self.view.features}, clock.EPOCH, None

    def _overwrite(self, rows: list[FeastRow]) -> None:
        """Many stores drop a write that is no newer than their row, so such a write gets newer."""
        outranking: list[FeastRow] = []
        found = self._read([entity for entity, *_ in rows])
        for (entity, values, time, written_at), (held_time, held) in zip(rows, found, strict=True):
            if held_time and held != values:
                time = max(time, held_time + RESOLUTION)
            outranking.append((entity, values, time, written_at))
        if outranking:
            self.store.online_write_batch(self.config, self.view, outranking, None)

    def _read(self, entities: list[EntityKey]) -> list[tuple[datetime | None, dict | None]]:
        """Each entity's event time and values. The time is None if it has no row."""
        names = [field.name for field in self.view.features]
        return [
            (time and make_tzaware(time), values)
            for start in range(0, len(entities), READ_KEYS)
            for time, values in self.store.online_read(
                self.config, self.view, entities[start : start + READ_KEYS], names
            )
        ]
