"""All that stablevec takes from outside Feast's public interface: check it at each upgrade."""

import logging
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

import ibis
import pandas as pd
import pyarrow as pa
from feast import FeatureView, Field, OnDemandFeatureView, RepoConfig
from feast.infra.offline_stores.duckdb import _write_data_source
from feast.infra.offline_stores.ibis import IbisRetrievalJob
from feast.infra.offline_stores.offline_store import RetrievalMetadata
from feast.infra.online_stores.helpers import _mmh3
from feast.infra.online_stores.online_store import OnlineStore
from feast.infra.online_stores.sqlite import SqliteOnlineStore, _quote_id
from feast.infra.registry.base_registry import BaseRegistry
from feast.transformation.udf_rehydrate import resolve_udf
from feast.types import Bytes

if TYPE_CHECKING:
    from feast.infra.online_stores.dynamodb import DynamoDBOnlineStore
    from feast.infra.online_stores.postgres_online_store.postgres import PostgreSQLOnlineStore
    from feast.infra.online_stores.redis import RedisOnlineStore
    from psycopg import Connection
    from redis import Redis, RedisCluster

PRECOMPUTED = "__precomputed__"  # before a feature service's name

redis_field = _mmh3
quote_sqlite_name = _quote_id
sqlite_path = SqliteOnlineStore._get_db_path

# Feast warns that `serve_features_while_materializing` does nothing on a file registry.
# It does: without it, a killed materialization stops all reads.
logging.getLogger("feast.repo_config").addFilter(
    lambda record: "on other registry types it typically has no effect" not in str(record.msg)
)
# Feast says this at each `apply` of an on-demand view, which every repo with a profile has.
warnings.filterwarnings("ignore", "On demand feature view is an experimental", RuntimeWarning)


def redis_client(store: "RedisOnlineStore", config: RepoConfig) -> "Redis | RedisCluster":
    return store._get_client(config.online_store)


def postgres_connection(
    store: "PostgreSQLOnlineStore", config: RepoConfig
) -> AbstractContextManager["Connection"]:
    return store._get_conn(config, autocommit=True)


def dynamo_table(store: "DynamoDBOnlineStore", config: RepoConfig, view: FeatureView) -> Any:
    """boto3's `Table`, whose class is made at run time."""
    from feast.infra.online_stores.dynamodb import _get_table_name

    at = config.online_store
    resource = store._get_dynamodb_resource(at.region, at.endpoint_url, at.session_based_auth)
    return resource.Table(_get_table_name(at, config, view))


def keeps_versions_apart(store: OnlineStore) -> bool:
    """Whether `store` can have a table for each version of a view. Most have one for all."""
    return store._is_versioned_read_supported()


def precomputed_view(service: str, source: FeatureView) -> FeatureView:
    """The view under which Feast keeps the rows that a service precomputes from `source`."""
    view = FeatureView(name=PRECOMPUTED + service, schema=[Field(name="vector", dtype=Bytes)])
    view.entity_columns = source.entity_columns
    return view


def function_of(source: str) -> Any:
    """The function that Feast makes of an on-demand view's text when it reads a registry."""
    return resolve_udf(udf_string=source)


def with_versioning(config: RepoConfig, enabled: bool) -> RepoConfig:
    """A copy of `config` in which each version of a view has a table of its own, or has not."""
    changed = config.model_copy()
    setting = {"enable_online_feature_view_versioning": enabled}
    changed._registry = config.registry.model_copy(update=setting)
    return changed


def read_metadata(registry: BaseRegistry, project: str, name: str) -> str | None:
    """A value from `write_metadata`. The remote registry keeps none."""
    keeps_metadata = hasattr(registry, "set_project_metadata")
    return registry.get_project_metadata(project, name) if keeps_metadata else None


def write_metadata(registry: BaseRegistry, project: str, name: str, value: str) -> None:
    if hasattr(registry, "set_project_metadata"):
        registry.set_project_metadata(project, name, value)


class ArrowRetrievalJob(IbisRetrievalJob):
    """Feast's job over what `compute` returns. Saved datasets and on-demand views work as usual."""

    def __init__(
        self,
        compute: Callable[[], pa.Table],
        config: RepoConfig,
        on_demand_views: list[OnDemandFeatureView],
        full_feature_names: bool,
        metadata: RetrievalMetadata,
    ) -> None:
        self._compute, store = compute, config.offline_store
        super().__init__(
            table=None,
            on_demand_feature_views=on_demand_views,
            full_feature_names=full_feature_names,
            metadata=metadata,
            data_source_writer=_write_data_source,
            staging_location=store.staging_location,
            staging_location_endpoint_override=store.staging_location_endpoint_override,
            repo_path=str(config.repo_path),
        )

    @property
    def table(self) -> ibis.Table:
        """What the inherited `persist` and `to_remote_storage` write."""
        return ibis.memtable(self.to_arrow())

    @table.setter
    def table(self, _: None) -> None:
        pass

    def _to_arrow_internal(self, timeout: int | None = None) -> pa.Table:
        return self._compute()

    def _to_df_internal(self, timeout: int | None = None) -> pd.DataFrame:
        return self._compute().to_pandas()
