import json
import shutil
from collections import Counter
from pathlib import Path

import duckdb
import numpy as np
import pytest
from logs import SECTIONS, contents, day, naming, section, visits
from threadpoolctl import threadpool_limits

from stablevec import InputError, Store, StoreError, clock
from stablevec.audience.clusters import fit_centres
from stablevec.compute import parallel
from stablevec.reports.segments import stored_segments

pytest_plugins = ["clubs"]
MEMBERS = "select client_id, segment from client_segments where as_of = ? and k = 4 order by all"


def members(store, date=60):
    return dict(zip(*store.sql(MEMBERS, [day(date)]).to_pydict().values(), strict=True))


def centres(store):
    return store.sql("select segment, centre, weights, bias from segments order by all")


@pytest.mark.parametrize("pooling", ["profile", "by-mean", "by-time-weighted", "by-vlad"])
def test_segments_find_the_groups_and_their_pages(clubs, store, pooling):
    rows, found = clubs.segments(4, pooling=pooling).to_pylist(), members(store)
    assert Counter(found.values()) == {row["segment"]: row["clients"] for row in rows}
    assert [row["clients"] for row in rows] == sorted(Counter(found.values()).values())[::-1]
    for home in SECTIONS:
        ((segment, count), *_) = Counter(found[f"{home}{n}"] for n in range(50)).most_common()
        pages = rows[segment - 1]["pages"]
        assert count >= 48 and pages and set(pages) <= set(section(home))


def test_activity_is_that_of_the_members(clubs, store, clicks):
    rows, events = clubs.segments(4).to_pandas().set_index("segment"), clicks.to_pandas()
    ages = (day(60) - events["timestamp"]).dt.total_seconds() / 86_400
    each = ages.groupby(events["client_id"]).agg(events="size", idle_days="min", tenure_days="max")
    expected = each.groupby(members(store)).mean()
    np.testing.assert_allclose(rows[expected.columns], expected)
    assert rows["share"].sum() == pytest.approx(1)


def test_a_segment_means_the_same_in_later_snapshots(clubs, store):
    clubs.segments(4, as_of=day(45))
    files = contents(store.path)
    (later, *_) = clubs.segments(4).to_pylist()
    assert (later["as_of"], later["fitted_as_of"]) == (day(60), day(45))
    assert contents(store.path) == files
    assert len(members(store, 45).items() & members(store, 60).items()) >= 195
    assert not members(store, 30)
    with pytest.raises(InputError, match="know events from after"):
        clubs.segments(4, as_of=day(30))


def test_replace_fits_anew_and_the_old_centres_stay_on_record(clubs, store):
    clubs.segments(4)
    old, then = centres(store), clock.now()
    for _ in range(2):
        clubs.segments(4, as_of=day(30), replace=True)
    clubs.segments(3)
    assert len(members(store, 30)) == 200 and len(centres(store)) == 7
    assert store.sql("select centre from segments order by segment", known_at=then)[0] == old[1]
    assert clubs.log()["kind"].to_pylist().count("segments") == 3
    assert [len(each) for each in stored_segments(clubs._history())] == [3, 4]


def test_the_bits_repeat_at_any_number_of_threads(clubs, store, tmp_path):
    other = Store(shutil.copytree(store.path, tmp_path / "other"))
    with parallel.limited_to(1), threadpool_limits(1):
        one = clubs.segments(5)
    with parallel.limited_to(3), threadpool_limits(3):
        assert other.space("app").segments(5) == one
    assert centres(store) == centres(other)


def test_plain_duckdb_joins_clients_to_segments(clubs, store):
    clubs.segments(4)
    database = duckdb.connect().execute("set variable store = ?", [str(store.path)])
    database.execute((store.path / "views.sql").read_text())
    assert dict(database.execute(MEMBERS, [day(60)]).fetchall()) == members(store)


