"""All or nothing: kills, full disks and racing writers."""

import errno
import itertools
import shutil
import subprocess
import sys
from contextlib import nullcontext, suppress
from pathlib import Path
from types import SimpleNamespace

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from logs import contents, day, holders, naming
from writes import UPKEEP, WRITES, at_each_step, prepare

from stablevec import InputError, Store, StoreError, clock
from stablevec.filesystem.local import DiskLocation
from stablevec.storage.commits import CommitLog
from stablevec.storage.manifest import FORMAT
from stablevec.storage.parquet import write_table
from stablevec.storage.schemas import to_lists

VIEWS = ("versions", "pages", "placements", "snapshots", "client_embeddings", "inputs")


def changes(path):
    """How many commits there are, but for the migrations that make a store."""
    commits = CommitLog(path).read()
    return sum(c.change.kind != "migrate" or c.number >= FORMAT for c in commits)


def counts(run):
    return run("select " + ", ".join(f"(select count(*) from {view})" for view in VIEWS))


def seen_by_stablevec(path):
    if not CommitLog(path).numbers():
        return (0,) * len(VIEWS)
    return tuple(column[0].as_py() for column in counts(Store(path).sql).columns)


def seen_by_duckdb(path):
    if not any(path.glob("tables/commits/*")):
        return (0,) * len(VIEWS)
    with duckdb.connect() as database:
        database.execute("set variable store = ?", [str(path)])
        return counts(database.execute((path / "views.sql").read_text()).sql).fetchone()


def seen_by_globs(path):
    files = [*path.glob("tables/pages/app/*"), *path.glob("tables/clients/app/*/*")]
    return sum(pq.read_table(file).num_rows for file in files)


@pytest.mark.parametrize("write", WRITES)
def test_a_kill_at_any_step_leaves_whole_commits(write, store, events, tmp_path):
    path = prepare(write, store.path, events)
    killer = [
        sys.executable,
        Path(__file__).parents[1] / "writes.py",
        write,
        path,
        tmp_path / "killed",
    ]
    subprocess.run(killer, check=True)
    killed = {tuple(contents(left).values()): left for left in (tmp_path / "killed").iterdir()}
    before, rows_before, length = seen_by_stablevec(path), seen_by_globs(path), changes(path)
    WRITES[write](path, events)
    after, rows_after = seen_by_stablevec(path), seen_by_globs(path)
    assert {changes(left) for left in killed.values()} == {length, length + 1}
    for left in killed.values():
        committed = changes(left) > length
        assert seen_by_stablevec(left) == (after if committed else before)
        if not committed or write not in UPKEEP:
            assert seen_by_duckdb(left) in (before, after if committed else before)
            assert seen_by_globs(left) in (rows_before, rows_after if committed else rows_before)
        assert not CommitLog(left).numbers() or Store(left).audit().ok
        assert WRITES[write](left, events) == committed
        assert seen_by_duckdb(left) == after
        assert seen_by_globs(left) == rows_after and Store(left).audit().ok
        if write == "forget":
            assert not holders(left, "c7")
        if write == "forget in lineage":
            assert not naming(left, "user-4711")


@pytest.mark.parametrize("write", WRITES)
def test_a_full_disk_at_any_step_loses_nothing(write, store, events, tmp_path):
    path = prepare(write, store.path, events)
    length = changes(path)
    for failing in itertools.count(
        0, {"import": 5, "train": 3, "drop": 3, "refresh": 2}.get(write, 1)
    ):
        copy, steps = shutil.copytree(path, tmp_path / str(failing)), itertools.count()

        def fill(steps=steps, failing=failing):
            if next(steps) >= failing:
                raise OSError(errno.ENOSPC, "No space left on device")

        with pytest.MonkeyPatch.context() as patch, suppress(OSError):
            at_each_step(patch, fill, ("fsync", "link"))
            WRITES[write](copy, events)
            break
        committed = changes(copy) > length
        if CommitLog(copy).numbers():
            audit = Store(copy).audit()
            assert audit.ok
            # A failed commit takes its files with it.
            assert committed or not any(".parquet belongs" in n.detail for n in audit.notes)
        assert WRITES[write](copy, events) == committed
        assert changes(copy) == length + 1
        assert not Store(copy).audit().notes
    assert failing > 4


