"""Which events `evaluate downstream` holds, and whose it uses."""

import numpy as np
import pyarrow as pa
import pytest
from logs import day, with_amounts

from stablevec.events import machine
from stablevec.events.shards import Shard
from stablevec.runs import resources


@pytest.fixture
def labels(events):
    ids = events["client_id"].unique()
    return pa.table({"client_id": ids, "odd": np.arange(len(ids)) % 2 == 1})


def test_a_log_past_the_memory_limit_is_scored_the_same_in_shards(
    grown, events, labels, monkeypatch
):
    labels = labels.sort_by("client_id")[:30]  # which leaves the last shards without a label

    def scores():
        methods = ["random", "svd+rfm", "profile", "time-weighted"]
        dates = {"frozen_at": day(40), "as_of": day(60), "window": "30d"}
        return grown.evaluate_downstream(with_amounts(events), labels, methods=methods, **dates)

    whole, held, sort = scores(), [], Shard.of
    monkeypatch.setattr(resources, "usual_memory", lambda: 100_000)
    monkeypatch.setattr(machine, "LEAST_SHARD", len(events) // 10)
    monkeypatch.setattr(Shard, "of", lambda *a, **k: held.append(sort(*a, **k)) or held[-1])
    assert scores().to_pylist() == [pytest.approx(row) for row in whole.to_pylist()]
    assert 0 < max(map(len, held)) < len(events) / 4


def test_a_forgotten_client_is_not_scored(store, space, events, labels):
    store.forget(["c1"])
    scores = space.evaluate_downstream(events, labels, as_of=day(40), methods=["rfm", "profile"])
    assert scores["clients"].to_pylist() == [len(labels) - 1] * 2
