import tempfile
from collections import defaultdict
from datetime import timedelta
from functools import cache
from itertools import pairwise
from pathlib import Path
from shutil import copytree

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from logs import SMALL, contents, day, read, table, vectors, visits, with_amounts
from plain_profile import plain_profile, since_lapse
from repos import offline, online, open_repo

from stablevec import InputError, Store
from stablevec.compute.parts import Parts
from stablevec.options import Pooling
from stablevec.pooling.method import Material
from stablevec.pooling.methods import METHODS, clients_at
from stablevec.pooling.sample import sample_clients

RNG = np.random.default_rng(0)
PAGES = dict(zip("abcd", RNG.normal(size=(4, 5)).astype("f"), strict=True))
NAMES = ("client_id", "page", "timestamp", "session_id", "dwell_seconds", "amount")
SINCE, UNTIL = day(40), day(40) + timedelta(minutes=100)


def rows_on(pages):
    time = st.sampled_from([-3, 0, 0, 1, 3, 20, 55, 56, 98, 99.5, 100, 101])
    time = time.map(lambda minutes: SINCE + timedelta(minutes=minutes))
    parts = ["1", "01", "é"], pages, ["", "s", "t"], [None, None, 0.0, 7.5, 900.0]
    client, page, session, dwell = map(st.sampled_from, parts)
    amount = st.sampled_from([None, 0.0, -40.0, 2.5, 40.0, 1e6])
    time |= st.sampled_from([day(1), day(22), day(31.5), day(39.9)])
    return st.lists(st.tuples(client, page, time, session, dwell, amount), max_size=25)


def plain_seconds(rows):
    """One client's in-window rows, each with its weight."""
    sessions = defaultdict(list)
    for row in sorted(rows, key=lambda row: row[2]):
        parts = sessions[row[3]]
        idle = parts and not row[3] and row[2] - parts[-1][-1][2] >= timedelta(minutes=30)
        parts.append([row]) if idle or not parts else parts[-1].append(row)
    for session in (part for parts in sessions.values() for part in parts):
        times = [row[2] for row in session]
        gaps = {a: min((b - a).total_seconds(), 300) for a, b in pairwise(sorted({*times}))}
        others = [gaps[time] / times.count(time) for time in times if time in gaps]
        for row in session:
            last = np.mean(others) if others else 30
            gap = gaps[row[2]] / times.count(row[2]) if row[2] in gaps else last
            seconds = gap if row[4] is None else min(row[4], (UNTIL - row[2]).total_seconds())
            yield row[1], max(seconds, 0.001)


def plain_mean(weighted):
    known, weights = zip(*((PAGES[p], w) for p, w in weighted if p in PAGES), strict=True)
    return np.average(known, 0, weights)


def plain_vlad(rows, centres):
    sums = np.zeros(centres.shape)
    for vector in (PAGES[row[1]] for row in rows if row[1] in PAGES):
        nearest = np.linalg.norm(centres - vector, axis=1).argmin()
        sums[nearest] += vector - centres[nearest]
    return sums.ravel() / np.linalg.norm(sums)


# Each method's own plain version, from one client's rows that count. A new method adds its own.
PLAIN = {
    "profile": lambda rows, method: plain_profile(rows, method, UNTIL),
    "mean": lambda rows, _: plain_mean((row[1], 1) for row in rows),
    "time-weighted": lambda rows, _: plain_mean(plain_seconds(rows)),
    "vlad": lambda rows, method: plain_vlad(rows, method.state["centres"]),
}


def counted(rows, method):
    """Those of one client's rows that count; none if the client has no vector."""
    if method.recipe.method == "profile":
        return since_lapse(rows, method, UNTIL)
    inside = [row for row in rows if SINCE <= row[2] < UNTIL]
    return inside if any(row[1] in PAGES for row in inside) else []


@cache
def fitted(name):
    """It has not seen the page "d"."""
    recipe = Pooling.of({"method": name, "window": "20d" if name == "profile" else "100m"})
    known = np.vstack([[*PAGES.values()][:3], RNG.normal(size=(27, 5))]).astype("f")
    names = [*"abc", *map(str, range(27))]
    events = Parts.of(read(with_amounts(visits(names, 0, 30, 100))))
    material = Material(known, 30, 0, lambda: sample_clients(events, pa.array(names)))
    state = METHODS[name].fit(recipe, material)
    return METHODS[name](recipe, pa.array(PAGES), np.array([*PAGES.values()]), state)


