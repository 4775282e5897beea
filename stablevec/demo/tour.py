"""The demo: a generated banking app goes through nine months, a redesign and a daily job."""

import shlex
import textwrap
import warnings
from contextlib import redirect_stdout
from datetime import datetime, timedelta
from io import StringIO
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.compute as pc
import pyarrow.parquet as pq
from feast import FeatureStore
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from stablevec import Space, Store, clock
from stablevec.compute.neighbours import unit
from stablevec.demo import bank
from stablevec.errors import InputError, StoreError
from stablevec.feast import definitions, to_matrix
from stablevec.repo import init_repo

MARK = b"stablevec.demo.today"
HALF_LIFE = "60d"  # short, so that the pages after the redesign matter
CHECKED = 100  # clients, whose carried profiles are made again from all their events
FEATURES = {
    "rfm": "recency and frequency",
    "svd+rfm": "the same, with an SVD",
    "profile": "stablevec's profile",
}


def run_demo(folder: Path) -> None:
    """Running it again reuses the folder's log, so every step is a no-op and nothing is deleted."""
    tour = Tour(folder, _end_of_log(folder))
    tour.set_up()
    tour.compare_with_hand_made_features()
    tour.live_through_a_redesign()
    tour.carry_a_day_forward()
    tour.score_a_frozen_model(tour.serve())
    tour.finish()


