"""Revert, forget, prune and migrate."""

import io
import json
import os
import shutil
import sys

import pyarrow as pa
import pytest
from logs import contents, day, holders, section, table, vectors, visits
from redis import Redis
from repos import CLIENTS, PAGES, STOCK, offline, on_redis, online, open_repo, snapshot, versions

from stablevec import InputError, clock
from stablevec.feast import definitions
from stablevec.storage.schemas import ROW_GROUP


def column(store, query, **options):
    return store.sql(query, **options).column(0).to_pylist()


@pytest.fixture(params=["sqlite", "redis"])
def feast(request, grown, tmp_path):
    settings = on_redis(request.getfixturevalue("redis_port")) if request.param == "redis" else {}
    feast = open_repo(tmp_path, settings)
    feast.materialize(day(0), clock.now())
    return feast


def test_a_revert_withdraws_pages_and_clients_from_then_on(feast, grown, store, events, tmp_path):
    keys = {PAGES: ["cards:virtual", "funds:green"], CLIENTS: ["c1"]}

    def served(moment=None):
        """The versions behind the keys, which all readers must agree on."""
        now = clock.now()
        found = {view: offline(feast, view, keys[view], moment or now) for view in keys}
        assert found == {view: offline(stock, view, keys[view], moment or now) for view in keys}
        if not moment:
            feast.materialize_incremental(now)
            assert found == {view: online(feast, view, keys[view]) for view in keys}
        return [version for rows in found.values() for version in versions(rows)]

    stock, before = open_repo(tmp_path, STOCK, name="stock"), clock.now()
    run = grown.revert(3)
    assert before < run.effective_at < clock.now() and run.version == grown.version == 4
    assert (served(), served(before)) == ([2, None, None], [2, 3, 3])
    assert grown.revert(3).repeated and len(grown.pages()) == len(grown.pages(3)) - 1
    assert column(store, "select max(version) from pages") == [2]
    assert column(store, "select max(version) from pages", known_at=before) == [3]
    for view in ("versions", "snapshots"):
        assert column(store, f"select version from {view} where withdrawn_at is not null") == [3]
    with pytest.raises(InputError, match="reverted pages"):
        grown.clients()

    assert "null from the revert" in str(grown.pool(events, as_of=day(92), allow_partial=True))
    assert served() == [2, None, None]
    corrected = grown.refresh(events, until=day(90), readmit=True)
    assert corrected.version == 5 and corrected.effective_at > run.effective_at
    assert grown.refresh(events, until=day(90), readmit=True).repeated
    assert (served(), served(run.effective_at), served(day(93))) == (
        [2, 5, None],
        [2, None, None],
        [2, 3, 3],
    )
    grown.pool(events, as_of="now", window="36500d", name="long", allow_partial=True)
    grown.pool(
        table([("c1", "funds:green", clock.now())]),
        as_of="now",
        allow_partial=True,
    )
    assert served() == [2, 5, 5]
    assert store.audit().ok and "1 page of version 3 withdrawn" in grown.report()


def test_only_a_refresh_that_no_match_rests_on_is_reverted(space, events):
    months = [f"campaignclick-loan-month-{month}-2023" for month in ("jul", "oct")]
    extra = [
        visits(section("loans"), 30 * n, 30 * n + 30, 80, 20 + n, always=[m])
        for n, m in enumerate(months, 1)
    ]
    for date in (60, 90):
        space.refresh(pa.concat_tables([events, *extra]), until=day(date))
    with pytest.raises(InputError, match="Revert version 3 first"):
        space.revert(2)
    space.revert(3)
    for version in (1, 4, 9):
        with pytest.raises(InputError, match="Only a refresh"):
            space.revert(version)
    space.revert(2)
    assert space.pages() == space.pages(1)


def test_forget_leaves_no_trace(feast, grown, store, events, tmp_path):
    secret = "secret-4711"
    for date, clients in ((61, [secret, "a"]), (62, ["a"]), (91, [secret, "a"])):
        snapshot(grown, date, clients, name="daily")
    snapshot(grown, 91, [secret, "a", "b"], name="daily", replace=True)
    feast = open_repo(tmp_path)
    feast.materialize(day(0), clock.now())
    shutil.copy(holders(store.path / "data", secret)[0], store.path / "data" / "x-clients.parquet")
    others = store.sql(
        "from client_embeddings where client_id not in ('c7', ?) order by all", [secret]
    )

    erasure = store.forget([secret, "c7"])
    assert (erasure.clients, len(erasure.rewrites), len(erasure.orphans)) == (2, 7, 1)
    assert not holders(tmp_path, secret) and not holders(tmp_path, "c7")
    assert not any(secret.encode() in content for content in contents(tmp_path).values())
    if feast.config.online_store.type == "redis":
        port = feast.config.online_store.connection_string.partition(":")[2]
        assert not Redis("127.0.0.1", int(port)).keys(f"*{secret}*")
    assert versions(online(feast, CLIENTS, ["c7", "c8"])) == [None, 3]
    assert versions(offline(feast, CLIENTS, ["c7", "c8"], day(61))) == [None, 2]
    assert store.sql("from client_embeddings order by all") == others
    assert column(store, "select clients from snapshots where pooling = 'mean'") == [39] * 3
    assert grown.pool(events, as_of=day(80)).clients == 39
    assert store.forget("c7").repeated and store.audit().ok and not store.audit().notes


