"""A training set: the labels in their order, with the features of our views and of others."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from feast import FeatureView, OnDemandFeatureView
from feast.infra.offline_stores import offline_utils
from feast.infra.offline_stores.offline_store import RetrievalJob, RetrievalMetadata
from feast.saved_dataset import SavedDatasetStorage

from stablevec import clock
from stablevec.errors import InputError
from stablevec.feast.compat import ArrowRetrievalJob
from stablevec.feast.join import look_up
from stablevec.feast.offline_request import Request, join_keys
from stablevec.feast.others import FILE_STORES, goes_to_others, kind_of
from stablevec.feast.views import StoredView


@dataclass(frozen=True)
class Retrieval:
    """One call of `get_historical_features`. `time` names the labels' time column.

    With `queried`, the labels came from a warehouse, and have its views' features already.
    """

    request: Request
    labels: pd.DataFrame
    time: str
    queried: bool = False
    known_at: datetime | None = None

    @classmethod
    def of_labels(cls, request: Request, labels: pd.DataFrame) -> Self:
        time = offline_utils.infer_event_timestamp_from_entity_df(dict(labels.dtypes))
        for view in request.views:
            if missing := [key for key in join_keys(view) if key not in labels]:
                raise InputError(f'entity_df needs the column "{missing[0]}" for {view.name}.')
        if pd.api.types.is_numeric_dtype(labels[time]) and len(labels):
            raise InputError(f'"{time}" holds numbers. Convert them with pandas.to_datetime.')
        times = pd.to_datetime(labels[time], utc=True, cache=labels[time].dtype == object)
        return cls(request, labels.assign(**{time: times}), time)

    @classmethod
    def of_query(cls, request: Request, query: str) -> Self:
        """Runs the query now, so that every use of the job sees the same labels."""
        rows = request.theirs().hand_over(query).to_arrow()
        labels = rows.to_pandas(types_mapper=_exact_type, ignore_metadata=True)
        return replace(cls.of_labels(request, labels), queried=True)

    def run(self) -> pa.Table:
        """The labels, in their order, with each view's features beside them."""
        labels = pa.Table.from_pandas(self.labels, preserve_index=False).replace_schema_metadata()
        request = self.request
        request = request.only(
            [view for view in request.views if not (self.queried and request.is_theirs(view))]
        )
        names, found = self._columns(request), dict[str, pa.ChunkedArray]()
        for view in filter(StoredView.is_ours, request.views):
            found |= self._ours(view, labels)
        for query in request.queries():
            found |= query.answer(labels, self.time)
        for ref, name in names.items():
            labels = labels.append_column(name, found[ref])
        return labels

    def metadata(self) -> RetrievalMetadata:
        times = self.labels[self.time].dropna()
        features = self.request.theirs().columns() if self.queried else []
        return RetrievalMetadata(
            features=self.request.refs,
            keys=[name for name in self.labels.columns if name not in (self.time, *features)],
            min_event_timestamp=times.min().to_pydatetime(warn=False) if len(times) else None,
            max_event_timestamp=times.max().to_pydatetime(warn=False) if len(times) else None,
        )

    def _columns(self, request: Request) -> dict[str, str]:
        """The result's column for each reference to a view's feature."""
        owners = dict.fromkeys(self.labels.columns, "entity_df")
        names = {}
        for view in request.views:
            for ref, feature in request.features(view).items():
                names[ref] = name = request.column(view, feature)
                if name in owners:
                    raise InputError(_clash(name, owners[name], ref, request.full_names))
                owners[name] = ref
        return names

    def _ours(self, view: FeatureView, labels: pa.Table) -> dict[str, pa.ChunkedArray]:
        request, features = self.request, self.request.features(view)
        if view.projection.version_tag == 0:
            self._check_still_served(view)
        times = labels[self.time].cast(pa.timestamp("us", "UTC"), safe=False).cast(pa.int64())
        # A label without a time gets the least integer, at which nothing is in effect.
        times = times.fill_null(np.iinfo(np.int64).min).to_numpy()
        stored = StoredView.of(view, request.config, self.known_at)
        keys = labels[join_keys(view)[0]].combine_chunks()
        found = look_up(stored, keys, times, [*features.values()], view.ttl, request.by_commit_time)
        return dict(zip(features, found.columns, strict=True))

    def _check_still_served(self, first: FeatureView) -> None:
        """Applying an unchanged view makes Feast serve it from the table of its first version."""
        latest = self.request.registry.get_feature_view(first.name, self.request.project)
        if not latest.current_version_number and sorted(latest.schema) != sorted(first.schema):
            raise InputError(
                f"{first.name}@v0 can no longer be served, since Feast has given its online table "
                "to the view's latest version. Read that version."
            )


