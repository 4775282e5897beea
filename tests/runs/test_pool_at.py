"""Each label gets what a snapshot at its own instant would hold."""

import logging
import shutil
from datetime import date, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from logs import SMALL, app_log, day, read, section, table, visits, with_amounts

from stablevec import InputError, Store
from stablevec.events import machine
from stablevec.pooling import instants
from stablevec.pooling.methods import METHODS, clients_at

# Beside the 40 regular clients, 300 who come so seldom that they lapse and return.
LOG = with_amounts(app_log(visits([*section("loans"), "unknown"], 0, 90, 400, 20, clients=300)))
WHOLE = read(LOG)


def labels(rows):
    return table(rows, ("client_id", "event_timestamp"))


def since(first):
    return LOG.filter(pc.field("timestamp") >= day(first))


def drawn(seed, first, last, count=40):
    """Labels at random instants and at the instants of events, in no order and with repeats."""
    rng = np.random.default_rng(seed)
    rows = [(f"c{rng.integers(80)}", day(rng.uniform(first, last))) for _ in range(count)]
    inside = since(first).filter(pc.field("timestamp") < day(last))
    own = inside.take(rng.integers(len(inside), size=count)).to_pylist()
    rows += [(row["client_id"], row["timestamp"]) for row in own]
    return labels([*rows, rows[0], ("stranger", day(first)), ("c1", day(first))])