def test_a_repo_that_forget_did_not_reach_is_swept(feast, store, tmp_path):
    (tmp_path / "feature_store.yaml").rename(tmp_path / "hidden.yaml")
    assert "not reached without `repo`" in str(store.forget("c7"))
    assert versions(online(feast, CLIENTS, ["c7"])) == [3]
    feast.materialize_incremental(clock.now())
    assert versions(online(feast, CLIENTS, ["c7", "c8"])) == [None, 3]
    assert versions(online(feast, PAGES, ["cards:home"])) == [1]


def test_a_large_snapshot_is_still_read_after_a_forget(space, store, tmp_path):
    ids = [f"{number:05}" for number in range(2 * ROW_GROUP + 1)]
    snapshot(space, 40, ids)
    before = vectors(space.clients(), "client_id")
    store.forget([ids[0], ids[ROW_GROUP]])
    assert vectors(space.clients(), "client_id").items() < before.items()
    found = offline(open_repo(tmp_path), CLIENTS, [ids[0], ids[1], ids[-1]], day(40))
    assert versions(found) == [None, 1, 1] and store.audit().ok


def test_prune_keeps_what_is_served_and_what_takes_old_vectors_back(space, store, tmp_path):
    snapshot(space, 40, "ab")
    feast = open_repo(tmp_path)
    feast.materialize(day(0), day(41))
    for date in (50, 60, 70):
        snapshot(space, date, "bc")
    assert len(store.prune(before=day(65), dry_run=True).rewrites) == 2
    assert len(store.prune(before=day(65), keep=3).rewrites) == 1
    assert len(store.prune("app", before=day(999)).rewrites) == 2
    assert column(store, "select distinct as_of from client_embeddings") == [day(70)]
    assert column(store, "select as_of from snapshots") == [day(70)]
    feast.materialize(day(0), day(71))
    assert versions(online(feast, CLIENTS, "abc")) == [None, 1, 1]
    with pytest.raises(InputError, match="was pruned"):
        space.clients(day(55))
    assert snapshot(space, 50, "bc").repeated
    assert snapshot(space, 50, "bc", replace=True).clients == 2
    assert versions(offline(feast, CLIENTS, "bbb", [day(45), day(55), day(65)])) == [None, 1, None]
    assert store.audit().ok


def test_prune_alone_takes_only_aged_orphans(grown, store):
    old, young = (store.path / "data" / name for name in ("old.tmp", "young.tmp"))
    old.touch(), young.touch()
    os.utime(old, (0, 0))
    assert (store.prune().rewrites, old.exists(), young.exists()) == ([], False, True)


@pytest.mark.parametrize("command", [("forget", "--file", "ids.csv"), ("prune", "--keep", 1)])
def test_nothing_is_deleted_without_consent(grown, store, cli, monkeypatch, tmp_path, command):
    (tmp_path / "ids.csv").write_text("Client ID;why\nc7;asked\n")
    before = contents(store.path)
    refused = cli(*command)
    assert refused.code == 2 and "--yes" in refused.err and "2024-01-31" in refused.out
    assert len(json.loads(cli(*command, "--dry-run", "--format", "json").out)) >= 2

    def answer(text):
        monkeypatch.setattr(
            sys, "stdin", type("Terminal", (io.StringIO,), {"isatty": lambda _: True})(text)
        )
        return cli(*command)

    assert answer("n\n").code == 1 and contents(store.path) == before
    assert "Deleted" in answer("y\n").out and contents(store.path) != before
    assert "Deleted 0 rows" in cli(*command, "--yes").out


def test_a_wrong_repo_is_refused_before_anything_is_erased(grown, store, tmp_path):
    with pytest.raises(InputError, match="no Feast repo"):
        store.forget("c7", repo=tmp_path / "typo")
    shutil.copytree(store.path, tmp_path / "copy/store")
    (tmp_path / "other").mkdir()
    open_repo(tmp_path / "other", objects=list(definitions(tmp_path / "copy/store").values()))
    with pytest.raises(InputError, match="no online view"):
        store.forget("c7", repo=tmp_path / "other")
    assert holders(store.path, "c7")


def test_ids_come_as_a_list_or_a_table_and_nothing_else(grown, store):
    rows = pa.table({"client_id": ["c7", "c8", "7"]})
    for ids in (rows, rows.to_pandas(), rows["client_id"], ["c7", "c8", 7]):
        plan = store.forget(ids, dry_run=True)
        assert (plan.clients, plan.unseen, plan.rewrites[0].removed) == (3, 1, 2)
    for ids in (b"c7", [None], 7.0, "c\0"):
        with pytest.raises(InputError, match="is no id"):
            store.forget(ids)
