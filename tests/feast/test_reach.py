"""Erasing reaches every online copy of our rows, and nothing else."""

import shutil
from datetime import timedelta

import pandas as pd
import pytest
from feast import Entity, FeatureService, FeatureStore, FeatureView, Field, FileSource, ValueType
from feast.infra.online_stores.redis import RedisOnlineStore, RedisOnlineStoreConfig
from feast.repo_operations import apply_total
from feast.types import Int64
from logs import SMALL, app_log, day, section, vectors, visits
from online_stores import dump, settings_for
from repos import CLIENTS, PAGES, online, open_repo, snapshot, versions

from stablevec import InputError, StablevecError, Store
from stablevec.feast import definitions
from stablevec.repo import init_repo

LISTED = ["sqlite", "redis", "postgres", "dynamodb"]
SECRET = "private-815"


def serve(folder, store, settings, more=lambda objects: [], **options):
    objects = definitions(store.path, **options)
    feast = open_repo(folder, settings, [*objects.values(), *more(objects)])
    feast.materialize(day(0), day(50))
    return feast


@pytest.fixture
def secret(space):
    """The bytes that must not be left: a client's id, and its vector, which no other client has."""
    snapshot(space, 40, ["a", SECRET])
    return SECRET.encode(), vectors(space.clients(), "client_id")[SECRET]


def traces(feast, secret):
    held = dump(feast)
    return [each for each in secret if each in held]


def rebuild(store, events, clients):
    shutil.rmtree(store.path)
    snapshot(store.train("app", events, until=day(29), **SMALL), 40, clients)


@pytest.mark.filterwarnings("ignore:Serialization of entity key")
@pytest.mark.parametrize("serialization", [2, 3])
@pytest.mark.parametrize("names", [("{}", "eu_{}"), ("eu_{}", "{}")])
def test_a_project_whose_name_ends_like_ours_keeps_its_rows(
    request, tmp_path, space, store, events, names, serialization
):
    settings = settings_for(request, "redis", full_scan_for_deletion=False)
    settings |= {"entity_key_serialization_version": serialization}
    ours, theirs = (settings | {"project": name.format(settings["project"])} for name in names)
    ids = ["a", "aeu_", "b"]  # as a Redis key, "aeu_" of one project ends like "a" of the other
    snapshot(space, 40, ids)
    other = Store(shutil.copytree(store.path, tmp_path / "other"))
    neighbour, feast = serve(tmp_path / "n", other, theirs), serve(tmp_path / "f", store, ours)
    expected = online(neighbour, CLIENTS, ids)
    assert versions(expected) == [1, 1, 1]

    store.forget("a")
    feast.materialize(day(0), day(50))
    assert versions(online(feast, CLIENTS, ids)) == [None, 1, 1]
    store.forget("aeu_", repo=tmp_path / "f")
    rebuild(store, events, ["c"])
    feast.materialize(day(0), day(50))
    assert versions(online(feast, CLIENTS, [*ids, "c"])) == [None, None, None, 1]
    feast.apply([], objects_to_delete=[feast.get_feature_view(CLIENTS)], partial=False)
    assert online(neighbour, CLIENTS, ids) == expected


def ages(folder, objects):
    """A view of the user's own on our entity, a service over both, and one over theirs alone."""
    rows = pd.DataFrame({"client_id": ["a", "b"], "age": [31, 42], "ts": day(1)})
    rows.to_parquet(folder / "ages.parquet")
    view = FeatureView(
        name="ages",
        entities=[objects["stablevec_client"]],
        schema=[Field(name="age", dtype=Int64)],
        source=FileSource(path=str(folder / "ages.parquet"), timestamp_field="ts"),
        ttl=timedelta(0),
    )
    both = [objects[CLIENTS].with_name("renamed"), view]
    return [
        view,
        FeatureService(name="both", features=both, precompute_online=True),
        FeatureService(name="theirs", features=[view], precompute_online=True),
    ]


@pytest.mark.parametrize("reached", [True, False])
def test_precomputed_rows_are_erased_and_the_users_own_stay(
    request, tmp_path, store, secret, reached
):
    repo = tmp_path / "repo"
    feast = serve(repo, store, settings_for(request, "redis"), lambda all: ages(tmp_path, all))

    def read(service):
        found = feast.get_online_features(feast.get_feature_service(service), {"client_id": ["a"]})
        return found.to_dict()

    assert read("both")["version"] == [1] and dump(feast).count(secret[1]) == 2
    store.forget([SECRET, "a"], repo=repo if reached else None)
    if not reached:
        feast.materialize(day(0), day(50), [CLIENTS])
    assert traces(feast, secret) == []
    assert (read("both")["embedding"], read("both")["age"]) == ([None], [31])
    assert read("theirs")["age"] == [31]


