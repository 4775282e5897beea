"""The gate for snapshots."""

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from logs import contents, day, table

from stablevec import GateError
from stablevec.pooling.methods import METHODS


def renamed_from(number, events):
    old = pc.less(events["timestamp"], day(number))
    names = pc.if_else(old, events["page"], pc.binary_join_element_wise("v2", events["page"], "/"))
    return events.set_column(2, "page", names)


@pytest.mark.parametrize("method", METHODS)
def test_a_feed_that_renames_its_pages_commits_nothing(space, store, events, method):
    assert space.pool(events, as_of=day(40), method=method).newest_coverage > 0.9
    events, files = renamed_from(40, events), contents(store.path)
    with pytest.raises(GateError, match=r"0\.0% of its newest events .* `allow_collapse=True`"):
        space.pool(events, as_of=day(41), method=method)
    assert contents(store.path) == files
    accepted = space.pool(events, as_of=day(41), method=method, allow_collapse=True)
    assert (accepted.newest_coverage, accepted.coverage > 0.9) == (0, True)
    assert not space.pool(events, as_of=day(42), method=method).repeated


def test_a_first_snapshot_is_held_against_its_version(cli, space, events):
    pq.write_table(renamed_from(37, events), "events.parquet")
    result = cli("pool", "app", "events.parquet", "--as-of", "2024-02-10")
    assert (result.code, "--allow-collapse" in result.err) == (1, True)


def test_a_collapse_in_clients_is_refused_unless_it_is_a_habit(space, events):
    def pool(number, clients, **options):
        rows = [(f"c{n % clients}", "cards:home", day(number - n / 100)) for n in range(1, 101)]
        return space.pool(table(rows), as_of=day(number), window="1d", method="mean", **options)

    pool(31, 100)
    with pytest.raises(GateError, match="30 clients, against 100"):
        pool(32, 30)
    pool(32, 30, allow_collapse=True)
    pool(33, 100)
    assert pool(34, 25).clients == 25
    pool(35, 100)
    with pytest.raises(GateError, match="1 client, against 100"):
        pool(36, 1)


def test_a_few_unknown_events_are_no_collapse(space, events):
    space.pool(events, as_of=day(40))
    stray = table([("c1", "s", "unknown", day(40))] * 5, events.column_names)
    events = pa.concat_tables([events.filter(pc.field("timestamp") < day(40)), stray])
    assert space.pool(events, as_of=day(40.01)).newest_coverage is None
