"""How a space lasts when real pages get opaque new names. An old name's vector is the truth."""

import argparse
import hashlib
import tempfile
import uuid
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from logs import START, generate
from measure import header, row
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from stablevec import GateError, Space, Store
from stablevec.results import PageRun
from stablevec.runs.page_tables import frozen_space

# For each log, when version 1 ends, when all pages are renamed, and the days between refreshes.
LOGS = {
    "online_retail": ("2011-03-01", "2011-06-01", 30),
    "ga4_store": ("2020-12-29", "2021-01-06", 11),
}
# The same for the logs that are tried unchanged and in a redesign only.
OTHERS = {
    "oulad": ("2013-11-15", "2014-01-15", 30),
    "berka": ("1993-07-01", "1994-01-01", 30),
    "wikispeedia": ("2012-01-01", "2012-09-01", 180),
}
PARTIAL = {"allow_partial": True}
COLUMNS = ("renamed", "wrong", "mirrored", "placed", "error", "expected")
COLUMNS += ("mirrored error", "expected", "reported for all new pages")


def moment(when: object, days: int = 0) -> pd.Timestamp:
    return pd.Timestamp(when, tz="UTC") + pd.Timedelta(days=days)


def with_renames(events: pd.DataFrame, times: Sequence[pd.Timestamp], share: float) -> pd.DataFrame:
    """At each of the `times`, a random `share` of the pages get new names. `was` has the first."""
    codes, pages = pd.factorize(events["page"])
    chosen = np.random.default_rng(0).random((len(times), len(pages))) < share
    turns = np.vstack([np.zeros(len(pages), int), chosen.cumsum(0)])
    return renamed(
        events, turns[pd.DatetimeIndex(times).searchsorted(events["timestamp"], "right"), codes]
    )


def renamed(events: pd.DataFrame, turns: np.ndarray) -> pd.DataFrame:
    """`turns` says for each event how often its page has been renamed."""
    codes, pairs = pd.MultiIndex.from_arrays([events["page"], turns]).factorize()
    names = [hashlib.md5(f"{p}{n}".encode()).hexdigest()[:12] if n else p for p, n in pairs]
    return events.assign(was=events["page"], page=np.array(names, object)[codes])


def train(store: Store, events: pd.DataFrame, **options: object) -> Space:
    return store.train(f"s{uuid.uuid4().hex}", events, **options)


def judge(store: Store, space: Space, run: PageRun, events: pd.DataFrame) -> list[object]:
    """The `COLUMNS`, for the renamed pages of version 1 among the window's events.

    Only those have a truth. The last column also covers the pages that are really new.
    """
    pages = space.pages().to_pandas().set_index("page")
    first = pages["embedding"][pages["version"] == 1]
    was = events.drop_duplicates("page").set_index("page")["was"]
    inside = events["timestamp"].between(run.window.since, run.window.until, inclusive="left")
    counts = events["page"][inside & (events["page"] != events["was"])].value_counts()
    counts = counts[was[counts.index].isin(first.index).to_numpy()]
    new = pages[(pages["version"] == run.version) & pages.index.isin(counts.index)]

    frozen = frozen_space(space._history())
    stored = pd.Series(frozen.errors, frozen.names)

    def errors(some: pd.DataFrame) -> list[str]:
        """The true relative error, and the one that the store expects of these pages."""
        if some.empty:
            return ["", ""]
        truth, weights = np.stack(first[was[some.index]]), counts[some.index].to_numpy()
        misses, spread = truth - np.stack(some["embedding"]), truth - np.stack(first).mean(0)
        squares = np.square(misses).mean(1), stored[some.index].to_numpy()
        return [f"{weights @ each / (weights @ np.square(spread).mean(1)):.2f}" for each in squares]

    query = f"select old, new from renames where space = '{space.name}' and version = {run.version}"
    pairs, scores = store.sql(query).to_pandas(), run.scores
    return [
        scores.renamed,
        (was[pairs["old"]].to_numpy() != was[pairs["new"]].to_numpy()).sum(),
        scores.mirrored,
        f"{counts[counts.index.isin(pages.index)].sum() / counts.sum():.1%}",
        *errors(new),
        *errors(new[new["origin"] == "mirrored"]),
        f"{scores.expected_error or 0:.2f}",
    ]


