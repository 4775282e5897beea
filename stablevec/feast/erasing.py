"""Erasing from the online store of a Feast repo, as `forget` and `drop` do."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
from feast import FeatureStore, FeatureView
from feast.infra.online_stores.helpers import get_online_store_from_config

from stablevec.errors import InputError, StablevecError
from stablevec.feast.encoding import entity_key, typed_ids
from stablevec.feast.serving import OnlineCopy, one_at_a_time
from stablevec.feast.versions import online_copies
from stablevec.feast.views import POOLING, SPACE, StoredView
from stablevec.filesystem import Location
from stablevec.storage.commits import CommitLog
from stablevec.storage.manifest import Commit


class ServingRepo:
    """A Feast repo's views of the store at `root`, with every version that they have had."""

    def __init__(self, folder: Path, root: Location) -> None:
        if not (folder / "feature_store.yaml").is_file():
            raise InputError(f"`repo` {folder} is no Feast repo: it has no feature_store.yaml.")
        with _explained(f"Nothing was erased, since the Feast repo {folder} cannot be opened."):
            self._feast = feast = FeatureStore(str(folder.absolute()))
            self._online = get_online_store_from_config(feast.config.online_store)
            self._root, self._copies = root, list[OnlineCopy]()
            for view in filter(StoredView.is_ours, feast.list_feature_views()):
                copies = online_copies(self._online, feast.config, feast.registry, view.name)
                self._copies += [each for each in copies if self._holds(each.table.view, view)]

    def views(self, clients: bool = False, pages: bool = False, space: str = "") -> list[str]:
        """The names of the views of clients, of pages, or of all that is in `space`."""
        return sorted(
            {
                view.name
                for view in (copy.table.view for copy in self._copies)
                if view.tags[SPACE] == space or (clients if view.tags[POOLING] else pages)
            }
        )

    def delete(self, views: list[str], keys: pa.StringArray) -> None:
        """Delete the rows of these client ids or page names from `views`."""
        with self._erasing(views) as copies:
            for copy in copies:
                _, ids = typed_ids(keys, copy.table.view)
                copy.delete(copy.table.keys_of(ids))
            for copy in copies:
                self._precompute_again(copy, typed_ids(keys, copy.table.view)[1])

    def empty(self, views: list[str]) -> None:
        """Delete every row of `views`."""
        with self._erasing(views) as copies:
            for copy in copies:
                copy.empty()

    def note_erasure(self, before: list[Commit], after: list[Commit]) -> None:
        """Record that the erasure between these states of the store has reached this repo."""
        with self._erasing(self.views(clients=True, pages=True), compact=False) as copies:
            for copy in copies:
                copy.note_erasure(before, after)

    def _holds(self, version: FeatureView, current: FeatureView) -> bool:
        """Whether a version of a view is of our store. An old one may name it by a former path."""
        root, now = (StoredView.root(view, self._feast.config) for view in (version, current))
        root = root if root == now or CommitLog(root).numbers() else now
        return os.path.realpath(root.path) == os.path.realpath(self._root.path)

    @contextmanager
    def _erasing(self, views: list[str], compact: bool = True) -> Iterator[list[OnlineCopy]]:
        repo = self._feast.config.repo_path
        failure = f"The online store of {repo} was not erased from. Run this again."
        with one_at_a_time(self._root), _explained(failure):
            copies = [each for each in self._copies if each.table.view.name in views]
            yield [copy for copy in copies if copy.is_kept()]
            if copies and compact:
                copies[0].table.compact()

    def _precompute_again(self, copy: OnlineCopy, ids: pa.Array) -> None:
        """Feast fails a request for an entity without a precomputed row. So one that a service's
        other views still know gets its row again, with nulls for our features."""
        feast, view = self._feast, copy.table.view
        for service in copy.services() if copy.current else []:
            entities, known = [entity_key(view, each) for each in ids.to_pylist()], set[int]()
            for projection in service.feature_view_projections:
                other = feast.registry.get_any_feature_view(projection.name, feast.project)
                if isinstance(other, FeatureView) and other.join_keys == view.join_keys:
                    names = [field.name for field in other.features]
                    rows = self._online.online_read(feast.config, other, entities, names)
                    known |= {at for at, (_, row) in enumerate(rows) if _has_values(row)}
            if known:
                feast.precompute_feature_service(
                    service.name, entity_keys=[entities[at] for at in known]
                )


def _has_values(row: dict | None) -> bool:
    return any(value.WhichOneof("val") for value in (row or {}).values())


@contextmanager
def _explained(failure: str) -> Iterator[None]:
    """Each of Feast's registries and online stores has errors of its own."""
    try:
        yield
    except Exception as error:
        raise StablevecError(f"{failure} {type(error).__name__}: {error}") from error
