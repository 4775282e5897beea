"""The compute engine behind `feast materialize`: Feast's local one, with our views in bulk."""

import logging
from collections.abc import Sequence
from copy import copy
from datetime import datetime
from typing import Any

from feast import Entity, FeatureView, OnDemandFeatureView
from feast.infra.common.materialization_job import (
    MaterializationJob,
    MaterializationJobStatus,
    MaterializationTask,
)
from feast.infra.compute_engines.local.compute import LocalComputeEngine, LocalComputeEngineConfig
from feast.infra.compute_engines.local.job import LocalMaterializationJob
from feast.infra.registry.base_registry import BaseRegistry
from feast.utils import make_tzaware

from stablevec import clock
from stablevec.errors import InputError
from stablevec.feast.online import open_table
from stablevec.feast.online.table import NO_KEYS, ListedTable
from stablevec.feast.others import warn_if_unreadable
from stablevec.feast.serving import OnlineCopy, one_at_a_time
from stablevec.feast.versions import neighbours, online_copies
from stablevec.feast.views import StoredView


class StablevecEngineConfig(LocalComputeEngineConfig):
    type: str = "stablevec.feast.engine.StablevecEngine"  # type: ignore[assignment]


class StablevecEngine(LocalComputeEngine):
    def materialize(
        self,
        registry: BaseRegistry,
        tasks: MaterializationTask | list[MaterializationTask],
        **options: Any,
    ) -> list[MaterializationJob]:
        jobs: list[MaterializationJob] = []
        for task in tasks if isinstance(tasks, list) else [tasks]:
            if StoredView.is_ours(task.feature_view):
                jobs.append(self._materialize_ours(registry, task))
            else:
                jobs += super().materialize(registry, task, **options)
        return jobs

    def update(
        self,
        project: str,
        views_to_delete: Sequence[FeatureView],
        views_to_keep: Sequence[FeatureView | OnDemandFeatureView],
        entities_to_delete: Sequence[Entity],
        entities_to_keep: Sequence[Entity],
    ) -> None:
        """Empty the views that `feast apply` removes, since `forget` will no longer find them.

        Feast leaves the rows of their older versions, and on Redis it may leave all.
        """
        warn_if_unreadable(self.repo_config, views_to_keep)
        for view in filter(StoredView.is_ours, views_to_delete):
            for number in range((view.current_version_number or 0) + 1):
                version = copy(view)
                version.current_version_number = number
                table = open_table(self.online_store, self.repo_config, version)
                if isinstance(table, ListedTable) and table.exists():
                    table.delete(table.keys_except(NO_KEYS))

    def _materialize_ours(
        self, registry: BaseRegistry, task: MaterializationTask
    ) -> MaterializationJob:
        """Bring every version of the view up to date, so that none is left to serve old rows."""
        store, config, name = self.online_store, self.repo_config, task.feature_view.name
        copies = online_copies(store, config, registry, name)
        current = copies[0]
        if twin := neighbours(store, config, registry, name).get(current.table.address):
            raise InputError(
                f"{name} and {twin} would overwrite each other in the online table "
                f"{current.table.address}. Give one of them another name, or a shorter one."
            )
        history = StoredView.history_of(current.table.view, config)
        with one_at_a_time(history.layout.root):
            if history.dropped:
                message = "%s is emptied: its space was dropped. Run `feast apply` to remove it."
                logging.getLogger(__name__).warning(message, name)
            elif not current.is_kept():  # on SQLite, `feast apply` makes none for a new version
                store.update(config, [], [current.table.view], [], [], partial=True)
            served = {each.table.address for each in copies if each.reachable}
            for each in filter(OnlineCopy.is_kept, copies):
                must_serve = each.current and not history.dropped
                if must_serve or (each.reachable and StoredView.can_serve(each.table.view, config)):
                    self._bring_up_to_date(each, task)
                elif each.reachable or each.table.address not in served:
                    each.retire()
        job_id = f"{name}-{task.start_time}-{task.end_time}"
        return LocalMaterializationJob(job_id, MaterializationJobStatus.SUCCEEDED)

    def _bring_up_to_date(self, online: OnlineCopy, task: MaterializationTask) -> None:
        written = None
        while True:  # a run that finished just before this one may record its end only now
            stored = StoredView.of(online.table.view, self.repo_config)
            moment = _end(online.registry, task)
            if written == stored.files_at(moment):
                return
            online.materialize(stored, moment)
            written = stored.files_at(moment)


def _end(registry: BaseRegistry, task: MaterializationTask) -> datetime:
    """The moment to serve: the latest end of this run and all earlier ones, but at most now."""
    earlier = registry.get_feature_view(task.feature_view.name, task.project).most_recent_end_time
    return min(max(make_tzaware(time) for time in (task.end_time, earlier) if time), clock.now())
