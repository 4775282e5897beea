"""Files as analytics tools export them, SQL expressions, limits, bots and hostile text."""

import csv
import gzip
import io
import json
import re
from datetime import timedelta

import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
from logs import SMALL, day, log_of, read, rows_of, section, table, vectors, visits, whole
from repos import offline, online, open_repo

from stablevec import InputError, Store, clock, limits
from stablevec.options import Reading
from stablevec.presets import SOURCES

MICROS = clock.micros(day(1))


def ga4(name, client, number, number_type=int, **parameters):
    def value(given):
        text = isinstance(given, str)
        return {
            "string_value": given if text else None,
            "int_value": None if text else number_type(given),
        }

    return {
        "event_timestamp": number_type(MICROS + number),
        "event_name": name,
        "event_params": [{"key": key, "value": value(each)} for key, each in parameters.items()],
        "user_pseudo_id": client,
        "device": {"category": "mobile" if number else "desktop"},
    }


@pytest.mark.parametrize("name", ["a.parquet", "a.json.gz", "console.json"])
def test_ga4(tmp_path, name):
    number_type = int if name == "a.parquet" else str  # BigQuery's JSON has whole numbers as text
    rows = [
        ga4("page_view", "1.10", 0, number_type, page_location="/a?token=1#x", ga_session_id=2**40),
        ga4("scroll", "1.10", 1, number_type, page_location="/a", ga_session_id=2**40),
        ga4("screen_view", "1.10", 2, number_type, firebase_screen="Home", ga_session_id=7),
        ga4("page_view", "2.5", 3, number_type),
    ]
    if name == "a.parquet":
        pq.write_table(pa.Table.from_pylist(rows), tmp_path / name)
    elif name == "console.json":
        (tmp_path / name).write_text(json.dumps(rows, indent=1))
    else:
        (tmp_path / name).write_bytes(gzip.compress("\n".join(map(json.dumps, rows)).encode()))
    assert rows_of(tmp_path, source="ga4") == [("1.10", "/a", MICROS), ("1.10", "Home", MICROS + 2)]
    assert len(set(read(tmp_path, source="ga4")["session"])) == 2
    assert log_of(tmp_path, source="ga4").left_out == {"filtered": 1, "incomplete": 1}
    mobile = rows_of(tmp_path, source="ga4", where="device.category = 'mobile' or false")
    assert [page for _, page, _ in mobile] == ["Home"]


def test_ga4_keeps_routes_automatic_screens_and_the_order_of_a_batch():
    names = {
        "/app/#/cards?token=1": "/app/#/cards",
        "/app/?utm=1#!/loans": "/app/#!/loans",
        "/faq#fees": "/faq",
        "/back#/access_token=1": "/back",
    }
    rows = [ga4("page_view", "c", 0, page_location=url, ga_session_id=1) for url in names]
    rows += [ga4("screen_view", "c", 0, firebase_screen_class="MainActivity", ga_session_id=1)]
    order = [
        (1704067200000, 9, 5),
        (1704067200001, 1, 0),
        (1704067200001, 1, 1),
        (1704067200001, 2, 0),
        (1804067200001, None, None),
    ]
    for row, ranks in zip(rows, order, strict=True):
        row.update(
            zip(("batch_page_id", "batch_ordering_id", "batch_event_index"), ranks, strict=True)
        )
    events = read(pa.Table.from_pylist(rows[::-1]), source="ga4").in_sessions("30m")
    assert events.pages.take(events["page"]).to_pylist() == [*names.values(), "MainActivity"]


def test_a_space_keeps_the_reading_of_its_source(store, events, monkeypatch):
    rows = events.rename_columns(["anonymous_id", "visit", "path", "timestamp"])
    space = store.train("app", rows, source="segment", until=day(30), **SMALL)
    monkeypatch.setitem(SOURCES["segment"], "page_column", "upper(path)")
    assert space.train(rows, source="segment", until=day(30), **SMALL).repeated
    assert space.refresh(rows, source="segment").reading.page_column == "path"


def test_snowplow_and_segment(tmp_path):
    (snowplow := tmp_path / "snowplow.csv").write_text(
        "EVENT,DOMAIN_USERID,DOMAIN_SESSIONID,PAGE_URLPATH,DERIVED_TSTAMP,CONTEXTS\n"
        'page_ping,007,s,/a,2024-01-02 00:00:00.000,"[{""id"":1}]"\n'
        "page_view,007,s,/b,2024-01-02 00:00:00.001,\n"
    )
    assert rows_of(snowplow, source="snowplow") == [("007", "/b", MICROS + 1000)]
    (segment := tmp_path / "segment.csv").write_text(
        "anonymousId,user_id,timestamp,path\nx,,2024-01-02T00,null\ny,007,2024-01-02T00,NA\n"
    )
    assert rows_of(segment, source="segment") == [("x", "null", MICROS), ("007", "NA", MICROS)]


