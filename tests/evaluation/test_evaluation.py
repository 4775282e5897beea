import csv
import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from logs import (
    contents,
    day,
    opaque,
    read,
    sections_log,
    shuffled,
    table,
    visits,
    with_new_names,
)

from stablevec import InputError, Store, clock
from stablevec.demo import bank
from stablevec.evaluation.baselines import rfm
from stablevec.evaluation.labels import read_targets
from stablevec.evaluation.thresholds import calibrate
from stablevec.events.shards import Shard
from stablevec.options import Reading
from stablevec.placement.decisions import Frozen


@pytest.fixture(scope="module")
def sections(tmp_path_factory):
    return Store(tmp_path_factory.mktemp("store")).train("app", sections_log(12), dim=16)


def later(**options):
    return sections_log(12, first=31, last=61, seed=1, **options)


def test_drift_is_quiet_on_another_sample(sections):
    for events in (later(), sections_log(12, seed=2)):  # after the version, and beside it
        found = sections.drift(events)
        assert (found.verdict, len(found.changed), found.tested) == ("fine", 0, 120)


def test_drift_finds_the_pages_that_moved_though_old_events_come_too(sections):
    found = sections.drift(pa.concat_tables([sections_log(12), later(moved=["0:1", "5:5"])]))
    assert (found.verdict, sorted(found.changed["page"].to_pylist())) == ("fine", ["0:1", "5:5"])