@pytest.mark.parametrize("name", METHODS)
@given(rows=rows_on("abcdx"), random=st.randoms())
def test_every_method_matches_a_plain_version_in_any_order_and_sees_no_future(name, rows, random):
    method = fitted(name)

    def pooled(rows):
        clients = clients_at(UNTIL, read(table(rows, NAMES)).in_sessions("30m"), method)
        return clients, clients.embeddings()

    rows = [*rows, ("z", "a", SINCE, "", 1.0, 1.0), ("stranger", "x", SINCE, "", None, None)]
    inside = [
        kept
        for client in {row[0]: None for row in rows}
        for kept in counted([row for row in rows if row[0] == client], method)
    ]
    clients, embeddings = pooled(rows)
    ids = sorted({row[0] for row in inside})
    assert clients.ids.to_pylist() == ids
    assert (embeddings.shape, embeddings.dtype) == ((len(ids), method.dim), np.float32)
    for at, client in enumerate(ids):
        own = [row for row in inside if row[0] == client]
        np.testing.assert_allclose(embeddings[at], PLAIN[name](own, method), atol=1e-6)
        assert clients.events[at] == len(own)
        assert clients.covered[at] == sum(row[1] in PAGES for row in own)
        assert pooled(own)[1].tobytes() == embeddings[at].tobytes()  # whoever else is there
    assert np.vstack([block for _, block in clients.blocks(2)]).tobytes() == embeddings.tobytes()
    random.shuffle(inside)
    assert pooled(inside)[1].tobytes() == embeddings.tobytes()


@pytest.fixture(scope="module")
def trained(tmp_path_factory, events):
    store = Store(tmp_path_factory.mktemp("trained"))
    store.train("app", events, until=day(30), **SMALL)
    return store.path


@pytest.mark.parametrize("method", METHODS)
@settings(max_examples=8)
@given(rows=rows_on(["cards:home", "loans:form", "funds:list", "unknown"]))
def test_a_live_list_gives_the_bits_of_the_snapshot(trained, method, rows):
    rows = [
        *rows,
        ("z", "cards:home", SINCE, "s", 1.0, 9.0),
        ("nobody", "unknown", SINCE, "", None, None),
    ]
    with tempfile.TemporaryDirectory() as folder:
        space = Store(copytree(trained, Path(folder, "store"))).space("app")
        space.pool(
            table(rows, NAMES), as_of=UNTIL, window="100m", method=method, allow_partial=True
        )
        stored, pooler = vectors(space.clients(pooling=method), "client_id"), space.pooler(method)
    for client in {row[0] for row in rows}:
        _, *own, amounts = zip(*(row for row in rows if row[0] == client), strict=True)
        live = pooler(*own, amounts=amounts, as_of=UNTIL)
        assert (None if live is None else live.tobytes()) == stored.get(client)


def test_a_live_list_needs_no_times_for_a_mean(grown):
    pages = vectors(grown.pages())
    assert grown.pooler()(["funds:green", "unknown"]).tobytes() == pages["funds:green"]
    assert grown.pooler(version=2)(["funds:green"]) is grown.pooler()([]) is None
    with pytest.raises(InputError, match="list of pages"):
        grown.pooler()("cards:home")


@pytest.mark.parametrize("method", METHODS)
def test_a_replay_gives_the_runs_of_one_date_at_a_time(store, events, method):
    replayed, stepped = (store.train(name, events, until=day(30), **SMALL) for name in "ab")
    dates = ["2024-01-31", "2024-02-29", "2024-03-31"]
    events = pa.concat_tables(
        [events, table([("c1", "s", "cards:home", day(89.99))], events.column_names)]
    )
    assert [run.version for run in replayed.refresh(events, every="1mo")] == [2, 3]
    for date in dates[1:]:
        stepped.refresh(events, until=date)
    options = {"method": method, "window": "20d"}
    runs = replayed.pool(events, every="1mo", **options)
    assert [run.window for run in runs] == [
        stepped.pool(events, as_of=d, **options).window for d in dates
    ]
    assert replayed.pages() == stepped.pages()
    assert all(replayed.clients(date, method) == stepped.clients(date, method) for date in dates)
    assert replayed.refresh(events, every="1mo") == []
    assert all(run.repeated for run in replayed.pool(events, every="1mo", **options))


def test_a_replay_is_refused_whole_if_one_date_is(space, store, events):
    space.pool(events[::2], as_of=day(50), method="mean")
    files = contents(store.path)
    with pytest.raises(InputError, match="`replace=True`"):
        space.pool(events, every="10d")
    assert contents(store.path) == files


