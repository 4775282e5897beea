import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest
from conftest import free_port, wait_until
from feast import Entity, FeatureStore, ValueType
from feast.feature_view import FeatureViewState
from feast.infra.online_stores.sqlite import SqliteOnlineStore, SqliteOnlineStoreConfig
from logs import day
from repos import (
    CLIENTS,
    FEAST,
    PAGES,
    PROFILES,
    STOCK,
    feast_server,
    offline,
    on_redis,
    online,
    open_repo,
    snapshot,
    versions,
)

from stablevec import StoreError, clock
from stablevec.feast import definitions, to_matrix
from stablevec.feast.online.sqlite import SqliteTable
from stablevec.storage.schemas import ROW_GROUP


@pytest.fixture(params=["sqlite", "redis"])
def settings(request):
    return on_redis(request.getfixturevalue("redis_port")) if request.param == "redis" else {}


def stored(feast):
    """Every byte that a repo keeps in its online store."""
    config = feast.config.online_store
    if config.type == "redis":
        client = feast._get_provider().online_store._get_client(config)
        keys = client.scan_iter(f"*{feast.project}", count=10_000)
        return {key.removesuffix(feast.project.encode()): client.hgetall(key) for key in keys}
    database = sqlite3.connect(feast.repo_path / config.path)
    query = "select * from stablevec_{} order by 1, 2".format
    return [
        database.execute(query(view)).fetchall()
        for view in sorted(view.name for view in feast.list_feature_views())
    ]


def comparable(folder, **options):
    """The definitions without the means' `as_of`, which Feast's engine fills in null rows too."""
    objects = definitions("store", repo=folder, **options)
    objects[CLIENTS].features[:] = [
        each for each in objects[CLIENTS].features if each.name != "as_of"
    ]
    return list(objects.values())


@pytest.fixture
def zone(monkeypatch):
    monkeypatch.setenv("TZ", "America/New_York")
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()


@pytest.mark.parametrize("key_type", [ValueType.STRING, ValueType.INT64, ValueType.INT32])
def test_stored_bytes_equal_stock_in_any_zone(tmp_path, space, events, settings, key_type, zone):
    space.refresh(events, until=day(60.000001))
    odd = ["é'{0}\r\n?", "x" * 300] if key_type == ValueType.STRING else []
    snapshot(space, 61, ["-5", "0", "1", "2"])
    snapshot(space, 62, ["1", "2"])
    snapshot(space, 63, [*map(str, range(2, 200)), *odd], page="unknown")
    snapshot(space, 70, ["999"])
    client = Entity(name="customer", join_keys=["customer_no"], value_type=key_type)
    objects = comparable(tmp_path, client=client)
    ours = open_repo(tmp_path, settings, objects)
    other = {"project": ours.project + "s"} if settings else {}
    stock = open_repo(tmp_path, settings | STOCK | other, objects, name="stock")
    for feast in (ours, stock):
        feast.materialize(day(0), day(65))
    assert stored(ours) == stored(stock)
    assert versions(online(ours, CLIENTS, ["2", "1"] if odd else [2, 1])) == [2, None]


def test_sqlite_fills_the_numbers_that_search_filters_read(tmp_path, space, events):
    space.pool(events, as_of=day(40.000001), method="profile")
    snapshot(space, 40, "abc")
    snapshot(space, 50, "bcd")
    found = []
    for name, engine in (("ours", {}), ("stock", STOCK)):
        store = {"type": "sqlite", "path": f"{name}/o.db", "enable_openai_compatible_store": True}
        feast = open_repo(tmp_path, {"online_store": store} | engine, comparable(tmp_path), name)
        feast.materialize(day(0), day(50))
        found.append(stored(feast))
    assert found[0] == found[1]


