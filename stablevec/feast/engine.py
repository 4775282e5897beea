"""The compute engine behind `feast materialize`: Feast's local one, with our views in bulk."""

import fcntl
import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

from feast import FeatureView
from feast.infra.common.materialization_job import MaterializationJobStatus, MaterializationTask
from feast.infra.compute_engines.local.compute import LocalComputeEngine, LocalComputeEngineConfig
from feast.infra.compute_engines.local.job import LocalMaterializationJob
from feast.infra.registry.base_registry import BaseRegistry
from feast.protos.feast.types.Value_pb2 import Value
from feast.utils import make_tzaware

from stablevec import clock
from stablevec.compute import parallel
from stablevec.feast import sqlite
from stablevec.feast.encoding import Encoded, encode, entity_key, listed
from stablevec.feast.state import Block, files_in_effect, online_state
from stablevec.feast.views import Served
from stablevec.lineage import Run
from stablevec.progress import progress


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
        with _one_at_a_time(history.layout.root):
            self._clear_if_replaced(registry, view)
            written = None
            # A run that finished just before this one may record its later end only now.
            while written != files_in_effect(*(state := target())):
                self._write(view, self._blocks(view, *state))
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

    def _write(self, view: FeatureView, blocks: Iterable[Encoded]) -> None:
        store, config = self.online_store, self.repo_config
        # By exact class: a subclass may keep its rows in another way.
        kind = f"{type(store).__module__}.{type(store).__name__}"
        if kind == "feast.infra.online_stores.redis.RedisOnlineStore":
            from stablevec.feast import redis

            redis.write(store, config, view, blocks)  # type: ignore[arg-type]
        elif kind == "feast.infra.online_stores.sqlite.SqliteOnlineStore" and not (
            config.online_store.vector_enabled or config.online_store.enable_openai_compatible_store
        ):
            sqlite.write(config, view, blocks)
        else:
            for block in blocks:
                store.online_write_batch(config, view, _messages(view, block), None)


def _messages(view: FeatureView, block: Encoded) -> list[Any]:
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


@contextmanager
def _one_at_a_time(store: Path) -> Iterator[None]:
    """Runs on one machine take turns, or an earlier state could overwrite a later one."""
    descriptor = os.open(store, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
