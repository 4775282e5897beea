"""A view's rows in each kind of online store."""

from importlib import import_module
from typing import TypeAlias

from feast import FeatureView, RepoConfig
from feast.infra.online_stores.online_store import OnlineStore

from stablevec.feast.online.other import OtherTable
from stablevec.feast.online.table import ListedTable

Table: TypeAlias = ListedTable | OtherTable

# By exact class, since a subclass may keep its rows in another way. Each needs its own client
# library, so it is imported only when it is used.
TABLES = {
    "DynamoDBOnlineStore": ("dynamodb", "DynamoTable"),
    "PostgreSQLOnlineStore": ("postgres", "PostgresTable"),
    "RedisOnlineStore": ("redis", "RedisTable"),
    "SqliteOnlineStore": ("sqlite", "SqliteTable"),
}


def open_table(store: OnlineStore, config: RepoConfig, view: FeatureView) -> Table:
    """The rows that `store` keeps for `view`."""
    kind = type(store)
    if not kind.__module__.startswith("feast.") or kind.__name__ not in TABLES:
        return OtherTable(store, config, view)
    module, name = TABLES[kind.__name__]
    return getattr(import_module(f"{__name__}.{module}"), name)(store, config, view)
