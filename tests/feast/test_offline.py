import shutil
from datetime import timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from feast import Entity, FeatureService, FeatureView, Field, FileSource, RequestSource, ValueType
from feast.infra.offline_stores.file_source import SavedDatasetFileStorage
from feast.on_demand_feature_view import on_demand_feature_view
from feast.types import Array, Float32, Float64, Int64, String
from logs import day, vectors
from repos import CLIENTS, PAGES, STOCK, offline, open_repo, refs, rows_of, snapshot, versions

from stablevec import InputError, StoreError, clock
from stablevec.feast import definitions, to_matrix
from stablevec.storage.schemas import ROW_GROUP


@pytest.mark.parametrize("settings", [{}, STOCK], ids=["plugin", "stock"])
def test_a_page_is_null_before_the_version_that_added_it(tmp_path, grown, settings):
    feast = open_repo(tmp_path, settings)
    times = [day(30) - clock.TICK, day(30), day(60) - clock.TICK, day(60), day(999)]
    assert versions(offline(feast, PAGES, ["cards:home"] * 5, times)) == [None, 1, 1, 1, 1]
    new = offline(feast, PAGES, ["cards:virtual"] * 5, times)
    assert [row[1:] for row in new] == [(None, None)] * 3 + [(2, "mirrored")] * 2
    assert np.float32(new[-1][0]).tobytes() == vectors(grown.pages())["cards:virtual"]


def test_the_definitions_are_explicit(tmp_path, grown):
    feast = open_repo(tmp_path)
    assert {service.name for service in feast.list_feature_services()} == {PAGES, CLIENTS}
    for view in feast.list_feature_views():
        types = {field.name: field.dtype for field in view.schema}
        assert (types[view.join_keys[0]], types["embedding"]) == (String, Array(Float32))
        assert (view.ttl, type(view.batch_source)) == (timedelta(0), FileSource)


def test_a_wrong_path_is_an_error_not_an_empty_repo(tmp_path):
    with pytest.raises(InputError, match="no store"):
        definitions("store", repo=tmp_path)


def test_order_duplicates_and_float32_are_kept_across_row_groups(tmp_path, space):
    clients = [f"c{number}" for number in range(2 * ROW_GROUP + 50)]
    snapshot(space, 40, clients)
    snapshot(space, 50, clients[ROW_GROUP + 50 :], page="funds:home")
    stored = {number: vectors(space.clients(day(number)), "client_id") for number in (40, 50)}
    rng = np.random.default_rng(0)
    ids, days = rng.choice([*clients, "", "zzz"], 50_000).tolist(), rng.choice([35, 40, 50], 50_000)
    ids[0] = None
    labels = pd.DataFrame({"client_id": ids, "event_timestamp": [*map(day, days.tolist())]})
    labels.loc[1, "event_timestamp"], days[1] = pd.NaT, 35
    result = open_repo(tmp_path).get_historical_features(labels[::-1], refs(CLIENTS)).to_arrow()
    assert result["client_id"].to_pylist() == ids[::-1]
    assert result["embedding"].type == pa.list_(pa.float32())
    matrix, missing = to_matrix(result[::-1])
    found = [None if gone else row.tobytes() for row, gone in zip(matrix, missing, strict=True)]
    assert found == [stored.get(n, {}).get(key) for key, n in zip(ids, days, strict=True)]


def test_integer_labels_find_the_same_clients_as_their_text(tmp_path, space):
    snapshot(space, 40, ["007", "7", "8"])
    feast = open_repo(tmp_path)
    text = offline(feast, CLIENTS, ["7", "8", "9", "007"], day(40))
    assert offline(feast, CLIENTS, [7, 8, 9], day(40)) == text[:3]
    assert offline(feast, CLIENTS, [7, 8, np.nan], day(40)) == text[:3]
    assert [row[2] for row in text] == [2, 3, None, 1]


