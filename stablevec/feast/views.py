"""Feast definitions derived from a store, and the way back from a view to its files."""

import logging
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Self, TypeAlias, TypeGuard

from feast import (
    Entity,
    FeatureService,
    FeatureView,
    Field,
    FileSource,
    OnDemandFeatureView,
    RepoConfig,
    RequestSource,
    ValueType,
)
from feast.data_format import ParquetFormat
from feast.types import Array, Float32, Float64, Int64, String, UnixTimestamp, from_value_type

from stablevec.errors import InputError
from stablevec.feast.on_demand import REQUESTS, live_view
from stablevec.filesystem import Location, locate
from stablevec.runs import checks
from stablevec.storage.commits import CommitLog
from stablevec.storage.history import History, space_names
from stablevec.storage.in_effect import in_effect_at
from stablevec.storage.layout import view_name
from stablevec.storage.vectors import VectorFile

# Classes of our own would break feature servers without the plugin, so tags mark our views.
STORE, SPACE, POOLING = "stablevec.store", "stablevec.space", "stablevec.pooling"
KEY_TYPES = (ValueType.STRING, ValueType.INT64, ValueType.INT32)
TIMES = ("as_of", "first_event", "last_event")  # only a profile has the last two

Definition: TypeAlias = Entity | FeatureView | OnDemandFeatureView | RequestSource | FeatureService


def definitions(
    store: str | os.PathLike[str],
    *,
    repo: str | os.PathLike[str] | None = None,
    client: Entity | None = None,
    page: Entity | None = None,
    ttl: timedelta = timedelta(0),
    spaces: Iterable[str] | None = None,
) -> dict[str, Definition]:
    """The entities, views and services of a store, under names that suit `globals().update`.

    With `repo`, a relative `store` lies in that folder, and the two can be moved together.
    `client` and `page` are the repo's own entities, if it has them. `ttl` expires client vectors.
    """
    root = _locate(os.fspath(store), repo)
    location = os.fspath(store) if repo else str(root)
    log = CommitLog(root).existing()
    commits = log.read()
    client = client or Entity(name="client", join_keys=["client_id"], value_type=ValueType.STRING)
    page = page or Entity(name="page", join_keys=["page"], value_type=ValueType.STRING)
    objects: dict[str, Definition] = {"stablevec_client": client, "stablevec_page": page}
    profiles: list[FeatureView] = []
    for space in space_names(commits) if spaces is None else spaces:
        history = checks.check_exists(History(log.layout, commits, space))
        views = [_view(history, location, "", page, timedelta(0))]
        views += [_view(history, location, pooling, client, ttl) for pooling in history.poolings]
        for view in views:
            objects |= _with_service(view)
        profiles += [view for view in views if _is_profile(history, view.tags[POOLING])]
    in_repo = (
        location if repo and not Path(location).is_absolute() and "://" not in location else ""
    )
    where = {"store": str(root), "in_repo": in_repo, "store_id": commits[0].id}
    for view in profiles:
        what = {"space": view.tags[SPACE], "pooling": view.tags[POOLING], "key": client.join_key}
        live = live_view(view, **where, **what)
        if live.name.lower() in map(str.lower, objects):
            message = "%s has no live view, since another pooling's view has the name %s."
            logging.getLogger(__name__).warning(message, view.name, live.name)
        else:
            objects |= _with_service(live) | {REQUESTS.name: REQUESTS}
    return objects


def _with_service(view: FeatureView | OnDemandFeatureView) -> dict[str, Definition]:
    """One service a view: two features named `embedding` would collide in one.

    A service leaves out the times, since labels often have an `as_of` column of their own.
    """
    names = [field.name for field in view.features if field.name not in TIMES]
    service = FeatureService(name=view.name, features=[view[names]])
    return {view.name: view, f"{view.name}__service": service}


def _is_profile(history: History, pooling: str) -> bool:
    return bool(pooling) and history.poolings[pooling].method == "profile"


def _locate(store: str, repo: str | os.PathLike[str] | None) -> Location:
    return locate(store if "://" in store else Path(repo or "", store))


