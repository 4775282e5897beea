"""Input with a gap is refused, until the gap is accepted and recorded."""

import shutil
from datetime import timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from logs import SMALL, contents, day, section, visits

from stablevec import InputError, Store

BUSY = visits(section("cards"), 0, 90, 9000)  # 500 events a day


def without(events, *gaps):
    for first, last in gaps:
        time = pc.field("timestamp")
        events = events.filter((time < day(first)) | (time >= day(last)))
    return events


@pytest.fixture
def busy(store):
    return store.train("app", BUSY, until=day(30), **SMALL)


def runs_until(space, end):
    return (
        lambda events, **options: space.refresh(events, until=end, **options),
        lambda events, **options: space.pool(events, as_of=end, method="mean", **options),
        lambda events, **options: space.pool(events, as_of=end, method="profile", **options),
    )


@pytest.mark.parametrize(
    ("gap", "fault"),
    [
        ((0, 1), "starts at 2024-01-02T.*reach back to 2024-01-01"),
        ((10, 11), "has no events from 2024-01-10T23.* to 2024-01-12T00"),
        ((40.3, 41.3), "has no events from 2024-02-10T0.* to 2024-02-11T07"),
        ((59, 60), "ends at 2024-02-28T23.*the window ends at 2024-03-01"),
    ],
)
def test_one_empty_day_stops_a_busy_sites_runs(busy, store, gap, fault):
    files = contents(store.path)
    for run in runs_until(busy, day(60)):
        with pytest.raises(InputError, match=f"only part of the window: it {fault}"):
            run(without(BUSY, gap))
    assert contents(store.path) == files


def test_a_day_that_a_run_saw_is_missed_however_quiet(space, events):
    with pytest.raises(InputError, match="has no events from 2024-01-10"):
        space.refresh(without(events, (10, 11)), until=day(60))
    assert not space.refresh(without(events, (40, 41)), until=day(60)).gaps


def test_replace_keeps_a_good_snapshot_from_one_that_lacks_days(space, events):
    good = space.pool(events, as_of=day(60), method="mean")
    with pytest.raises(InputError, match="only part of the window"):
        space.pool(without(events, (40, 41)), as_of=day(60), replace=True)
    assert space.pool(events, as_of=day(60)).window == good.window


def test_an_accepted_gap_is_recorded_and_not_asked_about_again(busy, store):
    holed = without(BUSY, (10, 12))
    run = busy.pool(holed, as_of=day(60), method="mean", allow_partial=True)
    ((since, until),) = [gap.interval for gap in run.gaps]
    assert day(9.98) < since < day(10) and day(12) <= until < day(12.01)
    assert "partial input: no events from 2024-01-10T23" in str(run)
    assert busy.pool(holed, as_of=day(61)).gaps == run.gaps
    assert busy.refresh(holed, until=day(61)).gaps == run.gaps
    assert busy.pool(BUSY, as_of=day(62)).gaps == []
    rows = store.sql("select kind, as_of, since, until from gaps order by all").to_pylist()
    assert [tuple(row.values()) for row in rows] == [
        ("pool", day(60), since, until),
        ("pool", day(61), since, until),
        ("refresh", day(61), since, until),
    ]


def test_a_gap_accepted_at_the_end_is_asked_about_only_if_it_grows(busy):
    busy.pool(without(BUSY, (57, 90)), as_of=day(60), method="mean", allow_partial=True)
    with pytest.raises(InputError, match="ends at"):
        busy.pool(without(BUSY, (57, 90)), as_of=day(61))
    assert len(busy.pool(without(BUSY, (57, 60.3)), as_of=day(61)).gaps) == 1


def test_an_accepted_outage_is_usual_only_after_three(busy):
    holed = without(BUSY, *((first, first + 1) for first in (35, 45, 55, 65)))
    for end in (40, 50, 60):
        with pytest.raises(InputError, match="has no events from"):
            busy.pool(holed, as_of=day(end), method="mean")
        busy.pool(holed, as_of=day(end), method="mean", allow_partial=True)
    assert len(busy.pool(holed, as_of=day(70)).gaps) == 3


def test_a_holiday_does_not_stop_a_shop_that_has_closed_before(store):
    shop = without(BUSY, (10, 15), (40, 46), (70, 85))
    space = store.train("app", shop, until=day(30), **SMALL)
    for end in (43, 60):
        assert [run(shop).gaps for run in runs_until(space, day(end))] == [[], [], []]
    with pytest.raises(InputError, match="has no events from 2024-03-10"):
        space.refresh(shop)


def test_a_log_of_dates_is_missing_its_last_day(store):
    dated = BUSY.set_column(3, "timestamp", BUSY["timestamp"].cast(pa.date32()))
    space = store.train("app", dated, until=day(30), **SMALL)
    assert not space.pool(dated, as_of=day(40.9), method="mean").gaps
    with pytest.raises(InputError, match="ends at"):
        space.pool(dated.filter(pc.field("timestamp") < day(49).date()), as_of=day(50))


def test_a_pooling_with_its_own_condition_is_held_to_its_own_days(busy):
    weekends = {"where": "isodow(timestamp) > 5", "name": "weekends", "method": "mean"}
    assert not busy.pool(BUSY, as_of=day(56), **weekends).gaps
    with pytest.raises(InputError, match="only part of the window"):
        busy.pool(without(BUSY, (47, 49)), as_of=day(63), **weekends)


def test_an_older_store_goes_on_with_its_silences_but_not_with_new_ones(tmp_path):
    path = shutil.copytree(Path(__file__).parents[1] / "format1", tmp_path / "old")
    space = Store(path).space("app")  # its last run was on day 60
    with pytest.raises(InputError, match="has no events from 2024-03-10"):
        space.pool(without(BUSY, (40, 42), (70, 80)), as_of=day(90))
    assert not space.pool(without(BUSY, (40, 42)), as_of=day(90)).gaps


def test_a_run_gives_its_first_and_last_event(busy):
    run, times = busy.pool(BUSY, as_of=day(60), method="mean"), without(BUSY, (60, 90))["timestamp"]
    assert [run.window.first_event, run.window.last_event] == [*pc.min_max(times).as_py().values()]
    assert "last event 2024-02-29T23:4" in str(run)


@pytest.mark.parametrize("years", [-54, -24, -2, 2])
def test_a_few_stray_times_set_no_start_and_no_end(space, store, events, years):
    times = pa.array(np.full(3, day(0) + timedelta(days=365 * years)), events.schema.types[3])
    log = pa.concat_tables([events[:3].set_column(3, "timestamp", times), events])
    clean, run = (
        type(space)(store.path, n).train(each, **SMALL)
        for n, each in zip("ab", (events, log), strict=True)
    )
    assert run.window.events.stray == 3
    assert (run.window.interval, run.window.fingerprint) == (
        clean.window.interval,
        clean.window.fingerprint,
    )
