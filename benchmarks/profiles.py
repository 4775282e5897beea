"""Profiles on four public logs: beside hand-made features, under a frozen model, and day by day."""

import argparse
import tempfile
from collections.abc import Sequence
from itertools import product
from operator import itemgetter
from pathlib import Path

import numpy as np
import pandas as pd
from measure import header, row
from scipy.sparse import csr_matrix
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from stablevec import Space, Store, clock
from stablevec.evaluation.baselines import Svd, rfm
from stablevec.events.reader import read_events
from stablevec.events.shards import Shard
from stablevec.options import Reading

# The start of each log's unbroken part, and the time that its tasks.parquet is labelled for.
LOGS = {
    "online_retail": ("2010-12-01", "2011-09-01"),
    "ga4_store": ("2020-12-19", "2021-01-10"),
    "oulad": ("2013-09-08", "2013-11-30"),
    "berka": ("1993-01-01", "1994-04-21"),
}
FOLDS = StratifiedKFold(4, shuffle=True, random_state=0)


def logistic(strength: float) -> Pipeline:
    return make_pipeline(StandardScaler(), LogisticRegression(C=strength, max_iter=300))


MODELS = {  # a task's score is that of the best in the list
    "logistic": [logistic(strength) for strength in (0.001, 0.01, 0.1)],
    "trees": [HistGradientBoostingClassifier(learning_rate=0.05, max_depth=4, random_state=0)],
}


def events_of(folder: Path, since: str, until: str) -> pd.DataFrame:
    events = pd.read_parquet(folder / "events.parquet")
    return events[events["timestamp"].between(since, until, inclusive="left")]


def stored(space: Space, as_of: str, pooling: str = "profile") -> pd.DataFrame:
    rows = space.clients(as_of, pooling)
    return pd.DataFrame(np.stack(rows["embedding"].to_numpy()), rows["client_id"].to_pylist())


def shard_of(events: pd.DataFrame, as_of: str) -> Shard:
    """The last year's events."""
    until = clock.instant(as_of)
    log = read_events(events, Reading(), until - clock.span("365d"), until, extras=["amount"])
    return Shard.of([*log.batches])


def with_rfm(events: Shard, as_of: str, *more: np.ndarray) -> pd.DataFrame:
    totals = rfm(events, clock.micros(clock.instant(as_of)))
    return pd.DataFrame(np.hstack([*more, totals]), events.clients.to_pylist())


def hand_made(events: Shard, as_of: str) -> dict[str, pd.DataFrame]:
    from implicit.als import AlternatingLeastSquares

    counts = csr_matrix((np.ones(len(events), "f"), events["page"].copy(), events.offsets.copy()))
    counts.sum_duplicates()
    als = AlternatingLeastSquares(min(64, counts.shape[1] - 1), 10, 4, random_state=0)
    als.fit(counts.log1p(), show_progress=False)
    return {
        "RFM": with_rfm(events, as_of),
        "SVD + RFM": with_rfm(events, as_of, Svd.fit(events).encode(events)),
        "ALS + RFM": with_rfm(events, as_of, als.user_factors),
    }


def auc(features: pd.DataFrame, labels: pd.Series, kind: str) -> float:
    labels = labels.dropna().astype(bool).sort_index()
    matrix = features.reindex(labels.index).fillna(features.mean()).to_numpy(float)
    scores = (cross_val_score(m, matrix, labels, cv=FOLDS, scoring="roc_auc") for m in MODELS[kind])
    return max(each.mean() for each in scores)


def tasks(store: Store, data: Path, kind: str) -> None:
    scores = []
    for name, (since, as_of) in LOGS.items():
        events = events_of(data / name, since, as_of)
        space = store.train(name, events, until=as_of)
        features = hand_made(shard_of(events, as_of), as_of)
        for method in ("mean", "profile"):
            space.pool(events, as_of=as_of, method=method)
            features[method] = stored(space, as_of, method)
        labels = pd.read_parquet(data / name / "tasks.parquet").set_index("client_id")
        scores += [
            (method, name, auc(table, labels[task], kind))
            for method, table in features.items()
            for task in labels
        ]
    header(kind, *LOGS, "all tasks")
    for method, own in pd.DataFrame(scores, columns=["of", "log", "auc"]).groupby("of", sort=False):
        by_log = own.groupby("log", sort=False)["auc"].mean()
        row(method, *(f"{each:.4f}" for each in (*by_log, own["auc"].mean())))


