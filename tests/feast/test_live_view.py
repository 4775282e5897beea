"""The live view gives what a snapshot and `pool_at` give, and follows its store."""

import json
import shutil
from datetime import timedelta
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from feast import Entity, FeatureStore, ValueType
from logs import SMALL, day, section, table, vectors, with_amounts
from repos import CLIENTS, PROFILES, STOCK, feast_server, on_redis, open_repo

from stablevec import InputError, Store, StoreError, clock
from stablevec.feast import definitions, recent_events, to_matrix

LIVE = f"{PROFILES}_live"
FEATURE = f"{LIVE}:live_embedding"
STATE = [f"{PROFILES}:{name}" for name in ("embedding", "as_of", "first_event", "last_event")]
TICK = timedelta(microseconds=1)
STORED_AT = day(40) + timedelta(seconds=0.5)  # online stores keep only whole seconds
VISIT = (["cards:home", "cards:virtual"], [day(61), day(61.01)])

assert_close = partial(np.testing.assert_allclose, atol=1e-4, rtol=0)


def served(folder, objects=None, settings=None, name=None):
    feast = open_repo(folder, settings, objects and list(objects.values()), name)
    feast.materialize(day(0), clock.now())
    return feast


def live(feast, clients, requests, key="client_id"):
    found = feast.get_online_features([FEATURE], {key: clients, "recent_events": requests})
    return to_matrix(found, dim=feast.get_on_demand_feature_view(LIVE).features[0].vector_length)[0]


def one(feast, client, *events, **options):
    return live(feast, [client], [recent_events(*events, **options)])[0]


@pytest.fixture(scope="module")
def original(tmp_path_factory, events):
    """A repo whose profiles are as of day 40, and lapse in a century."""
    folder = tmp_path_factory.mktemp("live")
    space = Store(folder / "store").train("app", events, until=day(30), **SMALL)
    space.pool(with_amounts(events), as_of=STORED_AT, window="36500d")
    return served(folder)


