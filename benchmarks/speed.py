"""Whole `stablevec` processes on a generated log, beside gensim's training alone."""

import argparse
import shutil
import tempfile
from pathlib import Path

import pyarrow.parquet as pq
from logs import generate
from measure import STABLEVEC, Usage, header, median, row, run
from peer import Vectors, hold_out, next_page_recall, train_gensim

from stablevec import Store

HELD_OUT = 50_000


def main(folder: Path, events: int, pages: int, session_length: float, with_gensim: bool) -> None:
    table = generate(events + HELD_OUT, pages, session_length)
    table, held_out = hold_out(table, HELD_OUT / len(table))
    pq.write_table(table, log := folder / "events.parquet")
    early, store = folder / "early", folder / "store"
    run(STABLEVEC, "train", "app", log, "--until", "2024-10-01", "--store", early)

    def stablevec(*arguments: str | Path, start: Path | None = None) -> Usage:
        """The median of three runs, each on an empty store or a copy of `start`."""
        usages = []
        for _ in range(3):
            shutil.rmtree(store, ignore_errors=True)
            if start:
                shutil.copytree(start, store)
            usages.append(run(STABLEVEC, *arguments, "--store", store))
        return median(usages)

    query = "select origin, count(*) from pages group by 1"
    usages = {
        "--help": median([run(STABLEVEC, "--help") for _ in range(9)]),
        "sql": stablevec("sql", query, start=early),
        "pool": stablevec("pool", "app", log, "--as-of", "2024-12-31", start=early),
        "refresh": stablevec("refresh", "app", log, start=early),
        "train": stablevec("train", "app", log),
    }
    print(usages["refresh"].output)
    header("command", "seconds", "peak GB")
    for command, usage in usages.items():
        row(f"`stablevec {command}`", f"{usage.seconds:.2f}", f"{usage.gigabytes:.2f}")
    print(f"\nrefresh / train: {usages['refresh'].seconds / usages['train'].seconds:.2f}")
    if with_gensim:
        theirs, seconds = train_gensim(table, folder)
        recalls = next_page_recall(held_out, Vectors.of(Store(store).space("app")), theirs)
        print(f"gensim: {seconds:.1f} s, {seconds / usages['train'].seconds:.1f} times train")
        print("next-page recall: stablevec {:.3f}, gensim {:.3f}".format(*recalls))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=20_000_000)
    parser.add_argument("--pages", type=int, default=20_000)
    parser.add_argument("--session-length", type=float, default=10)
    parser.add_argument("--no-gensim", dest="with_gensim", action="store_false")
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), **vars(parser.parse_args()))
