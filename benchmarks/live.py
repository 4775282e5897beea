"""A live read with 20 events, against the same read through an on-demand view that does nothing.

The empty view has the live view's sources, so its time includes reading the stored profile.
The reads take turns in one process, and each figure is the median of their CPU time. A request has
the last 20 events of a session, one of them new. Needs `redis-server`.
"""

import argparse
import contextlib
import io
import tempfile
import time
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from feast import FeatureStore, Field, OnDemandFeatureView
from feast.types import Int64
from logs import generate
from measure import header, row
from serving import open_repo, redis_server

from stablevec import Store, clock
from stablevec.feast import definitions, recent_events
from stablevec.repo import init_repo

VIEW, EVENTS = "app_clients_profile", 20
NOTHING = 'def nothing(inputs):\n    return {"one": [1] * len(inputs["recent_events"])}\n'


def nothing(inputs: dict) -> dict:
    return {"one": [1] * len(inputs["recent_events"])}


def build(repo: Path, pages: int, **reading: str) -> pa.Table:
    """A snapshot of profiles as of an hour ago, from the log that is returned."""
    init_repo(repo)
    log, as_of = generate(400_000, pages), clock.now() - timedelta(hours=1)
    micros = log["timestamp"].cast(pa.timestamp("us", "UTC")).cast(pa.int64())
    micros = pc.add(micros, clock.micros(as_of) - 1 - pc.max(micros).as_py())
    log = log.select(["client_id", "page"]).append_column("timestamp", micros)
    log = log.append_column("amount", [np.random.default_rng(0).lognormal(3, 1, len(log)).round(2)])
    space = Store(repo / "store").train("app", log, until=as_of, **reading)
    space.pool(log, as_of=as_of, method="profile")
    return log


def serve(repo: Path, port: int) -> FeatureStore:
    feast, objects = open_repo(repo, False, port), definitions("store", repo=repo)
    sources, schema = objects[f"{VIEW}_live"].sources, [Field(name="one", dtype=Int64)]
    how = {"mode": "python", "udf": nothing, "udf_string": NOTHING}
    with contextlib.redirect_stdout(io.StringIO()):
        feast.apply([OnDemandFeatureView(name="empty", sources=sources, schema=schema, **how)])
        feast.materialize(clock.EPOCH, clock.now())
    feast.refresh_registry()
    return feast


def requests(log: pa.Table, count: int, rows: int, page_of: Callable[[str, int], str]) -> list:
    rng, now = np.random.default_rng(1), clock.now()
    drawn = log.take(rng.integers(len(log), size=count * rows + EVENTS)).to_pydict()
    pages = [page_of(page, number) for number, page in enumerate(drawn["page"])]
    times = [now - timedelta(seconds=20 * (EVENTS - step)) for step in range(EVENTS)]
    all_rows = [
        {
            "client_id": client,
            "recent_events": recent_events(
                pages[at : at + EVENTS], times, drawn["amount"][at : at + EVENTS]
            ),
        }
        for at, client in enumerate(drawn["client_id"][: count * rows])
    ]
    return [all_rows[start : start + rows] for start in range(0, len(all_rows), rows)]


def compare(task: str, feast: FeatureStore, batches: list) -> None:
    spent = {f"{VIEW}:embedding": [], "empty:one": [], f"{VIEW}_live:live_embedding": []}
    for rows in batches:
        for feature, times in spent.items():
            start = time.process_time()
            found = feast.get_online_features([feature], rows).to_dict()
            times.append(time.process_time() - start)
            assert None not in found[feature.partition(":")[2]]
    plain, empty, live = (1000 * np.median(times) for times in spent.values())
    row(
        task,
        f"{plain:.2f}",
        f"{empty:.2f}",
        f"{live:.2f}",
        f"{live / empty:.1f}x",
        f"{live / (plain + empty):.1f}x",
    )


def main(scratch: Path, reads: int) -> None:
    header(
        "read",
        "stored, ms",
        "empty on-demand view, ms",
        "live, ms",
        "live / empty",
        "live / (stored + empty)",
    )
    with redis_server() as port:
        log = build(repo := scratch / "names", 1000)
        for name, where in {"SQLite": 0, "Redis": port}.items():
            feast = serve(repo, where)
            compare(f"1 client, {name}", feast, requests(log, reads, 1, lambda page, _: page))
        compare("100 clients, Redis", feast, requests(log, 30, 100, lambda page, _: page))
        log = build(repo := scratch / "many", 20_000)
        batches = requests(log, reads, 1, lambda page, _: page)
        compare("1 client, SQLite, 20,000 pages", serve(repo, 0), batches)
        log = build(repo := scratch / "urls", 1000, page_column="split_part(page, '?', 1)")
        batches = requests(log, reads, 1, "{}?visit={}".format)
        compare("1 client, SQLite, a new URL for the page expression", serve(repo, 0), batches)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reads", type=int, default=1000)
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder), parser.parse_args().reads)
