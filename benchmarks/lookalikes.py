"""Lookalikes: how well they find a task's other positives, and how soon they rank a million."""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from logs import generate
from measure import STABLEVEC, header, median, row, run
from profiles import LOGS, events_of, hand_made, shard_of
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import normalize, scale
from threadpoolctl import threadpool_limits

from stablevec import Store

DRAWS = 5  # of seeds, for each task
FAISS = """import sys, faiss, numpy as np, pyarrow as pa, pyarrow.compute, pyarrow.parquet as pq
file, seeds, top = pq.ParquetFile(sys.argv[1]), open(sys.argv[2]).read().split(), int(sys.argv[3])
index = None
for group in range(file.num_row_groups):  # which is quicker than reading all at once
    lists = file.read_row_group(group, ["embedding"])[0].chunk(0)
    vectors = lists.flatten().to_numpy().reshape(len(lists), -1).copy()
    faiss.normalize_L2(vectors)
    index = index or faiss.IndexFlatIP(vectors.shape[1])
    index.add(vectors)
ids = file.read(["client_id"])[0]
own = pa.compute.index_in(pa.array(seeds), ids).to_numpy()
query = index.reconstruct_batch(own).mean(0, keepdims=True)
(scores,), (found,) = index.search(query, top + len(own))
others = ~np.isin(found, own)
for client, score in zip(ids.take(found[others][:top]).to_pylist(), scores[others]):
    print(client, score, sep=",")"""


def quality(store: Store, data: Path) -> None:
    """A quarter of a task's positives are the seeds. The AUC is over all other labelled clients."""
    scores = []
    for name, (since, as_of) in LOGS.items():
        events = events_of(data / name, since, as_of)
        space = store.train(name, events, until=as_of)
        features = hand_made(shard_of(events, as_of), as_of)
        clients = space.pool(events, as_of=as_of, method="profile").clients
        als = pd.DataFrame(scale(features["ALS + RFM"]), features["ALS + RFM"].index)
        tasks = pd.read_parquet(data / name / "tasks.parquet").set_index("client_id")
        for task in tasks:
            labels = tasks[task].reindex(als.index).dropna().astype(bool)
            for draw in range(DRAWS):
                seeds = labels[labels].sample(frac=0.25, random_state=draw).index
                ours = space.lookalikes(seeds, top=clients).to_pandas().set_index("client_id")
                cosines = pd.Series(normalize(als) @ als.loc[seeds].mean().to_numpy(), als.index)
                rest = labels.drop(seeds)
                ranked = {"cosine on ALS + RFM": cosines, "lookalikes": ours["score"]}
                scores += [
                    (of, name, roc_auc_score(rest, s[rest.index])) for of, s in ranked.items()
                ]
    header("AUC", *LOGS, "all tasks")
    for of, own in pd.DataFrame(scores, columns=["of", "log", "auc"]).groupby("of", sort=False):
        by_log = own.groupby("log", sort=False)["auc"].mean()
        row(of, *(f"{each:.4f}" for each in (*by_log, own["auc"].mean())))


def speed(store: Store, folder: Path, clients: int) -> None:
    """Each side is a new process that reads the same file, which the system has in its cache."""
    events = generate(3 * clients, 2000, days=60)
    ids = pa.array(np.arange(len(events)) % clients).cast(pa.string())
    space = store.train("app", events, until="2024-02-29")
    space.pool(events.set_column(0, "client_id", ids), as_of="2024-02-29", method="profile")
    (seeds := folder / "seeds.txt").write_text("\n".join(map(str, range(0, clients, 997))))
    (file,) = Path(store.path, "data").glob("*-clients.parquet")
    ours = [STABLEVEC, "lookalikes", "app", "--store", store.path, "--seeds", seeds]
    commands = {
        "stablevec lookalikes": [*ours, "--top", "1000", "--format", "csv"],
        "faiss, IndexFlatIP": [sys.executable, "-c", FAISS, file, seeds, "1000"],
    }
    turns = [[run(*command) for command in commands.values()] for _ in range(5)]
    usages = [median(each) for each in zip(*turns, strict=True)]
    header(f"the top 1,000 of {clients:,} profiles", "seconds", "peak GB", "time over stablevec's")
    for name, (seconds, gigabytes, _) in zip(commands, usages, strict=True):
        row(name, f"{seconds:.2f}", f"{gigabytes:.2f}", f"{seconds / usages[0].seconds:.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help=f"holds {', '.join(LOGS)}")
    parts = ["quality", "speed"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--clients", type=int, default=1_000_000)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        store = Store(Path(scratch, "store"))
        if "speed" in given.parts:
            speed(store, Path(scratch), given.clients)
        if "quality" in given.parts:
            with threadpool_limits(1):
                quality(store, given.data)
