"""Shards, threads and Spark give the bits that one batch in memory gives."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pyarrow.compute
import pyarrow.parquet as pq
import pytest
from conftest import free_port, listens, wait_until
from logs import SMALL, day, vectors, visits, whole

from stablevec import InputError, Store
from stablevec.compute import parallel
from stablevec.events.machine import Machine
from stablevec.events.reader import read_events
from stablevec.options import Admission, Reading, Training
from stablevec.training.census import take_census


@pytest.fixture(autouse=True)
def small_shards(monkeypatch):
    monkeypatch.setattr("stablevec.events.machine.LEAST_SHARD", 1000)


@pytest.fixture(scope="module")
def files(tmp_path_factory, events):
    """Events with equal times, whose order therefore rests on that of the files and rows."""
    folder = tmp_path_factory.mktemp("events")
    crawl = visits(["crawl"], 0, 1, 600, clients=1).drop_columns("session_id")
    crawl = crawl.add_column(1, "session_id", pa.repeat("bot", len(crawl)))
    minutes = pa.compute.floor_temporal(events["timestamp"], unit="minute")
    rows = pa.concat_tables([events.set_column(3, "timestamp", minutes), crawl])
    rows = rows.append_column("rank", [range(len(rows))])
    firsts = rows.group_by(["client_id", "page", "timestamp"]).aggregate([("rank", "min")])
    rows = rows.take(sorted(firsts["rank_min"].to_pylist()))  # no repeats, which a cut may part
    for number, start in enumerate(range(0, len(rows), 1001)):
        pq.write_table(rows.slice(start, 1001), folder / f"{number:02}.parquet")
    return folder


def whole_job(path, source, **options):
    space = Store(path).train("app", source, until=day(30), **SMALL, **options)
    runs = [space.refresh(source, every="30d", **options)]
    for method in ("mean", "time-weighted", "vlad"):
        runs += [space.pool(source, every="30d", method=method, **options)]
    Store(path).forget("c7")
    runs += [[space.pool(source, as_of=day(85), **options)]]
    assert Store(path).audit().ok
    return (
        vectors(space.pages()),
        space.clients(day(85)),
        Store(path).sql("select * exclude commit_id from client_embeddings order by all"),
        Store(path).sql("select page, events, clients, first_seen from placements order by all"),
        [(run.window, run.coverage) for some in runs for run in some],
    )


@pytest.fixture(scope="module")
def expected(tmp_path_factory, files):
    return whole_job(tmp_path_factory.mktemp("store"), files)


def counts(source, machine, **options):
    shards = whole(read_events(source, Reading().updated(options), machine=machine)).shards
    census = take_census(shards, Admission(), Training(), text=False)
    return shards.count, (
        census.pages,
        census.bots,
        census.association.weights.toarray().tolist(),
    )


@pytest.mark.parametrize("threads", [1, 3])
def test_a_memory_limit_changes_nothing(tmp_path, files, expected, threads):
    before = parallel.threads()
    assert whole_job(tmp_path, files, memory_limit="2MB", threads=threads) == expected
    assert parallel.threads() == before
    (one, uncut), (many, cut) = counts(files, Machine()), counts(files, Machine(2e6))
    assert (one, uncut[1]) == (1, 3000) and many > 5 and uncut == cut


def test_a_runs_threads_are_its_own():
    usual = pa.cpu_count()
    with parallel.limited_to(usual + 3), ThreadPoolExecutor(1) as elsewhere:
        assert parallel.together(parallel.threads, pa.cpu_count) == [usual + 3, usual]
        assert elsewhere.submit(parallel.threads).result() == usual


def test_a_full_spill_folder_is_named(store, files, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "pwritev", full)
    with pytest.raises(OSError, match="Set TMPDIR"):
        store.train("app", files, memory_limit="2MB")


@pytest.fixture(scope="module")
def spark():
    from pyspark.sql import SparkSession

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        builder = SparkSession.builder.master("local[2]").config("spark.ui.enabled", False)
        with builder.config("spark.sql.session.timeZone", "Asia/Tokyo").getOrCreate() as session:
            yield session


@pytest.mark.xdist_group("spark")
class TestSpark:
    def test_files(self, spark, tmp_path, files, expected):
        assert whole_job(tmp_path, files, engine="spark") == expected
        assert not spark.sparkContext._jsc.getPersistentRDDs()

    def test_profiles_are_carried_forward_with_the_same_bits(self, spark, store, files):
        snapshots = []
        for engine in ("local", "spark"):
            space = store.train(engine, files, until=day(30), **SMALL)
            runs = space.pool(files, every="10d", as_of=day(40), engine=engine)
            assert [run.carried_from for run in runs] == [None, day(30)]
            snapshots.append(space.clients())
        assert snapshots[0] == snapshots[1]

    def test_a_shuffled_frame_with_an_order_column(self, spark, store, files, expected):
        from stablevec.spark.cluster import Cluster

        frame = spark.read.parquet(str(files)).repartition(3)
        ours = counts(frame, Cluster(frame, 1e9, None), order_column="rank")
        assert ours[0] > 1 and ours[1] == counts(files, Machine())[1]
        space = store.train("app", frame, until=day(30), order_column="rank", **SMALL)
        assert vectors(space.pages()).items() < expected[0].items()
        run = space.pool(frame, as_of=day(30), method="mean")
        assert (run.window, run.coverage) in expected[4]

    def test_no_events_or_vectors_reach_the_driver(self, spark, space, events, monkeypatch):
        from stablevec.events.batch import Batch
        from stablevec.events.shards import Shard
        from stablevec.pooling.clients import Clients
        from stablevec.storage import parquet

        written, write = [], parquet.write_table
        monkeypatch.setattr(
            parquet, "write_table", lambda p, *a: (written.append(p.name), write(p, *a))[1]
        )
        for kind in (Batch, Shard, Clients):  # called when one is unpickled in this process
            monkeypatch.setattr(kind, "__setstate__", lambda *_: pytest.fail("collected"), False)
        assert space.pool(events, as_of=day(30), engine="spark", method="mean").clients == 40
        assert [name.partition("-")[2] for name in written] == ["inputs.parquet"]

    def test_bad_input_gets_its_own_message(self, spark, store, tmp_path, files):
        (tmp_path / "a.csv").write_text("client_id,page,timestamp\nc,p,03/04/2024\n")
        with pytest.raises(InputError, match="`date_order`"):
            store.train("app", tmp_path / "a.csv", engine="spark")
        with pytest.raises(InputError, match="one machine"):
            store.train("app", files, engine="spark", trainer="cbow")


def test_a_standalone_cluster_with_a_store_on_s3(bucket, files, expected, tmp_path, monkeypatch):
    import pyspark

    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    monkeypatch.setenv("SPARK_HOME", home := str(Path(pyspark.__file__).parent))
    monkeypatch.setenv("SPARK_PUBLIC_DNS", "127.0.0.1")
    port, servers = free_port(), []

    def start(kind, *arguments):
        ports = ["--host", "127.0.0.1", "--webui-port", str(free_port())]
        command = [f"{home}/bin/spark-class", f"org.apache.spark.deploy.{kind}", *ports, *arguments]
        servers.append(
            subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        )

    def stablevec(*arguments):
        given = [*arguments, "app", files, "--store", bucket, "--spark-master", master]
        subprocess.run([sys.executable, "-m", "stablevec", *given], check=True, cwd=tmp_path)

    try:
        start("master.Master", "--port", str(port))
        wait_until(lambda: listens(port))
        master = f"spark://127.0.0.1:{port}"
        for name in "ab":
            start(
                "worker.Worker",
                "--cores",
                "1",
                "--memory",
                "1g",
                "--work-dir",
                tmp_path / name,
                master,
            )
        stablevec("train", "--until", "2024-01-31", "--dim", "8")
        stablevec("pool", "--as-of", "2024-01-31", "--method", "mean")
    finally:
        for server in servers:
            server.terminate()
            server.wait()
    assert all(any((tmp_path / name).glob("app-*")) for name in "ab")
    space, local = (
        Store(bucket).space("app"),
        Store(tmp_path / "store").train("app", files, until=day(30), **SMALL),
    )
    local.pool(files, as_of=day(30), method="mean")
    assert vectors(space.pages()).items() < expected[0].items()
    assert space.clients() == local.clients()
