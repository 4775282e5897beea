"""The online stores that the tests serve from: their settings, and a dump of each."""

import uuid
from collections import defaultdict
from typing import ClassVar

import boto3
import psycopg
from feast.infra.key_encoding_utils import serialize_entity_key
from feast.infra.online_stores.online_store import OnlineStore
from feast.repo_config import FeastConfigBaseModel
from psycopg import sql
from redis import Redis


class StrictOnlineStoreConfig(FeastConfigBaseModel):
    type: str
    drops_tables: bool = True


class StrictOnlineStore(OnlineStore):
    """A store that stablevec does not know. Like many of Feast's, it keeps whole seconds, takes
    only writes that are newer than its row, and has one table for all versions of a view."""

    projects: ClassVar = defaultdict(dict)

    def online_write_batch(self, config, table, data, progress):
        rows = self.projects[config.project][table.name]
        for entity, values, time, _ in data:
            key, time = serialize_entity_key(entity), time.replace(microsecond=0)
            if key not in rows or rows[key][0] < time:
                rows[key] = time, values

    def online_read(self, config, table, entity_keys, requested_features=None):
        rows = self.projects[config.project][table.name]
        return [rows.get(serialize_entity_key(entity), (None, None)) for entity in entity_keys]

    def update(self, config, tables_to_delete, tables_to_keep, *entities, **options):
        for table in tables_to_delete if config.online_store.drops_tables else []:
            del self.projects[config.project][table.name]
        for table in tables_to_keep:
            self.projects[config.project].setdefault(table.name, {})

    def teardown(self, config, tables, entities):
        del self.projects[config.project]


def settings_for(request, kind, versioned=False, registry="file", **options):
    """A new project on an online store of this `kind`, with `options`. Starts its servers."""
    fixture = request.getfixturevalue
    online = {
        "sqlite": lambda: {"path": str(fixture("tmp_path") / "online.db")},
        "redis": lambda: {"connection_string": f"127.0.0.1:{fixture('redis_port')}"},
        "postgres": lambda: {
            "host": "127.0.0.1",
            "port": fixture("postgres_port"),
            "database": "postgres",
            "user": "feast",
            "password": "unused",
            "sslmode": "disable",
        },
        "dynamodb": lambda: {"region": "us-east-1", "endpoint_url": fixture("aws")},
        "strict": lambda: {"type": f"{__name__}.StrictOnlineStore"},
    }[kind]()
    place = {"path": "data/registry.db"}
    if registry == "sql":
        url = f"postgresql+psycopg://feast@127.0.0.1:{fixture('postgres_port')}/postgres"
        place = {"registry_type": "sql", "path": url}
    return {
        "project": f"p{uuid.uuid4().hex[:12]}",
        "online_store": {"type": kind, **online, **options},
        "registry": {**place, "enable_online_feature_view_versioning": versioned},
    }


def dump(feast):
    """All that the online store has of the project, as bytes. Of SQLite, the whole file."""
    at, project = feast.config.online_store, feast.project
    if at.type == "sqlite":
        return (feast.repo_path / at.path).read_bytes()
    if at.type == "redis":
        with Redis.from_url(f"redis://{at.connection_string}") as client:
            return _flat([[key, client.hgetall(key)] for key in client.keys(f"*{project}")])
    if at.type == "postgres":
        with psycopg.connect(host=at.host, port=at.port, user=at.user, dbname=at.database) as link:
            query = "select tablename from pg_tables where starts_with(tablename, %s)"
            tables = [sql.Identifier(name) for (name,) in link.execute(query, [project])]
            return _flat([[*link.execute(sql.SQL("table {}").format(each))] for each in tables])
    if at.type == "dynamodb":
        client = boto3.client("dynamodb", region_name=at.region, endpoint_url=at.endpoint_url)
        names = client.get_paginator("list_tables").paginate().search("TableNames")
        return _flat([client.scan(TableName=n)["Items"] for n in names if n.startswith(project)])
    return _flat(StrictOnlineStore.projects[project])


def _flat(value):
    if isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, list | tuple):
        return b"\n".join(map(_flat, value))
    if hasattr(value, "SerializeToString"):
        return value.SerializeToString()
    return value if isinstance(value, bytes) else str(value).encode()
