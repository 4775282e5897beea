"""`pool_at`: what a decision within a session gains from it, and its time beside one `pool`."""

import argparse
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from logs import generate
from measure import STABLEVEC, header, median, row, run
from profiles import logistic
from sklearn.metrics import roc_auc_score

from stablevec import Store
from stablevec.feast import to_matrix

SINCE, FITTED, TESTED, UNTIL = "2020-12-19", "2021-01-01", "2021-01-13", "2021-01-20"
BASKET = "/basket.html"


def decisions(events: pd.DataFrame) -> pd.DataFrame:
    """Each session's third page view, and whether a later view of the session is of the basket."""
    events = events.sort_values("timestamp", kind="stable")
    step = events.groupby("session_id").cumcount()
    third = events[(step == 2) & (events["timestamp"] >= FITTED)]
    later = events.loc[(step > 2) & (events["page"] == BASKET), "session_id"]
    labels = third[["client_id", "timestamp"]].rename(columns={"timestamp": "event_timestamp"})
    return labels.assign(basket=third["session_id"].isin(later)).reset_index(drop=True)


def within_a_session(data: Path, scratch: Path) -> None:
    events = pd.read_parquet(data / "ga4_store/events.parquet")
    events = events[events["timestamp"].between(SINCE, UNTIL, inclusive="left")]
    space = Store(scratch / "ga4").train("shop", events, until=FITTED)
    space.pool(events, every="1d")
    labels = decisions(events)
    earlier = (labels["event_timestamp"] < TESTED).to_numpy()
    at_midnight = labels.assign(event_timestamp=labels["event_timestamp"].dt.floor("D"))
    header("vectors", "rows", "null", "AUC")
    for name, asked in {"Daily snapshots": at_midnight, "`pool_at`": labels}.items():
        vectors, missing = to_matrix(space.pool_at(events, asked))
        features = np.column_stack([np.nan_to_num(vectors), missing])
        model = logistic(0.01).fit(features[earlier], labels["basket"][earlier])
        score = roc_auc_score(
            labels["basket"][~earlier], model.decision_function(features[~earlier])
        )
        row(name, f"{len(labels):,}", f"{missing.mean():.2%}", f"{score:.3f}")


def beside_pool(count: int, scratch: Path) -> None:
    """A label for every twentieth event, all after the first snapshot, which is in February."""
    log, labels, store = scratch / "log.parquet", scratch / "labels.parquet", scratch / "store"
    pq.write_table(events := generate(count, 20_000), log)
    rows = np.random.default_rng(0).integers(count // 8, count, count // 20)
    asked = {"client_id": events["client_id"], "event_timestamp": events["timestamp"]}
    pq.write_table(pa.table(asked).take(rows), labels)
    space = Store(scratch / "base").train("app", log, until="2024-02-01")
    for method in ("profile", "mean"):
        space.pool(log, as_of="2024-02-01", method=method)
    header("pooling", "`pool`: seconds", "peak GB", "`pool-at`: seconds", "peak GB", "ratio")
    for method in ("profile", "mean"):
        pools, sets = [], []
        for _ in range(3):
            shutil.rmtree(store, ignore_errors=True)
            shutil.copytree(scratch / "base", store)
            common = "app", log, "--store", store
            out = "--labels", labels, "--out", scratch / "out.parquet", "--replace"
            sets.append(run(STABLEVEC, "pool-at", *common, *out, "--pooling", method))
            pools.append(run(STABLEVEC, "pool", *common, "--as-of", "2024-12-30", "--name", method))
        pool, made = median(pools), median(sets)
        figures = *pool[:2], *made[:2], made.seconds / pool.seconds
        row(f"`{method}`", *(f"{each:.2f}" for each in figures))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", help="the public data, with ga4_store")
    parser.add_argument("--events", type=int, default=20_000_000, help="0 leaves out the timing")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if given.data:
            within_a_session(given.data, Path(scratch))
        if given.events:
            beside_pool(given.events, Path(scratch))