def _view(
    history: History, location: str, pooling: str, entity: Entity, ttl: timedelta
) -> FeatureView:
    if entity.value_type not in KEY_TYPES:
        raise InputError(f'Give the entity "{entity.name}" a value_type: STRING, INT64 or INT32.')
    if pooling:
        table, key, time = "clients", "client_id", "as_of"
        details = [Field(name="events", dtype=Int64), Field(name="coverage", dtype=Float64)]
        times = TIMES if _is_profile(history, pooling) else TIMES[:1]
        details += [Field(name=name, dtype=UnixTimestamp) for name in times]
        description = f"Clients in {history.space}: {history.poolings[pooling]}"
    else:
        table, key, time = "pages", "page", "effective_at"
        details, description = [Field(name="origin", dtype=String)], f"Pages in {history.space}"
    name, dim = view_name(history.space, pooling), history.dim(pooling)
    source = FileSource(
        name=name,
        path=str(history.layout.folder(table, history.space, pooling)),
        file_format=ParquetFormat(),
        timestamp_field=time,
        created_timestamp_column="written_at",
        field_mapping={} if entity.join_key == key else {key: entity.join_key},
    )
    schema = [
        Field(name=entity.join_key, dtype=from_value_type(entity.value_type)),
        Field(name="embedding", dtype=Array(Float32), vector_length=dim, vector_index=not pooling),
        Field(name="version", dtype=Int64),
        *details,
    ]
    return FeatureView(
        name=name,
        entities=[entity],
        schema=schema,
        source=source,
        ttl=ttl,
        description=description,
        tags={STORE: location, SPACE: history.space, POOLING: pooling},
    )


@dataclass(frozen=True)
class StoredView:
    """What one of our views serves: a space's pages, or one pooling's snapshots."""

    history: History
    pooling: str

    @staticmethod
    def is_ours(view: object) -> TypeGuard[FeatureView]:
        """By the view's tags, not its source's: a user may build a view on our source."""
        return type(view) is FeatureView and STORE in view.tags

    @staticmethod
    def root(view: FeatureView, config: RepoConfig) -> Location:
        return _locate(view.tags[STORE], config.repo_path)

    @classmethod
    def history_of(
        cls, view: FeatureView, config: RepoConfig, known_at: datetime | None = None
    ) -> History:
        return CommitLog(cls.root(view, config)).existing().history(view.tags[SPACE], known_at)

    @classmethod
    def of(cls, view: FeatureView, config: RepoConfig, known_at: datetime | None = None) -> Self:
        """Raises `InputError` if the store no longer holds what the view was defined for."""
        history, pooling = checks.check_exists(cls.history_of(view, config)), view.tags[POOLING]
        dim = history.dim(pooling) if not pooling or pooling in history.poolings else None
        for field in view.features:
            if dim and field.vector_length not in (0, dim):
                raise InputError(
                    f"{view.projection.name_to_use()} was defined for vectors of "
                    f"{field.vector_length} numbers, but {history.space} now has {dim}. "
                    "Run `feast apply`, and read the view's latest version."
                )
        return cls(cls.history_of(view, config, known_at) if known_at else history, pooling)

    @classmethod
    def can_serve(cls, view: FeatureView, config: RepoConfig) -> bool:
        with suppress(InputError):
            return bool(cls.of(view, config))
        return False

    def files(self, replaced_too: bool = False) -> list[VectorFile]:
        """In time order; with the replaced snapshots too, in commit order."""
        history = self.history
        versions = [entry for entry in history.versions if not entry.run.withdraws]
        entries = history.snapshots(self.pooling, replaced_too) if self.pooling else versions
        return [VectorFile.of(history, entry) for entry in entries]

    def files_at(self, moment: datetime) -> list[VectorFile]:
        """The files that are in effect at `moment`."""
        entries = in_effect_at(self.history, self.pooling, moment)
        return [VectorFile.of(self.history, entry) for entry in entries]

    def null_files(self) -> list[VectorFile]:
        """Every file that has null rows, a revert's too."""
        history, key = self.history, f"clients.{self.pooling}" if self.pooling else "pages"
        reverts = [VectorFile.of(history, e, key) for e in history.reverts if key in e.commit.files]
        files = [*self.files(replaced_too=True), *reverts]
        return [file for file in files if file.file.rows > file.live]
