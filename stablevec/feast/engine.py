"""The compute engine behind `feast materialize`: Feast's local one, with our views in bulk."""

import logging
from collections.abc import Iterator
from datetime import datetime
from typing import Any

import pyarrow as pa
from feast import FeatureView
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
from stablevec.compute import parallel
from stablevec.feast import online
from stablevec.feast.encoding import EncodedRows, encode
from stablevec.feast.rows import OnlineRows, online_rows
from stablevec.feast.views import StoredView
from stablevec.progress import progress
from stablevec.results import Erasure, Run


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

    def _materialize_ours(
        self, registry: BaseRegistry, task: MaterializationTask
    ) -> MaterializationJob:
        view, written = task.feature_view, None
        with online.one_at_a_time(StoredView.of(view, self.repo_config).history.layout.root):
            self._clear_if_replaced(registry, view)
            while True:  # a run that finished just before this one may record its end only now
                stored, moment = StoredView.of(view, self.repo_config), _end(registry, task)
                if written == stored.files_at(moment):
                    break
                self._write(registry, view, stored, moment)
                written = stored.files_at(moment)
        job_id = f"{view.name}-{task.start_time}-{task.end_time}"
        return LocalMaterializationJob(job_id, MaterializationJobStatus.SUCCEEDED)

    def _clear_if_replaced(self, registry: BaseRegistry, view: FeatureView) -> None:
        """A store that was rebuilt, or restored from a backup, cannot name the rows to take back.

        So the registry keeps the last commit served, and the view starts empty if that is gone.
        """
        config, key = self.repo_config, f"stablevec.{view.name}"
        if not hasattr(registry, "set_project_metadata"):  # a remote registry
            return
        commits = [commit.id for _, commit in StoredView.of(view, config).history.entries(Run)]
        last = registry.get_project_metadata(config.project, key)
        if last and last not in commits:
            self.online_store.update(config, [view], [], [], [], partial=True)
            self.online_store.update(config, [], [view], [], [], partial=True)
        if last != commits[-1]:
            registry.set_project_metadata(config.project, key, commits[-1])

    def _write(
        self, registry: BaseRegistry, view: FeatureView, stored: StoredView, moment: datetime
    ) -> None:
        """Forgotten clients cannot be named either. After a `forget`, all other keys are swept."""
        store, config, key = self.online_store, self.repo_config, f"stablevec.{view.name}.forgot"
        erasures = [c for c in stored.history.commits if isinstance(c.change, Erasure)]
        last = next((c.id for c in reversed(erasures) if c.change.kind == "forget"), None)
        writer, blocks = online.bulk_writer(store, config), self._blocks(view, stored, moment)
        swept = hasattr(registry, "set_project_metadata") and registry.get_project_metadata(
            config.project, key
        )
        if not (writer and stored.pooling and last) or last == swept:
            return online.write(store, config, view, blocks)
        keys = [pa.array([], pa.binary())]

        def noted(block: EncodedRows) -> EncodedRows:
            keys.append(block.keys)
            return block

        writer.write(store, config, view, map(noted, blocks))
        writer.sweep(store, config, view, pa.concat_arrays(keys))
        if hasattr(registry, "set_project_metadata"):
            registry.set_project_metadata(config.project, key, last)
        return None

    def _blocks(
        self, view: FeatureView, stored: StoredView, moment: datetime
    ) -> Iterator[EncodedRows]:
        details = [field.name for field in view.features if field.name != "embedding"]
        total, unfit = sum(file.live for file in stored.files_at(moment)), 0

        def prepare(block: OnlineRows) -> tuple[EncodedRows, int]:
            live = 0 if block.embeddings is None else len(block.keys)
            return encode(block, view, self.repo_config), live

        blocks = online_rows(stored, moment, details, view.ttl)
        with progress(f"Writing {view.name}", total) as advance:
            for encoded, live in parallel.stream(prepare, blocks, workers=1):
                if len(encoded.keys):
                    yield encoded
                unfit += live and live - len(encoded.keys)
                advance(live)
        if unfit:
            kind = view.entity_columns[0].dtype
            message = "%s: %d of %d keys are not written as %s values, so they cannot be served."
            logging.getLogger(__name__).warning(message, view.name, unfit, total, kind)


def _end(registry: BaseRegistry, task: MaterializationTask) -> datetime:
    """The moment to serve: the latest end of this run and all earlier ones, but at most now."""
    earlier = registry.get_feature_view(task.feature_view.name, task.project).most_recent_end_time
    return min(max(make_tzaware(time) for time in (task.end_time, earlier) if time), clock.now())