def test_a_space_remembers_its_expressions(store, events):
    options = {"page_column": "upper(page) || '!'", "where": "page not like 'loans%'"}
    space = store.train("app", events, until=day(30), **options, **SMALL)
    run = space.refresh(events, until=day(60))
    names = space.pages()["page"].to_pylist()
    assert len(names) == 19 and names[-1] == "CARDS:VIRTUAL!"
    assert run.window.events.filtered == 450 * 5


def test_a_filter_leaves_the_names_it_looks_at_exact():
    rows = table([("c", page, day(1)) for page in ("NULL", "\\N", "a")])
    assert [row[1] for row in rows_of(rows, where="page is distinct from 'a'")] == ["NULL", "\\N"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": "kind = 1"}, '`where` kind = 1 fails on The table: .*"kind" not found'),
        ({"where": "true; drop table x"}, "fails on"),
        ({"where": "exists (from read_text('/etc/hostname'))"}, "disabled by configuration"),
        ({"page_column": "max(page)"}, "aggregates"),
        ({"page_column": "lag(page) over ()"}, "window functions"),
        ({"page_column": "page name"}, 'has no column "page name"'),
    ],
)
def test_a_bad_expression_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        read(table([("c", "p", day(1))]), **options)


@pytest.mark.parametrize("form", ["parquet", "csv"])
def test_partition_folders_are_columns(tmp_path, form):
    rows = [
        ("007", "a/b", day(1), "view"),
        ("008", "c", day(1), "ping"),
        ("9", None, day(1), "view"),
    ]
    rows = table(rows, ("client_id", "page", "timestamp", "kind"))
    parts = {"partitioning": ["kind", "page"], "partitioning_flavor": "hive"}
    pyarrow.dataset.write_dataset(rows, tmp_path, format=form, **parts)
    assert rows_of(tmp_path, where="kind = 'view'") == [("007", "a/b", MICROS)]


def test_64_bit_ids_stay_exact_through_an_expression(tmp_path):
    (tmp_path / "a.jsonl").write_text(
        json.dumps({"user": {"id": 2**64 - 1}, "page": "p", "timestamp": MICROS})
    )
    assert rows_of(tmp_path, client_column="user.id") == [(str(2**64 - 1), "p", MICROS)]


@pytest.mark.parametrize("kind", [pa.timestamp("ms"), pa.timestamp("ns", "UTC"), pa.int64()])
def test_files_outside_the_window_are_counted_without_being_read(tmp_path, kind):
    for number in range(3):
        times = pa.array([day(number), day(number + 0.5)]).cast(kind)
        pages = pa.array([b"p" if number == 1 else b"\xff"] * 2)  # which cannot be read as text
        rows = pa.table({"client_id": ["c"] * 2, "page": pages, "timestamp": times})
        pq.write_table(rows, tmp_path / f"{number}.parquet")
    tally = whole(log_of(tmp_path, day(1), day(2)), day(1), day(2)).window.events
    assert (tally.before, tally.used, tally.after) == (2, 2, 2)


@pytest.mark.parametrize(("limit", "most"), [("PAGES", 23), ("VALUES", 8 * 23), ("KEY_BYTES", 12)])
def test_a_training_past_a_limit_is_refused(store, events, monkeypatch, limit, most):
    monkeypatch.setattr(limits, limit, most)
    with pytest.raises(InputError, match="is over the limit of"):
        store.train("app", events, until=day(30), **SMALL)
    assert not store.path.exists()


@pytest.mark.parametrize(("limit", "most"), [("CLIENTS", 39), ("CLIENT_DIM", 7)])
def test_a_pooling_past_a_limit_is_refused(space, events, monkeypatch, limit, most):
    monkeypatch.setattr(limits, limit, most)
    with pytest.raises(InputError, match=f"is over the limit of {most}"):
        space.pool(events, as_of=day(30), method="mean")


def test_a_bot_leaves_the_space_as_it_would_be(space, store, events):
    count, pages = 1_000_000, pa.array(["cards:home", "loans:form"])
    bot = {
        "client_id": pa.repeat("bot", count),
        "session_id": pa.repeat("endless", count),
        "page": pages.take(np.arange(count) % 2),
        "timestamp": pa.array(MICROS + np.random.default_rng(0).permutation(count)).cast(
            events.schema.types[3]
        ),
    }
    run = type(space)(store.path, "bot").train(
        pa.concat_tables([events, pa.table(bot)]), until=day(30), **SMALL
    )
    assert run.scores.bots == count and "1,000,000 events of bots" in str(run)
    assert vectors(store.space("bot").pages()) == vectors(space.pages())


