"""Feast repos for the tests, made from the template."""

import uuid
from datetime import timedelta

import pandas as pd
import yaml
from feast import FeatureStore
from logs import day, table

from stablevec.feast import definitions
from stablevec.repo import init_repo

CLIENTS, PAGES = "app_clients_mean", "app_pages"
FEATURES = {
    CLIENTS: ["embedding", "version", "events", "coverage"],
    PAGES: ["embedding", "version", "origin"],
}
STOCK = {
    "offline_store": {"type": "duckdb"},
    "batch_engine": "local",
    "materialization": {"pull_latest_features": True},
}


def on_redis(port, **options):
    store = {"type": "redis", "connection_string": f"127.0.0.1:{port}", **options}
    return {"online_store": store, "project": f"p{uuid.uuid4().hex}"}


def open_repo(folder, settings=None, objects=None, name=None):
    """The repo in `folder`, applied. A `name` gives it a registry and online store of its own."""
    if not (folder / "features.py").exists():
        init_repo(folder)
    config = yaml.safe_load((folder / "feature_store.yaml").read_text())
    if name:
        config["registry"]["path"] = f"{name}/registry.db"
        config["online_store"] = {"type": "sqlite", "path": f"{name}/online.db"}
    file = folder / f"{name or 'feature_store'}.yaml"
    file.write_text(yaml.safe_dump(config | (settings or {})))
    feast = FeatureStore(str(folder), fs_yaml_file=file)
    feast.apply(objects or list(definitions("store", repo=folder).values()))
    return feast


def snapshot(space, as_of, clients, page="cards:home", **options):
    """Pool a day in which each of `clients` visits `page`, as often as its place in the list."""
    time = day(as_of) - timedelta(hours=1)
    rows = [
        (c, p, time) for at, c in enumerate(clients) for p in ["loans:list", *[page] * (at % 3)]
    ]
    return space.pool(
        table(rows), as_of=day(as_of), window="1d", method="mean", allow_collapse=True, **options
    )


def refs(view):
    return [f"{view}:{feature}" for feature in FEATURES.get(view, FEATURES[CLIENTS])]


def join_key(feast, view):
    return feast.get_feature_view(view).join_keys[0]


def online(feast, view, keys):
    found = feast.get_online_features(refs(view), {join_key(feast, view): list(keys)}).to_dict()
    return list(
        zip(*(found[feature] for feature in FEATURES.get(view, FEATURES[CLIENTS])), strict=True)
    )


def offline(feast, view, keys, times, **options):
    labels = pd.DataFrame({join_key(feast, view): list(keys), "event_timestamp": times})
    job = feast.get_historical_features(labels.reset_index(), refs(view), **options)
    return rows_of(job, view)


def rows_of(job, view):
    found = job.to_arrow().sort_by("index").select(FEATURES.get(view, FEATURES[CLIENTS]))
    return [tuple(row.values()) for row in found.to_pylist()]


def versions(rows):
    return [row[1] for row in rows]
