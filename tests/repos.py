"""Feast repos for the tests, made from the template."""

import json
import os
import signal
import subprocess
import sys
import urllib.error
import urllib.request
import uuid
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

import pandas as pd
import yaml
from conftest import free_port, listens, wait_until
from feast import FeatureStore
from logs import day, table

from stablevec.feast import definitions
from stablevec.repo import init_repo

FEAST = Path(sys.executable).with_name("feast")
CLIENTS, PROFILES, PAGES = "app_clients_mean", "app_clients_profile", "app_pages"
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


@contextmanager
def feast_server(repo, **options):
    """A real `feast serve` on loopback, as a function from a request to its status and answer."""
    port, direct = free_port(), urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def post(service, **entities):
        body = json.dumps({"feature_service": service, "entities": entities}).encode()
        url = f"http://127.0.0.1:{port}/get-online-features"
        request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
        try:
            answer = json.load(direct.open(request, timeout=120))
        except urllib.error.HTTPError as error:
            return error.code, json.load(error)
        names = answer["metadata"]["feature_names"]
        assert len(set(names)) == len(names)
        return 200, {n: each["values"] for n, each in zip(names, answer["results"], strict=True)}

    command = [FEAST, "-c", repo, "serve", "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(command, start_new_session=True, **options) as server:
        try:
            wait_until(lambda: server.poll() is not None or listens(port))
            yield post
        finally:
            os.killpg(server.pid, signal.SIGKILL)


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
