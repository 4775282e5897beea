import json
from datetime import timedelta

import pyarrow.compute as pc
import pytest
from logs import day
from repos import open_repo

from stablevec import clock


def test_status_shows_the_served_snapshot_and_its_gaps(space, store, events):
    space.pool(events, as_of=day(40))
    holed = events.filter((pc.field("timestamp") < day(42)) | (pc.field("timestamp") >= day(45)))
    (gap,) = space.pool(holed, as_of=day(50), allow_partial=True).gaps
    run = space.pool(holed, as_of=day(51))
    (row,) = store.status().to_pylist()
    assert row == {
        "space": "app",
        "pooling": "profile",
        "as_of": day(51),
        "age_hours": pytest.approx((clock.now() - day(51)) / timedelta(hours=1), abs=0.1),
        "last_event": pc.max(events.filter(pc.field("timestamp") < day(51))["timestamp"]).as_py(),
        "clients": 40,
        "coverage": run.coverage,
        "newest_coverage": run.newest_coverage,
        "gaps": [str(gap)],
        "skipped_days": [],
        "materialized": None,
        "overdue": None,
    }


def test_max_age_fails_what_is_old_or_not_served(cli, space, events):
    assert (cli("status").code, cli("status", "--max-age", "36500d").code) == (0, 1)
    space.refresh(events, until=day(60))
    space.pool(events, as_of=day(60))
    assert cli("status", "app", "--max-age", "36500d").code == 0
    old = cli("status", "--max-age", "26h", "--format", "json")
    assert (old.code, json.loads(old.out)[0]["overdue"]) == (1, True)
    space.revert(2)
    assert cli("status", "--max-age", "36500d").code == 1
    assert cli("status", "--max-age", "soon").code == cli("status", "typo").code == 2


def test_a_snapshot_is_materialized_until_a_newer_one_or_a_replacement(
    tmp_path, space, store, events
):
    def materialized():
        return store.status(repo=tmp_path)["materialized"].to_pylist()

    space.pool(events, as_of=day(40), method="mean")
    feast = open_repo(tmp_path)
    assert materialized() == [False]
    feast.materialize(day(0), day(45))
    assert materialized() == [True]
    space.pool(events[::2], as_of=day(40), replace=True)
    assert materialized() == [False]
    space.pool(events, as_of=day(50))
    feast.materialize(day(0), day(45))
    assert materialized() == [False]
    feast.materialize(day(0), day(50))
    assert materialized() == [True]
