"""A log whose clients fall into four plain groups, and fixtures of its space."""

import shutil

import numpy as np
import pytest
from logs import SECTIONS, SMALL, day, section, table

from stablevec import Store


def clubs_log():
    """60 days. Each of 200 clients, such as "cards7", keeps to one section nine times in ten.

    A client comes every four days, at the hour of their number.
    """
    rng, rows = np.random.default_rng(0), []
    for home in SECTIONS:
        for number in range(50):
            for date in range(number % 4, 60, 4):
                pages = section(home if rng.random() < 0.9 else rng.choice(SECTIONS))
                start = date + (number % 24 + 0.1) / 24
                walk = enumerate(rng.choice(pages, 4).tolist())
                rows += [(f"{home}{number}", page, day(start + at / 5000)) for at, page in walk]
    return table(rows).sort_by("timestamp")


@pytest.fixture(scope="session")
def clicks():
    return clubs_log()


@pytest.fixture(scope="session")
def clubs_store(tmp_path_factory, clicks):
    store = Store(tmp_path_factory.mktemp("clubs") / "store")
    space = store.train("app", clicks, until=day(30), **SMALL)
    for date in (30, 45, 60):
        space.pool(clicks, as_of=day(date))
    for method in ("mean", "time-weighted", "vlad"):
        space.pool(clicks, as_of=day(60), method=method, name=f"by-{method}")
    return store.path


@pytest.fixture
def clubs(clubs_store, store):
    """The space of that log, in `store`: profiles on days 30, 45 and 60, and each other method."""
    shutil.copytree(clubs_store, store.path)
    return store.space("app")
