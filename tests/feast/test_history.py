"""On SQLite, online equals offline, and both equal stock Feast's reading of the same files."""

import shutil
import tempfile
from itertools import product
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from logs import SMALL, day
from repos import CLIENTS, PAGES, STOCK, offline, online, open_repo, snapshot

from stablevec import Store, clock

KEYS = {CLIENTS: [*"abcd", "never"], PAGES: ["cards:home", "cards:virtual", "funds:green", "never"]}
DAYS = [29, 35, 50, 65, 80, 95]
STEP = st.one_of(
    st.tuples(st.just("refresh")),
    st.tuples(
        st.just("pool"),
        st.sampled_from(DAYS[1:]),
        st.lists(st.sampled_from("abcd"), min_size=1, max_size=3, unique=True),
        st.sampled_from(["cards:home", "cards:virtual"]),
    ),
    st.tuples(st.sampled_from(["materialize", "incremental"]), st.sampled_from([*DAYS, 90_000])),
)
LEAVE_BACKFILL_REPLACE = [
    ("pool", 80, "b", "cards:home"),
    ("incremental", 95),
    ("pool", 50, "acd", "cards:virtual"),
    ("refresh",),
    ("materialize", 29),
    ("pool", 80, "ca", "cards:virtual"),
]


@pytest.fixture(scope="module")
def base(tmp_path_factory, events):
    folder = tmp_path_factory.mktemp("base")
    snapshot(Store(folder / "store").train("app", events, until=day(30), **SMALL), 35, "ab")
    return folder


@settings(max_examples=15)
@given(steps=st.lists(STEP, min_size=4, max_size=10))
@example(steps=LEAVE_BACKFILL_REPLACE)
def test_random_histories(base, events, steps):
    with tempfile.TemporaryDirectory() as scratch:
        folder = shutil.copytree(base, Path(scratch, "repo"))
        feast = open_repo(folder)
        space, members = Store(folder / "store").space("app"), {35: "ab"}
        latest, moments = day(0), [clock.now()]
        for action, *details in [*steps, ("incremental", 65)]:
            if action == "refresh":
                space.refresh(events, until=day(min(30 + 30 * space.version, 90)))
            elif action == "pool":
                snapshot(space, *details, replace=True)
                members[details[0]] = details[1]
            else:
                latest = max(latest, end := day(details[0]))
                if action == "incremental":
                    feast.materialize_incremental(end)
                else:
                    feast.materialize(end, end)
                for view, keys in KEYS.items():
                    expected = offline(feast, view, keys, min(latest, clock.now()))
                    assert online(feast, view, keys) == expected
            moments.append(clock.now())

        keys, days = zip(*product(KEYS[CLIENTS], DAYS), strict=True)
        found = offline(feast, CLIENTS, keys, [*map(day, days)])
        for key, asked, row in zip(keys, days, found, strict=True):
            as_of = max((each for each in members if each <= asked), default=None)
            assert (row[0] is not None) == (key in [*members.get(as_of, "")])
        stock = open_repo(folder, STOCK, name="stock")
        for view, flag in product(KEYS, (False, True)):
            labels = [*zip(*product(KEYS[view], [*map(day, DAYS), *moments]), strict=True)]
            asked = view, labels[0], list(labels[1])
            ours = offline(feast, *asked, filter_by_created_timestamp=flag)
            assert ours == offline(stock, *asked, filter_by_created_timestamp=flag)
