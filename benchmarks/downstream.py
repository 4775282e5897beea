"""Client vectors as features, and a frozen model, on two public logs. No label can leak: each
lies after its snapshot, or is a fact about the client that no page names."""

import argparse
import tempfile
from pathlib import Path

import pandas as pd
from measure import header, row

from stablevec import Space, Store


def show(scores: pd.DataFrame, by: str) -> None:
    labels = scores.drop_duplicates("label")
    header(by, *(f"{each.label} ({each.metric})" for each in labels.itertuples()), "events covered")
    for name, rows in scores.groupby(by, sort=False):
        cells = (f"{each.score:.3f} ± {each.spread:.3f}" for each in rows.itertuples())
        row(name, *cells, f"{rows['coverage'].iloc[0]:.1%}")


def evaluate(
    space: Space,
    events: Path,
    labels: pd.DataFrame,
    dates: list[str],
    window: str,
    stable: list[str],
) -> None:
    """`dates` are the training's, the table's and the last. `stable` labels hold at all three."""
    space.train(events, until=dates[0])
    for until in dates[1:]:
        space.refresh(events, until=until)
    print(f"\n{space.name}")
    show(space.evaluate_downstream(events, labels, as_of=dates[1]).to_pandas(), "method")
    frozen = {"frozen_at": dates[0], "as_of": dates[2], "window": window, "label": stable}
    show(space.evaluate_downstream(events, labels, **frozen).to_pandas(), "space")


def since(events: Path, date: str) -> pd.DataFrame:
    return pd.read_parquet(events, filters=[("timestamp", ">=", pd.Timestamp(date, tz="UTC"))])


def main(store: Store, data: Path) -> None:
    folder, dates = data / "online_retail", ["2011-06-01", "2011-09-01", "2011-12-10"]
    labels = pd.read_parquet(folder / "labels.parquet")[["client_id", "is_uk"]]
    later = since(folder / "events.parquet", dates[1])
    labels["buys_again"] = labels["client_id"].isin(later["client_id"])
    evaluate(
        Space(store.path, folder.name), folder / "events.parquet", labels, dates, "100d", ["is_uk"]
    )

    folder, dates = data / "ga4_store", ["2020-12-01", "2021-01-01", "2021-02-01"]
    known = pd.read_parquet(folder / "labels.parquet")
    later = since(folder / "events.parquet", dates[1])
    labels = known[["client_id"]].assign(returns=known["client_id"].isin(later["client_id"]))
    labels["paid_or_referred"] = known["medium"].isin(["cpc", "referral"])
    evaluate(
        Space(store.path, folder.name),
        folder / "events.parquet",
        labels,
        dates,
        "30d",
        ["paid_or_referred"],
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds online_retail/ and ga4_store/")
    with tempfile.TemporaryDirectory() as scratch:
        main(Store(scratch), parser.parse_args().data)