def test_a_writer_that_loses_the_race_starts_from_the_new_parent(space, events, monkeypatch):
    rivals = [lambda: space.refresh(events, until=day(60))]
    at_each_step(monkeypatch, lambda: rivals and rivals.pop()(), ["fsync"])
    run = space.refresh(events, until=day(90))
    assert (run.version, run.scores.added) == (3, 1)
    assert len(set(space.pages()["page"].to_pylist())) == len(space.pages()) == 26


def test_commit_times_rise_even_if_the_clock_is_set_back(space, store, events, monkeypatch):
    monkeypatch.setattr(clock, "now", lambda: day(100))
    space.pool(events, as_of=day(40), method="mean")
    assert store.audit().ok


def test_damaged_data_is_not_built_on(space, store, events):
    (path,) = store.path.glob("data/*-pages.parquet")
    path.write_bytes(path.read_bytes().replace(b"cards", b"carts"))
    for write in ("refresh", "pool"):
        with pytest.raises(StoreError, match="checksum"):
            WRITES[write](store.path, events)


def test_a_store_does_not_move_in_among_other_files(tmp_path, events):
    (tmp_path / "data").mkdir()
    with pytest.raises(InputError, match="neither a store nor an empty folder"):
        Store(tmp_path).train("app", events)


def test_a_store_whose_last_manifest_is_lost_is_not_written_to(grown, store, events):
    max(store.path.glob("commits/*")).unlink()
    with pytest.raises(StoreError, match="is missing"):
        grown.pool(events, as_of=day(70))


def test_a_pooling_that_races_a_forget_leaves_the_client_out(grown, store, events, monkeypatch):
    rivals = [lambda: store.forget("c7")]
    at_each_step(monkeypatch, lambda: rivals and rivals.pop()(), ["fsync"])
    assert grown.pool(events, as_of=day(70)).clients == 39
    assert not holders(store.path, "c7") and store.audit().ok


def test_a_forget_that_races_a_pooling_erases_from_it_too(grown, store, events, monkeypatch):
    rivals = [lambda: grown.pool(events, as_of=day(70))]
    at_each_step(monkeypatch, lambda: rivals and rivals.pop()(), ["fsync"])
    assert len(store.forget("c7").rewrites) == 4
    assert not holders(store.path, "c7") and store.audit().ok


def test_a_replay_lists_the_store_no_more_often_than_one_run(space, events, monkeypatch):
    listed, walk = [], DiskLocation.walk
    monkeypatch.setattr(DiskLocation, "walk", lambda place: listed.append(place) or walk(place))
    space.pool(events, as_of=day(30), method="mean")
    once = len(listed)
    assert len(space.pool(events, every="5d", start=day(35), as_of=day(80))) == 10
    assert len(listed) == 2 * once


def test_a_replay_sees_an_erasure_between_its_dates(space, store, events, monkeypatch):
    space.pool(events, as_of=day(30), method="mean")
    rivals, publish = [lambda: store.forget("c7")], CommitLog.publish

    def interrupted(*given):
        commits = publish(*given)
        while rivals:
            rivals.pop()()
        return commits

    monkeypatch.setattr(CommitLog, "publish", interrupted)
    space.pool(events, every="5d", start=day(35), as_of=day(50))
    assert not holders(store.path, "c7")
    assert store.audit().ok and not store.audit().notes


@pytest.mark.parametrize("rows", [10, 100_000], ids=["small", "large"])
def test_a_write_that_fails_is_not_lost(monkeypatch, tmp_path, rows):
    def write(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(
        DiskLocation, "create", lambda _: nullcontext(SimpleNamespace(write=write, closed=False))
    )
    table = pa.table({"embedding": to_lists(np.ones((rows, 40)))})
    with pytest.raises(OSError, match="No space left"):
        write_table(DiskLocation(str(tmp_path / "a")), table.schema, [table])