def aged(features: Sequence[pd.DataFrame], labels: Sequence[np.ndarray], seed: int) -> list[float]:
    """`features` and `labels` are of then and later. No model scores a client that it has seen."""
    (old, new), (before, after) = (each.to_numpy() for each in features), labels
    new_fold = np.random.default_rng(seed).permutation(len(new)) % 4
    old_fold = new_fold[features[1].index.get_indexer(features[0].index)]
    then, (later, refitted) = np.empty(len(old)), np.empty((2, len(new)))
    for fold in range(4):
        was, now = old_fold == fold, new_fold == fold
        model = logistic(0.01).fit(old[~was], before[~was])
        then[was], later[now] = (model.predict_proba(each)[:, 1] for each in (old[was], new[now]))
        refitted[now] = model.fit(new[~now], after[~now]).predict_proba(new[now])[:, 1]
    pairs = (before, then), (after, later), (after, refitted)
    return [*(roc_auc_score(*pair) for pair in pairs), later.mean() - then.mean()]


def frozen(store: Store, data: Path) -> None:
    """A model is fitted once, and scored after six monthly refreshes.

    Hand-made features beside the profiles show how much of a loss is the world's own change.
    """
    events = events_of(data / "online_retail", "2010-12-01", "2011-12-10")
    is_uk = pd.read_parquet(data / "online_retail/labels.parquet").set_index("client_id")["is_uk"]
    log = shard_of(events, "2011-12-01")

    def labels(name: str, ids: pd.Index, as_of: str) -> np.ndarray:
        days = (events["timestamp"] - pd.Timestamp(as_of, tz="UTC")).dt.days
        returns = ids.isin(events["client_id"][days.between(0, 29)])
        return is_uk[ids].to_numpy(bool) if name == "is_uk" else returns

    changes = "change", "refitted", "change of the mean score"
    header("label", "fitted", "features", "AUC then", "later", *changes)
    rows = []
    for month in (3, 4, 5):
        dates = then, now = f"2011-{month:02}-01", f"2011-{month + 6:02}-01"
        space = store.train(f"frozen{month}", events, until=then)
        space.refresh(events, every="1mo", until=now)
        space.pool(events, every="1mo", as_of=now)
        pasts = [log.within(clock.Interval(clock.EPOCH, clock.instant(each))) for each in dates]
        svd = Svd.fit(pasts[0])
        features = {
            "profile": [stored(space, each) for each in dates],
            "SVD + RFM": [
                with_rfm(p, at, svd.encode(p)) for p, at in zip(pasts, dates, strict=True)
            ],
            "RFM": [*map(with_rfm, pasts, dates)],
        }
        for label, (name, pair) in product(("is_uk", "returns in 30 days"), features.items()):
            truth = [labels(label, each.index, at) for each, at in zip(pair, dates, strict=True)]
            was, later, refitted, shift = np.mean([aged(pair, truth, n) for n in range(5)], 0)
            figures = f"{was:.3f}", f"{later:.3f}", f"{later - was:+.3f}", f"{refitted:.3f}"
            rows += [(label, then, name, *figures, f"{shift:+.3f}")]
    for each in sorted(rows, key=itemgetter(0)):
        row(*each)


def retention(store: Store, data: Path, folder: Path) -> None:
    """90 daily runs on files that are kept for 30 days, with a refresh every 30."""
    events = events_of(data / "online_retail", "2011-01-05", "2011-05-05")
    days = pd.date_range("2011-01-05", "2011-05-05", tz="UTC").to_pydatetime()
    of_day = {
        number: events[events["timestamp"].dt.date == day.date()] for number, day in enumerate(days)
    }
    short, whole = (store.train(name, events, until=days[30]) for name in ("short", "whole"))
    for number in range(1, 121):
        of_day[number - 1].to_parquet(folder / f"{number - 1:03}.parquet", index=False)
        (folder / f"{number - 31:03}.parquet").unlink(missing_ok=True)
        easter = {"allow_partial": number > 106}  # the shop's first long closing in these months
        if number > 30 and number % 30 == 0:
            short.refresh(folder, until=days[number], window="30d", **easter)
            whole.refresh(events, until=days[number], **easter)
        if number >= 30:
            short.pool(folder, as_of=days[number], **easter)
    recent = events["page"][events["timestamp"] >= days[90]]
    header("raw events kept", "pages", "the last 30 days' events covered")
    for name, space in {"30 days": short, "all": whole}.items():
        pages = space.pages()["page"].to_pylist()
        row(name, f"{len(pages):,}", f"{recent.isin(pages).mean():.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help=f"holds {', '.join(LOGS)}")
    parts = [*MODELS, "frozen", "retention"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    given = parser.parse_args()
    for part in given.parts:
        with tempfile.TemporaryDirectory() as scratch, threadpool_limits(1):
            store = Store(Path(scratch, "store"))
            if part == "frozen":
                frozen(store, given.data)
            elif part == "retention":
                (files := Path(scratch, "log")).mkdir()
                retention(store, given.data, files)
            else:
                tasks(store, given.data, part)
