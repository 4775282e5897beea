"""Every feature through each interface, on small and ten times larger inputs of unusual shapes."""

import argparse
import contextlib
import io
import os
import shutil
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import NamedTuple

import duckdb
import numpy as np
import pandas as pd
import peer
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import scripts
from logs import generate
from measure import STABLEVEC, Stopwatch, Usage, header, row, run
from serving import open_repo

from stablevec import Store
from stablevec.repo import init_repo

END, VIEW = "2024-12-30", "app_clients_profile"
SHAPES = {  # what differs from the usual log, given how many events there are
    "usual": lambda n: {},
    "few long sessions": lambda n: {"session_length": n / 200, "clients": 100, "pace": 200_000},
    "one-page clients": lambda n: {"session_length": 1.2, "clients": 10 * n},
    "a page for every 5 events": lambda n: {"pages": n // 5, "min_count": 1, "min_clients": 1},
    "dim 300": lambda n: {"dim": 300},
    "a file for every 500 events": lambda n: {"form": "files"},
    "CSV": lambda n: {"form": "csv"},
    "JSON Lines": lambda n: {"form": "jsonl"},
}


class Times(NamedTuple):
    command: float | None
    peer_process: float | None
    gigabytes: float | None
    python: float
    peer: float | None


def seconds(job: Callable[[], object]) -> float:
    with contextlib.redirect_stdout(io.StringIO()), Stopwatch() as watch:
        job()
    return watch.seconds


def save(events: pa.Table, path: Path) -> Path:
    if path.suffix == ".parquet":
        pq.write_table(events, path)
    elif path.suffix == ".csv":
        pyarrow.csv.write_csv(events, path)
    elif path.suffix == ".jsonl":
        duckdb.from_arrow(events).query("rows", f"copy rows to '{path}'")
    else:
        path.mkdir()
        for start in range(0, len(events), 500):
            pq.write_table(events.slice(start, 500), path / f"{start:09}.parquet")
    return path


def shape(
    folder: Path, count: int, form: str = "parquet", pages: int = 2000, **given: float
) -> dict:
    """For each job: the seconds and GB of the command, and the seconds in Python.

    Beside each, the peer's seconds: as a process, and inside one.
    """
    options = {
        name: given.pop(name) for name in ("dim", "min_count", "min_clients") if name in given
    }
    flags = [
        part for name, value in options.items() for part in (f"--{name.replace('_', '-')}", value)
    ]
    events = generate(count, pages, seed=1, **given)
    log, store = save(events, folder / f"events.{form}"), Store(folder / "python")
    space = store.train("app", log, until="2024-10-01", **options)
    space.export(vectors := folder / "pages.parquet")
    shutil.copytree(store.path, folder / "cli")

    def command(*arguments: object) -> Usage:
        return run(STABLEVEC, *arguments, "--store", folder / "cli")

    def beside_gensim(job: Callable[[], object], *arguments: object) -> Times:
        usage = command(*arguments)
        return Times(
            usage.seconds, gensim.seconds, usage.gigabytes, seconds(job), float(gensim.output)
        )

    def pool(method: str) -> Times:
        """Means stand beside the Arrow script."""
        usage = command("pool", "app", log, "--as-of", END, "--method", method)
        python = seconds(partial(space.pool, log, as_of=END, method=method))
        if method != "mean":
            return Times(usage.seconds, None, usage.gigabytes, python, None)
        script = "arrow", log, vectors, END, folder / "means.parquet"
        process = run(sys.executable, scripts.__file__, *script)
        inside = seconds(partial(scripts.main, *script))
        return Times(usage.seconds, process.seconds, usage.gigabytes, python, inside)

    gensim = run(
        sys.executable, peer.__file__, log, options.get("dim", 40), options.get("min_count", 10)
    )
    return {
        "train": beside_gensim(
            partial(store.train, "all", log, **options), "train", "all", log, *flags
        ),
        "pool means": pool("mean"),
        "pool profiles": pool("profile"),
        "refresh": beside_gensim(
            partial(space.refresh, log, max_error=9), "refresh", "app", log, "--max-error", 9
        ),
    }


def history(folder: Path, versions: int, snapshots: int) -> dict:
    """The same, for a store with a long history. Its daily snapshots grow to 2,000 clients."""
    init_repo(folder)
    store = Store(folder / "store")
    rng = np.random.default_rng(0)
    start = datetime(2024, 1, 1, tzinfo=UTC)
    events = generate(snapshots * 1000, 1000, seed=2, clients=2000, days=snapshots + 1)
    space = store.train("app", events, until=start + timedelta(days=1), min_count=1)
    known, file = space.pages(), folder / "fresh.parquet"
    for number in range(1, versions):
        new = known.slice(number % 20, 5).set_column(
            0, "page", [[f"{rng.integers(2**60):x}" for _ in range(5)]]
        )
        pq.write_table(pa.concat_tables([known, new]), file)
        space.refresh(vectors=file, until=start + timedelta(days=1 + number * snapshots / versions))
    pq.write_table(events, log := folder / "events.parquet")
    shutil.copytree(store.path, folder / "cli")
    client = events["client_id"][0].as_py()
    page, last = known["page"][0].as_py(), start + timedelta(days=snapshots)
    query = "select as_of, avg(coverage) from client_embeddings group by 1"

    def plain_duckdb() -> None:
        with duckdb.connect() as database:
            database.execute(f"set variable store = '{store.path}'")
            database.execute((store.path / "views.sql").read_text()).sql(query).to_arrow_table()

    def timed(job: Callable[[], object], *command: object, rival: Callable | None = None) -> Times:
        usage = run(STABLEVEC, *command, "--store", folder / "cli")
        return Times(usage.seconds, None, usage.gigabytes, seconds(job), rival and seconds(rival))

    def through_feast(job: Callable) -> Times:
        ours, stock = (seconds(partial(job, open_repo(folder, each, 0))) for each in (False, True))
        return Times(None, None, None, ours, stock)

    times = start + pd.to_timedelta(rng.uniform(1, snapshots, 20_000), "D").floor("s")
    labels = pd.DataFrame(
        {"client_id": [f"c{n}" for n in rng.integers(2000, size=20_000)], "event_timestamp": times}
    )
    labels.to_parquet(asked := folder / "labels.parquet")
    labels[["client_id"]][:50].to_csv(seeds := folder / "seeds.csv", index=False)
    (weights := folder / "weights.csv").write_text("name,weight\nidle,-1\ntaste_1,1\n")
    return {
        "pool --every 1d": timed(
            lambda: space.pool(log, every="1d", as_of=last, allow_collapse=True),
            "pool",
            "--allow-collapse",  # version 1 has seen only one day
            "app",
            log,
            "--every",
            "1d",
            "--as-of",
            last,
        ),
        "(million rows that it wrote)": Times(
            None,
            None,
            None,
            store.sql("select sum(clients) / 1e6 from snapshots")[0][0].as_py(),
            None,
        ),
        "sql": timed(lambda: store.sql(query), "sql", query, rival=plain_duckdb),
        "Feast materialize": through_feast(lambda feast: feast.materialize(start, last, [VIEW])),
        "Feast retrieval": through_feast(
            lambda feast: feast.get_historical_features(labels, [f"{VIEW}:embedding"]).to_arrow()
        ),
        "pool-at": timed(
            lambda: space.pool_at(log, labels),
            *("pool-at", "app", log, "--labels", asked, "--out", folder / "set.parquet"),
        ),
        "lookalikes": timed(lambda: space.lookalikes(seeds), "lookalikes", "app", "--seeds", seeds),
        "segments": timed(space.segments, "segments", "app"),
        "explain --client": timed(
            lambda: space.explain_client(client, log, weights),
            *("explain", "app", "--client", client, log, "--weights", weights),
        ),
        "status": timed(store.status, "status"),
        "log": timed(space.log, "log", "app"),
        "similar": timed(lambda: space.similar(page), "similar", "app", page),
        "explain": timed(lambda: space.explain(page), "explain", "app", page),
        "export": timed(lambda: space.export(folder / "a.txt"), "export", "app", folder / "b.txt"),
        "import": timed(
            lambda: store.import_vectors("copy", folder / "a.txt"),
            "import",
            "copy",
            folder / "a.txt",
        ),
        "plot": timed(
            lambda: space.plot([page], folder / "a.png"),
            "plot",
            "app",
            page,
            "--out",
            folder / "a.png",
        ),
        "report": timed(space.report, "report", "app", "--out", folder / "a.html"),
        "drift": timed(lambda: space.drift(log), "drift", "app", log),
        "audit": timed(store.audit, "audit"),
        "revert": timed(lambda: space.revert(versions), "revert", "app", versions),
        "forget": timed(lambda: store.forget(client), "forget", client, "--yes"),
        "prune": timed(lambda: store.prune(keep=5), "prune", "--keep", 5, "--yes"),
    }


def compare(title: str, small: Callable[[Path], dict], large: Callable[[Path], dict]) -> None:
    results = []
    for measure in (small, large):
        with tempfile.TemporaryDirectory() as folder:
            results.append(measure(Path(folder)))
    for job in results[0]:
        figures = (each for result in results for each in result[job])
        row(
            title + job,
            *("" if each is None else f"{each:.{2 + (each < 0.1)}f}" for each in figures),
        )


def first_run(events: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        pq.write_table(generate(events, 2000), log := Path(folder, "events.parquet"))
        fresh, times = os.environ | {"NUMBA_CACHE_DIR": f"{folder}/cache"}, []
        for command in (
            ("train", "app", log),
            ("pool", "app", log, "--as-of", END),
        ):
            with Stopwatch() as watch:
                subprocess.run(
                    [STABLEVEC, *command], cwd=folder, env=fresh, check=True, stdout=subprocess.PIPE
                )
            times.append(f"{command[0]} {watch.seconds:.1f} s")
    print(f"\nBefore numba's cache exists, on {events:,} events: {', '.join(times)}")


if __name__ == "__main__":
    warnings.simplefilter("ignore", DeprecationWarning)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=100_000, help="of the small logs")
    parser.add_argument(
        "--only", choices=[*SHAPES, "history"], nargs="+", default=[*SHAPES, "history"]
    )
    given = parser.parse_args()
    columns = ["CLI", "peer", "GB", "Python", "peer"]
    with tempfile.TemporaryDirectory() as scratch:  # so that Python's side has its imports done
        shape(Path(scratch), 20_000)
    header("job", *columns, *(f"10x: {name}" for name in columns))
    for name in (name for name in SHAPES if name in given.only):
        sizes = given.events, 10 * given.events
        compare(f"{name}: ", *(partial(shape, count=n, **SHAPES[name](n)) for n in sizes))
    if "history" in given.only:
        with tempfile.TemporaryDirectory() as scratch:
            history(Path(scratch), 2, 10)
        header("job", *columns, *(f"10x: {name}" for name in columns))
        compare("", *(partial(history, versions=v, snapshots=n) for v, n in ((10, 36), (100, 365))))
        first_run(given.events)
