"""A space whose raw events are deleted after 30 days."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from logs import SMALL, day, read, section, visits

from stablevec import InputError
from stablevec.pooling.methods import clients_at

SECTIONS = ("accounts", "cards", "loans", "funds")
# Each has about six events in 30 days, and ten are needed.
RARE = [f"{name}:rare{letter * 8}" for name in SECTIONS for letter in "xyz"]
LOG = pa.concat_tables(
    [visits(section(name), 0, 120, 1500, seed) for seed, name in enumerate(SECTIONS)]
    + [
        visits(section(page.partition(":")[0]), 0, 120, 24, seed, always=[page])
        for seed, page in enumerate(RARE, 10)
    ]
)


def between(first, last):
    return LOG.filter((pc.field("timestamp") >= day(first)) & (pc.field("timestamp") < day(last)))


DAYS = [between(number, number + 1) for number in range(120)]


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


def test_ninety_days_with_a_missing_a_repeated_and_a_late_file(store, tmp_path):
    """Day 50's file never comes, day 70's comes twice, and day 80's three days late."""
    (folder := tmp_path / "log").mkdir()
    arrivals = {f"{number:03}": (number + 1, number) for number in range(120) if number != 50}
    arrivals |= {"070-again": (73, 70), "080": (84, 80)}
    space, refused = store.train("app", between(0, 30), until=day(30), **SMALL), []
    for today in range(30, 121):
        for name, (arrival, number) in arrivals.items():
            path = folder / f"{name}.parquet"
            if number < today - 30:
                path.unlink(missing_ok=True)
            elif arrival <= today and not path.exists():
                pq.write_table(DAYS[number], path)
        if today % 30 == 0 and today > 30:
            space.refresh(folder, until=day(today), window="30d")
        try:
            space.pool(folder, as_of=day(today))
        except InputError:
            refused.append(today)
            space.pool(folder, as_of=day(today), allow_partial=True)
        arrived = {number for arrival, number in arrivals.values() if arrival <= today}
        assert_right(space, arrived, today)
    assert refused == [51, 81]

    whole = store.train("whole", LOG, until=day(30), **SMALL)
    whole.refresh(LOG, every="30d", until=day(120))
    assert space.pages()["page"].sort() == whole.pages()["page"].sort()


def assert_right(space, days, today):
    """Each event that has arrived counts once, and for its page if a run saw both."""
    events, pages = pa.concat_tables(DAYS[number] for number in days), space.pages()
    added = pages["effective_at"].take(pc.index_in(events["page"], pages["page"]))
    expired = pc.greater(pc.subtract(added, events["timestamp"]), day(30) - day(0)).fill_null(False)
    events = events.set_column(2, "page", pc.if_else(expired, "no vector", events["page"]))
    expected, found = clients_at(day(today), read(events), space.pooler().method), space.clients()
    assert found["events"].to_pylist() == expected.events.tolist()
    np.testing.assert_allclose(
        np.stack(found["embedding"].to_numpy()), expected.embeddings(), atol=1e-4, rtol=0
    )
