"""The compute engine behind `feast materialize`: Feast's local one, with our views in bulk."""

import logging
from collections.abc import Iterator
from datetime import datetime
from typing import Any

import pyarrow as pa
from feast import FeatureView
from feast.infra.common.materialization_job import MaterializationJobStatus, MaterializationTask
from feast.infra.compute_engines.local.compute import LocalComputeEngine, LocalComputeEngineConfig
from feast.infra.compute_engines.local.job import LocalMaterializationJob
from feast.infra.registry.base_registry import BaseRegistry
from feast.utils import make_tzaware

from stablevec import clock
from stablevec.compute import parallel
from stablevec.feast import online
from stablevec.feast.encoding import Encoded, encode
from stablevec.feast.state import Block, files_in_effect, online_state
from stablevec.feast.views import Served
from stablevec.progress import progress
from stablevec.results import Erasure, Run


class StablevecEngineConfig(LocalComputeEngineConfig):
    type: str = "stablevec.feast.engine.StablevecEngine"  # type: ignore[assignment]


class StablevecEngine(LocalComputeEngine):
    def _materialize_one(
        self, registry: BaseRegistry, task: MaterializationTask, **kwargs: Any
    ) -> LocalMaterializationJob:
        view = task.feature_view
        if not Served.is_ours(view):
            return super()._materialize_one(registry, task, **kwargs)

        def target() -> tuple[Served, datetime]:
            """The start is ignored, and the end never lies before an earlier run's, or ahead."""
            earlier = registry.get_feature_view(view.name, task.project).most_recent_end_time
            end = max(make_tzaware(time) for time in (task.end_time, earlier) if time)
            return Served.by(view, self.repo_config), min(end, clock.now())

        history = Served.by(view, self.repo_config).history
        with online.one_at_a_time(history.layout.root):
            self._clear_if_replaced(registry, view)
            written = None
            # A run that finished just before this one may record its later end only now.
            while written != files_in_effect(*(state := target())):
                self._write(registry, view, *state)
                written = files_in_effect(*state)
        job_id = f"{view.name}-{task.start_time}-{task.end_time}"
        return LocalMaterializationJob(job_id, MaterializationJobStatus.SUCCEEDED)

    def _clear_if_replaced(self, registry: Any, view: FeatureView) -> None:
        """A store that was rebuilt, or restored from a backup, cannot name the rows to take back.

        So the registry keeps the last commit served, and the view starts empty if that is gone.
        """
        config, key = self.repo_config, f"stablevec.{view.name}"
        if not hasattr(registry, "set_project_metadata"):  # a remote registry
            return
        commits = [commit.id for _, commit in Served.by(view, config).history.entries(Run)]
        last = registry.get_project_metadata(config.project, key)
        if last and last not in commits:
            self.online_store.update(config, [view], [], [], [], partial=True)
            self.online_store.update(config, [], [view], [], [], partial=True)
        if last != commits[-1]:
            registry.set_project_metadata(config.project, key, commits[-1])

    def _write(self, registry: Any, view: FeatureView, served: Served, moment: datetime) -> None:
        """Forgotten clients cannot be named either. After a `forget`, all other keys are swept."""
        store, config, key = self.online_store, self.repo_config, f"stablevec.{view.name}.forgot"
        erasures = [c for c in served.history.commits if isinstance(c.change, Erasure)]
        last = next((c.id for c in reversed(erasures) if c.change.kind == "forget"), None)
        marked = hasattr(registry, "set_project_metadata")
        writer, blocks = online.bulk_writer(store, config), self._blocks(view, served, moment)
        swept = marked and registry.get_project_metadata(config.project, key)
        if not (writer and served.pooling and last) or last == swept:
            return online.write(store, config, view, blocks)
        keys = [pa.array([], pa.binary())]

        def noted(block: Encoded) -> Encoded:
            keys.append(block.keys)
            return block

        writer.write(store, config, view, map(noted, blocks))
        writer.sweep(store, config, view, pa.concat_arrays(keys))
        if marked:
            registry.set_project_metadata(config.project, key, last)
        return None

    def _blocks(self, view: FeatureView, served: Served, moment: datetime) -> Iterator[Encoded]:
        details = [field.name for field in view.features if field.name != "embedding"]
        total, unfit = sum(file.live for file in files_in_effect(served, moment)), 0

        def prepare(block: Block) -> tuple[Encoded, int]:
            live = 0 if block.embeddings is None else len(block.keys)
            return encode(block, view, self.repo_config), live

        blocks = online_state(served, moment, details, view.ttl)
        with progress(f"Writing {view.name}", total) as advance:
            for encoded, live in parallel.stream(prepare, blocks, threads=1):
                if len(encoded.keys):
                    yield encoded
                unfit += live and live - len(encoded.keys)
                advance(live)
        if unfit:
            kind = view.entity_columns[0].dtype
            message = "%s: %d of %d keys are not written as %s values, so they cannot be served."
            logging.getLogger(__name__).warning(message, view.name, unfit, total, kind)
