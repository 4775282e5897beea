"""What a profile holds, and what is frozen about it."""

from datetime import timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from logs import SMALL, complaints, day, read, table, vectors, with_amounts

from stablevec import InputError, Space, clock
from stablevec.compute.parts import Parts
from stablevec.events.shards import Shard
from stablevec.options import Pooling
from stablevec.pooling import sample
from stablevec.pooling.carried import Carried
from stablevec.pooling.method import Material
from stablevec.pooling.profile import Past, Profile
from stablevec.pooling.traits import traits_of


def fitted(events, **recipe):
    shard, recipe = read(events), Pooling.of(recipe)
    points = np.random.default_rng(0).normal(size=(len(shard.pages), 8)).astype("f")
    material = Material(points, len(points), 0, lambda: shard)
    return Profile(recipe, shard.pages, points, Profile.fit(recipe, material))


def test_a_new_space_starts_with_profiles_and_one_with_a_mean_keeps_it(store, space, events):
    assert space.pool(events, as_of=day(40)).pooling == "profile"
    assert space.clients() == space.clients(pooling="profile")
    assert space.pooler().method.recipe.method == "profile"
    space.pool(events, as_of=day(40), method="mean")
    assert space.pool(events, as_of=day(50)).pooling == "mean"
    assert space.pool(events, as_of=day(50), name="week", window="7d").recipe.method == "mean"
    assert space.clients() == space.clients(pooling="mean")
    assert space.pooler().method.recipe.method == "mean"


def test_a_text_space_keeps_the_mean_and_has_profiles_only_with_dates(store):
    documents = complaints(150).rename_columns({"id": "client_id"})
    space = store.train("words", documents, text=True, dim=8)
    assert space.pool(documents, as_of=day(150)).pooling == "mean"
    with pytest.raises(InputError, match="Profiles need dates"):
        space.pool(
            documents.drop_columns("timestamp"), as_of=day(150), method="profile", time_column=""
        )


@pytest.mark.parametrize(("amounts", "length"), [(False, 145), (True, 186)])
def test_sql_names_each_coordinate(store, events, amounts, length):
    events = with_amounts(events) if amounts else events
    run = store.train("app", events, until=day(30)).pool(events, as_of=day(40))
    names = store.sql("select position, name from coordinates order by position").to_pydict()
    assert names["position"] == [*range(1, length + 1)]
    assert len({*names["name"]}) == run.dim == length
    idle = store.sql(
        "select pow(1 + embedding[position], 4) - 1 from client_embeddings "
        "join coordinates using (space, pooling) where client_id = 'c1' and name = 'idle'"
    )
    own = events.filter((pc.field("client_id") == "c1") & (pc.field("timestamp") < day(40)))
    last = pc.max(own["timestamp"]).as_py()
    assert idle[0][0].as_py() == pytest.approx((day(40) - last) / timedelta(days=1), abs=1e-5)


def test_the_recipe_and_the_amounts_are_frozen(space, events):
    events = with_amounts(events).rename_columns({"amount": "price"})
    space.pool(events, as_of=day(40), amount_column="price", half_life="90d")
    assert space.pool(events, as_of=day(41)).reading.amount_column == "price"
    for other in ({"half_life": "30d"}, {"amount_column": ""}):
        with pytest.raises(InputError, match="is frozen as"):
            space.pool(events, as_of=day(42), **other)
    with pytest.raises(InputError, match="can have no earlier snapshot"):
        space.pool(events, as_of=day(39))
    with pytest.raises(InputError, match="`half_life` is no option"):
        space.pool(events, as_of=day(42), method="mean", half_life="90d")


def test_the_fit_sees_no_later_event(store, events):
    past = events.filter(pc.field("timestamp") < day(40))
    spaces = [store.train(name, events, until=day(30), **SMALL) for name in "ab"]
    spaces[0].pool(with_amounts(events), every="10d", start=day(40), as_of=day(60))
    spaces[1].pool(with_amounts(past), as_of=day(40))
    assert spaces[0].clients(day(40)) == spaces[1].clients(day(40))


