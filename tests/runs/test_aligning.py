"""A retrained space in an old one's coordinates."""

import numpy as np
import pytest
from logs import day, linked_log, shuffled, vectors, with_amounts

from stablevec import GateError, InputError


@pytest.fixture(scope="module")
def log():
    return with_amounts(linked_log())


@pytest.fixture
def old(store, log):
    space = store.train("old", log, until=day(30), dim=12)
    space.pool(log, as_of=day(30), half_life="100d")
    return space


def error(ours, theirs, key):
    one, other = (vectors(rows, key) for rows in (ours, theirs))
    keys = sorted(one.keys() & other.keys())
    one, other = (np.array([np.frombuffer(bits[k], "f") for k in keys]) for bits in (one, other))
    return np.square(one - other).mean() / other.var(0).mean()


def test_pages_and_clients_lie_where_they_did(old, store, log):
    old.pool(log, as_of=day(30), method="vlad", centres=3)
    new = store.train("new", log, since=day(30), seed=5, align_to="old", until=day(90))
    unaligned = store.train("other", log, since=day(30), seed=5, dim=12)
    assert (
        error(new.pages(), old.pages(), "page")
        < 0.15
        < error(unaligned.pages(), old.pages(), "page")
    )
    for name, most in (("profile", 0.02), ("vlad", 0.3)):
        ours, theirs = (space.pool(log, as_of=day(90), name=name) for space in (new, old))
        assert ours.recipe == theirs.recipe
        assert error(new.clients(pooling=name), old.clients(pooling=name), "client_id") < most
    run = new.train(log, since=day(30), seed=5, align_to="old", until=day(90))
    assert (run.repeated, "aligned to old version 1" in str(run)) == (True, True)
    assert run.alignment.client_error < 0.02 < run.alignment.page_error < 0.3
    assert not store.audit().problems


def test_the_new_space_needs_the_old_one_no_longer(old, store, log):
    new = store.train("new", log, align_to="old", until=day(60))
    store.drop("old")
    assert new.pool(log, as_of=day(60)).recipe.half_life == "100d"
    with pytest.raises(InputError, match="frozen"):
        new.pool(log, as_of=day(90), half_life="1d")


def test_a_poor_fit_and_options_that_cannot_hold_are_refused(old, store, log):
    with pytest.raises(GateError, match="poorly aligned"):
        store.train("new", shuffled(log), align_to="old")
    for options, fault in [
        ({"align_to": "older"}, "no space"),
        ({"align_to": "old", "dim": 8}, "which is 12"),
        ({"align_to": "old", "until": day(20)}, "may not know"),
        ({"align_to": "old", "page_column": "upper(page)"}, "share 0 pages"),
        ({"max_error": 0.5}, "no effect"),
    ]:
        with pytest.raises(InputError, match=fault):
            store.train("new", log, **options)
    assert store.spaces() == ["old"]
