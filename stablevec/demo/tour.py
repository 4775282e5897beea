"""Train, refresh twice, pool, serve through Feast, score a frozen model, and audit."""

import shlex
from contextlib import redirect_stdout
from datetime import datetime, timedelta
from io import StringIO
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
from feast import FeatureStore
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from stablevec import Space, Store, clock
from stablevec.demo import bank
from stablevec.errors import InputError, StoreError
from stablevec.feast import definitions, to_matrix
from stablevec.repo import init_repo

MARK = b"stablevec.demo.end"
HALF_LIFE = "60d"  # short, so that the newest pages matter


def run_demo(folder: Path) -> None:
    """Running it again reuses the folder's log, so every step is a no-op and nothing is deleted."""
    events, labels = folder / "events.parquet", folder / "labels.parquet"
    today = _prepare(folder, events, labels)
    first, second = today - timedelta(days=270), today - timedelta(days=135)
    store = Store(folder / "store")
    app = Space(store.path, "app")

    _step("Train on the first nine months")
    print(app.train(events, until=first))
    _step("Refresh twice: new pages are added, and no stored vector moves")
    for until in (second, today):
        print(app.refresh(events, until=until))
    _step("Profile each client, and carry the profiles forward")
    for as_of in (first, second, today):
        print(app.pool(events, as_of=as_of, half_life=HALF_LIFE))
    _step("For comparison, a space that is never refreshed and one retrained from scratch")
    stale = store.train("stale", events, until=first)
    stale.pool(events, as_of=first, half_life=HALF_LIFE)
    for space in (stale, store.train("retrained", events, until=today)):
        print(space.pool(events, as_of=today, half_life=HALF_LIFE))

    _step("feast apply and feast materialize")
    feast = FeatureStore(repo_path=str(folder.absolute()))
    with redirect_stdout(StringIO()):
        feast.apply(list(definitions("store", repo=folder).values()))
        feast.materialize(first, today)
    print("Views:", ", ".join(sorted(view.name for view in feast.list_feature_views())))
    _read_a_new_page(feast, store, first, today)
    _score_a_frozen_model(feast, pd.read_parquet(labels), first, today)

    _step("Audit")
    audit = store.audit()
    if not audit.ok:
        raise StoreError(audit.problems[0].detail)
    print("Passed:", ", ".join(audit.passed))
    _step("Explore")
    print(f"cd {shlex.quote(str(folder))}")
    print("stablevec log app\nstablevec similar app salaryhub:earnings:home")
    print('stablevec sql "select version, origin, count(*) from pages group by all order by all"')
    print("feast feature-views list")


def _prepare(folder: Path, events: Path, labels: Path) -> datetime:
    """Write the log and the repo, if they are not there. Returns the end of the log."""
    unfinished = folder / ".events.tmp"
    if not events.exists() and not any(folder.glob("[!.]*")):
        today = clock.now().replace(hour=0, minute=0, second=0, microsecond=0)
        folder.mkdir(parents=True, exist_ok=True)
        log = bank.generate(today)[0].replace_schema_metadata({MARK: clock.show(today)})
        pq.write_table(log, unfinished)
        unfinished.replace(events)
    marks = (pq.read_schema(events).metadata or {}) if events.exists() else {}
    if MARK not in marks:
        raise InputError(f"{folder} holds files that are not the demo's. Name a new folder.")
    today = clock.instant(marks[MARK].decode())
    pq.write_table(bank.generate(today)[1], labels)
    if not (folder / "features.py").exists():
        init_repo(folder)
    count = pq.read_metadata(events).num_rows
    print(f"{events}: {count:,} generated clicks in a banking app, up to {clock.show(today)}")
    return today


def _read_a_new_page(feast: FeatureStore, store: Store, first: datetime, today: datetime) -> None:
    _step("Read a new campaign page, point-in-time and online")
    newest = store.sql(
        "select page from placements where space = 'app' and page like 'campaignclick-loan-%' "
        "order by version desc, events desc limit 1"
    )
    page, service = newest[0][0].as_py(), feast.get_feature_service("app_pages")
    asked = pd.DataFrame({"page": page, "event_timestamp": [first, today]})
    rows = feast.get_historical_features(asked, service).to_arrow().to_pylist()
    rows += feast.get_online_features(service, [{"page": page}]).to_arrow().to_pylist()
    print(page)
    for when, row in zip((clock.show(first), clock.show(today), "online"), rows, strict=True):
        start = ", ".join(f"{value:.3f}" for value in (row["embedding"] or [])[:3])
        found = f"[{start}, …] {row['origin']} in version {row['version']}"
        print(f"  {when:<12}{found if start else 'null'}")


def _score_a_frozen_model(
    feast: FeatureStore, labels: pd.DataFrame, first: datetime, today: datetime
) -> None:
    def read(space: str, clients: pd.DataFrame, when: datetime) -> tuple[np.ndarray, pd.DataFrame]:
        service = feast.get_feature_service(f"{space}_clients_profile")
        rows = feast.get_historical_features(clients.assign(event_timestamp=when), service).to_df()
        vectors, missing = to_matrix(rows)
        return vectors[~missing], rows[~missing]

    _step(f"A model of who is employed, fitted on {clock.show(first)} and never again")
    fitting, scoring = labels[::2], labels[1::2]
    vectors, rows = read("app", fitting, first)
    model = make_pipeline(StandardScaler(), LogisticRegression(C=0.01))
    model.fit(vectors, rows["employed"])
    print(f"{'other clients':<24}{'AUC':>5}  events covered")
    for title, space, when in (
        ("then", "app", first),
        ("now, stale space", "stale", today),
        ("now, refreshed space", "app", today),
        ("now, retrained space", "retrained", today),
    ):
        vectors, rows = read(space, scoring, when)
        auc = roc_auc_score(rows["employed"], model.decision_function(vectors))
        covered = np.average(rows["coverage"], weights=rows["events"])
        print(f"{title:<24}{auc:.3f}  {covered:.1%}")


def _step(title: str) -> None:
    print(f"\n== {title}", flush=True)
