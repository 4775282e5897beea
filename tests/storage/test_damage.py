"""A damaged file is never served, and does not stop work on the others."""

import os
import random
from contextlib import suppress

import numpy as np
import pyarrow.compute as pc
import pytest
from logs import day, holders, vectors
from repos import CLIENTS, PAGES, STOCK, offline, open_repo, snapshot, versions
from test_migrations import old_store

from stablevec import InputError, StoreError
from stablevec.reports import sql_files
from stablevec.storage.checked import CheckedFile
from stablevec.storage.commits import CommitLog
from stablevec.storage.schemas import ROW_GROUP

FLIPS = int(os.environ.get("STABLEVEC_FLIPS", "25"))
VIEWS = ("versions", "pages", "placements", "snapshots", "client_embeddings", "inputs")


def flip(path, at, bit=0):
    content = bytearray(path.read_bytes())
    content[at] ^= 1 << bit
    path.write_bytes(content)


def file_of(store, date):
    history = CommitLog(store.path).history("app")
    (commit,) = [commit for run, commit in history.snapshots("mean") if run.as_of == day(date)]
    return store.path / "data" / history.layout.file(commit, "clients").name


def clean(store):
    audit = store.audit()
    return (audit.problems, audit.notes) == ([], [])


@pytest.mark.parametrize("stored", ["new", "new, read in parts", "format 2"])
def test_no_flipped_bit_gives_a_wrong_value(request, tmp_path, monkeypatch, stored):
    """STABLEVEC_FLIPS=1000 makes it a long test."""
    if stored == "format 2":
        store = old_store(2, tmp_path)
    else:
        request.getfixturevalue("grown").revert(3)
        (store := request.getfixturevalue("store")).forget("c7")
    if stored == "new, read in parts":
        monkeypatch.setattr(sql_files, "SMALL_FILE", 0)
    space, feast = store.space("app"), open_repo(tmp_path)
    ids, pages = [f"c{number}" for number in range(41)], space.pages(2)["page"].to_pylist()
    dates = [day(date) for date in (45, 75, 95) for _ in ids]
    everything = " union all ".join(f"select row::text from {view} row" for view in VIEWS)
    reads = [
        lambda: (space.pages(), space.pending(), space.log(), space.explain(pages[0])),
        lambda: space.clients(day(75)),
        lambda: store.sql(f"{everything} order by 1"),
        lambda: store.sql("select count(*) from client_embeddings where client_id = 'c9'"),
        lambda: offline(feast, CLIENTS, ids * 3, dates),
        lambda: offline(feast, PAGES, pages, day(95)),
    ]
    right, refusals, chance = [read() for read in reads], 0, random.Random(0)
    files = [path for path in store.path.rglob("*") if path.is_file()]
    files.sort(key=lambda path: (path.parent, path.name.partition("-")[2], path.stat().st_mtime_ns))
    for path in chance.choices(files, k=FLIPS):
        flip(path, at := chance.randrange(path.stat().st_size), bit := chance.randrange(8))
        for read, expected in zip(reads, right, strict=True):
            try:
                assert read() == expected, (path, at, bit)
            except StoreError:
                refusals += 1
        flip(path, at, bit)
    assert 0 < refusals < FLIPS * len(reads) and [read() for read in reads] == right


def test_every_byte_of_a_large_file_is_checked_and_only_when_it_is_read(space, store):
    snapshot(space, 40, [f"{number:05}" for number in range(2 * ROW_GROUP)])
    path, commit = file_of(store, 40), CommitLog(store.path).read()[-1]
    location = CommitLog(store.path).layout.file(commit, "clients")
    ends = [int(span.partition(":")[0], 16) for span in commit.files["clients"].spans.split()]
    assert len(ends) > 6 and ends[-1] == path.stat().st_size
    for at in {0, *ends[:-1], *(end - 1 for end in ends)}:
        flip(path, at)
        with CheckedFile(location, commit.files["clients"]) as file, pytest.raises(StoreError):
            file.seek(at)
            file.read(1)
        flip(path, at)

    vector = np.float32(space.clients()["embedding"][0].as_py()).tobytes()
    flip(path, path.read_bytes().index(vector))
    assert store.sql("select count(distinct client_id) from client_embeddings")[0][0].as_py() > 0
    assert len(store.sql("from client_embeddings where client_id = '30000'")) == 1
    with pytest.raises(StoreError, match=f"{path.name} does not match its checksum"):
        store.sql("from client_embeddings where client_id = '00000'")


