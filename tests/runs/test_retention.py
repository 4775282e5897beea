"""A space whose raw events are deleted after 30 days."""

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from logs import SMALL, day, section, visits

from stablevec import InputError

SECTIONS = ("accounts", "cards", "loans", "funds")
# Each has about six events in 30 days, and ten are needed.
RARE = [f"{name}:rare{letter * 8}" for name in SECTIONS for letter in "xyz"]
LOG = pa.concat_tables(
    [visits(section(name), 0, 120, 600, seed) for seed, name in enumerate(SECTIONS)]
    + [
        visits(section(page.partition(":")[0]), 0, 120, 24, seed, always=[page])
        for seed, page in enumerate(RARE, 10)
    ]
)


def between(first, last):
    return LOG.filter((pc.field("timestamp") >= day(first)) & (pc.field("timestamp") < day(last)))


def test_pending_pages_keep_their_evidence_and_count_no_event_twice(store):
    space = store.train("app", between(0, 30), until=day(30), **SMALL)
    with pytest.raises(InputError, match="`window`"):
        space.refresh(between(10, 40), until=day(40))
    for number, options in ((40, {"window": "30d"}), (45, {})):
        run = space.refresh(between(number - 30, number), until=day(number), **options)
        assert run.window.since == day(number - 30)
        assert space.pending()["events"].to_pylist() == [number // 5] * len(RARE)
    run = space.refresh(recent := between(20, 50), until=day(50))
    assert run.scores.mirrored == len(RARE)
    assert run.scores.coverage_before == 1 - 6 * len(RARE) / len(recent)
    for page in RARE:
        assert space.similar(page, top=1)["page"][0].as_py().startswith(page.partition(":")[0])
    assert store.audit().ok


def test_a_forgotten_page_leaves_the_evidence(store):
    store.train("app", between(0, 30), until=day(30), **SMALL)
    store.forget(pages=[RARE[0], "cards:home"])
    (file,) = store.path.glob("tables/backlog/app/????????????????*")
    rows = pq.read_table(file)
    assert {*rows["page"].to_pylist()} == {*RARE[1:]}
    assert "cards:home" not in pc.list_flatten(rows["neighbours"]).to_pylist()
