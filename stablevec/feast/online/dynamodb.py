"""A view's table in DynamoDB. Feast's own write overwrites a row, whatever its event time."""

import pyarrow as pa
from feast.infra.online_stores.dynamodb import DynamoDBOnlineStore
from feast.infra.online_stores.helpers import compute_entity_id

from stablevec.compute.arrays import without
from stablevec.feast import compat
from stablevec.feast.encoding import entity_key
from stablevec.feast.online.table import ListedTable

KEY = "entity_id"


class DynamoTable(ListedTable[DynamoDBOnlineStore]):
    hashes_keys = True

    @property
    def address(self) -> str:
        at, table = (
            self.config.online_store,
            compat.dynamo_table(self.store, self.config, self.view),
        )
        return f"{at.endpoint_url or at.region}/{table.name}"

    def exists(self) -> bool:
        table = compat.dynamo_table(self.store, self.config, self.view)
        try:
            return table.table_status != "DELETING"
        except table.meta.client.exceptions.ResourceNotFoundException:
            return False

    def keys_of(self, ids: pa.Array) -> pa.Array:
        version = self.config.entity_key_serialization_version
        keys = [compute_entity_id(entity_key(self.view, each), version) for each in ids.to_pylist()]
        return pa.array(keys, pa.binary())

    def keys_except(self, kept: pa.Array) -> pa.Array:
        table = compat.dynamo_table(self.store, self.config, self.view)
        pages = table.meta.client.get_paginator("scan").paginate(
            TableName=table.name, ProjectionExpression=KEY, ConsistentRead=True
        )
        keys = [item[KEY] for page in pages for item in page["Items"]]
        return without(pa.array(keys, pa.binary()), kept)

    def delete(self, keys: pa.Array) -> None:
        table = compat.dynamo_table(self.store, self.config, self.view)
        with table.batch_writer(overwrite_by_pkeys=[KEY]) as batch:
            for key in keys.to_pylist():
                batch.delete_item(Key={KEY: key.decode()})
