"""Small logs for the tests."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa

START = datetime(2024, 1, 1, tzinfo=UTC)
SECTIONS = ("accounts", "cards", "loans", "funds")
STEPS = ("home", "list", "detail", "form", "review", "confirm")
SMALL = {"dim": 8}


def day(number):
    return START + timedelta(days=number)


def table(rows, names=("client_id", "page", "timestamp")):
    return pa.table(dict(zip(names, map(list, zip(*rows, strict=True)), strict=True)))


def visits(pages, first, last, sessions, seed=0, clients=40, always=()):
    """Sessions between two days, each of five random `pages` and, in the middle, `always`."""
    rng = np.random.default_rng([seed, first])
    rows = []
    for number, start in enumerate(np.linspace(first, last, sessions, endpoint=False)):
        client, walk = f"c{rng.integers(clients)}", rng.choice(pages, 5).tolist()
        walk[2:2] = always
        begin = day(round(start, 3)) + timedelta(seconds=int(rng.integers(60)))
        session = f"{seed}-{first}-{number}"
        rows += [(client, session, p, begin + timedelta(seconds=n)) for n, p in enumerate(walk)]
    return table(rows, ("client_id", "session_id", "page", "timestamp"))


def section(name):
    return [f"{name}:{step}" for step in STEPS]


def app_log(*extra):
    """90 days of four sections. "cards" gains a page on day 30, and "funds" on day 60."""
    parts = [visits(section(name), 0, 90, 450, seed) for seed, name in enumerate(SECTIONS)]
    parts += [visits(section("cards"), 30, 90, 100, seed=10, always=["cards:virtual"])]
    parts += [visits(section("funds"), 60, 90, 100, seed=11, always=["funds:green"])]
    return pa.concat_tables([*parts, *extra]).sort_by("timestamp")


def vectors(rows, key="page"):
    """Each key's embedding as bytes, so that equality means the same bits."""
    pairs = zip(rows[key].to_pylist(), rows["embedding"].to_pylist(), strict=True)
    return {name: vector and np.float32(vector).tobytes() for name, vector in pairs}


def contents(folder):
    return {path: path.read_bytes() for path in sorted(folder.rglob("*")) if path.is_file()}