def test_a_client_on_old_pages_keeps_its_bits_across_a_refresh(space, events):
    space.pool(events, as_of=day(40))
    space.refresh(events, until=day(60))
    visit = ["cards:home", "loans:form"], [day(35), day(61)]
    before, after = (space.pooler(version=version) for version in (1, 2))
    assert before(*visit, as_of=day(70)).tobytes() == after(*visit, as_of=day(70)).tobytes()
    blocks = np.array([block for block, _ in after.method.coordinates])
    new = [
        pool(["cards:virtual"], [day(61)], as_of=day(70))[blocks == "factors"]
        for pool in (before, after)
    ]
    assert not new[0].any() and new[1].any()


def test_a_page_with_anothers_vector_has_its_traits(events):
    method = fitted(events)
    traits = traits_of(np.vstack([method.vectors, method.vectors[3]]), method.state)
    assert all((rows[-1] == rows[3]).all() for rows in (traits.taste, *traits.factors.values()))


def test_an_imported_space_has_profiles(tmp_path, store, space, events):
    space.export(tmp_path / "pages.parquet")
    imported = Space(store.path, "imported")
    imported.import_vectors(tmp_path / "pages.parquet", effective_at=day(30))
    for each in (space, imported):
        each.pool(events, as_of=day(40))
    assert vectors(imported.clients(), "client_id") == vectors(space.clients(), "client_id")


def test_the_sample_is_bounded_and_the_same_for_any_shards(events, monkeypatch):
    monkeypatch.setattr(sample, "MOST_EVENTS", 1000)
    monkeypatch.setattr(sample, "CLIENT_EVENTS", 100)
    whole = read(events).in_time_order()
    one, other = (
        sample.sample_clients(Parts.of(*shards), whole.pages)
        for shards in ([whole], [whole.slice(0, 7), whole.slice(7, 7), whole.slice(7, 40)])
    )
    assert one.clients == other.clients
    assert one.offsets.tolist() == other.offsets.tolist() == [*range(0, 1001, 100)]
    assert one["time"].tolist() == other["time"].tolist()
    first = whole.clients.to_pylist().index(one.clients[0].as_py())
    assert one["time"][:100].tolist() == whole.slice(first, first + 1)["time"][-100:].tolist()


def test_a_small_client_of_a_later_shard_does_not_slip_into_a_full_sample(monkeypatch):
    monkeypatch.setattr(sample, "MOST_EVENTS", 50)
    rows = [(f"c{n:02}", "a", day(1)) for n in range(30) for _ in range(20 if n < 15 else 1)]
    whole = read(table(rows))
    for cut in range(1, 30):
        shards = Parts.of(whole.slice(0, cut), whole.slice(cut, 30))
        found = sample.sample_clients(shards, whole.pages)
        assert found.clients == sample.sample_clients(Parts.of(whole), whole.pages).clients


def test_rounding_does_not_add_up_over_three_years_of_daily_runs(events):
    """A busy client who falls silent is the worst case: nothing but fading changes their row."""
    method, rng = fitted(with_amounts(events), window="1200d"), np.random.default_rng(0)
    pages = method.pages.to_pylist()
    times = {"busy": rng.uniform(0, 30, 20_000), "steady": rng.uniform(0, 1125, 4000), "once": [1]}
    rows = [(client, rng.choice(pages), day(t)) for client in times for t in times[client]]
    log = read(with_amounts(table(rows))).in_time_order().numbered_by(method.pages)

    def at(number):
        return Carried(log, method, clock.Interval(day(0), day(number)))

    start = at(30)
    past = Past(day(30), start.embeddings(), *start.times.values())
    steady = log.slice(2, 3)
    for number in range(31, 1126):
        new = steady.within(clock.Interval(day(number - 1), day(number)))
        today = Shard(log.clients, log.pages, new.columns, np.array([0, 0, 0, len(new)]))
        last = np.append(past.last_event[:2], new["time"].max(initial=past.last_event[2]))
        past = Past(day(number), method.encode(today, day(number), past), past.first_event, last)
    np.testing.assert_allclose(past.embeddings, at(1125).embeddings(), atol=1e-4, rtol=0)


def test_amounts_that_are_no_numbers_count_as_missing(space, events):
    space.pool(with_amounts(events), as_of=day(40))
    pool, visit = space.pooler(), (["cards:home"], [day(39)])
    missing = pool(*visit, amounts=pa.array([None], pa.float64()), as_of=day(40))
    for amount in (np.nan, np.inf, -1e300):
        assert pool(*visit, amounts=[amount], as_of=day(40)).tobytes() == missing.tobytes()
    with pytest.raises(InputError, match="needs `times`"):
        pool(["cards:home"])
