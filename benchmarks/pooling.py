"""Pooling as whole processes, from the events file to the written vectors, beside two scripts."""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from logs import generate
from measure import STABLEVEC, Stopwatch, Usage, header, median, row, run

from stablevec import Store

AS_OF = "2024-12-31"


def main(folder: Path, events: int, clients: int) -> None:
    pq.write_table(generate(events, 20_000), log := folder / "events.parquet")
    space = Store(base := folder / "base").train("app", log, until="2024-01-31")
    space.export(pages := folder / "pages.parquet")

    def pool(*arguments: object, source: Path = log, afresh: bool = True) -> Usage:
        if afresh:
            shutil.rmtree(folder / "store", ignore_errors=True)
            shutil.copytree(base, folder / "store")
        arguments = "--method", "mean", *arguments  # of two, the later one counts
        return run(STABLEVEC, "pool", "app", source, *arguments, "--store", folder / "store")

    def script(kind: str) -> Usage:
        program = Path(__file__).with_name("scripts.py")
        return run(sys.executable, program, kind, log, pages, AS_OF, folder / "out.parquet")

    jobs = {
        "pandas and scipy script": lambda: script("pandas"),
        "Arrow and scipy script": lambda: script("arrow"),
        "mean": lambda: pool("--as-of", AS_OF),
        "time-weighted": lambda: pool("--as-of", AS_OF, "--method", "time-weighted"),
        "12 monthly means, `--every 1mo`": lambda: pool("--every", "1mo", "--as-of", AS_OF),
    }
    header("job", "seconds", "peak GB")
    for name, job in jobs.items():
        usage = median([job() for _ in range(3)])
        row(name, f"{usage.seconds:.2f}", f"{usage.gigabytes:.2f}")
    dates = np.arange("2024-02", "2025-02", dtype="datetime64[M]") - np.timedelta64(1, "D")
    singly = [pool("--as-of", date, afresh=date == dates[0]) for date in dates]
    row("the same in 12 runs", f"{sum(each.seconds for each in singly):.2f}", "")

    pooler = Store(folder / "store").space("app").pooler()
    visited = space.pages()["page"][:50].to_pylist()
    pooler(visited)
    with Stopwatch() as watch:
        for _ in range(1000):
            pooler(visited)
    row("1,000 live lists of 50 pages, in Python", f"{watch.seconds:.2f}", "")

    pq.write_table(
        generate(events, 20_000, events / clients / 4.1), many := folder / "many.parquet"
    )
    usage = pool("--as-of", AS_OF, "--method", "vlad", source=many)
    count = Store(folder / "store").sql("select clients from snapshots")[0][0].as_py()
    row(f"VLAD, K = 10, {count:,} clients", f"{usage.seconds:.2f}", f"{usage.gigabytes:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=20_000_000)
    parser.add_argument("--clients", type=int, default=2_050_000, help="of the VLAD run")
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), **vars(parser.parse_args()))
