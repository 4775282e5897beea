"""The paper's comparison of mirrors, on anchors that each is not shown."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
from sklearn.cluster import KMeans
from threadpoolctl import threadpool_limits

from stablevec.compute.arrays import positions
from stablevec.compute.neighbours import nearest
from stablevec.keywords import MirrorOptions
from stablevec.options import LINEAR_MIRRORS
from stablevec.placement.anchors import mirror_task
from stablevec.placement.mirror import MIRRORS, mirror_pages
from stablevec.runs.page_tables import frozen_space
from stablevec.runs.refresh import Refresh
from stablevec.runs.resources import machine_for
from stablevec.storage.history import History
from stablevec.tables import Source

CLUSTERS = (2, 5, 10, 15, 30)
NEIGHBOURS = 10


def compare_mirrors(
    history: History, source: Source | None, mirrors: Sequence[str], options: MirrorOptions
) -> pa.Table:
    """A row a mirror. `kmeans_K` is the share of anchors that land in their own cluster of K, and
    `neighbours` the share of their 10 nearest pages that they keep."""
    mirrors = mirrors or [*MIRRORS]
    neural = any(mirror not in LINEAR_MIRRORS for mirror in mirrors)  # which take `loss`
    refresh = Refresh(history, None, {**options, "mirror": "gru" if neural else "ridge"})
    with machine_for(source, options) as machine:
        (evidence,) = refresh.read(source, machine)
        model = evidence.model(history, refresh.admission, history.trained.training)
    frozen, placing = frozen_space(history), refresh.placing
    placings = [placing.updated({"mirror": mirror}) for mirror in mirrors]
    task, space = mirror_task(model, frozen, np.empty(0, np.int64), placing), frozen.embeddings
    own = positions(model.census.pages.take(task.anchors), frozen.pages)
    with threadpool_limits(1):
        results = [mirror_pages(replace(task, placing=each)) for each in placings]
        own = own[: len(results[0].held_out)]
        counts = [count for count in CLUSTERS if count < len(space)]
        clusterings = [KMeans(count, n_init=3, random_state=0).fit(space) for count in counts]
        before, _ = nearest(space[own], space, NEIGHBOURS, own)
        rows = []
        for mirror, result in zip(mirrors, results, strict=True):
            after, _ = nearest(result.held_out, space, NEIGHBOURS, own)
            row = result.score.model_dump(include={"mse", "relative_error", "cosine"})
            for means in clusterings:
                same = means.predict(result.held_out) == means.labels_[own]
                row[f"kmeans_{means.n_clusters}"] = same.mean()
            row["neighbours"] = (before[:, :, None] == after[:, None, :]).any(2).mean()
            row["confidence_rank"] = result.score.confidence_rank
            rows.append({"mirror": mirror, **row, "held_out": len(own)})
    return pa.Table.from_pylist(rows)