def test_old_and_backdated_pages_arrive_incrementally(tmp_path, space, events, settings):
    feast, pages = open_repo(tmp_path, settings), ["cards:home", "cards:virtual", "funds:green"]
    feast.materialize_incremental(clock.now())  # reaches back only 52 weeks
    assert versions(online(feast, PAGES, pages)) == [1, None, None]
    space.refresh(events, until=day(60))
    feast.materialize_incremental(day(30_000))
    assert versions(online(feast, PAGES, pages)) == [1, 2, None]
    space.refresh(events, until=day(90))
    feast.materialize_incremental(clock.now())  # starts after it ends
    assert versions(online(feast, PAGES, pages)) == [1, 2, 3]


def test_online_takes_corrections_and_never_goes_back(tmp_path, space, settings):
    snapshot(space, 40, "ab")
    snapshot(space, 50, "ba")
    feast = open_repo(tmp_path, settings)
    feast.materialize(day(0), day(50))
    first = online(feast, CLIENTS, "ab")
    feast.materialize(day(0), day(45))
    assert online(feast, CLIENTS, "ab") == first != offline(feast, CLIENTS, "ab", day(45))
    snapshot(space, 50, "ca", page="funds:home", replace=True)
    feast.materialize(day(50), day(50))
    assert online(feast, CLIENTS, "ab") == offline(feast, CLIENTS, "ab", day(50)) != first


def test_a_run_that_ends_earlier_yields_to_one_that_finished_meanwhile(
    tmp_path, space, monkeypatch
):
    snapshot(space, 40, "ab")
    snapshot(space, 50, "bc")
    feast, rival, write = open_repo(tmp_path), FeatureStore(str(tmp_path)), SqliteTable.write

    def write_as_the_rival_records_its_end(table, blocks):
        rival.registry.apply_materialization(table.view, rival.project, day(0), day(50))
        write(table, blocks)

    monkeypatch.setattr(SqliteTable, "write", write_as_the_rival_records_its_end)
    feast.materialize(day(0), day(40), [CLIENTS])
    assert versions(online(feast, CLIENTS, "abc")) == [None, 1, 1]


def test_expired_rows_are_null_online_as_offline(tmp_path, space, settings):
    snapshot(space, 40, "a")
    objects = definitions("store", repo=tmp_path, ttl=timedelta(days=5))
    feast = open_repo(tmp_path, settings, list(objects.values()))
    for end, expected in ((day(45), 1), (day(45) + clock.TICK, None)):
        feast.materialize(day(0), end)
        assert versions(online(feast, CLIENTS, "a")) == [expected]
        assert versions(offline(feast, CLIENTS, "a", end)) == [expected]
        assert versions(online(feast, PAGES, ["cards:home"])) == [1]


def test_a_leaver_is_nulled_in_one_view_only(tmp_path, space, store, events, settings):
    snapshot(space, 40, "ab")
    snapshot(space, 50, "b")
    snapshot(store.train("app-2", events, until=day(30), dim=4), 40, "ab")
    feast = open_repo(tmp_path, settings)
    feast.materialize(day(0), day(50))
    rows = [{"client_id": client} for client in "abz"]
    for view, dim, expected in ((CLIENTS, 8, [1, 0, 1]), ("app_2_clients_mean", 4, [0, 0, 1])):
        result = feast.get_online_features(feast.get_feature_service(view), rows)
        matrix, missing = to_matrix(result)
        assert (matrix.shape, missing.tolist()) == ((3, dim), expected)


def test_an_integer_entity_serves_only_ids_that_are_integers(tmp_path, space, settings, caplog):
    snapshot(space, 40, ["007", "7", "x", str(2**63 - 1), str(2**63), "08"])
    client = Entity(name="customer", value_type=ValueType.INT64)
    objects = definitions("store", repo=tmp_path, client=client)
    feast, keys = open_repo(tmp_path, settings, list(objects.values())), [7, 8, 2**63 - 1]
    feast.materialize(day(0), day(40))
    assert online(feast, CLIENTS, keys) == offline(feast, CLIENTS, keys, day(40))
    assert [row[2] for row in online(feast, CLIENTS, keys)] == [2, None, 1]
    assert "4 of 6 keys" in caplog.text


