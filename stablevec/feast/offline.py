"""The offline store behind `get_historical_features`: DuckDB's, with our views joined by key."""

from dataclasses import dataclass, replace
from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
from feast import FeatureView, OnDemandFeatureView, RepoConfig
from feast.infra.offline_stores import offline_utils
from feast.infra.offline_stores.duckdb import DuckDBOfflineStore, DuckDBOfflineStoreConfig
from feast.infra.offline_stores.offline_store import RetrievalJob, RetrievalMetadata
from feast.infra.registry.base_registry import BaseRegistry

from stablevec import clock
from stablevec.errors import InputError
from stablevec.feast.compat import ArrowRetrievalJob
from stablevec.feast.join import look_up
from stablevec.feast.views import StoredView

ROW = "stablevec_row"


class StablevecOfflineStoreConfig(DuckDBOfflineStoreConfig):
    type: str = "stablevec.feast.offline.StablevecOfflineStore"


class StablevecOfflineStore(DuckDBOfflineStore):
    @staticmethod
    def get_historical_features(
        config: RepoConfig,
        feature_views: list[FeatureView],
        feature_refs: list[str],
        entity_df: pd.DataFrame | str,
        registry: BaseRegistry,
        project: str,
        full_feature_names: bool = False,
        filter_by_created_timestamp: bool = False,
        **time_range: datetime,
    ) -> RetrievalJob:
        if time_range or not isinstance(entity_df, pd.DataFrame):
            raise InputError("entity_df must be a DataFrame of join keys and event_timestamp.")
        time = offline_utils.infer_event_timestamp_from_entity_df(dict(entity_df.dtypes))
        keys = {key for view in feature_views for key in _join_keys(view)}
        offline_utils.assert_expected_columns_in_entity_df(dict(entity_df.dtypes), keys, time)
        if pd.api.types.is_numeric_dtype(entity_df[time]) and len(entity_df):
            raise InputError(f'"{time}" holds numbers. Convert them with pandas.to_datetime.')
        times = pd.to_datetime(entity_df[time], utc=True, cache=entity_df[time].dtype == object)
        labels = entity_df.assign(**{time: times})
        asked = feature_views, feature_refs, full_feature_names, filter_by_created_timestamp
        return StablevecRetrievalJob(Retrieval(config, registry, project, labels, time, *asked))


@dataclass(frozen=True)
class Retrieval:
    """One call of `get_historical_features`. `time` names the labels' time column."""

    config: RepoConfig
    registry: BaseRegistry
    project: str
    labels: pd.DataFrame
    time: str
    views: list[FeatureView]
    refs: list[str]
    full_names: bool
    by_commit_time: bool
    known_at: datetime | None = None

    def run(self) -> pa.Table:
        """The labels, in their order, with each view's features beside them."""
        result = pa.Table.from_pandas(self.labels, preserve_index=False).replace_schema_metadata()
        labels, names = result, self._columns()
        for view in self.views:
            prefix = f"{view.projection.name_to_use()}:"
            refs = [ref for ref in self.refs if ref.startswith(prefix)]
            features = [ref.removeprefix(prefix) for ref in refs]
            ours = StoredView.is_ours(view)
            found = self._ours(view, features, labels) if ours else self._stock(view, refs)
            for ref, column in zip(refs, found.columns, strict=True):
                result = result.append_column(names[ref], column)
        return result

    def _columns(self) -> dict[str, str]:
        """The result's column for each reference to a view's feature."""
        views = {view.projection.name_to_use(): view for view in self.views}
        owners = dict.fromkeys(self.labels.columns, "entity_df")
        for ref in self.refs:
            source, _, feature = ref.partition(":")
            if view := views.get(source):
                alias = view.projection.name_alias or view.name
                name = f"{alias}__{feature}" if self.full_names else feature
                if name in owners:
                    raise InputError(_clash(name, owners[name], ref, self.full_names))
                owners[name] = ref
        return {ref: name for name, ref in owners.items()}

    def _ours(self, view: FeatureView, features: list[str], labels: pa.Table) -> pa.Table:
        if view.projection.version_tag == 0:
            self._check_still_served(view)
        # A label without a time gets the least integer, at which nothing is in effect.
        times = self.labels[self.time].dt.as_unit("us").array.asi8
        stored = StoredView.of(view, self.config, self.known_at)
        keys = labels[_join_keys(view)[0]].combine_chunks()
        return look_up(stored, keys, times, features, view.ttl, self.by_commit_time)

    def _check_still_served(self, first: FeatureView) -> None:
        """Applying an unchanged view makes Feast serve it from the table of its first version."""
        latest = self.registry.get_feature_view(first.name, self.project)
        if not latest.current_version_number and sorted(latest.schema) != sorted(first.schema):
            raise InputError(
                f"{first.name}@v0 can no longer be served, since Feast has given its online table "
                "to the view's latest version. Read that version."
            )

    def _stock(self, view: FeatureView, refs: list[str]) -> pa.Table:
        """Feast's join loses the order of the labels, so they carry their row numbers."""
        labels = self.labels[[*_join_keys(view), self.time]].reset_index(drop=True)
        labels[ROW] = np.arange(len(labels))
        job = DuckDBOfflineStore.get_historical_features(
            self.config,
            [view],
            refs,
            labels,
            self.registry,
            self.project,
            True,
            self.by_commit_time,
        )
        return job.to_arrow().sort_by(ROW).drop_columns(list(labels.columns))


class StablevecRetrievalJob(ArrowRetrievalJob):
    """What `get_historical_features` returns: Feast's job, with `known_at`."""

    def __init__(self, retrieval: Retrieval) -> None:
        self._retrieval, refs = retrieval, retrieval.refs
        times = retrieval.labels[retrieval.time].dropna()
        metadata = RetrievalMetadata(
            features=refs,
            keys=[name for name in retrieval.labels.columns if name != retrieval.time],
            min_event_timestamp=times.min().to_pydatetime(warn=False) if len(times) else None,
            max_event_timestamp=times.max().to_pydatetime(warn=False) if len(times) else None,
        )
        derived = OnDemandFeatureView.get_requested_odfvs(
            refs, retrieval.project, retrieval.registry
        )
        super().__init__(retrieval.run, retrieval.config, derived, retrieval.full_names, metadata)

    def known_at(self, when: clock.When) -> "StablevecRetrievalJob":
        """The same request, answered from what stablevec had committed by that wall-clock time."""
        return StablevecRetrievalJob(replace(self._retrieval, known_at=clock.instant(when)))


def _clash(column: str, first: str, second: str, full_names: bool) -> str:
    """Online, Feast hands an on-demand view one of two such inputs in place of both."""
    remedy = "Pass `full_feature_names=True`, here and when you read online."
    remedy = "Give one another name, or read it by itself." if full_names else remedy
    return f'{first} and {second} would share the column "{column}". {remedy}'


def _join_keys(view: FeatureView) -> list[str]:
    """The view's join keys, as the labels name them."""
    renamed = view.projection.join_key_map
    return [renamed.get(column.name, column.name) for column in view.entity_columns]