def test_a_replay_stops_where_the_events_do_and_needs_a_known_page_at_each_date(
    space, store, events
):
    renamed = pc.if_else(pc.less(events["timestamp"], day(60)), events["page"], "unknown")
    files = contents(store.path)
    with pytest.raises(InputError, match="has a vector"):
        space.pool(events.set_column(2, "page", renamed), every="20d", window="5d", method="mean")
    assert contents(store.path) == files
    assert space.pool(events, every="30d")[-1].as_of == day(60)  # day 90 lacks its last hours


def test_vlad_gives_no_zero_vector_for_a_page_alone_in_its_cluster(space, events):
    space.pool(events, as_of=day(40), name="vlad", centres=20)
    pooler = space.pooler("vlad")
    lengths = [np.linalg.norm(pooler([page])) for page in space.pages()["page"].to_pylist()]
    assert lengths == pytest.approx([1] * 24)


def test_each_pooling_is_a_view_of_its_own(tmp_path, space, store, events):
    for options in (
        {"method": "mean"},
        {"method": "profile"},
        {"method": "time-weighted"},
        {"method": "vlad", "centres": 3, "name": "v3"},
    ):
        space.pool(events, as_of=day(40), **options)
    feast = open_repo(tmp_path)
    feast.materialize(day(0), day(40))
    for pooling, dim in (("mean", 8), ("profile", 137), ("time-weighted", 8), ("v3", 24)):
        view = f"app_clients_{pooling.replace('-', '_')}"
        (row,) = online(feast, view, ["c1"])
        assert [row] == offline(feast, view, ["c1"], day(40))
        stored = vectors(space.clients(pooling=pooling), "client_id")["c1"]
        assert (len(row[0]), np.float32(row[0]).tobytes()) == (dim, stored)
    assert store.audit().ok
    for other in ({"name": "v3", "centres": 4}, {"method": "time-weighted", "session_gap": "1h"}):
        with pytest.raises(InputError, match="is frozen as"):
            space.pool(events, as_of=day(50), **other)


def test_centres_come_from_version_1_and_are_stored_once(store, grown, events, monkeypatch):
    early = store.train("early", events, until=day(30), **SMALL)
    for space in (early, grown):
        space.pool(events, as_of=day(90), method="vlad", centres=3)
    monkeypatch.setattr(METHODS["vlad"], "fit", None)
    grown.pool(events, as_of=day(80), name="vlad")
    files = store.path.glob("tables/states/*/????????????????*")
    one, other = (pq.read_table(file)["row"] for file in files)
    assert one == other


def pool(space, as_of, clients, page="cards:home", **options):
    rows = table([(client, page, day(as_of - 0.5)) for client in clients])
    return space.pool(rows, as_of=day(as_of), window="1d", method="mean", **options)


@pytest.mark.parametrize("method", [name for name in METHODS if name != "profile"])
def test_a_client_on_old_pages_keeps_its_bits_across_a_refresh(space, events, method):
    def visit(as_of):
        pages = ["cards:home", "loans:form", "funds:list", "loans:form"]
        space.pool(
            table([("c", p, day(as_of - 1)) for p in pages]),
            as_of=day(as_of),
            window="2d",
            session_column="",
            method=method,
        )
        return space.clients(day(as_of), method)

    before = visit(40)
    space.refresh(events, until=day(60))
    assert visit(70)["version"].to_pylist() == [2]
    assert vectors(space.clients(pooling=method), "client_id") == vectors(before, "client_id")


def test_other_events_for_a_snapshot_need_replace(space, store):
    pool(space, 40, "ab")
    assert pool(space, 40, "ba").repeated
    with pytest.raises(InputError, match="`replace=True`"):
        pool(space, 40, "bc")
    first = store.sql("select commit_id from snapshots")[0][0].as_py()
    assert pool(space, 40, "bc", replace=True).replaces == first
    assert pool(space, 40, "bc", replace=True).repeated
    assert store.sql("select client_id from client_embeddings")[0].to_pylist() == ["b", "c"]


def test_replace_takes_up_a_version_that_was_backdated_since(space, events):
    space.pool(events, as_of=day(70), method="mean")
    space.refresh(events, until=day(60))
    assert "version 2 is now effective" in str(space.pool(events, as_of=day(70)))
    assert space.pool(events, as_of=day(70), replace=True).version == 2


def test_a_window_without_a_known_page_is_refused(space):
    with pytest.raises(InputError, match="has a vector"):
        pool(space, 40, "ab", page="unknown")


def test_a_named_pooling_remembers_its_recipe(space, events):
    space.pool(events, as_of=day(40), name="week", window="1w", method="mean")
    assert space.pool(events, as_of=day(50), name="week", method="mean").window.since == day(43)