@pytest.fixture
def feast(original, tmp_path, monkeypatch):
    """A copy that may be changed. It is not applied again, so its registry names the original."""
    shutil.copytree(original.repo_path, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return FeatureStore(str(tmp_path))


def random_clients(rng, count=60):
    """Bursts of events at any microsecond, with pauses that end a visit, a day or a profile."""
    rows, pages = [], [*section("cards"), *section("loans"), "cards:virtual", "unknown"]
    for client in range(count):
        time = day(rng.uniform(25, 50))
        for pause in rng.choice([1e-4, 0.02, 0.7, 9], rng.integers(1, 25), p=[0.5, 0.2, 0.2, 0.1]):
            time += timedelta(days=pause * rng.exponential())
            amount = rng.choice([None, -3, 20, round(rng.lognormal(3), 2)])
            rows.append((f"x{client}", str(rng.choice(pages)), time, amount))
    edges = [STORED_AT + step * TICK for step in (-400_000, -1, 0, 1)]
    rows += [("edge", "cards:home", time, 5) for time in edges]
    pause = [STORED_AT + timedelta(seconds=seconds) for seconds in (-600, 1199.9)]
    rows += [("one long visit", "cards:home", time, 5) for time in pause]
    return table(rows, ("client_id", "page", "timestamp", "amount"))


@pytest.mark.parametrize(("seed", "amounts"), [(0, True), (1, False)])
def test_it_agrees_with_pool_at_and_with_a_snapshot(tmp_path, store, events, seed, amounts):
    rng = np.random.default_rng(seed)
    extra = random_clients(rng)
    log = pa.concat_tables([with_amounts(events).select(extra.column_names), extra])
    log = log if amounts else log.drop_columns("amount")
    space = store.train("app", log, until=day(30), **SMALL)
    space.refresh(log, until=day(38))
    space.pool(log, as_of=STORED_AT, window="8d")
    feast, frame = served(tmp_path), extra.to_pandas()
    clients, stored = (
        [*frame["client_id"].unique(), "nobody"],
        vectors(space.clients(), "client_id"),
    )
    assert 15 < len(stored.keys() & clients) < 45

    def request(client, as_of):
        """In any order, with later events, and with some that the stored profile holds."""
        own = frame[frame["client_id"] == client].sample(frac=1, random_state=seed)
        if client in stored:
            own = own[own["timestamp"] >= STORED_AT - timedelta(days=rng.uniform(0, 5))]
        sizes = own["amount"] if amounts else None
        return recent_events(own["page"], own["timestamp"], sizes, as_of=as_of)

    instants = [STORED_AT, STORED_AT + TICK, *map(day, sorted(rng.uniform(40.1, 60, 3)))]
    labels = pd.DataFrame(
        [(client, at, request(client, None)) for at in instants for client in clients],
        columns=["client_id", "event_timestamp", "recent_events"],
    )
    online = live(feast, [*labels["client_id"]], [request(*row[:2]) for row in labels.to_numpy()])
    assert 0.2 < np.isnan(online[:, 0]).mean() < 0.8
    assert_close(to_matrix(feast.get_historical_features(labels, [FEATURE]), LIVE)[0], online)
    assert_close(to_matrix(space.pool_at(log, labels.iloc[:, :2]))[0], online)
    for as_of, found in zip(instants, np.split(online, len(instants)), strict=True):
        space.pool(log, as_of=as_of, allow_collapse=True)
        rows = space.clients(as_of)
        rows = rows.take(pc.index_in(pa.array(clients), rows["client_id"]))
        assert_close(found, to_matrix(rows)[0])


def test_python_gives_the_same_from_a_stored_row(original):
    pool = Store(original.repo_path / "store").space("app").pooler()
    rows = original.get_online_features(STATE, {"client_id": ["c1", "new"]}).to_arrow().to_pylist()
    for row in rows:
        expected = one(original, row["client_id"], *VISIT, [5, 2.5], as_of=day(62))
        assert_close(pool(*VISIT, amounts=[5, 2.5], as_of=day(62), stored=row), expected)
        own = pa.table({"client_id": ["c"] * 2, "page": VISIT[0], "timestamp": VISIT[1]})
        own = own.append_column("amount", [[5, 2.5]])
        assert_close(pool(own, as_of=day(62), stored=row), expected)
    with pytest.raises(InputError, match="no first_event and no last_event"):
        pool(*VISIT, stored={name: rows[0][name] for name in ("embedding", "as_of")})
    with pytest.raises(InputError, match="has 2 numbers"):
        pool(*VISIT, stored=rows[0] | {"embedding": [1, 2]})


def test_without_events_a_stored_profile_ages_and_a_new_client_has_none(original):
    empty = [None, "", "{}", recent_events(), '{"pages": [], "times": [], "amounts": []}']
    found = live(original, ["c1"] * 5 + ["new"] * 5, empty * 2)
    assert np.isnan(found[5:]).all() and np.isnan(live(original, ["new"], [None])).all()
    assert_close(found[:5], [one(original, "c1", as_of=clock.now())] * 5)
    assert np.abs(found[0] - one(original, "c1", as_of=STORED_AT)).max() > 1


def test_an_event_just_ahead_of_the_clock_counts(original):
    soon, later = (clock.now() + timedelta(minutes=count) for count in (4, 60))
    expected = one(original, "new", ["cards:home"], [soon], as_of=soon + TICK)
    assert not np.isnan(expected).any()
    assert_close(one(original, "new", ["cards:home", "loans:list"], [soon, later]), expected)


def test_times_and_pages_may_be_spelled_as_in_a_log(original):
    seconds = int(day(61).timestamp())
    spellings = ["2024-03-02T01:00:00+01:00", "2024-03-02 00:00", seconds, seconds * 1000]
    found = [one(original, "c1", ["cards:home"], [time], as_of=day(62)) for time in spellings]
    pages, times = np.array(["cards:home", "", "loans:list"]), [day(61), day(61), pd.NaT]
    found.append(one(original, "c1", pages, times, pd.Series([None] * 3), as_of=day(62)))
    assert_close(found, [one(original, "c1", ["cards:home"], [day(61)], as_of=day(62))] * 5)


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("cards:home", "not the text of a JSON object"),
        ("[" * 100_000, "not the text of a JSON object"),
        ({"page": []}, '"page" is none of pages, times'),
        ({"pages": "cards:home"}, '"pages" must be a list'),
        ({"pages": ["a"]}, "as many of anything else"),
        ({"pages": ["a"], "times": [1e9], "amounts": []}, "as many of anything else"),
        ({"pages": [["a"]], "times": [1e9]}, "`pages` must be a list of"),
        ({"pages": ["a"], "times": ["soon"]}, "not a time"),
        ({"pages": ["a", "b"], "times": [1e9, "2024-03-02"]}, "all of one kind"),
        ({"pages": ["a"], "times": [1e9], "amounts": ["much"]}, "`amounts` holds a value"),
        ({"as_of": "soon"}, '"soon" is not a time'),
        ({"as_of": "2024-02-09"}, "stored profile is as of 2024-02-10T00:00:00.5"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_request_is_refused_with_its_row(original, text, fault):
    with pytest.raises(InputError, match=f"recent_events, row 2: .*{fault}"):
        live(original, ["c1", "c2"], [None, text if isinstance(text, str) else json.dumps(text)])


def test_a_training_read_never_falls_back_on_now(original):
    times, early = [day(20), day(35), None, day(62)], recent_events(["cards:home"], [day(10)])
    labels = pd.DataFrame({"client_id": "new", "event_timestamp": times, "recent_events": early})
    job = original.get_historical_features(labels, [FEATURE], full_feature_names=True)
    assert to_matrix(job, LIVE)[1].tolist() == [True, True, True, False]
    with pytest.raises(InputError, match="name it event_timestamp"):
        misnamed = labels.rename(columns={"event_timestamp": "decided_at"})
        original.get_historical_features(misnamed, [FEATURE]).to_arrow()


def test_it_is_read_beside_other_views(feast, store, events):
    store.space("app").pool(events, as_of=day(40), method="mean")
    feast, row = served(feast.repo_path), {"client_id": "c1"}
    row["recent_events"] = recent_events(*VISIT, as_of=day(62))
    expected = one(feast, "c1", *VISIT, as_of=day(62))
    for other, full in ((PROFILES, False), (PROFILES, True), (CLIENTS, True)):
        found = feast.get_online_features([FEATURE, f"{other}:embedding"], [row], full)
        assert_close(to_matrix(found, LIVE)[0][0], expected)
        stored = feast.get_online_features([f"{other}:embedding"], [row])
        assert_close(to_matrix(found, other)[0], to_matrix(stored)[0])
    with pytest.raises(InputError, match="full_feature_names"):
        feast.get_online_features([FEATURE, f"{CLIENTS}:embedding"], [row])


def test_a_running_server_follows_the_store(feast, store, events, tmp_path):
    space, now = store.space("app"), clock.now()
    visit = VISIT[0], [now - timedelta(minutes=2), now - timedelta(minutes=1)], [5, 2.5]
    with feast_server(tmp_path) as post:

        def ask(client):
            text = recent_events(*visit, as_of=now + timedelta(hours=1))
            return post(LIVE, client_id=[client], recent_events=[text])[1]["live_embedding"][0]

        first = ask("c1")
        assert_close(first, one(feast, "c1", *visit, as_of=now + timedelta(hours=1)))
        status, message = post(LIVE, client_id=["c1"], recent_events=[{"pages": ["a"]}])
        assert status == 400 and "JSON text" in message
        space.refresh(events, until=day(60))  # which adds cards:virtual
        assert np.abs(np.subtract(ask("c1"), first)).max() > 0.01
        space.revert(2)
        assert ask("c1") == first
        store.forget(["c1", "new"])
        assert [ask(client) is None for client in ("c1", "new", "c2")] == [True, True, False]
        store.drop("app")
        assert ask("c2") is None


def test_a_profile_of_a_rebuilt_store_is_not_mixed_with_the_new_one(feast, store, events):
    one(feast, "c1")
    shutil.rmtree(store.path)
    space = store.train("app", events, until=day(30), seed=5, **SMALL)
    space.pool(with_amounts(events), as_of=day(41), window="36500d")
    with pytest.raises(StoreError, match="Materialize"):
        one(feast, "c1")
    feast.materialize(day(0), clock.now())
    stored = np.frombuffer(vectors(space.clients(), "client_id")["c1"], np.float32)
    assert_close(one(feast, "c1", as_of=day(41)), stored)


def test_urls_and_integer_ids_on_redis(tmp_path, store, events, redis_port):
    urls = pc.binary_join_element_wise(events["page"], events["session_id"], "?visit=")
    log = pa.table({"client_id": pc.utf8_ltrim(events["client_id"], "c"), "url": urls})
    log = log.append_column("timestamp", events["timestamp"])
    rules = {"page_column": "split_part(url, '?', 1)", "where": "url not like 'loans:%'"}
    space = store.train("app", log, until=day(30), **rules, **SMALL)
    space.pool(log, as_of=day(40))
    customer = Entity(name="customer", join_keys=["customer_no"], value_type=ValueType.INT64)
    feast = served(tmp_path, definitions(store.path, client=customer), on_redis(redis_port))
    own = log.filter(pc.equal(log["client_id"], "7"))
    text = recent_events(own["url"], own["timestamp"], as_of=day(50))
    found = live(feast, [7, 7], [text] * 2, "customer_no")
    space.pool(log, as_of=day(50))
    assert_close(found, [np.frombuffer(vectors(space.clients(), "client_id")["7"], np.float32)] * 2)
    store.forget(["7"])
    assert np.isnan(live(feast, [7], [text], "customer_no")).all()


@pytest.mark.parametrize("settings", [{}, STOCK], ids=["plugin", "stock"])
def test_reads_offer_a_vectors_times(feast, store, events, settings):
    store.space("app").pool(events, as_of=day(45), method="mean")
    feast = served(feast.repo_path, settings=settings, name="again")
    labels = pd.DataFrame({"client_id": ["c1", "new"], "event_timestamp": day(50)})
    seen = [r["timestamp"] for r in events.to_pylist() if r["client_id"] == "c1"]
    seen = [time for time in seen if time < STORED_AT]
    snapshot = {"as_of": STORED_AT, "first_event": seen[0], "last_event": seen[-1]}
    for view, expected in {CLIENTS: {"as_of": day(45)}, PROFILES: snapshot}.items():
        refs = [f"{view}:{name}" for name in expected]
        offline = feast.get_historical_features(labels, refs).to_arrow().sort_by("client_id")
        online = feast.get_online_features(refs, {"client_id": ["c1", "new"]}).to_dict()
        for name, time in expected.items():
            assert offline[name].to_pylist() == [time, None]
            assert online[name] == [time.replace(microsecond=0), None]
    with_own = labels.assign(as_of="Monday")
    rows = feast.get_historical_features(with_own, feast.get_feature_service(CLIENTS)).to_df()
    assert [*rows["as_of"]] == ["Monday"] * 2


def test_a_pooling_keeps_its_name_against_a_live_view(feast, store, events, caplog):
    store.space("app").pool(events, as_of=day(40), method="mean", name="profile-live")
    assert definitions(store.path)[LIVE].online and "has no live view" in caplog.text
