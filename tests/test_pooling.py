import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from logs import day, table, vectors

from stablevec import InputError
from stablevec.events.reader import read_events
from stablevec.options import Pooling, Reading
from stablevec.pooling.clients import pool_clients

PAGES = dict(zip("abcd", np.random.default_rng(0).normal(size=(4, 5)).astype("f"), strict=True))


@given(
    st.lists(st.tuples(st.sampled_from(["1", "01", "é"]), st.sampled_from("abcdxy"))), st.randoms()
)
def test_the_mean_matches_a_plain_version_in_any_order(visits, random):
    def pool(visits):
        events = read_events(table([(*visit, day(0)) for visit in visits]), Reading())
        return pool_clients(events, pa.array(PAGES), np.array([*PAGES.values()]), Pooling())

    visits = [*visits, ("z", "a"), ("unknown", "x")]
    found = pool(visits)
    ids = sorted({client for client, page in visits if page in PAGES})
    assert found.ids.to_pylist() == ids
    for at, client in enumerate(ids):
        own = [page for who, page in visits if who == client]
        known = [PAGES[page] for page in own if page in PAGES]
        np.testing.assert_allclose(found.embeddings[at], np.mean(known, axis=0), atol=1e-6)
        assert (found.events[at], found.covered[at]) == (len(own), len(known))
    random.shuffle(visits)
    assert pool(visits).embeddings.tobytes() == found.embeddings.tobytes()


def pool(space, as_of, clients, page="cards:home", **options):
    rows = table([(client, page, day(as_of - 0.5)) for client in clients])
    return space.pool(rows, as_of=day(as_of), window="1d", **options)


def test_a_client_on_old_pages_keeps_its_bits_across_a_refresh(space, events):
    def visit(as_of):
        pages = ["cards:home", "loans:form", "funds:list", "loans:form"]
        space.pool(table([("c", p, day(as_of - 1)) for p in pages]), as_of=day(as_of), window="2d")
        return space.clients(day(as_of))

    before = visit(40)
    space.refresh(events, until=day(60))
    assert visit(70)["version"].to_pylist() == [2]
    assert vectors(space.clients(), "client_id") == vectors(before, "client_id")


def test_other_events_for_a_snapshot_need_replace(space, store):
    pool(space, 40, "ab")
    assert pool(space, 40, "ba").repeated
    with pytest.raises(InputError, match="--replace"):
        pool(space, 40, "bc")
    first = store.sql("select commit_id from snapshots")[0][0].as_py()
    assert pool(space, 40, "bc", replace=True).replaces == first
    assert pool(space, 40, "bc", replace=True).repeated
    assert store.sql("select client_id from client_embeddings")[0].to_pylist() == ["b", "c"]


def test_replace_takes_up_a_version_that_was_backdated_since(space, events):
    space.pool(events, as_of=day(70))
    space.refresh(events, until=day(60))
    assert space.pool(events, as_of=day(70)).version == 1
    assert space.pool(events, as_of=day(70), replace=True).version == 2


def test_a_window_without_a_known_page_is_refused(space):
    with pytest.raises(InputError, match="has a vector"):
        pool(space, 40, "ab", page="unknown")


def test_a_named_pooling_remembers_its_recipe(space, events):
    space.pool(events, as_of=day(40), name="week", window="1w")
    assert space.pool(events, as_of=day(50), name="week").window.since == day(43)
