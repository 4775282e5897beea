"""On every online store, after any history: online equals offline, and what was erased is gone."""

import random
import shutil
from datetime import timedelta

import pandas as pd
import pytest
from feast import Entity, ValueType
from feast.infra.online_stores.helpers import compute_entity_id
from feast.protos.feast.types.EntityKey_pb2 import EntityKey
from feast.protos.feast.types.Value_pb2 import Value
from logs import day, section, table, vectors
from online_stores import dump, settings_for
from repos import CLIENTS, FEATURES, PAGES, open_repo

from stablevec import InputError, Store, clock
from stablevec.feast import definitions

SETUPS = {
    "sqlite": {},
    "sqlite, vectors, versions": {"vector_enabled": True, "versioned": True},
    "sqlite, SQL registry": {"registry": "sql", "enable_openai_compatible_store": True},
    "redis": {},
    "redis, no scan, versions": {"full_scan_for_deletion": False, "versioned": True},
    "redis, no scan, SQL registry": {"full_scan_for_deletion": False, "registry": "sql"},
    "postgres": {},
    "postgres, versions, SQL registry": {"versioned": True, "registry": "sql"},
    "dynamodb": {},
    "dynamodb, versions, SQL registry": {"versioned": True, "registry": "sql"},
    "strict": {},
    "strict, versions": {"versioned": True},
}
# Each client visits a page of its own, so that its vector is its own too.
HOME = {f"client-{at}": page for at, page in enumerate([*section("loans"), *section("funds")])}
SECRET_PAGE = "accounts:confirm"
KEYS = {
    CLIENTS: [*HOME, "never"],
    PAGES: ["cards:home", "cards:virtual", "funds:green", SECRET_PAGE, "never"],
}
JOIN_KEYS = ["client_id", "customer_no"]
DAYS = [35, 50, 65, 80, 95]


@pytest.fixture(scope="module")
def trained(tmp_path_factory, events):
    """Stores to start from: two unrelated ones of one dimension, and one of another."""
    folders = [tmp_path_factory.mktemp("trained") / "store" for _ in range(3)]
    for folder, dim, until in zip(folders, (8, 8, 6), (30, 29, 30), strict=True):
        Store(folder).train("app", events, until=day(until), dim=dim)
    return folders