class Tour:
    """The demo's steps, in order. Each prints what it did and measured."""

    def __init__(self, folder: Path, today: datetime) -> None:
        self.folder, self.store = folder, Store(folder / "store")
        self.app = Space(self.store.path, "app")
        self.log = folder / "events.parquet"
        self.today = today
        self.first, self.second, self.redesign, self.yesterday = (
            today - timedelta(days=days) for days in (270, 135, 110, 1)
        )
        events, self.labels = bank.generate(today)
        self.events, self.old_names = bank.redesign(events, self.redesign)

    def set_up(self) -> None:
        """Write the log, whose mark makes the folder the demo's, then labels and a Feast repo."""
        self.folder.mkdir(parents=True, exist_ok=True)
        if not self.log.exists():
            marked = self.events.replace_schema_metadata({MARK: clock.show(self.today)})
            pq.write_table(marked, unfinished := self.folder / ".events.tmp")
            unfinished.replace(self.log)
        pq.write_table(self.labels, self.folder / "labels.parquet")
        if not (self.folder / "features.py").exists():
            init_repo(self.folder)
        _say(
            f"{self.log} has {len(self.events):,} clicks by {len(self.labels):,} clients of a "
            "made-up banking app. The figures below show how stablevec works. Those for real logs "
            "are in docs/benchmarks.md."
        )

    def compare_with_hand_made_features(self) -> None:
        _step("1. Profiles against hand-made features")
        pages = self.app.train(self.log, until=self.first).scores.trained
        snapshot = self.app.pool(self.log, as_of=self.first, half_life=HALF_LIFE)
        _say(
            f"From the clicks before {clock.show(self.first)}, each of {pages:,} pages gets a "
            f"vector. Each of {snapshot.clients:,} clients gets a profile of {snapshot.dim} "
            "numbers, which says what they visit, how often, how lately and at what hours. In "
            "this log the employed tend to bank later in the day, which counts alone do not show."
        )
        scores = self.app.evaluate_downstream(
            self.log, self.labels, as_of=self.first, label=["employed"], methods=[*FEATURES]
        )
        print(f"\n{'who is employed, from':<26}AUC")
        for row in scores.to_pylist():
            print(f"{FEATURES[row['method']]:<26}{row['score']:.3f} ± {row['spread']:.3f}")

    def live_through_a_redesign(self) -> None:
        _step("2. New pages, and a redesign")
        for until in (self.second, self.yesterday):
            run = self.app.refresh(self.log, until=until)
            self.app.pool(self.log, as_of=until)
            print(f"Refresh on {clock.show(until)}, version {run.version}: {run.outcome}")
        found = self.store.sql("select new, old from renames where space = 'app'").to_pylist()
        right = [row for row in found if self.old_names.get(row["new"]) == row["old"]]
        pages = self.app.pages()
        vectors = dict(zip(pages["page"].to_pylist(), unit(to_matrix(pages)[0]), strict=True))
        pairs = [pair for pair in self.old_names.items() if vectors.keys() >= {*pair}]
        cosine = np.mean([vectors[new] @ vectors[old] for new, old in pairs])
        print()
        _say(
            f"On {clock.show(self.redesign)}, a redesign gave {len(self.old_names):,} pages new "
            "names, and nobody told stablevec. From the clicks alone it is sure of "
            f"{len(found):,} renames, and {len(right):,} of those are right. They get their old "
            "vectors back, and the others are placed by how they are used. In all, the new "
            f"names' vectors have a mean cosine of {cosine:.2f} to the old names'."
        )
        for row in sorted(right, key=lambda row: row["new"])[:3]:
            print(f"  {row['new']} was {row['old']}")

    def carry_a_day_forward(self) -> None:
        _step("3. A day carried forward")
        day = self.events.filter(pc.field("timestamp") >= self.yesterday)
        snapshot = self.app.pool(day, as_of=self.today)
        clients, afresh = self.app.clients(self.today), self.app.pooler()
        checked = clients.filter(pc.field("client_id").isin(day["client_id"]))[:CHECKED]
        theirs = self.events.filter(pc.field("client_id").isin(checked["client_id"]))
        expected = [
            afresh(theirs.filter(pc.field("client_id") == client), as_of=self.today)
            for client in checked["client_id"].to_pylist()
        ]
        difference = np.abs(to_matrix(checked)[0] - np.array(expected)).max()
        _say(
            f"The daily job is given only yesterday's {len(day):,} clicks, and brings all "
            f"{snapshot.clients:,} profiles up to {clock.show(self.today)}. As a check, "
            f"{len(checked)} of yesterday's clients are profiled again from all their clicks. "
            f"The largest difference in any number is {difference:.1e}."
        )

    def serve(self) -> FeatureStore:
        """Add two spaces to compare with, then run `feast apply` and `feast materialize`."""
        _step("4. A frozen model, served by Feast")
        stale = self.store.train("stale", self.log, until=self.first)
        stale.pool(self.log, as_of=self.first, half_life=HALF_LIFE)
        stale.pool(self.log, as_of=self.today, allow_collapse=True)  # or the gate would stop it
        retrained = self.store.train("retrained", self.log, until=self.today)
        retrained.pool(self.log, as_of=self.today, half_life=HALF_LIFE)
        feast = FeatureStore(repo_path=str(self.folder.absolute()))
        with redirect_stdout(StringIO()), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "On demand feature view is an experimental")
            feast.apply(list(definitions("store", repo=self.folder).values()))
            feast.materialize(self.first, self.today)
        return feast

    def score_a_frozen_model(self, feast: FeatureStore) -> None:
        labels = self.labels.to_pandas()
        fitting, scoring = labels[::2], labels[1::2]
        vectors, rows = _training_set(feast, "app", fitting, self.first)
        model = make_pipeline(StandardScaler(), LogisticRegression(C=0.01))
        model.fit(vectors, rows["employed"])
        _say(
            f"A model of who is employed is fitted on the profiles of {clock.show(self.first)}, "
            f"and never again. The stored profiles have a short half-life of {HALF_LIFE}, so the "
            "redesign soon matters. Today the model scores other clients in three spaces: one that "
            "was never refreshed, the refreshed one, and one that is trained again from scratch."
        )
        print(f"\n{'':<26}AUC")
        for title, space, when in (
            ("then", "app", self.first),
            ("now, stale space", "stale", self.today),
            ("now, refreshed space", "app", self.today),
            ("now, retrained space", "retrained", self.today),
        ):
            vectors, rows = _training_set(feast, space, scoring, when)
            auc = roc_auc_score(rows["employed"], model.decision_function(vectors))
            print(f"{title:<26}{auc:.3f}")
        client = scoring["client_id"].iloc[3]
        online = feast.get_online_features(
            ["app_clients_profile:embedding"], {"client_id": [client]}
        )
        chance = model.predict_proba(to_matrix(online)[0])[0, 1]
        print(
            f"\nFrom the online store, client {client} is employed with a chance of {chance:.0%}."
        )

    def finish(self) -> None:
        _step("Explore")
        audit = self.store.audit()
        if not audit.ok:
            raise StoreError(audit.problems[0].detail)
        print(f"The store passes the audit's {len(audit.passed)} checks. To look around:\n")
        for command in (
            f"cd {shlex.quote(str(self.folder))}",
            "stablevec report app",
            "stablevec log app",
            "stablevec similar app salaryhub:earnings:home",
            'stablevec sql "select old, new, certainty from renames limit 5"',
            "feast feature-views list",
        ):
            print(f"  {command}")


def _end_of_log(folder: Path) -> datetime:
    """Last midnight for a new folder, and else the end of the log that the demo left there."""
    if not any(folder.glob("[!.]*")):
        return clock.now().replace(hour=0, minute=0, second=0, microsecond=0)
    log = folder / "events.parquet"
    marks = (pq.read_schema(log).metadata or {}) if log.exists() else {}
    if MARK not in marks:
        raise InputError(
            f"{folder} holds files that are not the demo's, or are from an earlier release. "
            "Name a new folder."
        )
    return clock.instant(marks[MARK].decode())


def _training_set(
    feast: FeatureStore, space: str, labels: pd.DataFrame, when: datetime
) -> tuple[np.ndarray, pd.DataFrame]:
    """The profiles that were in effect at `when`, and the labels of the clients who had one."""
    features = [f"{space}_clients_profile:embedding"]
    rows = feast.get_historical_features(labels.assign(event_timestamp=when), features).to_df()
    vectors, missing = to_matrix(rows)
    return vectors[~missing], rows[~missing]


def _step(title: str) -> None:
    print(f"\n== {title}", flush=True)


def _say(text: str) -> None:
    print(textwrap.fill(text, 80, break_on_hyphens=False, break_long_words=False), flush=True)
