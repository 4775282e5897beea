"""Ten times the events under one memory limit; and training on Spark, beside Spark ML's."""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from logs import generate
from measure import STABLEVEC, Stopwatch, header, row, run
from peer import Vectors, next_page_recall

from stablevec import Store

PAGES, PARTS = 20_000, 10
JOBS = {  # the one without a name only prepares the next
    "train": ("train", "all"),
    "": ("train", "app", "--until", "2024-10-01"),
    "refresh": ("refresh", "app"),
    "pool": ("pool", "app", "--as-of", "2024-12-31"),
}


def bounded(folder: Path, small: Path, events: int) -> None:
    (large := folder / "large").mkdir()
    for seed in range(PARTS):
        part = generate(events, PAGES, seed=seed, clients=PARTS * events // 40)
        pq.write_table(part, large / f"{seed}.parquet")
    header("job", f"{events:,} events", "peak GB", f"{PARTS * events:,}", "peak GB", "ratio")
    for name, job in JOBS.items():
        one, ten = (
            run(STABLEVEC, *job, log, "--memory-limit", "4GB", "--store", f"{log}.store")
            for log in (small, large)
        )
        figures = *one[:2], *ten[:2], ten.seconds / one.seconds
        if name:
            row(name, *(f"{each:.1f}" for each in figures))
    shutil.rmtree(large)


def on_spark(folder: Path, log: Path) -> None:
    """Both start from the same DataFrame, in one session that is already up."""
    from pyspark.ml.feature import Word2Vec
    from pyspark.sql import SparkSession
    from pyspark.sql import functions as f

    os.environ["PYSPARK_PYTHON"], cores = sys.executable, os.cpu_count()
    builder = SparkSession.builder.master(f"local[{cores}]").config("spark.driver.memory", "12g")
    builder = builder.config("spark.ui.enabled", False).config("spark.log.level", "ERROR")
    spark = builder.config("spark.ui.showConsoleProgress", False).getOrCreate()
    frame, store, results = spark.read.parquet(str(log)), Store(folder / "spark"), {}
    frame.count()
    for name, source in {"DataFrame": frame, "files": log}.items():
        with Stopwatch() as watch:
            space = store.train(name, source, engine="spark")
        results[f"stablevec train, from {name}"] = watch.seconds, Vectors.of(space)
    with Stopwatch() as pooling:
        space.pool(log, as_of="2024-12-31", engine="spark")
    ordered = f.sort_array(f.collect_list(f.struct("timestamp", "page")))["page"]
    sessions = frame.groupBy("client_id", "session_id").agg(ordered.alias("pages")).select("pages")
    sessions.cache().count()
    with Stopwatch() as watch:
        settings = {"vectorSize": 40, "minCount": 10, "maxIter": 5, "numPartitions": cores}
        model = Word2Vec(inputCol="pages", seed=0, **settings).fit(sessions)
    words, vectors = zip(*model.getVectors().collect(), strict=True)
    theirs = Vectors(list(words), np.array(vectors, np.float32))
    results["Spark ML Word2Vec, from cached sessions"] = watch.seconds, theirs
    held_out = generate(50_000, PAGES, seed=PARTS)
    recalls = next_page_recall(held_out, *(vectors for _, vectors in results.values()))
    header("job", "seconds", "next-page recall")
    for (name, (seconds, _)), recall in zip(results.items(), recalls, strict=True):
        row(name, f"{seconds:.1f}", f"{recall:.3f}")
    row("stablevec pool, from files", f"{pooling.seconds:.1f}", "")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=20_000_000)
    parser.add_argument("--spark-events", type=int, default=5_000_000)
    parser.add_argument("--only", choices=["memory", "spark"])
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "events.parquet")
        if given.only != "spark":
            pq.write_table(generate(given.events, PAGES), file)
            bounded(Path(scratch), file, given.events)
        if given.only != "memory":
            pq.write_table(generate(given.spark_events, PAGES), file)
            on_spark(Path(scratch), file)