class Site:
    """A store and a Feast repo that serves it. Each step is something that an operator does."""

    def __init__(self, folder, settings, trained, events, seed):
        self.folder, self.settings, self.events = folder, settings, events
        self.random, self.unused = random.Random(seed), list(trained)
        self.store, self.join_key, self.end = Store(folder / "vectors"), JOIN_KEYS[0], day(0)
        self.rebuild()

    @property
    def space(self):
        return self.store.space("app")

    def apply(self):
        client = Entity(name=self.join_key, value_type=ValueType.STRING)
        objects = list(definitions(self.store.path, client=client).values())
        self.feast = open_repo(self.folder / "repo", self.settings, objects)

    # The steps

    def pool(self, as_of=None):
        """A new snapshot, a backfill or a replacement, as the day falls."""
        as_of = as_of or day(self.random.choice(DAYS))
        clients = self.random.sample([each for each in HOME if each not in self.forgotten], 6)
        shared, time = self.random.choice(KEYS[PAGES][:3]), as_of - timedelta(hours=1)
        rows = [(c, page, time) for c in clients for page in (HOME[c], "accounts:home", shared)]
        options = {"method": "mean", "window": "1d", "replace": True, "allow_partial": True}
        self.space.pool(table(rows), as_of=as_of, **options)
        self.dates.append(as_of)

    def replace(self):
        self.pool(max(self.dates))

    def backfill(self):
        self.pool(max(day(31), min(self.dates) - timedelta(days=1)))

    def pool_now(self):
        self.pool(clock.now())

    def refresh(self):
        if self.refreshed < 90:
            self.refreshed += 30
            self.standing.append(self.space.refresh(self.events, until=day(self.refreshed)).version)

    def revert(self):
        if not self.standing:
            self.refresh()
            self.pool(day(95))
            self.materialize(clock.now())
        if self.standing:
            self.space.revert(self.standing.pop())

    def revert_snapshot(self):
        """Mostly the newest, so that the event times online go back."""
        as_of = self.random.choice([*self.dates, *[max(self.dates)] * 3])
        self.space.revert(snapshot=as_of)
        self.dates = [each for each in self.dates if each != as_of] or [day(35)]

    def lose_a_snapshot(self):
        """One that is being served is damaged, and pruned for it."""
        before = set(self.store.path.glob("data/*-clients.parquet"))
        self.pool_now()
        self.materialize(clock.now())
        (path,) = set(self.store.path.glob("data/*-clients.parquet")) - before
        path.write_bytes(path.read_bytes()[:-9])
        self.store.prune(damaged=True)

    def prune(self):
        self.store.prune(keep=2)

    def forget(self):
        """Its rows are gone from the online store at once."""
        self.check_erased([self.forget_elsewhere(repo=self.folder / "repo")])

    def forget_elsewhere(self, repo=None):
        """Where the repo is not at hand, its next materialization erases."""
        self.pool()
        self.materialize()
        rows = self.store.sql("from client_embeddings where embedding is not null")
        client = self.random.choice(sorted(set(rows["client_id"].to_pylist())))
        own = self.store.sql("from client_embeddings where client_id = ?", [client])
        self.forgotten[client] = [each for each in vectors(own, "as_of").values() if each]
        self.store.forget(client, repo=repo)
        return client

    def forget_page(self):
        repo = self.random.choice([None, self.folder / "repo"])
        self.forgotten[SECRET_PAGE] = [vectors(self.space.pages())[SECRET_PAGE]]
        self.store.forget(pages=SECRET_PAGE, repo=repo)
        self.check_erased([SECRET_PAGE] if repo else [])

    def drop(self):
        """The views are empty at once, or after a materialization. The name is then used again."""
        repo = self.random.choice([None, self.folder / "repo"])
        self.store.drop("app", repo=repo)
        if not repo or self.random.random() < 0.5:
            self.feast.materialize_incremental(self.end)
        for view, join_key in self.served_views():
            keys = KEYS[view.partition("@")[0]]
            found = self.feast.get_online_features([f"{view}:version"], {join_key: keys})
            assert found.to_dict()["version"] == [None] * len(keys)
        self.store.train("app", self.events, until=day(30), dim=8, seed=1)
        self.start()

    def restore(self):
        """Serve a snapshot and a version that the restored store has never had."""
        backup = shutil.copytree(self.store.path, self.folder / "backup")
        known = self.refreshed, list(self.standing), list(self.dates)
        self.refresh()
        self.pool_now()
        self.materialize(clock.now())
        shutil.rmtree(self.store.path)
        backup.rename(self.store.path)
        self.refreshed, self.standing, self.dates = known

    def rebuild(self):
        shutil.rmtree(self.store.path, ignore_errors=True)
        shutil.copytree(self.unused.pop(self.random.randrange(len(self.unused))), self.store.path)
        self.forgotten = {}
        self.start()

    def start(self):
        self.refreshed, self.standing, self.dates = 30, [], []
        self.pool(day(35))
        self.apply()

    def change_entity(self):
        self.join_key = JOIN_KEYS[1]
        self.apply()

    def materialize(self, end=None):
        end = end or day(self.random.choice([*DAYS, *DAYS, 90_000]))
        if self.random.random() < 0.5:
            self.feast.materialize_incremental(end)
        else:
            self.feast.materialize(end, end)
        self.end = max(self.end, end)
        for view, join_key in self.served_views():
            self.check_equal(view, join_key)
        self.check_erased(self.forgotten)

    # The checks

    def served_views(self):
        """Each view and version that a request can name, with its join key."""
        found = [(PAGES, "page"), (CLIENTS, self.join_key)]
        versioned = self.settings["registry"]["enable_online_feature_view_versioning"]
        for name in KEYS if versioned and self.can_delete else []:
            for record in self.feast.list_feature_view_versions(name):
                number, registry = record["version_number"], self.feast.registry
                version = registry.get_feature_view_by_version(name, self.feast.project, number)
                found.append((f"{name}@v{number}", version.join_keys[0]))
        return found

    def check_equal(self, view, join_key):
        name = view.partition("@")[0]
        refs, keys = [f"{view}:{feature}" for feature in FEATURES[name]], {join_key: KEYS[name]}
        online = self.feast.get_online_features(refs, keys).to_dict()
        labels = pd.DataFrame(keys).assign(event_timestamp=min(self.end, clock.now()))
        try:
            offline = self.feast.get_historical_features(labels, refs).to_arrow().to_pydict()
        except InputError as error:
            if "Feast has given its online table" in str(error):
                assert view.endswith("@v0")
                return
            assert "@" in view and "was defined for vectors of" in str(error)
            offline = {feature: [None] * len(labels) for feature in FEATURES[name]}
        for feature in FEATURES[name]:
            assert online[feature] == offline[feature], (view, feature)

    def check_erased(self, clients):
        held = dump(self.feast)
        for client in clients:
            assert not any(embedding in held for embedding in self.forgotten[client])
            if self.can_delete:
                assert not any(form in held for form in stored_forms(client))

    @property
    def can_delete(self):
        return "Strict" not in self.settings["online_store"]["type"]


def stored_forms(client):
    """The id with the length that keys put before it, and DynamoDB's hashes of it."""
    keys = [
        EntityKey(join_keys=[k], entity_values=[Value(string_val=client)])
        for k in [*JOIN_KEYS, "page"]
    ]
    hashes = [compute_entity_id(key).encode() for key in keys]
    return [len(client).to_bytes(4, "little") + client.encode(), *hashes]


STEPS = [
    *("pool", "pool", "replace", "backfill", "pool_now", "refresh", "revert", "prune"),
    *("forget", "forget_elsewhere", "forget_page", "revert_snapshot", "lose_a_snapshot", "drop"),
    *("restore", "rebuild", "change_entity"),
]


@pytest.mark.parametrize("setup", SETUPS)
def test_any_history(request, tmp_path, trained, events, setup):
    """Each setup has a history of its own, with every step in it."""
    settings = settings_for(request, setup.split(",")[0], **SETUPS[setup])
    site = Site(tmp_path, settings, trained, events, seed=setup)
    site.materialize(day(35))
    for step in site.random.sample(STEPS, len(STEPS)):
        print(step)
        getattr(site, step)()
        if site.random.random() < 0.7:
            site.materialize()
    site.materialize(clock.now())