def assert_as_snapshots(space, found, pooling=None):
    pooler = space.pooler(pooling)
    for row in found.to_pylist():
        own = WHOLE.of_clients(np.asarray(pc.equal(WHOLE.clients, row["client_id"])))
        method = space.pooler(pooling, pooler._version_at(row["event_timestamp"])).method
        own = own.in_sessions("30m") if "session" in method.extras else own
        expected = clients_at(row["event_timestamp"], own, method).embeddings()
        assert (row["embedding"] is None) == (not len(expected)), row
        if len(expected):
            np.testing.assert_allclose(row["embedding"], expected[0], atol=1e-4, rtol=0)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Profiles every five days from day 25 to 55, and a second version from day 62."""
    store = Store(tmp_path_factory.mktemp("pool_at") / "store")
    space = store.train("app", LOG, until=day(25), **SMALL)
    space.pool(LOG, every="5d", as_of=day(55), window="20d")
    for method in sorted({*METHODS} - {"profile"}):
        centres = {"centres": 3} if method == "vlad" else {}
        space.pool(LOG, as_of=day(30), name=f"a-{method}", method=method, window="10d", **centres)
    assert space.refresh(LOG, until=day(62)).version == 2
    return store.path


@pytest.fixture
def app(home, store):
    shutil.copytree(home, store.path)
    return store.space("app")


@pytest.mark.parametrize("method", METHODS)
def test_each_row_is_a_snapshot_at_its_instant(app, method):
    pooling, asked = None if method == "profile" else f"a-{method}", drawn(0, 25, 89)
    found = app.pool_at(LOG, asked, pooling)
    assert found.drop_columns("embedding").to_pylist() == asked.to_pylist()
    assert 0 < found["embedding"].null_count < len(found) / 2
    assert_as_snapshots(app, found, pooling)


def test_profiles_need_only_the_events_since_a_snapshot(app):
    assert_as_snapshots(app, app.pool_at(since(45), drawn(1, 45, 61)))


def test_a_label_at_a_snapshot_s_time_gets_the_stored_vector(app):
    stored = app.clients(day(40))
    found = app.pool_at(
        since(80), labels([(id, day(40)) for id in stored["client_id"].to_pylist()])
    )
    vectors = (np.stack(each["embedding"].to_numpy()) for each in (found, stored))
    np.testing.assert_allclose(*vectors, atol=1e-6)


def test_shards_blocks_and_a_client_s_many_labels_change_nothing(app, monkeypatch):
    many = labels([("c3", day(55 + number / 50)) for number in range(300)])
    asked = pa.concat_tables([many, drawn(2, 25, 89, 200)])
    expected = app.pool_at(LOG, asked)
    assert_as_snapshots(app, expected.take([0, 15, 16, 17, 255, 256, 271, 299]))
    monkeypatch.setattr(machine, "LEAST_SHARD", 2000)
    monkeypatch.setattr(instants, "MOST_COPIES", 50 * instants.MOST_COPIES // instants.MOST_ASKS)
    monkeypatch.setattr(instants, "MOST_ASKS", 50)
    found = app.pool_at(LOG, asked, memory_limit="1MB")
    assert found["embedding"].is_null() == expected["embedding"].is_null()
    np.testing.assert_allclose(
        *(pc.list_flatten(t["embedding"]) for t in (found, expected)), atol=1e-5
    )


def test_pruned_and_reverted_snapshots_are_passed_over(app, store):
    app.pool(LOG, as_of=day(65))
    app.revert(snapshot=day(55), pooling="profile")
    store.prune(keep=2)
    assert_as_snapshots(app, app.pool_at(LOG, drawn(3, 25, 89, 20)))


def test_a_forgotten_client_gets_nothing(app, store):
    store.forget(["c1"])
    found = app.pool_at(LOG, labels([("c1", day(42)), ("c2", day(42))]))
    assert found["embedding"].is_null().to_pylist() == [True, False]


def test_missing_days_are_refused(app):
    with pytest.raises(InputError, match="should reach back to 2024-02-15"):
        app.pool_at(since(48), drawn(4, 45, 54))
    assert len(app.pool_at(since(48), drawn(4, 45, 54), allow_partial=True))


def test_no_label_sees_a_fit_on_its_future(app, caplog):
    with caplog.at_level(logging.WARNING):
        found = app.pool_at(LOG, labels([("c1", day(24)), ("c1", day(26)), (None, day(26))]))
    assert found["embedding"].is_null().to_pylist() == [True, False, True]
    assert "1 of 3 labels lie before 2024-01-26" in caplog.text
    with pytest.raises(InputError, match="until='2024-01-25'"):
        app.pool_at(LOG, labels([("c1", day(24))]))


def test_a_bare_date_is_the_start_of_its_day(app):
    found = app.pool_at(LOG, labels([("c1", date(2024, 2, 12))]))
    assert found == app.pool_at(LOG, labels([("c1", day(42))]))


@pytest.mark.parametrize(
    "asked, message",
    [
        (labels([("nobody", day(42))]), "No label's client"),
        (labels([("c1", day(42) + timedelta(days=9000))]), "in the future"),
        (labels([("c1", day(42))]).append_column("embedding", [[1]]), "already"),
        (
            table([("c1", day(42), 1)], ("client_id", "timestamp", "y")).append_column("y", [[2]]),
            "2 columns",
        ),
        (pa.table({"client_id": ["c1"]}), 'no column "event_timestamp"'),
    ],
)
def test_bad_labels_are_refused(app, asked, message):
    with pytest.raises(InputError, match=message):
        app.pool_at(LOG, asked)


def test_the_command_reads_labels_as_people_save_them(app, store, cli, tmp_path):
    pq.write_table(LOG, tmp_path / "log.parquet")
    (tmp_path / "labels.csv").write_text(
        "Churn labels\n\nClient ID;Event Timestamp;left;branch\n"
        "c2;13.02.2024 09:30;1;007\n;;;\nc1;2024-02-12;0;012\n"
    )
    command = ["pool-at", "app", tmp_path / "log.parquet", "--labels", tmp_path / "labels.csv"]
    command += ["--out", tmp_path / "set.parquet", "--store", store.path]
    assert cli(*command).code == 0
    found = pq.read_table(tmp_path / "set.parquet")
    clean = labels([("c2", day(43) + timedelta(hours=9.5)), ("c1", day(42))])
    clean = clean.append_column("left", [[1, 0]]).append_column("branch", [["007", "012"]])
    assert found.to_pylist() == app.pool_at(LOG, clean).to_pylist()
    assert cli(*command).code == 2


def test_a_day_s_last_instant_is_no_bare_date(app):
    found = app.pool_at(LOG, labels([("c1", "2024-02-12 23:59:59.999999"), ("c1", "2024-02-12")]))
    assert found["event_timestamp"].to_pylist() == [day(43) - timedelta(microseconds=1), day(42)]


def test_input_without_events_since_the_snapshot_is_taken_only_when_asked(app):
    old, asked = LOG.filter(pc.field("timestamp") < day(55)), labels([("c1", day(55.001))])
    with pytest.raises(InputError, match=r"need the events from 2024-02-25 .* none of them"):
        app.pool_at(old, asked)
    for events in (old, LOG[:0]):
        assert_as_snapshots(app, app.pool_at(events, asked, allow_partial=True))


@pytest.mark.parametrize("form", ["frame", "indexed", "csv", "json", "parquet"])
def test_the_other_columns_keep_their_values(app, tmp_path, form):
    others = {"id": [1, 2, 3], "p": [1e-7, None, 0.5], "left": [True, False, True]}
    others |= {"time": ["007", None, "NA"]}
    others |= {} if form in ("csv", "json") else {"basket": [[1], [], [2, 3]]}
    asked = labels([(f"c{number}", day(42)) for number in range(3)])
    frame = asked.to_pandas().assign(**others).set_axis([7, 3, 5])
    if form == "json":
        frame.to_json(source := tmp_path / "labels.jsonl", orient="records", lines=True)
    elif form in ("csv", "parquet"):
        getattr(frame, f"to_{form}")(source := tmp_path / f"labels.{form}")
    else:
        source = frame.set_index("client_id", drop=False) if form == "indexed" else frame
    found = app.pool_at(LOG, source).drop_columns("embedding")
    assert found.to_pydict() == asked.to_pydict() | others