def profiles(space: Space, events: pd.DataFrame, as_of: pd.Timestamp) -> pd.DataFrame:
    space.pool(events, as_of=as_of, **PARTIAL)
    clients = space.clients(as_of=as_of).to_pandas()
    return pd.DataFrame(np.stack(clients["embedding"]), clients["client_id"])


def frozen_aucs(labels: pd.Series, fitted: pd.DataFrame, *later: pd.DataFrame) -> list[str]:
    """A model is fitted on half of the clients, and scores the others in each `later` table."""
    known, others = fitted.index.intersection(labels.index[::2]), labels.index[1::2]
    model = make_pipeline(StandardScaler(), LogisticRegression(C=0.01, max_iter=1000))
    model.fit(fitted.loc[known], labels[known])
    scored = (each.loc[each.index.intersection(others)] for each in later)
    return [f"{roc_auc_score(labels[e.index], model.decision_function(e)):.3f}" for e in scored]


def visitors(events: pd.DataFrame, chosen: pd.Series) -> pd.Series:
    """For each client, whether one of its events is `chosen`."""
    return chosen.groupby(events["client_id"]).any()


def retail_labels(events: pd.DataFrame, data: Path) -> dict[str, pd.Series]:
    table = pd.read_parquet(data / "online_retail/labels.parquet").set_index("client_id")
    bags = visitors(events, events["page"].str.contains("JUMBO BAG"))
    return {"abroad": ~table["is_uk"].astype(bool), "buys bags": bags}


def redesign(store: Store, logs: dict[str, pd.DataFrame], data: Path) -> None:
    header("log", *COLUMNS)
    for name, events in logs.items():
        _, day, step = (LOGS | OTHERS)[name]
        changed = with_renames(events, [moment(day)], 1)
        space = train(store, changed, until=moment(day))
        until = min(moment(day, max(step, 42)), events["timestamp"].max())
        try:
            row(name, *judge(store, space, space.refresh(changed, until=until, **PARTIAL), changed))
        except GateError as error:
            row(name, error)


def turnover(store: Store, logs: dict[str, pd.DataFrame], data: Path) -> None:
    """Pages are renamed just after each refresh, whose window is 90 days."""
    header("log", "renamed each time", "refresh", *COLUMNS, "window covered")
    for name, (start, _, step) in LOGS.items():
        events = logs[name]
        times = pd.date_range(moment(start), events["timestamp"].max(), freq=f"{step}D")
        spaces = {}
        for share in (0.35, 0.1):
            changed = with_renames(events, times[:-1], share)
            space = train(store, changed, until=times[0])
            spaces[share] = space, changed
            for number, until in enumerate(times[1:], 1):
                try:
                    run = space.refresh(changed, until=until, window="90d", **PARTIAL)
                    cells = [*judge(store, space, run, changed), f"{run.coverage:.1%}"]
                except GateError as error:
                    cells = [error]
                row(name, f"{share:.0%}", number, *cells)
        if name == "online_retail":
            plain = train(store, events, until=times[0])
            fitted = profiles(plain, events, times[0])
            profiles(*spaces[0.35], times[0])
            plain.refresh(events, every=f"{step}d", until=times[-1], window="90d", **PARTIAL)
            later = profiles(plain, events, times[-1]), profiles(*spaces[0.35], times[-1])
            for task, labels in retail_labels(events, data).items():
                row(
                    f"AUC for {task}, without and with renames",
                    *frozen_aucs(labels, fitted, *later),
                )