def test_known_at_rebuilds_a_training_set(tmp_path, space):
    snapshot(space, 50, "ab")
    feast, then = open_repo(tmp_path), clock.now()
    labels = pd.DataFrame({"client_id": [*"aab"], "event_timestamp": [day(45), day(55), day(55)]})
    job = feast.get_historical_features(labels.reset_index(), refs(CLIENTS))
    before = rows_of(job, CLIENTS)
    snapshot(space, 40, "a")
    snapshot(space, 50, "ca", replace=True)
    assert (versions(before), versions(rows_of(job, CLIENTS))) == ([None, 1, 1], [1, 1, None])
    assert rows_of(job.known_at(then), CLIENTS) == before
    assert versions(rows_of(job.known_at("2001-01-01"), CLIENTS)) == [None] * 3


def test_filtering_by_creation_hides_what_was_backfilled(tmp_path, space):
    snapshot(space, 40, "a")
    asked = open_repo(tmp_path), CLIENTS, "aa", [day(50), clock.now()]
    assert versions(offline(*asked)) == [1, 1]
    assert versions(offline(*asked, filter_by_created_timestamp=True)) == [None, 1]


@pytest.fixture
def mixed(tmp_path, space):
    """An existing repo with its own integer entity, an ordinary view and an on-demand one."""
    snapshot(space, 40, ["1", "2"])
    pd.DataFrame({"customer_no": [1, 2, 3], "age": [31, 42, 53], "ts": day(0)}).to_parquet(
        tmp_path / "ages.parquet"
    )
    customer = Entity(name="customer", join_keys=["customer_no"], value_type=ValueType.INT64)
    ages = FeatureView(
        name="ages",
        entities=[customer],
        schema=[Field(name="age", dtype=Int64)],
        source=FileSource(path=str(tmp_path / "ages.parquet"), timestamp_field="ts"),
    )
    ours = definitions("store", repo=tmp_path, client=customer)
    request = RequestSource(name="request", schema=[Field(name="factor", dtype=Float64)])

    @on_demand_feature_view(
        sources=[ours[CLIENTS][["events"]], request], schema=[Field(name="scaled", dtype=Float64)]
    )
    def derived(inputs: pd.DataFrame) -> pd.DataFrame:
        return (inputs["events"] * inputs["factor"]).astype(float).to_frame("scaled")

    renamed = ours[PAGES].with_name("landing").with_join_key_map({"page": "first_page"})
    service = FeatureService(name="all", features=[ages, ours[CLIENTS], renamed, derived])
    labels = pd.DataFrame({"customer_no": [3, 2, 1, 2], "factor": [1.0, 10.0, 100.0, 1000.0]})
    labels = labels.assign(first_page="cards:home", event_timestamp=day(41))
    return open_repo(tmp_path, None, [*ours.values(), ages, derived, service]), labels


def test_one_request_mixes_our_views_with_the_users(mixed):
    feast, labels = mixed
    service = feast.get_feature_service("all")
    result = feast.get_historical_features(labels, service, full_feature_names=True).to_df()
    assert result["ages__age"].tolist() == [53, 42, 31, 42]
    assert result["derived__scaled"].fillna(-1).tolist() == [-1, 20, 100, 2000]
    assert to_matrix(result, CLIENTS)[1].tolist() == [True, False, False, False]
    assert not to_matrix(result, "landing")[1].any()
    with pytest.raises(InputError, match="Name its view"):
        to_matrix(result)

    feast.materialize(day(-1), day(41))
    asked = labels.drop(columns="event_timestamp")[1:].to_dict("list")
    served = feast.get_online_features(service, asked, full_feature_names=True)
    assert served.to_dict()["ages__age"] == [42, 31, 42]
    np.testing.assert_array_equal(to_matrix(served, CLIENTS)[0], to_matrix(result, CLIENTS)[0][1:])


@pytest.mark.filterwarnings("ignore:.*experimental feature")
def test_a_saved_dataset_keeps_what_was_retrieved(mixed, tmp_path):
    feast, labels = mixed
    features = [f"{CLIENTS}:embedding", "ages:age", "derived:scaled"]
    job = feast.get_historical_features(labels, features)
    feast.create_saved_dataset(job, "set", SavedDatasetFileStorage(str(tmp_path / "set.parquet")))
    saved = feast.get_saved_dataset("set").to_arrow()
    assert saved["scaled"].to_pylist() == job.to_arrow()["scaled"].to_pylist()
    np.testing.assert_array_equal(to_matrix(saved)[0], to_matrix(job)[0])


