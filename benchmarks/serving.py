"""Materialization and point-in-time retrieval, with the plugin and with tuned stock Feast.

Each figure is timed inside a fresh process, after its imports. Needs `redis-server`.
"""

import argparse
import contextlib
import io
import json
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.compute as pc
import redis
import yaml
from feast import FeatureStore
from logs import generate
from measure import Stopwatch, Usage, header, median, row, run

from stablevec import Store, clock
from stablevec.feast import definitions
from stablevec.repo import init_repo

FIRST = datetime(2025, 1, 1, tzinfo=UTC)
VIEW = "app_clients_daily"
LABELS = 100_000
STOCK = {
    "offline_store": {"type": "duckdb"},
    "batch_engine": "local",
    "materialization": {"pull_latest_features": True, "online_write_batch_size": 10_000},
}


def client_ids(numbers: np.ndarray) -> pa.Array:
    return pc.binary_join_element_wise("client-", pa.array(numbers).cast(pa.string()), "")


def build(repo: Path, clients: int, dim: int, snapshots: int, method: str = "mean") -> None:
    """Daily snapshots of `clients` clients each, of whom 1% are new every day."""
    init_repo(repo)
    space = Store(repo / "store").train("app", generate(200_000, 1000), dim=dim)
    pages, rng = space.pages()["page"], np.random.default_rng(0)
    for day in range(snapshots):
        as_of, first = FIRST + timedelta(days=day), day * clients // 100
        numbers = first + np.repeat(np.arange(clients), rng.geometric(0.2, clients))
        events = {
            "client_id": client_ids(numbers),
            "page": pages.take(rng.integers(len(pages), size=len(numbers))),
            "timestamp": clock.micros(as_of) - 1 - rng.integers(clock.DAY, size=len(numbers)),
        }
        space.pool(pa.table(events), as_of=as_of, window="1d", method=method, name="daily")


def open_repo(repo: Path, stock: bool, port: int) -> FeatureStore:
    settings = yaml.safe_load((repo / "feature_store.yaml").read_text()) | (STOCK if stock else {})
    settings["registry"] = "data/registry.db"
    if port:
        settings["online_store"] = {"type": "redis", "connection_string": f"127.0.0.1:{port}"}
        redis.Redis("127.0.0.1", port).flushall()
    (config := repo / "run.yaml").write_text(yaml.safe_dump(settings))
    shutil.rmtree(repo / "data", ignore_errors=True)
    feast = FeatureStore(str(repo), fs_yaml_file=config)
    feast.apply(list(definitions("store", repo=repo).values()))
    return feast


def work(repo: str, stock: bool, port: int, clients: int, days: list[int]) -> None:
    """Materialize, or retrieve labels on `days`. Prints the seconds and the GB not to count."""
    feast, held = open_repo(Path(repo), stock, port), 0
    if days:
        rng = np.random.default_rng(1)
        times = FIRST + pd.to_timedelta(rng.choice(days, LABELS) + rng.random(LABELS), "D")
        ids = client_ids(rng.integers(clients, size=LABELS)).to_pandas()
        labels = pd.DataFrame({"client_id": ids, "event_timestamp": times.floor("s")})
        held = psutil.Process().memory_info().rss
        with Stopwatch() as watch:
            result = feast.get_historical_features(labels, [f"{VIEW}:embedding"]).to_arrow()
        held += result.nbytes
    else:
        with contextlib.redirect_stdout(io.StringIO()), Stopwatch() as watch:
            feast.materialize(FIRST, FIRST + timedelta(days=365), [VIEW])
    print(watch.seconds, held / 1e9)


def measure(repo: Path, stock: bool, port: int, clients: int, days: list[int]) -> Usage:
    usages = []
    for _ in range(3):
        task = json.dumps([str(repo), stock, port, clients, days])
        usage = run(sys.executable, __file__, "--work", task)
        seconds, held = map(float, usage.output.split()[-2:])
        usages.append(Usage(seconds, usage.gigabytes - held, ""))
    return median(usages)


def compare(task: str, repo: Path, port: int, clients: int, days: list[int]) -> None:
    ours, theirs = (measure(repo, stock, port, clients, days) for stock in (False, True))
    times = f"{ours.seconds:.2f}", f"{theirs.seconds:.2f}", f"{theirs.seconds / ours.seconds:.1f}x"
    row(task, *times, f"{ours.gigabytes:.2f}", f"{theirs.gigabytes:.2f}")


@contextlib.contextmanager
def redis_server() -> Iterator[int]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            yield port
        finally:
            server.terminate()


def main(scratch: Path, clients: int, many: int, only_profiles: bool) -> None:
    header("task", "seconds", "stock", "ratio", "GB", "stock")
    with redis_server() as port:
        build(repo := scratch / "store", clients, 40, snapshots=6, method="profile")
        compare("materialize profiles to SQLite", repo, 0, clients, [])
        compare("materialize profiles to Redis", repo, port, clients, [])
        compare("retrieve from all of 6 snapshots of profiles", repo, 0, clients, [*range(6)])
        if only_profiles:
            return
        shutil.rmtree(repo)
        for dim in (40, 400):
            build(repo, clients, dim, snapshots=6)
            compare(f"materialize to SQLite, dim {dim}", repo, 0, clients, [])
            compare(f"materialize to Redis, dim {dim}", repo, port, clients, [])
            compare(f"retrieve from all of 6 snapshots, dim {dim}", repo, 0, clients, [*range(6)])
            shutil.rmtree(repo)
        build(repo, clients, 40, snapshots=60)
        compare("retrieve from 3 of 60 snapshots, dim 40", repo, 0, clients, [9, 30, 59])
        compare("retrieve from all of 60 snapshots, dim 40", repo, 0, clients, [*range(60)])
        shutil.rmtree(repo)
        build(repo, many, 400, snapshots=2)
        for task, where, days in (("to SQLite", 0, []), ("to Redis", port, []), ("", 0, [0, 1])):
            usage = measure(repo, False, where, many, days)
            name = f"materialize {task}" if task else "retrieve from 2 snapshots"
            cells = f"{usage.seconds:.2f}", "", "", f"{usage.gigabytes:.2f}", ""
            row(f"{name}, {many:,} clients, dim 400", *cells)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, default=100_000)
    parser.add_argument("--many", type=int, default=1_000_000, help="clients of the memory test")
    parser.add_argument("--only-profiles", action="store_true", help="leave out mean pooling")
    parser.add_argument("--work", type=json.loads, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.work:
        work(*arguments.work)
    else:
        with tempfile.TemporaryDirectory() as folder:
            main(Path(folder), arguments.clients, arguments.many, arguments.only_profiles)
