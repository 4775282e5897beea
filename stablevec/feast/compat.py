"""All that stablevec takes from outside Feast's public interface: check it at each upgrade."""

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING

import ibis
import pandas as pd
import pyarrow as pa
from feast import OnDemandFeatureView, RepoConfig
from feast.infra.offline_stores.duckdb import _write_data_source
from feast.infra.offline_stores.ibis import IbisRetrievalJob
from feast.infra.offline_stores.offline_store import RetrievalMetadata
from feast.infra.online_stores.helpers import _mmh3
from feast.infra.online_stores.sqlite import SqliteOnlineStore, _quote_id

if TYPE_CHECKING:
    from feast.infra.online_stores.redis import RedisOnlineStore
    from redis import Redis, RedisCluster

redis_field = _mmh3
quote_sqlite_name = _quote_id
sqlite_path = SqliteOnlineStore._get_db_path

# Feast warns that `serve_features_while_materializing` does nothing on a file registry.
# It does: without it, a killed materialization stops all reads.
logging.getLogger("feast.repo_config").addFilter(
    lambda record: "on other registry types it typically has no effect" not in str(record.msg)
)


def redis_client(store: "RedisOnlineStore", config: RepoConfig) -> "Redis | RedisCluster":
    return store._get_client(config.online_store)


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