class OtherSqliteOnlineStoreConfig(SqliteOnlineStoreConfig):
    type: str


class OtherSqliteOnlineStore(SqliteOnlineStore):
    rows = 0

    def online_write_batch(self, config, table, data, progress):
        type(self).rows += len(data)
        super().online_write_batch(config, table, data, progress)


def test_other_online_stores_get_the_same_rows(tmp_path, space):
    snapshot(space, 40, "ab")
    snapshot(space, 50, "bc")
    store = {"type": f"{__name__}.OtherSqliteOnlineStore", "path": "other/online.db"}
    bulk, other = open_repo(tmp_path), open_repo(tmp_path, {"online_store": store}, name="other")
    for feast in (bulk, other):
        feast.materialize(day(0), day(50))
    assert OtherSqliteOnlineStore.rows == 24 + 3
    assert stored(other) == stored(bulk)


def test_a_redis_cluster_and_key_expiry(tmp_path, space, store, start_redis):
    redis = pytest.importorskip("redis")
    port = start_redis("--cluster-enabled", "yes", "--cluster-port", str(free_port()))
    node = redis.Redis("127.0.0.1", port)
    node.execute_command("CLUSTER ADDSLOTSRANGE 0 16383")
    wait_until(lambda: node.cluster("info")["cluster_state"] == "ok")
    snapshot(space, 40, "ab")
    feast = open_repo(tmp_path, on_redis(port, redis_type="redis_cluster", key_ttl_seconds=999))
    feast.materialize(day(0), day(40))
    assert online(feast, CLIENTS, "abc") == offline(feast, CLIENTS, "abc", day(40))
    assert {0 < node.ttl(key) <= 999 for key in node.scan_iter()} == {True}
    (tmp_path / "feature_store.yaml").unlink()  # so that the next run must find the row
    store.forget("a")
    feast.materialize(day(0), day(40))
    assert versions(online(feast, CLIENTS, "ab")) == [None, 1]


def test_a_redis_that_refuses_writes_fails_the_run(tmp_path, space, start_redis):
    feast = open_repo(tmp_path, on_redis(start_redis("--maxmemory", "1")))
    with pytest.raises(Exception, match="maxmemory"):
        feast.materialize(day(0), day(40))


def test_damaged_data_is_not_materialized(tmp_path, space, store):
    snapshot(space, 40, "ab")
    feast = open_repo(tmp_path)
    (path,) = store.path.glob("data/*-clients.parquet")
    vector = np.float32(space.clients()["embedding"][0].as_py())
    path.write_bytes(path.read_bytes().replace(vector.tobytes(), (-vector).tobytes()))
    with pytest.raises(StoreError, match="checksum"):
        feast.materialize(day(0), day(40), [CLIENTS])
    assert stored(feast)[1] == []


def test_damage_to_an_old_snapshot_stops_no_run(tmp_path, space, store, settings):
    snapshot(space, 40, "ab")
    (feast := open_repo(tmp_path, settings)).materialize(day(0), day(40))
    before = set(store.path.glob("data/*-clients.parquet"))
    snapshot(space, 50, "bc")
    (with_null_of_a,) = set(store.path.glob("data/*-clients.parquet")) - before
    snapshot(space, 60, "cb")
    with_null_of_a.write_bytes(with_null_of_a.read_bytes()[:-9])
    feast.materialize(day(0), day(60))
    assert online(feast, CLIENTS, "abc") == offline(feast, CLIENTS, "abc", day(60))
    assert versions(online(feast, CLIENTS, "abc")) == [None, 1, 1]


