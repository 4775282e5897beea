"""The offline store: it joins our views by key, and hands all else to the store that reads it."""

import re
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
from feast import FeatureView, RepoConfig
from feast.data_source import DataSource
from feast.errors import FeastOfflineStoreInvalidName
from feast.feature_logging import LoggingConfig, LoggingSource
from feast.inference import update_data_sources_with_inferred_event_timestamp_col
from feast.infra.offline_stores.duckdb import DuckDBOfflineStoreConfig
from feast.infra.offline_stores.offline_store import OfflineStore, RetrievalJob
from feast.infra.registry.base_registry import BaseRegistry
from feast.repo_config import OFFLINE_STORE_CLASS_FOR_TYPE, get_offline_config_from_type
from pydantic import Field, ValidationError, field_validator, model_validator

from stablevec.errors import InputError, StablevecError
from stablevec.feast.offline_request import Request
from stablevec.feast.others import GUIDE, OtherStore, source_of
from stablevec.feast.retrieval import Retrieval, StablevecRetrievalJob
from stablevec.feast.views import StoredView


class StablevecOfflineStoreConfig(DuckDBOfflineStoreConfig):
    """`others` holds the settings of the offline store for the views that are not stablevec's.

    Settings hold passwords, and pydantic quotes the input when a validator raises a `ValueError`,
    which `InputError` is. So these validators raise `StablevecError`, and name no value.
    """

    type: str = "stablevec.feast.offline.StablevecOfflineStore"
    others: Any = Field(None, repr=False)

    @model_validator(mode="wrap")
    @classmethod
    def _check(cls, settings: Any, validate: Callable[[Any], Any]) -> Any:
        try:
            return validate(settings)
        except ValidationError as error:
            remedy = f"Another store's settings belong under `others`, {GUIDE}."
            raise StablevecError(f"{_faults('offline_store', error)} {remedy}") from None

    @field_validator("others")
    @classmethod
    def _parse_others(cls, others: Any) -> Any:
        if not isinstance(others, dict | str) and (others is None or hasattr(others, "type")):
            return others
        settings = others if isinstance(others, dict) else {"type": others}
        try:
            kind = get_offline_config_from_type(str(settings.get("type")))
        except (FeastOfflineStoreInvalidName, ValueError):
            kind = None
        if kind is None or issubclass(kind, cls):
            known = ", ".join(sorted(OFFLINE_STORE_CLASS_FOR_TYPE))
            raise StablevecError(
                f"`offline_store.others.type` must name one of Feast's offline stores ({known}), "
                "or give the full path of another store's class."
            )
        try:
            return kind(**{str(key): value for key, value in settings.items()})
        except ValidationError as error:
            raise StablevecError(_faults("offline_store.others", error)) from None

    def __getattr__(self, name: str) -> Any:
        """Feast's sources read their connection's settings from the repo's offline store, at
        times without asking that store, as when an on-demand view's schema is inferred."""
        if name.startswith("_") or name == "others":
            raise AttributeError(name)
        return getattr(self.others, name)


def _faults(block: str, error: ValidationError) -> str:
    """What is wrong with each setting. A key is cut short, since `password:x` is one key."""
    faults = []
    for fault in error.errors():
        keys = [re.split(r"\W", str(key))[0] for key in fault["loc"]]
        # A store's own validator may quote the value in its message.
        reason = "Invalid value" if "error" in fault.get("ctx", {}) else fault["msg"]
        faults.append(f"`{'.'.join([block, *keys])}`: {reason}.")
    return f"feature_store.yaml has wrong settings. {' '.join(faults)}"


def _by_source(method: str) -> Any:
    """A method that is answered by the store which reads its `data_source`."""

    def call(config: RepoConfig, data_source: DataSource, *args: Any, **named: Any) -> Any:
        other = OtherStore.reading(data_source, config)
        return getattr(other.store, method)(other.config, data_source, *args, **named)

    return staticmethod(call)


def _by_others(method: str) -> Any:
    """A method that is answered by the store under `others`."""

    def call(config: RepoConfig, *args: Any, **named: Any) -> Any:
        other = OtherStore.named_in(config)
        return getattr(other.store, method)(other.config, *args, **named)

    return staticmethod(call)


class StablevecOfflineStore(OfflineStore):
    supports_filter_by_created_timestamp = True

    pull_latest_from_table_or_query = _by_source("pull_latest_from_table_or_query")
    pull_all_from_table_or_query = _by_source("pull_all_from_table_or_query")
    get_table_column_names_and_types_from_data_source = _by_source(
        "get_table_column_names_and_types_from_data_source"
    )
    compute_monitoring_metrics = _by_source("compute_monitoring_metrics")
    get_monitoring_max_timestamp = _by_source("get_monitoring_max_timestamp")
    ensure_monitoring_tables = _by_others("ensure_monitoring_tables")
    save_monitoring_metrics = _by_others("save_monitoring_metrics")
    query_monitoring_metrics = _by_others("query_monitoring_metrics")
    clear_monitoring_baseline = _by_others("clear_monitoring_baseline")

    @staticmethod
    def get_historical_features(
        config: RepoConfig,
        feature_views: list[FeatureView],
        feature_refs: list[str],
        entity_df: pd.DataFrame | str | None,
        registry: BaseRegistry,
        project: str,
        full_feature_names: bool = False,
        filter_by_created_timestamp: bool = False,
        **time_range: datetime,
    ) -> RetrievalJob:
        asked = feature_views, feature_refs, full_feature_names, filter_by_created_timestamp
        request = Request(config, registry, project, *asked)
        if isinstance(entity_df, pd.DataFrame):
            return StablevecRetrievalJob(Retrieval.of_labels(request, entity_df))
        request.check_without_dataframe(entity_df)
        if request.is_all_theirs():
            return request.hand_over(entity_df, **time_range)
        return StablevecRetrievalJob(Retrieval.of_query(request, str(entity_df)))

    def validate_data_source(self, config: RepoConfig, data_source: DataSource) -> None:
        other = OtherStore.reading(data_source, config)
        other.store.validate_data_source(other.config, data_source)
        # Feast does this next with our config, which Snowflake's and Redshift's sources refuse.
        update_data_sources_with_inferred_event_timestamp_col([data_source], other.config)

    @staticmethod
    def offline_write_batch(
        config: RepoConfig,
        feature_view: FeatureView,
        table: pa.Table,
        progress: Callable[[int], Any] | None,
    ) -> None:
        if StoredView.is_ours(feature_view):
            raise InputError(
                f"Feast cannot write to {feature_view.name}, since only stablevec's own runs "
                "write to a store."
            )
        other = OtherStore.reading(source_of(feature_view), config)
        if type(other.store).offline_write_batch is OfflineStore.offline_write_batch:
            raise NotImplementedError(
                f"Feast's {type(other.store).__name__} cannot write rows. "
                f"Write them to the source of {feature_view.name} yourself."
            )
        other.store.offline_write_batch(other.config, feature_view, table, progress)

    @staticmethod
    def write_logged_features(
        config: RepoConfig,
        data: pa.Table | Path,
        source: LoggingSource,
        logging_config: LoggingConfig,
        registry: BaseRegistry,
    ) -> None:
        other = OtherStore.reading(logging_config.destination.to_data_source(), config)
        other.store.write_logged_features(other.config, data, source, logging_config, registry)
