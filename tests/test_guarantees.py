"""The guarantees of docs/store.md. "All or nothing" is in test_commits.py, and "online equals
offline" in test_feast_history.py."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from logs import SMALL, app_log, complaints, contents, day, section, table, vectors, visits

from stablevec import InputError, Store, StoreError, clock


def between(events, first, last):
    times = events["timestamp"]
    return events.filter(pc.and_(pc.greater_equal(times, day(first)), pc.less(times, day(last))))


def test_frozen_a_refresh_moves_no_vector_and_rewrites_no_file(space, store, events):
    for version, until in ((1, 60), (2, 90)):
        before, files = vectors(space.pages()), contents(store.path)
        space.refresh(events, until=day(until))
        assert vectors(space.pages()).items() > before.items()
        assert vectors(space.pages(version=version)) == before
        assert contents(store.path).items() > files.items()


def test_no_future_later_events_change_nothing(tmp_path, events):
    def history(name, seen_at):
        space = Store(tmp_path / name).train("app", seen_at(30), until=day(30), **SMALL)
        space.refresh(seen_at(60), until=day(60))
        space.pool(seen_at(60), as_of=day(60), method="mean")
        return vectors(space.pages()), vectors(space.clients(), "client_id")

    on_the_line = [("c1", "s", "cards:home", day(n)) for n in (30, 60) for _ in range(50)]
    events = pa.concat_tables([events, table(on_the_line, events.column_names)])
    assert history("all", lambda _: events) == history("past", lambda n: between(events, 0, n))


def test_no_future_a_snapshot_uses_the_version_effective_then(grown, events):
    run = grown.pool(events, as_of=day(59))
    assert (run.version, run.coverage < 1) == (1, True)
    with pytest.raises(InputError, match=r"no version as of.*`train"):
        grown.pool(events, as_of=day(29))
    with pytest.raises(InputError, match="future"):
        grown.pool(events, as_of=clock.now() + timedelta(minutes=5), allow_partial=True)


def test_one_space_a_name_keeps_its_coordinates_and_its_recipe(grown, store, events):
    with pytest.raises(InputError, match="a retrain is a new space"):
        store.train("app", events, until=day(30), seed=1, **SMALL)
    with pytest.raises(InputError, match="frozen as `method='mean'`, `window='365d'`"):
        grown.pool(events, as_of=day(70), window="30d")
    grown.pool(events, as_of=day(70), name="x_pages")
    for twin in ("APP", "app_clients_x", "app-clients-x"):
        with pytest.raises(InputError, match="Feast could not tell"):
            store.train(twin, events, **SMALL)


def test_traceable_sql_tells_what_made_each_vector(store, events, tmp_path):
    pq.write_table(events, file := tmp_path / "clicks.parquet")
    space = store.train("app", file, until=day(30), seed=5, **SMALL)
    space.refresh(file, until=day(60), max_distance=0.2)
    space.pool(file, as_of=day(60), method="mean")
    rows = store.sql(
        "select page, version, pages.origin, placements.events, parameters, input_files from pages"
        " join placements using (space, page, version) join versions using (space, version)"
        " order by version"
    ).to_pylist()
    assert len(rows) == 25
    assert all(row["input_files"] == [str(file)] for row in rows)
    assert all(json.loads(row["parameters"])["seed"] == 5 for row in rows)
    assert json.loads(rows[-1].pop("parameters"))["max_distance"] == 0.2
    assert [*rows[-1].values()][:4] == ["cards:virtual", 2, "mirrored", 50]
    pooled = "select distinct path from client_embeddings join inputs using (commit_id)"
    assert store.sql(pooled)[0].to_pylist() == [str(file)]
    for path in (store.path / "data").iterdir():
        assert json.loads(pq.read_schema(path).metadata[b"stablevec"])["space"] == "app"


JOB = """
import sys, hashlib, numpy as np, pyarrow as pa
from stablevec import Store
rng = np.random.default_rng(0)
time = np.arange(600_000)
page = (time // 12 * 7919 % 20 * 100 + rng.zipf(1.2, len(time)) % 100) % (1900 + time // 5000)
events = pa.table({"client_id": time // 12 % 5000, "page": page, "timestamp": 1.7e9 + time})
space = Store(sys.argv[1]).train("app", events[:300_000])
assert space.refresh(events).scores.mirrored
space.pool(events, as_of="2023-11-22")
for rows in (space.pages(), space.clients()):
    print(hashlib.sha256(np.array(rows["embedding"].to_pylist())).hexdigest())
"""


def test_repeatable_the_same_bits_at_any_thread_count(tmp_path):
    def run(threads):
        limits = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), threads)
        command = [sys.executable, "-c", JOB, tmp_path / threads]
        return subprocess.check_output(command, env=os.environ | limits).split()

    assert len(digests := run("1")) == 2
    assert run("5") == digests


def test_repeatable_the_seed_counts_and_the_split_into_files_does_not(store, events, tmp_path):
    for part, first in (("b", 0), ("a", 45)):
        pq.write_table(between(events, first, first + 45), tmp_path / f"{part}.parquet")
    whole = store.train("whole", events, **SMALL)
    split = store.train("split", f"{tmp_path}/*.parquet", **SMALL)
    assert vectors(split.pages()) == vectors(whole.pages())
    assert vectors(store.train("other", events, seed=1, **SMALL).pages()) != vectors(whole.pages())


def test_no_stray_secrets_a_name_needs_three_clients(store):
    def seen_by(clients, first):
        name = f"cards:statement:iban-{first}-{clients}"
        return visits(section("cards"), first, first + 9, 40, 50 + clients, clients, [name])

    events = app_log(*(seen_by(clients, first) for clients in (2, 3) for first in (0, 40)))
    space = store.train("app", events, until=day(30), **SMALL)
    assert space.refresh(events, until=day(60)).scores.unnamed == 2
    space.pool(events, as_of=day(60), method="mean")
    stored = "".join(
        str(pq.read_table(path).to_pylist()) if path.suffix == ".parquet" else path.read_text()
        for path in contents(store.path)
    )
    named = [name for name in ("0-2", "40-2", "0-3", "40-3") if f"iban-{name}" in stored]
    assert named == ["0-3", "40-3"]


def test_the_same_runs_again_change_nothing(grown, store, events, tmp_path):
    events.to_pandas().iloc[::-1].to_csv(file := tmp_path / "same.csv", index=False)
    files = contents(store.path)
    assert grown.train(file, until=day(30), **SMALL).repeated
    assert grown.refresh(file, until=day(60)).repeated
    assert grown.pool(file, as_of=day(90)).repeated
    assert contents(store.path) == files


def test_time_never_goes_backward(grown, events):
    with pytest.raises(InputError, match="Time cannot go backward"):
        grown.refresh(events, until=day(75))


def test_a_refresh_looks_back_a_year_or_as_long_as_the_training(store):
    parts = [visits(section(name), 0, 600, 300, seed) for seed, name in enumerate("ab")]
    events = pa.concat_tables(parts)
    for name, trained, since in (("short", 100, 235), ("long", 500, 100)):
        space = store.train(name, events, since=day(0), until=day(trained), **SMALL)
        assert space.refresh(events, until=day(600)).window.since == day(since)


def test_a_store_of_format_1_opens_whole_and_grows(tmp_path, events):
    store = Store(shutil.copytree(Path(__file__).with_name("format1"), tmp_path / "old"))
    space = store.space("app")
    stored = vectors(space.pages()), vectors(space.clients(), "client_id")
    digest = hashlib.sha256(b"".join(bits for rows in stored for bits in rows.values()))
    assert digest.hexdigest()[:16] == "6ec6f8db0f7b28b0"
    assert space.refresh(events, until=day(90)).version == 3
    assert space.pool(events, as_of=day(90), method="mean").clients == 40
    assert store.sql("select count(*) from snapshots")[0][0].as_py() == 2
    assert store.audit().ok


@pytest.mark.parametrize(("name", "dim", "pooled"), [("format1", 8, 60), ("format2", 4, 70)])
@pytest.mark.parametrize("ending", ["parquet", "csv", "jsonl"])
def test_a_run_that_an_older_store_holds_is_a_repeat(tmp_path, events, name, dim, pooled, ending):
    store = Store(shutil.copytree(Path(__file__).with_name(name), tmp_path / "old"))
    duckdb.execute(f"copy events to '{(file := tmp_path / f'events.{ending}')}'")
    space, commits = store.space("app"), contents(store.path / "commits")
    assert space.train(file, until=day(30), dim=dim).repeated
    assert space.pool(file, as_of=day(pooled), method="mean").repeated
    if name == "format1":  # the other store's refresh was reverted
        assert space.refresh(file, until=day(60)).repeated
    else:
        assert store.space("words").train(complaints(100), text=True, dim=4).repeated
    assert contents(store.path / "commits") == commits


def test_a_store_of_a_newer_format_is_refused(space, store):
    (store.path / "commits" / "0000000004.json").write_text('{"format": 4}')
    with pytest.raises(StoreError, match=r"format 4.*Upgrade stablevec"):
        store.space("app")


def test_a_store_of_format_2_opens_whole_and_grows(tmp_path, events):
    store = Store(shutil.copytree(Path(__file__).with_name("format2"), tmp_path / "old"))
    space = store.space("app")
    stored = vectors(space.pages()), vectors(space.clients(day(70)), "client_id")
    digest = hashlib.sha256(b"".join(bits for rows in stored for bits in rows.values()))
    assert digest.hexdigest()[:16] == "d537676ddf7d127c"
    assert store.sql("select count(withdrawn_at) from snapshots")[0][0].as_py() == 1
    assert space.refresh(events, until=day(90), readmit=True).version == 4
    assert space.pool(events, as_of=day(90), method="mean").clients == 39
    assert len(store.space("words").pages()) == 24 and store.audit().ok
