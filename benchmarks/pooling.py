"""Pooling as whole processes, from the events file to the written vectors, beside two scripts."""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import scripts
from logs import generate
from measure import STABLEVEC, Stopwatch, Usage, header, median, row, run

from stablevec import Store

AS_OF = "2024-12-31"


def main(folder: Path, events: int, clients: int) -> None:
    pq.write_table(generate(events, 20_000), log := folder / "events.parquet")
    space = Store(base := folder / "base").train("app", log, until="2024-01-31")
    space.export(pages := folder / "pages.parquet")

    def pool(*arguments: object, source: Path = log) -> Usage:
        shutil.rmtree(folder / "store", ignore_errors=True)
        shutil.copytree(base, folder / "store")
        arguments = "--method", "mean", *arguments  # of two, the later one counts
        return run(STABLEVEC, "pool", "app", source, *arguments, "--store", folder / "store")

    def script(kind: str) -> Usage:
        return run(
            sys.executable, scripts.__file__, kind, log, pages, AS_OF, folder / "out.parquet"
        )

    jobs = {
        "pandas and scipy script": lambda: script("pandas"),
        "Arrow and scipy script": lambda: script("arrow"),
        "mean": lambda: pool("--as-of", AS_OF),
        "time-weighted": lambda: pool("--as-of", AS_OF, "--method", "time-weighted"),
        "profile": lambda: pool("--as-of", AS_OF, "--method", "profile"),
        "12 monthly means, `--every 1mo`": lambda: pool("--every", "1mo", "--as-of", AS_OF),
    }
    header("job", "seconds", "peak GB")
    for name, job in jobs.items():
        usage = median([job() for _ in range(3)])
        row(name, f"{usage.seconds:.2f}", f"{usage.gigabytes:.2f}")

    def inside(number: int) -> tuple[float, float]:
        with Stopwatch() as ours:
            space.pool(log, as_of=AS_OF, method="mean", name=f"mean{number}")
        with Stopwatch() as theirs:
            scripts.main("arrow", log, pages, AS_OF, folder / "out.parquet")
        return ours.seconds, theirs.seconds

    ours, theirs = np.median([inside(number) for number in range(5)], axis=0)
    row("Arrow and scipy script, inside a process", f"{theirs:.2f}", "")
    row("mean, in Python", f"{ours:.2f}", "")

    pq.write_table(
        generate(events, 20_000, events / clients / 4.1), many := folder / "many.parquet"
    )
    usage = pool("--as-of", AS_OF, "--method", "vlad", source=many)
    count = Store(folder / "store").sql("select max(clients) from snapshots")[0][0].as_py()
    row(f"VLAD, K = 10, {count:,} clients", f"{usage.seconds:.2f}", f"{usage.gigabytes:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=20_000_000)
    parser.add_argument("--clients", type=int, default=2_050_000, help="of the VLAD run")
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), **vars(parser.parse_args()))
