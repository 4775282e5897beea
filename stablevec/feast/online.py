"""Encoded rows into an online store, and forgotten clients out of one."""

import fcntl
import hashlib
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import ModuleType

import pyarrow as pa
from feast import FeatureStore, FeatureView, RepoConfig
from feast.infra.online_stores.helpers import get_online_store_from_config
from feast.infra.online_stores.online_store import OnlineStore
from feast.protos.feast.types.Value_pb2 import Value

from stablevec import clock
from stablevec.errors import InputError, StablevecError
from stablevec.feast.encoding import EncodedRows, encode, entity_key, listed
from stablevec.feast.rows import null_blocks
from stablevec.feast.views import POOLING, StoredView
from stablevec.filesystem import Location

BULK = {  # by exact class: a subclass may keep its rows in another way
    "feast.infra.online_stores.redis.RedisOnlineStore": "redis",
    "feast.infra.online_stores.sqlite.SqliteOnlineStore": "sqlite",
}


def bulk_writer(store: OnlineStore, config: RepoConfig) -> ModuleType | None:
    """The module with `write` and `sweep` for this kind of store, if there is one."""
    name = BULK.get(f"{type(store).__module__}.{type(store).__name__}")
    searchable = ("vector_enabled", "enable_openai_compatible_store")
    if name == "sqlite" and any(getattr(config.online_store, each) for each in searchable):
        return None
    return import_module(f"{__package__}.{name}") if name else None


def write(
    store: OnlineStore, config: RepoConfig, view: FeatureView, blocks: Iterable[EncodedRows]
) -> None:
    if writer := bulk_writer(store, config):
        writer.write(store, config, view, blocks)
    else:
        for block in blocks:
            store.online_write_batch(config, view, _messages(view, block), None)


def client_views(repo: Path, root: Location) -> tuple[RepoConfig, list[FeatureView]]:
    """A Feast repo's online views of the snapshots of the store at `root`."""
    if not (repo / "feature_store.yaml").is_file():
        raise InputError(f"`repo` {repo} is no Feast repo: it has no feature_store.yaml.")
    with _explained(f"Nothing was erased, since the Feast repo {repo} cannot be opened."):
        feast = FeatureStore(str(repo.absolute()))
        views = [view for view in feast.list_feature_views() if StoredView.is_ours(view)]
    roots = [os.path.realpath(StoredView.root(view, feast.config).path) for view in views]
    mine = [v for v, at in zip(views, roots, strict=True) if at == os.path.realpath(root.path)]
    return feast.config, [view for view in mine if view.tags[POOLING] and view.online]


def erase(
    config: RepoConfig, views: list[FeatureView], root: Location, ids: pa.StringArray
) -> None:
    failure = f"The online store of {config.repo_path} was not erased from. Run this again."
    with one_at_a_time(root), _explained(failure):
        store, now = get_online_store_from_config(config.online_store), clock.now()
        for view in views:
            blocks = null_blocks(ids, now, now, delete=True)
            write(store, config, view, (encode(block, view, config) for block in blocks))
        if views and (compact := getattr(bulk_writer(store, config), "compact", None)):
            compact(config)


@contextmanager
def _explained(failure: str) -> Iterator[None]:
    """Each of Feast's registries and online stores has errors of its own."""
    try:
        yield
    except Exception as error:
        raise StablevecError(f"{failure} {type(error).__name__}: {error}") from error


@contextmanager
def one_at_a_time(store: Location) -> Iterator[None]:
    """Runs on one machine take turns, or an earlier state could overwrite a later one."""
    folder = Path(
        tempfile.gettempdir(), f"stablevec-{hashlib.sha256(store.path.encode()).hexdigest()}"
    )
    if isinstance(store, os.PathLike):
        folder = Path(store)
    folder.mkdir(exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _messages(view: FeatureView, block: EncodedRows) -> list[tuple]:
    columns = [listed(each.value, len(block.ids)) for each in block.features.values()]
    return [
        (
            entity_key(view, key),
            dict(zip(block.features, map(Value.FromString, values), strict=True)),
            block.time,
            block.written_at,
        )
        for key, *values in zip(block.ids.to_pylist(), *columns, strict=True)
    ]