def test_a_rebuilt_or_restored_store_leaves_no_old_row_online(
    tmp_path, space, store, events, settings
):
    snapshot(space, 40, "ab")
    shutil.copytree(store.path, tmp_path / "backup")
    snapshot(space, 50, "abc")
    open_repo(tmp_path, settings).materialize(day(0), day(50))
    for rebuild, expected in (
        (lambda: shutil.move(tmp_path / "backup", store.path), [1, 1, None]),
        (
            lambda: snapshot(store.train("app", events, until=day(30), dim=4), 40, "b"),
            [None, 1, None],
        ),
    ):
        shutil.rmtree(store.path)
        rebuild()
        (feast := open_repo(tmp_path, settings)).materialize(day(0), day(50))
        assert versions(online(feast, CLIENTS, "abc")) == expected


KILLED = """
import os, signal, sys
from datetime import UTC, datetime
from feast import FeatureStore
from stablevec.feast.online import sqlite
from stablevec.feast.serving import OnlineCopy
sqlite.TRANSACTION_BYTES = 0
blocks = OnlineCopy._encode
def dying(*arguments):
    for number, block in enumerate(blocks(*arguments)):
        if number == 2:
            os.kill(os.getpid(), signal.SIGKILL)
        yield block
OnlineCopy._encode = dying
FeatureStore(sys.argv[1]).materialize_incremental(datetime.now(UTC), ["app_clients_mean"])
"""


def test_a_killed_run_stops_no_read_and_the_next_completes_it(tmp_path, space, settings):
    clients = [f"{number:05}" for number in range(ROW_GROUP + 100)]
    snapshot(space, 40, ["gone", *clients[1:]])
    snapshot(space, 50, clients, page="funds:home")
    open_repo(tmp_path, settings).materialize(day(0), day(40))
    killed = subprocess.run([sys.executable, "-c", KILLED, tmp_path], capture_output=True)
    assert killed.returncode == -signal.SIGKILL

    feast, keys = FeatureStore(str(tmp_path)), ["gone", clients[0], clients[1], clients[-1]]
    assert feast.get_feature_view(CLIENTS).state == FeatureViewState.MATERIALIZING
    old, new = (offline(feast, CLIENTS, keys, day(number)) for number in (40, 50))
    assert online(feast, CLIENTS, keys) == [*new[:3], old[3]]
    for number, expected in ((40, old), (50, new)):
        feast.materialize_incremental(day(number))
        assert online(feast, CLIENTS, keys) == expected
    assert online(feast, CLIENTS, clients) == offline(feast, CLIENTS, clients, day(50))


def test_feast_commands_after_a_move_and_a_server_without_the_plugin(tmp_path, grown, events, cli):
    grown.pool(events, as_of=day(90), method="profile")
    cli("init", "first")
    shutil.rmtree("first/store")
    shutil.move("store", "first")
    applied = subprocess.run([FEAST, "-c", "first", "apply"], capture_output=True, check=True)
    assert b"serve_features_while_materializing" not in applied.stderr
    repo = Path(shutil.move("first", "moved")).absolute()
    subprocess.run([FEAST, "-c", repo, "materialize-incremental", "2025-01-01"], check=True)
    (expected,) = offline(FeatureStore(str(repo)), CLIENTS, ["c1"], day(90))

    config = (repo / "feature_store.yaml").read_text()
    ours = "stablevec.feast.offline.StablevecOfflineStore"
    (repo / "feature_store.yaml").write_text(config.replace(ours, "duckdb"))
    (tmp_path / "hidden").mkdir()
    (tmp_path / "hidden" / "stablevec.py").write_text("raise ImportError")
    with feast_server(repo, env=os.environ | {"PYTHONPATH": str(tmp_path / "hidden")}) as post:
        (served,) = post(CLIENTS, client_id=["c1"])[1]["embedding"]
        assert all(post(PROFILES, client_id=["c1"])[1]["embedding"])
        assert post(f"{PROFILES}_live", client_id=["c1"], recent_events=[None])[0] == 500
    assert np.float32(served).tolist() == expected[0]