def test_a_crawler_that_comes_in_bursts_leaves_the_space_as_it_would_be(space, store, events):
    bursts = visits(["cards:home", "loans:form", "private"], 0, 30, 4000, seed=7, clients=1)
    bursts = bursts.set_column(0, "client_id", pa.repeat("crawler", len(bursts)))
    run = type(space)(store.path, "bot").train(
        pa.concat_tables([events, bursts]), until=day(30), **SMALL
    )
    assert run.scores.bots == 20_000
    assert vectors(store.space("bot").pages()) == vectors(space.pages())


def test_a_log_of_long_sessions_has_no_bots(store):
    pages = np.random.default_rng(0).choice(section("a"), (4, 3000))
    rows = [
        (f"c{c}", p, day(1) + timedelta(seconds=n))
        for c in range(4)
        for n, p in enumerate(pages[c])
    ]
    assert len(store.train("app", table(rows), **SMALL).pages()) == 6


HOSTILE = [
    "'); drop table pages; --",
    '<img src=x onerror="a()">',
    "a\nb",
    "../../x",
    "=1+1",
    "$\\x$",
]


def test_text_stays_text(cli, tmp_path, events):
    folder = tmp_path / 'it\'s [a] "repo" ;--'
    extra = visits(section("cards"), 30, 60, 60, seed=5, always=HOSTILE)
    named = table([(name, "s", "cards:home", day(59)) for name in HOSTILE], events.column_names)
    folder.mkdir()
    pq.write_table(pa.concat_tables([events, extra, named]), log := folder / "=<b>'.parquet")
    store = Store(folder / "store")
    space = store.train("app", log, until=day(30), **SMALL)
    space.refresh(log, until=day(60))
    space.pool(log, as_of=day(60), method="mean")
    feast = open_repo(folder)
    feast.materialize(day(0), day(61))
    for view in ("app_pages", "app_clients_mean"):
        served = online(feast, view, HOSTILE)
        assert served == offline(feast, view, HOSTILE, day(61)) and all(row[0] for row in served)
    assert "<img" not in space.report()
    space.plot(HOSTILE, tmp_path / "plot.svg")
    assert "<img src" not in re.sub("<!--.*?-->", "", (tmp_path / "plot.svg").read_text())
    query = "select page from pages union select client_id from client_embeddings"
    cells = [
        cell
        for (cell,) in csv.reader(
            io.StringIO(cli("sql", query, "--store", store.path, "--format", "csv").out)
        )
    ]
    assert {*HOSTILE} - {*cells} == {"=1+1"} and "'=1+1" in cells
    assert store.forget(HOSTILE).rewrites[0].removed == len(HOSTILE)
    assert not any(row[0] for row in online(feast, "app_clients_mean", HOSTILE))
    assert store.audit().ok and {path.name for path in tmp_path.iterdir()} == {
        folder.name,
        "plot.svg",
    }


def test_a_later_where_holds_beside_the_sources_own():
    reading = Reading().updated({"source": "snowplow", "where": "a"}).updated({"where": "b"})
    assert reading.where == "event = 'page_view' and (b)"


def test_ids_are_restored_inside_an_expression(tmp_path):
    rows = "".join(f"x,{user},2024-01-02,NULL\n" for user in ("7.0", "NaN", "null"))
    (tmp_path / "a.csv").write_text(f"anonymous_id,user_id,timestamp,path\n{rows}")
    (tmp_path / "b.jsonl").write_text(
        '{"anonymousId": "y", "timestamp": "2024-01-02", "path": "NULL"}'
    )
    found = rows_of(tmp_path, source="segment", page_column="upper(path)")
    assert [row[:2] for row in found] == [(client, "NULL") for client in "7xxy"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", 'client_id,timestamp,page\nb,2024-01-02,"/acc', "quote that is not closed"),
        ("a.csv", "client_id,timestamp,page\n7,2024-01-02,a\n1.2E+18,2024-01-02,a", "lost digits"),
        (
            "a.jsonl",
            '{"client_id": 1, "timestamp": "2024-01-02", "page": "a"}\n5',
            "one JSON object",
        ),
        ("000000_0", "client_id,timestamp,page", "may hold events"),
    ],
)
def test_what_would_be_lost_stops_the_run(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message):
        read(tmp_path)
