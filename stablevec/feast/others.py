"""The offline stores that read what is not stablevec's, and which of them gets a data source."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

from feast import FeatureView, FileSource, RepoConfig
from feast.data_source import DataSource
from feast.infra.offline_stores.duckdb import DuckDBOfflineStore
from feast.infra.offline_stores.offline_store import OfflineStore
from feast.infra.offline_stores.offline_utils import get_offline_store_from_config
from feast.repo_config import OFFLINE_STORE_CLASS_FOR_TYPE

from stablevec.errors import InputError
from stablevec.feast.views import StoredView

# Feast's stores that cannot read a `FileSource`, by the class of the source that they do read.
# These are names, because each class needs its warehouse's driver to be imported.
WAREHOUSES = {
    "AthenaSource": "athena",
    "BigQuerySource": "bigquery",
    "ChrononSource": "chronon",
    "ClickhouseSource": "clickhouse",
    "CouchbaseColumnarSource": "couchbase.offline",
    "MsSqlServerSource": "mssql",
    "OracleSource": "oracle",
    "PostgreSQLSource": "postgres",
    "RedshiftSource": "redshift",
    "SnowflakeSource": "snowflake.offline",
    "SparkSource": "spark",
    "TrinoSource": "trino",
}
DUCKDB_SOURCES = {"FileSource", "IcebergSource", "LanceSource", "MlflowDatasetSource"}
FILE_STORES = {"dask", "duckdb"}
GUIDE = "as docs/warehouses.md shows"


@dataclass(frozen=True)
class OtherStore:
    """An offline store, and the repo's config as that store expects to find it."""

    store: OfflineStore
    config: RepoConfig

    @classmethod
    def named_in(cls, config: RepoConfig) -> Self:
        """The store under `others`, or Feast's DuckDB store if there is none."""
        if (others := config.offline_store.others) is None:
            return cls(DuckDBOfflineStore(), config)
        fields = RepoConfig.model_fields.items()
        settings = {field.alias or name: getattr(config, name) for name, field in fields}
        theirs = RepoConfig(**settings | {"offline_store": others})
        return cls(get_offline_store_from_config(others), theirs)

    @classmethod
    def reading(cls, source: DataSource, config: RepoConfig) -> Self:
        """The store that reads `source`. Raises `InputError` if `config` names none that can."""
        if goes_to_others(source, config):
            return cls.named_in(config)
        return cls(DuckDBOfflineStore(), config)


def source_of(view: FeatureView) -> DataSource:
    if view.batch_source is None:
        raise InputError(f"{view.name} has no batch source, so no offline store can reach it.")
    return view.batch_source


def goes_to_others(source: DataSource, config: RepoConfig) -> bool:
    """Whether the store under `others` reads `source`. If it does not, DuckDB does."""
    others = config.offline_store.others
    kind = "duckdb" if others is None else kind_of(others)
    classes = {each.__name__ for each in type(source).__mro__}
    needed = next((WAREHOUSES[name] for name in classes if name in WAREHOUSES), None)
    if needed:
        readable = kind == needed or kind not in {*WAREHOUSES.values(), *FILE_STORES}
    else:
        readable = kind != "duckdb" or bool(classes & DUCKDB_SOURCES)
    if not readable:
        present = "is not set" if others is None else f"has `type: {kind}`"
        wanted = f"`type: {needed}` and its settings" if needed else "the store that reads it"
        raise InputError(
            f'The source "{source.name}" is a {type(source).__name__}, but `offline_store.others` '
            f"{present} in feature_store.yaml. Put {wanted} there, {GUIDE}."
        )
    beside_a_warehouse = isinstance(source, FileSource) and kind in WAREHOUSES.values()
    return others is not None and not beside_a_warehouse


def kind_of(settings: Any) -> str | None:
    """Feast's short name for the store that has these settings. A custom store has none."""
    path = f"{type(settings).__module__}.{type(settings).__name__.removesuffix('Config')}"
    return {path: name for name, path in OFFLINE_STORE_CLASS_FOR_TYPE.items()}.get(path)


def warn_if_unreadable(config: RepoConfig, views: Iterable[object]) -> None:
    """Say so if the repo's own offline store is a warehouse, which cannot read our views.

    Such a repo may serve them online, so it is not refused. A training read never reaches
    stablevec: it ends in that store's bare `AssertionError`.
    """
    kind = kind_of(config.offline_store)
    names = [view.name for view in views if StoredView.is_ours(view)]
    if names and kind in WAREHOUSES.values():
        logging.getLogger(__name__).warning(
            "Feast's %s offline store cannot read %s, so `get_historical_features` will fail on "
            "them with an AssertionError. In feature_store.yaml, set `offline_store.type` to "
            "stablevec.feast.offline.StablevecOfflineStore and move the present settings under "
            "`offline_store.others`, %s.",
            kind,
            ", ".join(names),
            GUIDE,
        )