@pytest.fixture(params=["body", "footer", "missing"])
def damage(request):
    def spoil(path):
        if request.param == "missing":
            return path.unlink()
        return flip(path, 100 if request.param == "body" else -20)

    return spoil


def test_forget_erases_from_the_sound_files_and_names_the_damaged_one(grown, store, events, damage):
    damage(path := file_of(store, 30))
    assert store.forget("c7", dry_run=True).damaged == [str(path)]
    with pytest.raises(StoreError, match=rf"(?s){path.name}.*`damaged=True`"):
        store.forget("c7")
    assert len(grown.clients(day(60))) == len(grown.clients()) == 39
    assert grown.pool(events, as_of=day(80)).clients == 39
    assert len(store.sql("from pages")) == 26
    assert len(store.prune(damaged=True).rewrites) == 1
    assert store.forget("c7").repeated and not holders(store.path, "c7") and clean(store)


def test_prune_removes_an_old_damaged_snapshot(grown, store, damage):
    damage(file_of(store, 30))
    assert len(store.prune(keep=1).rewrites) == 2
    assert len(store.sql("from client_embeddings")) == 40 and clean(store)


def test_replace_mends_a_damaged_snapshot(grown, store, events, damage):
    right = vectors(grown.clients(day(60)), "client_id")
    damage(file_of(store, 60))
    assert not grown.pool(events, as_of=day(60), replace=True).repeated
    assert vectors(grown.clients(day(60)), "client_id") == right and clean(store)
    assert grown.pool(events, as_of=day(60), replace=True).repeated


@pytest.mark.parametrize("table", ["clients", "ledger", "seen", "inputs"])
@pytest.mark.parametrize("remedy", ["replace", "prune", "none"])
def test_profiles_go_on_past_a_damaged_file(space, store, events, table, remedy):
    space.pool(events, every="10d", as_of=day(40), method="profile")
    commit = CommitLog(store.path).read()[-1]
    flip(store.path / f"data/{commit.id}-{table}.parquet", -20)
    if remedy == "replace":
        assert not space.pool(events, as_of=day(40), replace=True).repeated
    if remedy == "prune":
        assert len(store.prune(damaged=True).rewrites) == 1
    run = space.pool(events, as_of=day(50))
    assert run.window.events.used == sum(space.clients()["events"].to_pylist())
    assert run.window.events.used == len(events.filter(pc.field("timestamp") < day(50)))
    assert store.audit().ok == (remedy != "none")


def test_snapshots_are_made_beside_a_damaged_one(space, store, tmp_path, damage):
    for date, clients in ((40, "ab"), (50, "abc"), (60, "bc")):
        snapshot(space, date, clients)
    damage(file_of(store, 50))
    snapshot(space, 40, "abd", replace=True)
    assert snapshot(space, 55, "c").lacks_null_rows
    snapshot(space, 60, "be", replace=True)
    store.prune(damaged=True)
    with pytest.raises(InputError, match="was pruned"):
        space.clients(day(51))
    for settings in ({}, STOCK):
        feast = open_repo(tmp_path, settings, name=f"p{len(settings)}")
        for date, served in ((41, "abd"), (51, ""), (56, "c"), (61, "be")):
            found = versions(offline(feast, CLIENTS, "abcde", day(date)))
            assert found == [1 if key in served else None for key in "abcde"]
    assert clean(store)


def test_a_space_with_damaged_pages_blocks_no_other_and_can_be_dropped(
    grown, store, events, damage
):
    damage(next(store.path.glob("data/*-pages.parquet")))
    store.train("other", events, until=day(30), dim=4).pool(events, as_of=day(30))
    with suppress(StoreError):
        store.forget("c7")
    assert not holders(store.path, "c7") and len(store.prune(keep=1).rewrites) == 2
    store.drop("app")
    assert store.forget("c7").repeated and clean(store)


def test_a_damaged_list_of_forgotten_clients_lets_none_back_in(grown, store, events):
    store.forget("c7")
    (path,) = store.path.glob("data/*-forgotten.parquet")
    flip(path, 50)
    with pytest.raises(StoreError, match=path.name):
        store.forget("c8")
    with pytest.raises(StoreError, match=path.name):
        grown.pool(events, as_of=day(80))
    flip(path, 50)
    assert grown.pool(events, as_of=day(80)).clients == 38 and clean(store)