@pytest.mark.filterwarnings("ignore:.*experimental feature")
def test_on_demand_views_take_client_and_page_vectors_under_full_names_only(tmp_path, space):
    snapshot(space, 40, "ab")
    ours, score = definitions("store", repo=tmp_path), [Field(name="score", dtype=Float64)]

    @on_demand_feature_view(sources=[ours[CLIENTS], ours[PAGES]], schema=score)
    def affinity(rows: pd.DataFrame) -> pd.DataFrame:
        both = rows["app_clients_mean__embedding"], rows["app_pages__embedding"]
        return pd.DataFrame({"score": [float(np.dot(*pair)) for pair in zip(*both, strict=True)]})

    feast = open_repo(tmp_path, None, [*ours.values(), affinity])
    feast.materialize(day(0), day(40))
    keys = {"client_id": ["a", "b"], "page": ["cards:home", "loans:list"]}
    labels, features = pd.DataFrame(keys).assign(event_timestamp=day(40)), ["affinity:score"]
    with pytest.raises(InputError, match=r"app_\w+:(\w+) and app_\w+:\1 .* when you read online"):
        feast.get_historical_features(labels, features).to_df()

    pages = np.float32([row[0] for row in offline(feast, PAGES, keys["page"], day(40))])
    expected = pytest.approx((to_matrix(space.clients())[0] * pages).sum(1).tolist(), abs=1e-6)
    for result in (
        feast.get_historical_features(labels, features, full_feature_names=True),
        feast.get_online_features(features, keys, full_feature_names=True),
    ):
        assert result.to_df()["affinity__score"].tolist() == expected


def test_a_view_of_another_dimension_is_refused_until_it_is_applied(tmp_path, space, store, events):
    feast = open_repo(tmp_path)
    shutil.rmtree(store.path)
    store.train("app", events, until=day(30), dim=4)
    with pytest.raises(InputError, match="vectors of 8 numbers, but app now has 4"):
        offline(feast, PAGES, ["cards:home"], day(40))
    with pytest.raises(InputError, match="feast apply"):
        feast.materialize(day(0), day(40))
    assert len(offline(open_repo(tmp_path), PAGES, ["cards:home"], day(40))[0][0]) == 4


def test_no_labels_and_bad_requests(tmp_path, space, store):
    snapshot(space, 40, "a")
    feast = open_repo(tmp_path)
    labels = pd.DataFrame({"client_id": ["a"], "event_timestamp": day(40)})
    assert to_matrix(feast.get_historical_features(labels[:0], refs(CLIENTS)))[1].size == 0
    with pytest.raises(InputError, match="full_feature_names"):
        feast.get_historical_features(labels.assign(events=1), refs(CLIENTS)).to_df()
    with pytest.raises(InputError, match="must be a DataFrame"):
        feast.get_historical_features("select 1", refs(CLIENTS))
    (path,) = store.path.glob("data/*-clients.parquet")
    with pytest.raises(InputError, match="holds numbers"):
        feast.get_historical_features(labels.assign(event_timestamp=1.7e9), refs(CLIENTS))
    content, vector = path.read_bytes(), vectors(space.clients(), "client_id")["a"]
    for damaged in (content[:-9], content.replace(vector, bytes([vector[0] ^ 1]) + vector[1:])):
        path.write_bytes(damaged)
        with pytest.raises(StoreError, match="checksum"):
            feast.get_historical_features(labels, refs(CLIENTS)).to_df()


def test_a_matrix_from_any_form_of_result():
    rows = {"embedding": [[1.0, 2.0], None]}
    for result in (rows, pa.table(rows), pd.DataFrame(rows)):
        matrix, missing = to_matrix(result)
        np.testing.assert_array_equal(matrix, np.float32([[1, 2], [np.nan] * 2]), strict=True)
        assert missing.tolist() == [False, True]
    assert to_matrix(pa.table({"embedding": [None]}), dim=3)[0].shape == (1, 3)
    with pytest.raises(InputError, match="length 2, not 3"):
        to_matrix(rows, dim=3)
