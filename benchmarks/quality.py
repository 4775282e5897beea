"""Next-page recall and training time on real logs, beside gensim, averaged over seeds."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from logs import WITH_SESSIONS
from measure import Stopwatch, header, row
from peer import Vectors, hold_out, next_page_recall, train_gensim

from stablevec import Store

SEEDS = range(3)


def main(scratch: Path, data: Path) -> None:
    header("log", "events", "recall", "gensim's", "seconds", "gensim's")
    for number, path in enumerate(data / name / "events.parquet" for name in WITH_SESSIONS):
        events, results = pq.read_table(path), []
        for seed in SEEDS:
            known, held_out = hold_out(events, 0.1, seed)
            with Stopwatch() as watch:
                space = Store(scratch / "store").train(f"log{number}_{seed}", known, seed=seed)
            theirs, seconds = train_gensim(known, scratch, seed)
            recalls = next_page_recall(held_out, Vectors.of(space), theirs)
            results.append([*recalls, watch.seconds, seconds])
        recalls, times = np.mean(results, 0)[:2], np.median(results, 0)[2:]
        cells = [f"{recall:.3f}" for recall in recalls] + [f"{time:.2f}" for time in times]
        row(path.parent.name, f"{len(events):,}", *cells)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of NAME/events.parquet logs")
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), parser.parse_args().data)
