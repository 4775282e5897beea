"""Profiles of a year's events, and then of one more day, beside a Polars and scipy script.

With --folder, the generated files are kept and used again.
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from logs import DAY, START, generate
from measure import STABLEVEC, Stopwatch, Usage, header, row, run

from stablevec import Store

PAGES, CLIENT_EVENTS, DAYS = 20_000, 500, 365


def date(number: int) -> str:
    return str((START + number * DAY).astype("datetime64[D]"))


def prepare(folder: Path, events: int) -> None:
    """A file for each day of a year and a few more, and a space of the first two weeks."""
    (log := folder / "log").mkdir(parents=True, exist_ok=True)
    for number in range(DAYS + 3):
        if not (path := log / f"{date(number)}.parquet").exists():
            rows = generate(
                events // DAYS,
                PAGES,
                seed=number,
                clients=events // CLIENT_EVENTS,
                days=2,
                pace=10**6,
            )
            micros = rows["timestamp"].cast("int64").to_numpy() % DAY + number * DAY
            times = pa.array(START + micros, rows["timestamp"].type)
            pq.write_table(rows.set_column(3, "timestamp", times).sort_by("timestamp"), path)
    space = Store(folder / "base").train("app", sorted(log.iterdir())[:14], until=date(14))
    space.export(folder / "pages.parquet", replace=True)


def main(folder: Path) -> None:
    files, store = sorted((folder / "log").iterdir()), folder / "store"

    def pool(days: int, *source: Path) -> Usage:
        options = "--as-of", date(days), "--memory-limit", "4GB", "--store", store
        return run(STABLEVEC, "pool", "app", *source, *options)

    def show(name: str, usage: Usage) -> None:
        row(name, f"{usage.seconds:.2f}", f"{usage.gigabytes:.2f}")

    header("job", "seconds", "peak GB")
    for days in (60, DAYS):
        shutil.rmtree(store, ignore_errors=True)
        shutil.copytree(folder / "base", store)
        show(f"first snapshot, of {days - 1} days", pool(days - 1, *files[: days - 1]))
        show("the next day, given its file", pool(days, files[days - 1]))
        show("the day after, given all the files", pool(days + 1, *files[: days + 1]))
        space = Store(store).space("app")
        for later in (days + 2, days + 3):  # the first call pays for the imports
            with Stopwatch() as watch:
                space.pool(files[later - 1], as_of=date(later), memory_limit="4GB")
        row("a day's run, in Python", f"{watch.seconds:.2f}", "")
    script = Path(__file__).with_name("polars_features.py")
    arguments = folder / "pages.parquet", date(DAYS - 1), folder / "out.parquet", *files[: DAYS - 1]
    show("Polars and scipy script", run(sys.executable, script, *arguments))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=200_000_000)
    parser.add_argument("--folder", type=Path)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        prepare(folder := given.folder or Path(scratch), given.events)
        main(folder)
