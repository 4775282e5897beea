"""Client vectors as features, and a frozen model, on two public logs.

No label can leak. `returns` is whether the client has an event in the 30 days after the snapshot,
and `is_uk` is a fact about the client, not an event.
"""

import argparse
import tempfile
from pathlib import Path

import pandas as pd
from measure import header, row

from stablevec import Store

# When the space is trained and the model frozen, when it is scored, and the pooling's window.
LOGS = {
    "online_retail": ("2011-06-01", "2011-11-01", "120d"),
    "ga4_store": ("2020-12-01", "2021-01-01", "30d"),
}


def labels_at(folder: Path, date: str) -> pd.DataFrame:
    start = pd.Timestamp(date, tz="UTC")
    month = [("timestamp", ">=", start), ("timestamp", "<", start + pd.Timedelta(days=30))]
    later = pd.read_parquet(folder / "events.parquet", filters=month)
    labels = pd.read_parquet(folder / "labels.parquet").filter(["client_id", "is_uk"])
    return labels.assign(returns=labels["client_id"].isin(later["client_id"]))


def show(scores: pd.DataFrame, by: str) -> None:
    header(by, *scores["label"].unique(), "events covered")
    for name, rows in scores.groupby(by, sort=False):
        cells = (f"{each.score:.3f} ± {each.spread:.3f}" for each in rows.itertuples())
        covered = rows["coverage"].iloc[0]
        row(name, *cells, "" if pd.isna(covered) else f"{covered:.1%}")


def main(store: Store, data: Path) -> None:
    for name, (then, now, window) in LOGS.items():
        print(f"\n{name}")
        events, labels = data / name / "events.parquet", labels_at(data / name, now)
        space = store.train(name, events, until=then)
        space.refresh(events, until=now, allow_partial=True)
        frozen = {
            "frozen_at": then,
            "frozen_labels": labels_at(data / name, then),
            "methods": ["mean"],
        }
        for by, options in (("method", {}), ("space", frozen)):
            scores = space.evaluate_downstream(events, labels, as_of=now, window=window, **options)
            show(scores.to_pandas(), by)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds online_retail/ and ga4_store/")
    with tempfile.TemporaryDirectory() as scratch:
        main(Store(scratch), parser.parse_args().data)