def test_the_rows_of_a_deleted_service_are_erased(request, tmp_path, store, secret):
    def service(objects):
        return [FeatureService(name="old", features=[objects[CLIENTS]], precompute_online=True)]

    feast = serve(tmp_path, store, settings_for(request, "redis"), service)
    feast.delete_feature_service("old")
    assert dump(feast).count(secret[1]) == 2
    store.forget(SECRET)
    assert traces(feast, secret) == []


@pytest.mark.parametrize("kind", LISTED)
@pytest.mark.parametrize("versioned", [(True, True), (True, False), (False, True), (False, False)])
def test_older_versions_are_erased_whatever_the_setting_was(
    request, tmp_path, store, secret, kind, versioned
):
    settings, customer = settings_for(request, kind), Entity(name="no", value_type=ValueType.STRING)
    settings["registry"]["enable_online_feature_view_versioning"] = versioned[0]
    serve(tmp_path, store, settings)
    serve(tmp_path, store, settings, client=customer)
    settings["registry"]["enable_online_feature_view_versioning"] = versioned[1]
    feast = open_repo(tmp_path, settings, list(definitions(store.path, client=customer).values()))
    assert secret[1] in dump(feast)
    store.forget(SECRET)
    assert traces(feast, secret) == []


def test_versions_that_the_apply_command_gives_no_table(tmp_path, store, secret, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = {"registry": {"path": "r.db", "enable_online_feature_view_versioning": True}}
    feast = serve(tmp_path, store, settings)
    (tmp_path / "features.py").unlink()
    for join_key in ("first", "second"):
        (tmp_path / f"{join_key}_features.py").write_text(
            "from feast import Entity, ValueType\n"
            "from stablevec.feast import definitions\n"
            f"client = Entity(name='{join_key}', value_type=ValueType.STRING)\n"
            "globals().update(definitions('store', client=client))"
        )
        monkeypatch.syspath_prepend(tmp_path)
        apply_total(feast.config, tmp_path, True)
        (tmp_path / f"{join_key}_features.py").unlink()
        (feast := FeatureStore(str(tmp_path))).materialize(day(0), day(50))
    assert versions(online(feast, CLIENTS, [SECRET])) == [1]
    store.forget(SECRET)
    assert traces(feast, secret) == []


@pytest.mark.parametrize("kind", LISTED)
def test_a_removed_view_leaves_no_row_of_any_version(request, tmp_path, store, secret, kind):
    options = {"full_scan_for_deletion": False} if kind == "redis" else {}
    settings = settings_for(request, kind, versioned=True, **options)
    serve(tmp_path, store, settings)
    feast = serve(tmp_path, store, settings, client=Entity(name="no", value_type=ValueType.STRING))
    feast.apply([], objects_to_delete=[feast.get_feature_view(CLIENTS)], partial=False)
    assert traces(feast, secret) == []


@pytest.mark.parametrize("kind", LISTED)
def test_a_new_registry_finds_the_rows_of_the_old_store(
    request, tmp_path, store, events, secret, kind
):
    settings = settings_for(request, kind)
    serve(tmp_path / "old", store, settings)
    rebuild(store, events, ["b"])
    feast = serve(tmp_path / "new", store, settings)
    assert versions(online(feast, CLIENTS, ["a", "b"])) == [None, 1]
    assert traces(feast, secret) == []


def test_online_stores_that_share_a_registry_are_each_swept(tmp_path, store, secret):
    regions = [{"online_store": {"type": "sqlite", "path": f"{name}.db"}} for name in "xy"]
    for settings in regions:
        serve(tmp_path / "repo", store, settings)
    store.forget(SECRET)
    for settings in regions:
        assert traces(serve(tmp_path / "repo", store, settings), secret) == []


def test_long_names_fit_the_sql_registry_or_are_refused_by_postgres(
    request, tmp_path, store, events
):
    space = store.train("s" * 50, events, until=day(30), **SMALL)
    snapshot(space, 40, ["a", "b"])
    feast = serve(tmp_path / "one", store, settings_for(request, "sqlite", registry="sql"))
    store.forget("a")
    feast.materialize(day(0), day(50))
    assert versions(online(feast, f"{space.name}_clients_mean", "ab")) == [None, 1]
    with pytest.raises(InputError, match="would overwrite each other"):
        serve(tmp_path / "two", store, settings_for(request, "postgres"))


def test_a_store_that_cannot_list_keys_is_not_emptied_once_forget_reached_it(
    request, tmp_path, store, secret
):
    feast = serve(tmp_path, store, settings_for(request, "strict", drops_tables=False))
    store.forget([SECRET, "stranger"])
    feast.materialize(day(0), day(50))
    assert versions(online(feast, CLIENTS, ["a", SECRET])) == [1, None]
    assert secret[1] not in dump(feast) and b"stranger" not in dump(feast)


def test_a_store_that_keeps_a_dropped_table_is_refused(request, tmp_path, store, events, secret):
    feast = serve(tmp_path, store, settings_for(request, "strict", drops_tables=False))
    rebuild(store, events, ["b"])
    for _ in range(2):
        with pytest.raises(StablevecError, match="kept its rows"):
            feast.materialize(day(0), day(50), [CLIENTS])
    assert versions(online(feast, CLIENTS, ["b"])) == [None]


@pytest.mark.parametrize("kind", [*LISTED, "strict"])
def test_a_page_that_is_named_after_a_client_goes_with_it(request, tmp_path, store, kind):
    page = f"/users/{SECRET}"
    events = app_log(visits(section("cards"), 0, 30, 50, seed=9, always=[page]))
    snapshot(store.train("app", events, until=day(30), **SMALL), 40, ["a", SECRET])
    feast = serve(tmp_path, store, settings_for(request, kind))
    assert versions(online(feast, PAGES, [page, "cards:home"])) == [1, 1]
    elsewhere = serve(tmp_path / "elsewhere", store, {})
    assert store.forget(SECRET).views == [CLIENTS, PAGES]
    assert len(store.audit(elsewhere.repo_path).problems) == 2
    assert versions(online(feast, PAGES, [page, "cards:home"])) == [None, 1]


@pytest.mark.parametrize("kind", ["sqlite", "redis", "postgres"])
@pytest.mark.parametrize("key_type", [ValueType.STRING, ValueType.INT64])
def test_audit_finds_what_an_online_store_still_has(
    request, tmp_path, space, store, cli, kind, key_type
):
    snapshot(space, 40, ["1", "-2", "3"])
    client = Entity(name="customer", value_type=key_type)
    feast = serve(repo := tmp_path / "repo", store, settings_for(request, kind), client=client)
    store.forget(["1", "-2"], pages="cards:home")
    assert store.audit().ok
    failed = store.audit(repo)
    assert "forgotten" not in failed.passed
    assert sorted(each.detail.partition(" of")[0] for each in failed.problems) == [
        f"{CLIENTS} has 2",
        f"{PAGES} has 1",
    ]
    assert cli("audit", "--repo", repo).code == 1
    feast.materialize(day(0), day(50))
    assert store.audit(repo).ok


def test_audit_says_where_it_cannot_look(request, tmp_path, store, secret):
    serve(tmp_path, store, settings_for(request, "dynamodb"))
    store.forget(SECRET)
    assert store.audit().ok and "cannot list the ids" in store.audit().notes[0].detail
    (tmp_path / "feature_store.yaml").write_text("project: [")
    assert store.audit().ok and "cannot be opened" in store.audit().notes[0].detail
    with pytest.raises(StablevecError, match="cannot be opened"):
        store.audit(tmp_path)


def test_a_drop_that_fails_empties_no_view(tmp_path, store, secret):
    feast = serve(tmp_path, store, {})
    assert store.drop("app", dry_run=True).views == [CLIENTS, PAGES]
    shutil.rmtree(store.path)
    init_repo(tmp_path / "empty")
    (tmp_path / "empty/store").rename(store.path)
    with pytest.raises(InputError, match="no space"):
        store.drop("app")
    assert versions(online(feast, CLIENTS, ["a"])) == [1]


class OwnRedisOnlineStoreConfig(RedisOnlineStoreConfig):
    type: str


class OwnRedisOnlineStore(RedisOnlineStore):
    pass


def test_a_subclass_of_redis_is_never_asked_to_drop_a_table(
    request, tmp_path, store, events, secret
):
    settings = settings_for(request, "redis", type=f"{__name__}.OwnRedisOnlineStore")
    feast = serve(tmp_path, store, settings)
    rebuild(store, events, ["b"])
    with pytest.raises(StablevecError, match="other projects"):
        feast.materialize(day(0), day(50))