def test_drift_and_the_mirrors_are_the_same_in_little_memory(sections, monkeypatch):
    def judged():
        return sections.drift(events), sections.evaluate_mirror(events, mirrors=["svd"])

    events, counts = later(moved=["0:1"]), []
    whole, sort = judged(), Shard.in_sessions
    monkeypatch.setattr("stablevec.runs.resources.usual_memory", lambda: 100_000)
    monkeypatch.setattr("stablevec.events.machine.LEAST_SHARD", len(events) // 2)
    monkeypatch.setattr(Shard, "in_sessions", lambda s, gap: counts.append(len(s)) or sort(s, gap))
    assert judged() == whole
    assert max(counts) < len(events)


def test_drift_just_after_a_refresh_looks_back_to_the_version_before(grown, events):
    assert grown.drift(events).window.since == day(60)


def test_drift_tells_a_refresh_from_a_retrain(sections, cli):
    grown = pa.concat_tables([later(), visits(["0:0", "new"], 31, 61, 100, clients=99)])
    found = sections.drift(grown)
    assert (found.verdict, found.coverage_then, found.coverage_now < 0.99) == ("refresh", 1, True)
    pq.write_table(shuffled(later()), "shuffled.parquet")
    arguments = "drift", "app", "shuffled.parquet", "--store", sections._commits.layout.root
    assert cli(*arguments).out.startswith("Verdict: train a new space")
    assert len(json.loads(cli(*arguments, "--format", "json").out)[0]["changed"]) > 100


def test_drift_calls_for_a_new_space_when_only_a_trace_of_its_pages_is_left(sections):
    events = later()
    names = opaque(events["page"].to_pylist())
    found = sections.drift(pa.concat_tables([with_new_names(events, names, 0), events[::200]]))
    assert (found.verdict, found.few_known) == ("train a new space", True)
    assert "renamed" in str(found)


def test_no_thresholds_are_recommended_that_match_less_than_the_defaults(store):
    rng = np.random.default_rng(0)
    names = [f"{family * 14}{number}" for family in "abcd" for number in range(10)]
    points = rng.normal(size=(4, 200)).repeat(10, 0) + 0.4 * rng.normal(size=(40, 200))
    points[0] = rng.normal(size=200)  # the one false match
    pq.write_table(
        pa.table({"page": names, "embedding": [*points]}), file := store.path.with_name("v.parquet")
    )
    rows = store.import_vectors("a", file).evaluate_matcher()
    (best,) = rows.filter(rows["recommended"]).to_pylist()
    assert best["matched"] >= 30


def test_the_mirror_table_tells_a_good_log_from_a_bad_one(sections):
    good, bad = (
        sections.evaluate_mirror(e, mirrors=["ridge", "svd"]) for e in (later(), shuffled(later()))
    )
    assert good["mirror"].to_pylist() == ["ridge", "svd"]
    for column in ("cosine", "kmeans_10", "kmeans_15", "neighbours"):
        assert pc.min(good[column]).as_py() > 0.7 > 0.5 > bad[column][1].as_py()
    assert pc.max(good["relative_error"]).as_py() < 0.3 < 0.9 < bad["relative_error"][1].as_py()


def test_evaluate_mirror_prints_both_tables_and_writes_nothing(space, store, events, cli):
    pq.write_table(events, "events.parquet")
    files = contents(store.path)
    out = cli("evaluate", "mirror", "app", "events.parquet", "--mirror", "svd").out
    assert "kmeans_15" in out
    assert "Recommended: --max-distance" in out
    assert contents(store.path) == files


def test_calibration_counts_false_and_missed_matches():
    axes = np.eye(4, dtype=np.float32)
    pages = {f"family-one-{c * 3}-of-pages": axes[0] for c in "abcd"}  # 0.13 apart
    pages |= {f"the-other-long-family-{c * 7}": axes[1] for c in "abc"}  # 0.24 apart
    pages["the-other-long-family-ddddddd"] = axes[2]
    vectors = np.array([*pages.values()])
    own, exact = np.arange(len(pages)), np.zeros(len(pages))
    rows = calibrate(Frozen(pa.array(pages), vectors, vectors, {}, own, exact)).to_pylist()
    counts = {
        r["max_distance"]: (r["matched"], r["false"], r["missed"])
        for r in rows
        if r["min_similarity"] == 0.75
    }
    assert (counts[0.1], counts[0.15], counts[0.3]) == ((0, 0, 7), (4, 0, 3), (5, 1, 3))
    assert [row["max_distance"] for row in rows if row["recommended"]] == [0.15]


@pytest.fixture(scope="module")
def banking(tmp_path_factory):
    events, labels = bank.generate(day(540), clients=1000)
    space = Store(tmp_path_factory.mktemp("bank")).train("app", events, until=day(270), dim=16)
    space.refresh(events, until=day(540))
    return space, events, labels


def test_the_downstream_table_has_each_task_and_method(banking):
    space, events, labels = banking
    labels = labels.append_column("income", pc.multiply(labels["employed"].cast(pa.int8()), 0.5))
    chosen = ["employed", "expertise", "income:regression"]
    rows = space.evaluate_downstream(events, labels, as_of=day(270), label=chosen).to_pylist()
    assert [row["dim"] for row in rows] == [16, 5, 69, 145, 16, 16, 48, 80, 160] * 3
    for (random, totals, *pooled), metric, chance in zip(
        np.reshape(rows, (3, 9)), ["auc", "macro f1", "r2"], [0.5, 0.25, 0], strict=True
    ):
        assert (random["metric"], random["score"]) == (metric, pytest.approx(chance, abs=0.06))
        assert min(row["score"] for row in pooled) > max(chance + 0.05, totals["score"])
        assert all(0 < row["spread"] < 0.1 for row in pooled)


def test_the_baselines_are_recency_frequency_and_money():
    rows = [("a", "x", day(1), -5.0), ("a", "y", day(1.5), None), ("a", "x", day(7), 2.0)]
    events = read(table(rows, ("client_id", "page", "timestamp", "amount")))
    expected = np.log1p([3, 9, 3, 2, 2, 3]) * [1, 1, 1, 1, 1, -1]
    np.testing.assert_allclose(rfm(events, clock.micros(day(10))), [expected])


def test_a_client_is_never_on_both_sides_of_a_fold(banking):
    space, events, labels = banking
    coin = pa.array(np.random.default_rng(0).random(len(labels)) < 0.5)
    repeated = pa.concat_tables([pa.table({"client_id": labels["client_id"], "coin": coin})] * 4)
    options = {"as_of": day(270), "methods": ["mean"], "estimator": "boosting"}
    assert space.evaluate_downstream(events, repeated, **options)["score"][0].as_py() < 0.6


@pytest.mark.parametrize(("method", "stale"), [((), 0.91), (("--method", "mean"), 0.8)])
def test_a_frozen_model_survives_a_refresh_but_not_a_retrain(banking, cli, method, stale):
    space, events, labels = banking
    pq.write_table(events, "events.parquet")
    labels.to_pandas().to_csv("labels.csv", sep=";", index=False)
    command = "evaluate downstream app events.parquet --labels labels.csv --label Employed"
    dates = "--frozen-at", day(270), "--as-of", day(540), "--window", "120d", *method
    out = cli(
        *command.split(), *dates, "--store", space._commits.layout.root, "--format", "csv"
    ).out
    rows = {row["space"]: row for row in csv.DictReader(io.StringIO(out))}
    auc = {name: float(row["score"]) for name, row in rows.items()}
    assert auc["refreshed"] > max(auc["stale"], auc["retrained"], auc["then"] - 0.1)
    assert float(rows["stale"]["coverage"]) < stale < 0.99 < float(rows["refreshed"]["coverage"])


def test_a_frozen_model_is_fitted_on_its_own_times_labels(banking):
    space, events, labels = banking
    flipped = labels.set_column(1, "employed", pc.invert(labels["employed"]))
    dates = {"frozen_at": day(270), "as_of": day(540), "label": ["employed"]}
    scores = space.evaluate_downstream(events, flipped, frozen_labels=labels, **dates)["score"]
    assert scores[0].as_py() > 0.7 > 0.3 > scores[2].as_py()


def test_labels_take_their_kind_from_their_values(tmp_path, banking):
    lines = [
        f"{n};{'Yes' if n % 2 else 'no '};{n % 3};{n},5;name{n};{n if n % 2 else 'NA'}"
        for n in range(60)
    ]
    (file := tmp_path / "labels.csv").write_text(
        "\n".join(["client_id;a;b;c;d;e", *lines, "Total;1;9;9;;"])
    )
    ids = pa.array(map(str, range(60)))
    found = [
        (task.name, task.kind, len(task.values)) for task in read_targets(file, Reading(), [], ids)
    ]
    expected = ["binary", "multiclass", "regression", "regression"]
    assert found == list(zip("abce", expected, [60, 60, 60, 30], strict=True))
    with pytest.raises(InputError, match="60 distinct values"):
        read_targets(file, Reading(), ["d"], ids)
    with pytest.raises(InputError, match="Check that the ids"):
        banking[0].evaluate_downstream(banking[1], file, as_of=day(270))


@pytest.mark.parametrize("marks", [",.", ".,", " ,", "'."])
@pytest.mark.parametrize("form", [",", ",.2f"])
def test_labels_may_have_thousands_separators_and_a_slip(marks, form):
    numbers, ids = [150 * n for n in range(60)], pa.array(map(str, range(61)))
    spelled = [format(n, form).translate(str.maketrans(",.", marks)) for n in numbers]
    labels = pa.table(
        {"client_id": ids, "income": [*spelled, "ask"], "member": ["yes", "no"] * 30 + ["yes."]}
    )
    income, member = read_targets(labels, Reading(), [], ids)
    assert (income.kind, income.values.tolist()) == ("regression", numbers)
    assert (member.kind, len(member.values)) == ("binary", 60)