def test_upkeep_reaches_segments(clubs, store):
    page = clubs.segments(4, as_of=day(30))["pages"][0][0].as_py()
    fitted, before = centres(store), members(store)
    store.forget("cards17", pages=page)
    assert not naming(store.path, "cards17") and not naming(store.path, page)
    assert members(store) == {client: s for client, s in before.items() if client != "cards17"}
    assert page not in str(clubs.segments(4)["pages"].to_pylist())
    clubs.revert(snapshot=day(60), pooling="profile")
    store.prune(keep=1)
    assert (len(members(store, 30)), len(members(store, 45)), len(members(store))) == (0, 199, 0)
    assert clubs.segments(4)["as_of"][0].as_py() == day(45)
    assert centres(store) == fitted and store.audit().ok
    store.drop("app")
    assert not len(centres(store)) and not [*store.path.glob("data/*segments*")]
    assert store.audit().ok


def test_a_reverted_refresh_leaves_no_snapshot_to_describe(clubs, clicks):
    clubs.segments(4)
    more = visits(section("cards"), 60, 62, 60, always=["cards:virtual"]).drop_columns("session_id")
    later = type(clicks).from_batches([*clicks.to_batches(), *more.to_batches()])
    clubs.refresh(later, until=day(62))
    clubs.pool(later, as_of=day(62))
    clubs.revert(2)
    assert stored_segments(clubs._history()) == []
    with pytest.raises(InputError, match="reverted pages"):
        clubs.segments(4)


def test_damaged_centres_are_named_and_can_be_fitted_again(clubs, store):
    sound = clubs.segments(4)
    (file,) = store.path.glob("data/*-segments.parquet")
    file.write_bytes(file.read_bytes()[::-1])
    with pytest.raises(StoreError, match=file.name):
        clubs.segments(4)
    assert not store.audit().ok
    store.prune(damaged=True)
    assert store.audit().ok and not members(store)
    assert clubs.segments(4) == sound


@pytest.mark.parametrize("k", [1, 0, 2.5, "4", 101, 100])
def test_a_k_that_cannot_be_is_refused(clubs, store, k):
    files = contents(store.path)
    with pytest.raises(InputError, match="`k`"):
        clubs.segments(k)
    assert contents(store.path) == files


def test_an_outlier_is_no_centre_and_copies_are_no_segments():
    points = np.random.default_rng(0).normal(size=(300, 3)).astype(np.float32)
    points[:100] += 10
    points[-1] = 1000
    fitted = fit_centres(points, [], 2, 3, 0)
    np.testing.assert_allclose(fitted.centre, [[0] * 3, [10] * 3], atol=0.3)
    with pytest.raises(InputError, match="Lower `k`"):
        fit_centres(np.repeat(points[:2], 50, 0), [], 3, 3, 0)


@pytest.mark.parametrize("fixture", ["format1", "format2"])
def test_older_stores_answer_about_clients(fixture, store):
    shutil.copytree(Path(__file__).parent.parent / fixture, store.path)
    space = store.space("app")
    as_of = store.sql("select max(as_of) from snapshots")[0][0].as_py()
    ids = space.clients(as_of)["client_id"].to_pylist()
    assert len(space.lookalikes(ids[:2], 1000, as_of=as_of)) == len(ids) - 2
    assert sum(space.segments(2, as_of=as_of)["clients"].to_pylist()) == len(ids)
    assert space.explain_client(ids[0], as_of=as_of).segments[2] in (1, 2)
    assert store.audit().ok


def test_the_command(clubs, cli):
    shown = cli("segments", "app", "-k", 4).out
    assert "4 segments of profile, fitted as of 2024-03-01" in shown and "cards:" in shown
    rows = json.loads(cli("segments", "app", "-k", 4, "--format", "json").out)
    assert [row["pages"] for row in rows] == clubs.segments(4)["pages"].to_pylist()
    assert "Error: -k must be" in cli("segments", "app", "-k", 1).err
