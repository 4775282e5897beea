"""All or nothing: kills, full disks and racing writers."""

import errno
import itertools
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pyarrow.parquet as pq
import pytest
from logs import SMALL, contents, day

from stablevec import InputError, Space, Store, StoreError, clock
from stablevec.storage.log import Log

WRITES = {
    "train": lambda space, events: space.train(events, until=day(30), **SMALL),
    "refresh": lambda space, events: space.refresh(events, until=day(60)),
    "pool": lambda space, events: space.pool(events, as_of=day(40)),
}
VIEWS = ("versions", "pages", "placements", "snapshots", "client_embeddings", "inputs")


def counts(run):
    return run("select " + ", ".join(f"(select count(*) from {view})" for view in VIEWS))


def seen_by_stablevec(path):
    if not Log(path).numbers():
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


def at_each_step(monkeypatch, act):
    """Call `act` before each file operation that makes something durable or visible."""
    for name in ("fsync", "link"):
        real = getattr(os, name)
        monkeypatch.setattr(os, name, lambda *given, real=real: (act(), real(*given))[1])


def start_of(write, store, events):
    if write != "train":
        WRITES["train"](Space(store.path, "app"), events)
    store.path.mkdir(exist_ok=True)
    return store.path


@pytest.mark.parametrize("write", WRITES)
def test_a_kill_at_any_step_leaves_whole_commits(write, store, events, tmp_path, monkeypatch):
    """A kill runs no clean-up, so it leaves exactly what a copy taken at that step holds."""
    path, killed = start_of(write, store, events), []

    def copy():
        if not killed or [*contents(path).values()] != [*contents(killed[-1]).values()]:
            killed.append(shutil.copytree(path, tmp_path / f"killed{len(killed)}"))

    before, rows_before = seen_by_stablevec(path), seen_by_globs(path)
    with monkeypatch.context() as patch:
        at_each_step(patch, copy)
        WRITES[write](Space(path, "app"), events)
    after = seen_by_stablevec(path)
    assert {seen_by_stablevec(left) for left in killed} == {before, after}
    for left in killed:
        committed = seen_by_stablevec(left) == after
        assert seen_by_duckdb(left) in (before, after if committed else before)
        assert seen_by_globs(left) in (
            rows_before,
            seen_by_globs(path) if committed else rows_before,
        )
        assert not Log(left).numbers() or Store(left).audit().ok
        assert WRITES[write](Space(left, "app"), events).repeated == committed
        assert seen_by_stablevec(left) == seen_by_duckdb(left) == after


@pytest.mark.parametrize("write", ["refresh", "pool"])
def test_a_full_disk_at_any_step_loses_nothing(write, store, events, tmp_path, monkeypatch):
    path = start_of(write, store, events)
    before = seen_by_stablevec(path)
    for failing in itertools.count():
        copy, steps = shutil.copytree(path, tmp_path / str(failing)), itertools.count()

        def fill(steps=steps, failing=failing):
            if next(steps) >= failing:
                raise OSError(errno.ENOSPC, "No space left on device")

        with monkeypatch.context() as patch:
            at_each_step(patch, fill)
            try:
                WRITES[write](Space(copy, "app"), events)
                break
            except OSError:
                pass
        audit, committed = Store(copy).audit(), seen_by_stablevec(copy) != before
        assert audit.ok
        assert committed or not audit.notes  # a failed commit takes its files with it
        assert WRITES[write](Space(copy, "app"), events).repeated == committed
        assert seen_by_duckdb(copy) == seen_by_stablevec(copy) != before
    assert failing > 8


RACER = """
import sys
from datetime import date
from stablevec import Store
store, file, number = Store(sys.argv[1]), sys.argv[2], int(sys.argv[3])
import stablevec.runs
print(flush=True), input()
space = store.train("app", file, until="2024-01-31", dim=8)
space.refresh(file, until="2024-03-01")
for turn in range(3):
    space.pool(file, as_of=date(2024, 3, 1 + 3 * number + turn))
"""


def test_racing_processes_lose_nothing_and_duplicate_nothing(store, events, tmp_path):
    pq.write_table(events, file := tmp_path / "events.parquet")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = [sys.executable, "-c", RACER, store.path, file]
    racers = [subprocess.Popen([*command, str(number)], **pipes) for number in range(4)]
    for racer in racers:
        racer.stdout.readline()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda racer: racer.communicate(b"\n"), racers))
    assert [racer.returncode for racer in racers] == [0] * 4
    assert seen_by_duckdb(store.path)[:4] == (2, 25, 25, 12)
    assert (store.audit().problems, store.audit().notes) == ([], [])


def test_a_writer_that_loses_the_race_starts_from_the_new_parent(space, events, monkeypatch):
    rivals = [lambda: space.refresh(events, until=day(60))]
    at_each_step(monkeypatch, lambda: rivals and rivals.pop()())
    run = space.refresh(events, until=day(90))
    assert (run.version, run.scores.added) == (3, 1)
    assert len(set(space.pages()["page"].to_pylist())) == len(space.pages()) == 26


def test_commit_times_rise_even_if_the_clock_is_set_back(space, store, events, monkeypatch):
    monkeypatch.setattr(clock, "now", lambda: day(100))
    space.pool(events, as_of=day(40))
    assert store.audit().ok


def test_damaged_data_is_not_built_on(space, store, events):
    (path,) = store.path.glob("data/*-pages.parquet")
    path.write_bytes(path.read_bytes().replace(b"cards", b"carts"))
    for write in ("refresh", "pool"):
        with pytest.raises(StoreError, match="checksum"):
            WRITES[write](space, events)


def test_a_store_does_not_move_in_among_other_files(tmp_path, events):
    (tmp_path / "data").mkdir()
    with pytest.raises(InputError, match="neither a store nor an empty folder"):
        Store(tmp_path).train("app", events)