def unchanged(store: Store, logs: dict[str, pd.DataFrame], data: Path) -> None:
    """The renames that are inferred in the logs as they are."""
    header("log", "old", "new", "certainty")
    for name, events in logs.items():
        start, _, step = (LOGS | OTHERS)[name]
        space = train(store, events, until=moment(start))
        space.refresh(events, every=f"{step}d", max_error=2, **PARTIAL)
        query = f"select old, new, round(certainty, 3) from renames where space = '{space.name}'"
        for found in store.sql(query).to_pylist():
            row(name, *found.values())


def years(store: Store, logs: dict[str, pd.DataFrame], data: Path) -> None:
    """Five generated years, in which each page gets a new name on its own day of each year."""
    events = generate(500_000, 500, clients=3000, days=5 * 365).to_pandas()
    events["timestamp"] -= pd.Timedelta(days=2000)
    start, codes = moment(START, -2000), pd.factorize(events["page"])[0]
    # Each client has a favourite section, where most of its sessions start. That is its label.
    section = events.groupby("session_id")["page"].transform("first").str.split(":").str[1]
    number = events["client_id"].str[1:].astype(int)
    favourite = pd.factorize(section, sort=True)[0] + 5 * (number % 600)
    events["client_id"] = "c" + number.where(
        pd.factorize(events["session_id"])[0] % 10 > 0, favourite
    ).astype(str)
    favours = events["client_id"].str[1:].astype(int) % 5
    labels = [visitors(events, favours == section) for section in range(5)]
    days = (events["timestamp"] - start).dt.days.to_numpy()
    birthday = np.random.default_rng(0).integers(0, 365, codes.max() + 1)[codes]
    changed = renamed(events, (np.maximum(days - 180, 0) + birthday) // 365)
    times, later = (
        pd.date_range(moment(START, 180 - 2000), events["timestamp"].max(), freq="90D"),
        [],
    )
    header("refresh", *COLUMNS, "window covered")
    for log, options in ((events, None), (changed, {}), (changed, {"min_certainty": 1})):
        space = train(store, log, until=times[0])
        fitted = profiles(space, log, times[0])
        for number, until in enumerate(times[1 :: 1 if options is not None else 4], 1):
            run = space.refresh(log, until=until, **options or {})
            if options is not None and (number % 4 == 0 or until == times[-1]):
                row(number, *judge(store, space, run, log), f"{run.coverage:.1%}")
        later.append(profiles(space, log, times[-1]))
    header("favours section", "AUC without renames", "with them", "with none inferred")
    for section, each in enumerate(labels):
        row(section, *frozen_aucs(each, fitted, *later))


def aligned(store: Store, logs: dict[str, pd.DataFrame], data: Path) -> None:
    """A model from the old space, half a year later: on that space, and on two retrained ones."""
    events, then, now = logs["online_retail"], moment("2011-06-01"), moment("2011-12-01")
    old = train(store, events, until=then)
    fitted = profiles(old, events, then)
    old.refresh(events, every="1mo", until=now, **PARTIAL)
    new = [train(store, events, since=then, until=now, **o) for o in ({"align_to": old.name}, {})]
    later = [profiles(space, events, now) for space in (old, *new)]
    header("task", "old space", "aligned", "not aligned")
    for task, labels in retail_labels(events, data).items():
        row(task, *frozen_aucs(labels, fitted, *later))
    print(f"\n{new[0].explain(new[0].pages()['page'][0].as_py()).run.alignment}")


PARTS = {part.__name__: part for part in (redesign, turnover, unchanged, years, aligned)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of NAME/events.parquet logs")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=[*PARTS])
    given = parser.parse_args()
    read = {name: pd.read_parquet(given.data / name / "events.parquet") for name in LOGS | OTHERS}
    with tempfile.TemporaryDirectory() as folder:
        for part in given.parts:
            PARTS[part](Store(Path(folder) / part), read, given.data)