class StablevecRetrievalJob(ArrowRetrievalJob):
    """What `get_historical_features` returns: Feast's job, with `known_at`.

    If the store under `others` reads all the views, the job also has that store's own exports,
    such as `to_sql` and `to_bigquery`.
    """

    def __init__(self, retrieval: Retrieval) -> None:
        self._retrieval, request = retrieval, retrieval.request
        derived = OnDemandFeatureView.get_requested_odfvs(
            request.refs, request.project, request.registry
        )
        metadata = retrieval.metadata()
        super().__init__(retrieval.run, request.config, derived, request.full_names, metadata)

    def known_at(self, when: clock.When) -> "StablevecRetrievalJob":
        """The same request, answered from what stablevec had committed by that wall-clock time."""
        return StablevecRetrievalJob(replace(self._retrieval, known_at=clock.instant(when)))

    def persist(
        self,
        storage: SavedDatasetStorage,
        allow_overwrite: bool = False,
        timeout: int | None = None,
    ) -> None:
        """Save the result to a file, or to a table of the store under `others`."""
        request, target = self._retrieval.request, storage.to_data_source()
        others = request.config.offline_store.others
        if not goes_to_others(target, request.config) or kind_of(others) in FILE_STORES:
            super().persist(storage, allow_overwrite, timeout)
        elif kind_of(others) == "postgres":
            _save_to_postgres(self.to_arrow(), others, target.get_table_query_string())
        else:  # Feast has no call to upload a table, but every store uploads its labels
            theirs = request.theirs()
            labels = self.to_arrow().drop_columns(theirs.columns()).to_pandas()
            theirs.hand_over(labels).persist(storage, allow_overwrite, timeout)

    def to_sql(self) -> str:
        return self._their_job("to_sql").to_sql()

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("to_"):
            raise AttributeError(name)
        return getattr(self._their_job(name), name)

    def _their_job(self, export: str) -> RetrievalJob:
        request = self._retrieval.request
        if not request.is_all_theirs():
            raise AttributeError(
                f"The job has no `{export}`, since not all its views are in a warehouse. "
                "Use `to_df` or `to_arrow`, or save it with `create_saved_dataset`."
            )
        return request.hand_over(self._retrieval.labels.reset_index(drop=True))


def _save_to_postgres(rows: pa.Table, settings: Any, table: str) -> None:
    """Feast's own job cannot save vectors: psycopg needs Python's lists, and not NumPy's."""
    from feast.infra.utils.postgres.connection_utils import df_to_postgres_table

    frame = rows.to_pandas(integer_object_nulls=True)
    for field in rows.schema:
        if pa.types.is_list(field.type):
            frame[field.name] = pd.Series(rows[field.name].to_pylist(), dtype=object)
    df_to_postgres_table(settings, frame, table)


def _exact_type(kind: pa.DataType) -> pd.ArrowDtype | None:
    """NumPy's types would turn a column of integers with a null into floats."""
    return None if pa.types.is_temporal(kind) else pd.ArrowDtype(kind)


def _clash(column: str, first: str, second: str, full_names: bool) -> str:
    """Online, Feast hands an on-demand view one of two such inputs in place of both."""
    remedy = "Pass `full_feature_names=True`, here and when you read online."
    remedy = "Give one another name, or read it by itself." if full_names else remedy
    return f'{first} and {second} would share the column "{column}". {remedy}'
