"""The live pooler gives the vector that a snapshot holds for the same events."""

import os
import pickle
import shutil
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from logs import SMALL, day, table, vectors

import stablevec
from stablevec import InputError, clock

TAILS = ["", "?utm=x", "#top", "?a=1#b"]


@pytest.fixture(scope="module")
def log(events):
    """The first 30 days, whose pages are addresses with and without a query string."""
    rows = events.filter(pc.less(events["timestamp"], day(30))).to_pylist()
    for at, row in enumerate(rows):
        row["url"] = f"https://bank.test/{row['page']}{TAILS[at % 4]}"
    return pa.Table.from_pylist(rows)


def with_column(log, name, values):
    return log.drop_columns(["page", "url"]).append_column(name, pa.array(values))


def as_ga4(log):
    """Pages of the section "funds" are screens of the app, whose names are kept as they are."""

    def event(row):
        page = {"page_location": row["url"]}
        page = {"firebase_screen": f"{row['page']}?"} if "funds" in row["url"] else page
        return {
            "event_name": "page_view",
            "user_pseudo_id": row["client_id"],
            "event_timestamp": clock.micros(row["timestamp"]),
            "event_params": [
                {"key": key, "value": {"string_value": value, "int_value": 0}}
                for key, value in page.items()
            ],
        }

    return pa.Table.from_pylist([*map(event, log.to_pylist())])


CLEAN = "regexp_replace({}, '[?#].*', '')"
READINGS = {
    "one column": ("url", {"page_column": CLEAN.format("url")}),
    "not idempotent": ("url", {"page_column": f"split_part({CLEAN.format('url')}, '/', 4)"}),
    "keywords": ("url", {"page_column": "case when url like '%?%' then null else upper(url) end"}),
    "quoted": ("Page URL", {"page_column": CLEAN.format('"Page URL"')}),
    "method call": ("url", {"page_column": "url.split_part('?', 1)"}),
    "condition": ("url", {"page_column": "url", "where": "url not like '%#top'"}),
    "name like a call": ("Page (URL)", {"page_column": "Page (URL)"}),
    "name with a space": ("Page URL", {"page_column": "Page URL", "where": "\"Page URL\" < 'i'"}),
}


def check_lists(space, log, pages, method):
    stored, pooler = vectors(space.clients(pooling=method), "client_id"), space.pooler(method)
    assert len(stored) > 30
    for client in sorted(stored)[:8]:
        own = [at for at, each in enumerate(log["client_id"].to_pylist()) if each == client]
        times, sessions = (log[name].take(own).to_pylist() for name in ("timestamp", "session_id"))
        live = pooler([pages[at] for at in own], times, sessions, as_of=day(30))
        assert live.tobytes() == stored[client]


@pytest.mark.parametrize("reading", READINGS)
def test_a_list_is_read_with_the_page_expression(store, log, reading):
    (column, options), urls = READINGS[reading], log["url"].to_pylist()
    rows = with_column(log, column, urls)
    space = store.train("app", rows, until=day(30), **options, **SMALL)
    space.pool(rows, as_of=day(30), method="time-weighted")
    check_lists(space, log, urls, "time-weighted")


def test_a_list_stands_for_a_field_of_a_nested_column(store, log):
    urls = log["url"].to_pylist()
    rows = with_column(log, "context", [{"page": {"url": url}} for url in urls])
    options = {"page_column": CLEAN.format("context.page.url")}
    space = store.train("app", rows, until=day(30), **options, **SMALL)
    space.pool(rows, as_of=day(30), method="mean")
    check_lists(space, log, urls, "mean")


def test_a_list_is_cleaned_as_its_source_is(store, log):
    space = store.train("app", rows := as_ga4(log), until=day(30), source="ga4", **SMALL)
    space.pool(rows, as_of=day(30), method="mean", session_column="")
    pages = [row[0]["value"]["string_value"] for row in rows["event_params"].to_pylist()]
    check_lists(space, log, pages, "mean")


@pytest.mark.parametrize("form", [pa.table, pa.Table.to_pandas])
def test_a_table_is_read_as_the_log_is(store, log, form):
    options = {"page_column": "page || right(url, 1)", "where": "second(timestamp) % 7 > 0"}
    space = store.train("app", log, until=day(30), **options, **SMALL)
    space.pool(log, as_of=day(30), method="time-weighted")
    pooler = space.pooler("time-weighted")
    stored = vectors(space.clients(pooling="time-weighted"), "client_id")
    for client in sorted(stored)[:8]:
        own = form(log.filter(pc.equal(log["client_id"], client)))
        assert pooler(own, as_of=day(30)).tobytes() == stored[client]
    name, vector = next(iter(vectors(space.pages()).items()))
    assert pooler([name], dwell_seconds=[1]).tobytes() == vector  # two columns: a list is of names
    assert pooler(form(log[:0])) is None
    with pytest.raises(InputError, match="several clients"):
        pooler(form(log))
    with pytest.raises(InputError, match="its own times"):
        pooler(form(log[:1]), [day(1)])


def test_the_version_is_the_one_in_effect_at_as_of(grown):
    pages = ["cards:home", "cards:virtual", "funds:green"]
    grown.revert(3)
    pooler, found = pickle.loads(pickle.dumps(grown.pooler("mean"))), []
    for as_of in (day(59), day(60), day(95), clock.now(), day(59)):
        times = [as_of - timedelta(hours=1)] * 3
        rows = table(zip(["x"] * 3, pages, times, strict=True))
        grown.pool(rows, as_of=as_of, name="mean", allow_partial=True, replace=True)
        found.append(pooler(pages, times, as_of=as_of).tobytes())
        assert found[-1] == vectors(grown.clients(as_of, "mean"), "client_id")["x"]
    assert len(set(found)) == 3
    assert grown.pooler("mean", version=3)(pages, as_of=day(59)).tobytes() == found[2]
    with pytest.raises(InputError, match="no version as of"):
        pooler(pages, as_of=day(29))


def test_an_event_just_ahead_of_the_clock_counts(grown):
    pooler, pages, now = grown.pooler("mean"), ["cards:home", "loans:list"], clock.now()
    both, first = pooler(pages).tobytes(), pooler(pages[:1]).tobytes()
    past = now - timedelta(hours=1)
    assert pooler(pages, [past, now + timedelta(minutes=4)]).tobytes() == both
    assert pooler(pages, [past, now + timedelta(hours=1)]).tobytes() == first
    assert pooler(pages, [past, now + timedelta(seconds=2)], as_of=now).tobytes() == first


def test_it_works_where_no_cache_can_be_written(grown, store, tmp_path):
    """A file stands in the place of each folder, since permissions do not stop root."""
    package = tmp_path / "site" / "stablevec"
    shutil.copytree(Path(stablevec.__file__).parent, package, ignore=lambda *_: ["__pycache__"])
    for folder in [package, *filter(Path.is_dir, package.rglob("*"))]:
        (folder / "__pycache__").touch()
    (tmp_path / "home").touch()
    settings = {"HOME": str(tmp_path / "home"), "PYTHONPATH": str(package.parent)}
    kept = {name: value for name, value in os.environ.items() if "CACHE" not in name}
    script = (
        "import stablevec; print(stablevec.__file__);"
        "print(stablevec.Store('store').space('app').pooler('mean')(['cards:home']).tobytes().hex())"
    )
    command = [sys.executable, "-c", script]
    printed = subprocess.check_output(command, env=kept | settings, cwd=tmp_path, text=True)
    expected = [str(package / "__init__.py"), vectors(grown.pages())["cards:home"].hex()]
    assert printed.split() == expected
