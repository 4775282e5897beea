"""The online store of a Feast repo, as `forget` and `drop` erase from it and `audit` checks it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
from feast import FeatureStore, FeatureView
from feast.infra.online_stores.helpers import get_online_store_from_config
from feast.utils import make_tzaware

from stablevec.errors import InputError, StablevecError
from stablevec.feast.encoding import entity_key, typed_ids
from stablevec.feast.serving import OnlineCopy, one_at_a_time
from stablevec.feast.versions import online_copies
from stablevec.feast.views import POOLING, SPACE, StoredView
from stablevec.filesystem import Location
from stablevec.results import Snapshot
from stablevec.storage.commits import CommitLog
from stablevec.storage.history import Entry, History
from stablevec.storage.redaction import Redactor


class Target(NamedTuple):
    """What an erasure removes: clients and pages from all spaces, or one whole space."""

    clients: pa.StringArray
    pages: pa.StringArray
    space: str


class ServingRepo:
    """A Feast repo's views of the store at `root`, with every version that they have had."""

    def __init__(self, folder: Path, root: Location) -> None:
        if not (folder / "feature_store.yaml").is_file():
            raise InputError(f"`repo` {folder} is no Feast repo: it has no feature_store.yaml.")
        with _explained(f"Nothing was done, since the Feast repo {folder} cannot be opened."):
            self._feast = feast = FeatureStore(str(folder.absolute()))
            self._online = get_online_store_from_config(feast.config.online_store)
            self._root, self._copies = root, list[OnlineCopy]()
            for view in filter(StoredView.is_ours, feast.list_feature_views()):
                copies = online_copies(self._online, feast.config, feast.registry, view.name)
                self._copies += [
                    each for each in copies if self._is_of_store(each.table.view, view)
                ]

    def views(self, target: Target) -> list[str]:
        """The names of the views that may hold some of `target`."""
        return sorted({copy.table.view.name for copy in self._holding(target)})

    def erase(self, target: Target) -> None:
        with self._erasing():
            copies = [copy for copy in self._holding(target) if copy.is_kept()]
            for copy in copies:
                if copy.table.view.tags[SPACE] == target.space:
                    copy.empty()
                else:
                    copy.delete(copy.table.keys_of(_ids(target, copy)))
            for copy in copies:  # once every view has given them up
                self._precompute_again(copy, _ids(target, copy))
            if copies:
                copies[0].table.compact()

    def note_erasure(self, before: History, after: History) -> None:
        """Record that the erasure between these states of the store has reached this repo."""
        with self._erasing():
            for copy in self._copies:
                space = copy.table.view.tags[SPACE]
                copy.note_erasure(replace(before, space=space), replace(after, space=space))

    def has_materialized(self, history: History, snapshot: Entry[Snapshot]) -> bool:
        """Whether the view was materialized up to the snapshot's time, and after its commit."""
        run, commit = snapshot
        later = {each.id for each in history.commits[commit.number :]}
        for copy in (copy for copy in self._copies if copy.current):
            view = copy.table.view
            if (view.tags[SPACE], view.tags[POOLING]) == (run.space, run.pooling):
                end, mark = view.most_recent_end_time, copy.read_mark()
                # Feast's own engine leaves no mark.
                return bool(
                    end and make_tzaware(end) >= run.as_of and (not mark or mark.run in later)
                )
        return False

    def count_forgotten(self, store: History) -> dict[str, int | None]:
        """How many forgotten ids or names each view still has. None if its store cannot tell."""
        counts: dict[str, int | None] = {}
        redactor = Redactor.of(store)
        with _explained(f"The online store of {self._feast.config.repo_path} cannot be read."):
            for copy in filter(OnlineCopy.is_kept, self._copies):
                view = copy.table.view
                if (ids := copy.ids()) is None:
                    counts[view.name] = None
                else:
                    is_forgotten = redactor.clients.holds if view.tags[POOLING] else redactor.hides
                    count = int(is_forgotten(ids.unique()).sum())
                    counts[view.name] = max(count, counts.get(view.name) or 0)
        return counts

    def _holding(self, target: Target) -> list[OnlineCopy]:
        def holds(view: FeatureView) -> bool:
            return view.tags[SPACE] == target.space or len(_keys(target, view)) > 0

        return [copy for copy in self._copies if holds(copy.table.view)]

    def _is_of_store(self, version: FeatureView, current: FeatureView) -> bool:
        """Whether a version of a view is of our store. An old one may name it by a former path."""
        root, now = (StoredView.root(view, self._feast.config) for view in (version, current))
        root = root if root == now or CommitLog(root).numbers() else now
        return os.path.realpath(root.path) == os.path.realpath(self._root.path)

    @contextmanager
    def _erasing(self) -> Iterator[None]:
        repo = self._feast.config.repo_path
        failure = f"The online store of {repo} was not erased from. Run this again."
        with one_at_a_time(self._root), _explained(failure):
            yield

    def _precompute_again(self, copy: OnlineCopy, ids: pa.Array) -> None:
        """Feast fails a request for an entity without a precomputed row. So one that a service's
        other views still know gets its row again, with nulls for our features."""
        feast, view = self._feast, copy.table.view
        for service in copy.services() if copy.current and len(ids) else []:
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


def _keys(target: Target, view: FeatureView) -> pa.StringArray:
    return target.clients if view.tags[POOLING] else target.pages


def _ids(target: Target, copy: OnlineCopy) -> pa.Array:
    return typed_ids(_keys(target, copy.table.view), copy.table.view)[1]


def _has_values(row: dict | None) -> bool:
    return any(value.WhichOneof("val") for value in (row or {}).values())


@contextmanager
def _explained(failure: str) -> Iterator[None]:
    """Each of Feast's registries and online stores has errors of its own."""
    try:
        yield
    except Exception as error:
        raise StablevecError(f"{failure} {type(error).__name__}: {error}") from error
