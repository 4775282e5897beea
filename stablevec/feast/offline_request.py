"""What `get_historical_features` is asked for, and how another store is asked for a part."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from feast import FeatureView, RepoConfig
from feast.infra.offline_stores.offline_store import RetrievalJob
from feast.infra.registry.base_registry import BaseRegistry
from feast.types import from_feast_to_pyarrow_type

from stablevec.errors import InputError
from stablevec.feast.others import (
    FILE_STORES,
    WAREHOUSES,
    OtherStore,
    goes_to_others,
    kind_of,
    source_of,
)
from stablevec.feast.views import StoredView

ROW, TIME = "stablevec_row", "event_timestamp"


@dataclass(frozen=True)
class Request:
    """Features of some views. A reference in `refs` is `view:feature`.

    "Their" views are those that go to the store under `others`.
    """

    config: RepoConfig
    registry: BaseRegistry
    project: str
    views: list[FeatureView]
    refs: list[str]
    full_names: bool
    by_commit_time: bool

    def features(self, view: FeatureView) -> dict[str, str]:
        """The features that are asked of `view`, by their references."""
        prefix = f"{view.projection.name_to_use()}:"
        return {ref: ref.removeprefix(prefix) for ref in self.refs if ref.startswith(prefix)}

    def column(self, view: FeatureView, feature: str) -> str:
        """The feature's name in the result."""
        alias = view.projection.name_alias or view.name
        return f"{alias}__{feature}" if self.full_names else feature

    def columns(self) -> list[str]:
        return [
            self.column(v, feature) for v in self.views for feature in self.features(v).values()
        ]

    def only(self, views: list[FeatureView]) -> Self:
        """The part that `views` answer. It has no on-demand features."""
        refs = [ref for view in views for ref in self.features(view)]
        return replace(self, views=views, refs=refs)

    def is_theirs(self, view: FeatureView) -> bool:
        return not StoredView.is_ours(view) and goes_to_others(source_of(view), self.config)

    def theirs(self) -> Self:
        return self.only([view for view in self.views if self.is_theirs(view)])

    def is_all_theirs(self) -> bool:
        return bool(self.views) and all(map(self.is_theirs, self.views))

    def check_without_dataframe(self, entity_df: object) -> None:
        """Only the store under `others` can take SQL, its own kind of table, or no labels."""
        others, needed = self.config.offline_store.others, "join keys and event_timestamp"
        if not isinstance(entity_df, str):
            if not self.is_all_theirs():
                raise InputError(f"entity_df must be a DataFrame of {needed}.")
        elif others is None or kind_of(others) in FILE_STORES:
            raise InputError(
                f"entity_df must be a DataFrame of {needed}. It can be SQL only if "
                "`offline_store.others` names a warehouse to run it."
            )

    def hand_over(self, entity_df: pd.DataFrame | str | None, **times: datetime) -> RetrievalJob:
        """The other store's own job for this request, whose views it must all be able to read."""
        if self.views:
            other = OtherStore.reading(source_of(self.views[0]), self.config)
        else:
            other = OtherStore.named_in(self.config)
            kind = kind_of(other.config.offline_store)
            if kind in WAREHOUSES.values() and kind != "postgres":  # their SQL needs a view
                raise InputError(
                    f"Feast's {kind} store runs a query or saves a dataset only for a request "
                    "that has one of its views. Add one, or use a DataFrame and a file."
                )
        options: dict[str, Any] = {**times}
        if self.by_commit_time:
            other.store.ensure_filter_by_created_timestamp_supported()
            options["filter_by_created_timestamp"] = True
        asked = self.views, self.refs, entity_df, self.registry, self.project, self.full_names
        return other.store.get_historical_features(other.config, *asked, **options)

    def queries(self) -> list[Self]:
        """The views that are not ours, in the groups that one query each can answer.

        The views of a group have one store and the same join keys, and share no feature's name.
        So a query needs no full names, which stores spell in their own ways or cut short.
        """
        short = replace(self, full_names=False)
        groups: list[Self] = []
        for view in self.views:
            if StoredView.is_ours(view):
                continue
            for at, group in enumerate(groups):
                if group.can_take(short.only([view])):
                    groups[at] = short.only([*group.views, view])
                    break
            else:
                groups.append(short.only([view]))
        return groups

    def can_take(self, other: Self) -> bool:
        mine, its = self.views[0], other.views[0]
        return (
            self.is_theirs(mine) == self.is_theirs(its)
            and join_keys(mine) == join_keys(its)
            and set(self.columns()).isdisjoint(other.columns())
        )

    def answer(self, labels: pa.Table, time: str) -> dict[str, pa.ChunkedArray]:
        """For one of `queries`: a column for each reference, with a row for each label.

        Stores lose the labels' order, and some drop repeated labels and those that find nothing.
        So a store gets each distinct key and time once, with a number to find its answer by.
        """
        keys = join_keys(self.views[0])
        asked, numbers = _distinct(labels.select([*keys, time]).rename_columns([*keys, TIME]))
        found = self.hand_over(asked).to_arrow() if len(asked) else self._no_rows()
        rows = pc.index_in(numbers, found[ROW].cast(pa.int64()))
        return {
            ref: found[feature].take(rows)
            for view in self.views
            for ref, feature in self.features(view).items()
        }

    def _no_rows(self) -> pa.Table:
        types = {ROW: pa.int64()}
        for view in self.views:
            asked = self.features(view).values()
            fields = [field for field in view.features if field.name in asked]
            types |= {field.name: from_feast_to_pyarrow_type(field.dtype) for field in fields}
        return pa.schema(types).empty_table()


def join_keys(view: FeatureView) -> list[str]:
    """The view's join keys, as the labels name them."""
    renamed = view.projection.join_key_map
    return [renamed.get(column.name, column.name) for column in view.entity_columns]


def _distinct(labels: pa.Table) -> tuple[pd.DataFrame, pa.Array]:
    """The distinct rows that have no null, each with a number, and each label's number or -1."""
    frame = labels.to_pandas(integer_object_nulls=True)
    groups = frame.groupby(list(frame.columns), sort=False, observed=True).ngroup()
    numbers = groups.fillna(-1).to_numpy(np.int64)
    present, first = np.unique(numbers, return_index=True)
    rows = labels.take(first[present >= 0]).append_column(ROW, pa.array(present[present >= 0]))
    plain = [(f.name, getattr(f.type, "value_type", f.type)) for f in rows.schema]  # no categories
    return rows.cast(pa.schema(plain)).to_pandas(), pa.array(numbers)
