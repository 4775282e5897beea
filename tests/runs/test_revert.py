"""A revert stays, for pages and for snapshots; and `drop`."""

import json
import random

import duckdb
import pyarrow as pa
import pytest
from logs import SMALL, app_log, contents, day, naming, section, vectors, visits
from repos import CLIENTS, STOCK, offline, open_repo, snapshot, versions
from writes import at_each_step

from stablevec import InputError, clock


def clean(store):
    audit = store.audit()
    return (audit.problems, audit.notes) == ([], [])


def plain_duckdb(store, query):
    with duckdb.connect() as database:
        database.execute("set variable store = ?", [str(store.path)])
        return database.execute((store.path / "views.sql").read_text()).sql(query).fetchall()


@pytest.fixture
def reverted(space):
    """Version 2 had brought "BAD", which has events only before day 60, and "cards:virtual"."""
    events = app_log(visits(section("loans"), 30, 60, 100, seed=7, always=["BAD"]))
    assert space.refresh(events, until=day(60)).scores.added == 2
    space.revert(2)
    return space, events


def test_a_withdrawn_page_returns_only_on_later_events(reverted, store):
    space, events = reverted
    again = space.refresh(events, until=day(60))
    assert (again.scores.added, again.withheld) == (0, 2) and "`readmit=True`" in str(again)
    assert space.refresh(events, until=day(90)).withheld == 1
    assert set(vectors(space.pages())) - set(vectors(space.pages(1))) == {
        "cards:virtual",
        "funds:green",
    }
    assert space.explain("cards:virtual").first_seen >= day(60)
    assert not len(space.pending()) and clean(store)


def test_one_later_visit_does_not_bring_the_bad_events_back(reverted):
    space, events = reverted
    stray = visits(section("loans"), 70, 71, 1, seed=8, always=["BAD"])
    space.refresh(pa.concat_tables([events, stray]), until=day(90))
    assert "BAD" not in vectors(space.pages())


def test_a_withdrawn_page_returns_when_asked_for(reverted):
    space, events = reverted
    space.refresh(events, until=day(60))
    assert space.refresh(events, until=day(60), readmit=True).scores.added == 2
    assert space.refresh(events, until=day(90)).withheld == 0


def test_outside_vectors_do_not_bring_a_withdrawn_page_back(reverted, tmp_path):
    space, _ = reverted
    space.export(file := tmp_path / "vectors.txt", version=2)
    assert space.refresh(vectors=file).scores.added == 0
    assert space.refresh(vectors=file, readmit=True).scores.added == 2


def test_a_reverted_snapshot_gives_way_to_the_one_before(grown, store, events):
    good, then = grown.clients(day(60)), clock.now()
    assert len(grown.revert(snapshot=day(90)).snapshots) == 1
    assert grown.clients() == good and grown.revert(snapshot=day(90)).repeated
    query = "select count(distinct as_of), count(*) from client_embeddings"
    assert plain_duckdb(store, query) == [(2, 80)]
    assert [each[0].as_py() for each in store.sql(query).columns] == [2, 80]
    assert [each[0].as_py() for each in store.sql(query, known_at=then).columns] == [3, 120]
    assert grown.log()["outcome"][-1].as_py().endswith("reverted") and clean(store)

    assert [run.reverted for run in grown.pool(events, every="30d", as_of=day(90))][-1]
    assert grown.clients() == good
    assert not grown.pool(events[1:], as_of=day(90)).repeated
    grown.revert(snapshot=day(90), pooling="mean")
    assert not grown.pool(events, as_of=day(90), replace=True).repeated
    assert grown.clients()["as_of"][0].as_py() == day(90)
    store.forget("c7")
    assert not naming(store.path, "'c7'") and clean(store)


def test_a_poolings_only_snapshot_can_be_reverted(space, store, events, cli):
    space.pool(events, as_of=day(40), method="mean")
    assert "nearest: 2024-02-10" in cli("revert", "app", "--snapshot", "2024-02-11").err
    assert "either a version" in cli("revert", "app").err
    assert "1 snapshot reverted" in cli("revert", "app", "--snapshot", "2024-02-10").out
    with pytest.raises(InputError, match=r"no .* snapshot"):
        space.clients()
    space.refresh(events, until=day(60))
    space.revert(2)
    assert store.prune(keep=1).repeated and space.pool(events, as_of=day(50)).clients == 40


@pytest.mark.parametrize("seed", range(3))
def test_stock_feast_agrees_after_any_backfills_and_reverts(space, store, tmp_path, seed):
    chance, model, keys = random.Random(seed), {}, "abcdef"
    for _ in range(14):
        date = chance.choice([40, 50, 60, 70])
        if date in model and chance.random() < 0.6:
            space.revert(snapshot=day(date))
            del model[date]
        else:
            model[date] = chance.sample(keys, 3)
            snapshot(space, date, model[date], replace=True)
    labels = [(key, date) for key in keys for date in (45, 55, 65, 75)]
    served = {
        date: model.get(max((at for at in model if at < date), default=0), []) for _, date in labels
    }
    expected = [1 if key in served[date] else None for key, date in labels]
    for settings in ({}, STOCK):
        feast = open_repo(tmp_path, settings, name=f"p{len(settings)}")
        found = offline(feast, CLIENTS, [key for key, _ in labels], [day(n) for _, n in labels])
        assert versions(found) == expected
    assert clean(store)


def test_drop_deletes_one_space_and_frees_its_name(grown, store, events, cli):
    other = store.train("other", events, until=day(20), **SMALL)
    other.pool(events, as_of=day(20))
    grown.revert(3), grown.revert(snapshot=day(60)), store.forget("c7")
    kept, before = (other.pages(), other.clients()), contents(store.path)
    refused = cli("drop", "app")
    assert refused.code == 2 and "--yes" in refused.err and contents(store.path) == before
    listed = json.loads(cli("drop", "app", "--dry-run", "--format", "json").out)
    assert {row["space"] for row in listed} == {"app"}

    assert cli("drop", "app", "--yes").code == 0 and store.drop("app").repeated
    assert store.spaces() == ["other"] and (other.pages(), other.clients()) == kept
    assert not naming(store.path, "cards:virtual") and clean(store)
    views = ("versions", "pages", "placements", "snapshots", "client_embeddings", "inputs")
    query = " union ".join(f"select space from {view}" for view in views)
    assert plain_duckdb(store, query) == [("other",)]
    assert store.sql(query, known_at=clock.now())["space"].to_pylist() == ["other"]
    for call in (grown.pages, lambda: store.drop("typo")):
        with pytest.raises(InputError, match="There is no space"):
            call()

    again = store.train("app", events, until=day(90), dim=4)
    assert (again.version, again.dim, again.pool(events, as_of=day(90)).clients) == (1, 4, 39)
    assert plain_duckdb(store, "select count(*) from pages where space = 'app'") == [(26,)]
    assert clean(store)


def test_a_run_whose_space_is_dropped_under_it_stops(space, store, events, monkeypatch):
    rivals = [lambda: store.drop("app")]
    at_each_step(monkeypatch, lambda: rivals and rivals.pop()(), ["fsync"])
    with pytest.raises(InputError, match="was dropped"):
        space.refresh(events, until=day(60))
    assert not store.spaces() and clean(store)
