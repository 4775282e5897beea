"""Ids, names and times arrive as they were written, and a placeholder is no value."""

import csv
import io
import json
from datetime import UTC, date, datetime, timedelta
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from logs import SMALL, day, log_of, read, rows_in, rows_of, table

from stablevec import InputError, clock
from stablevec.events.reader import read_events
from stablevec.options import Reading
from stablevec.tables import delimited
from stablevec.tables.columns import Column, Wanted
from stablevec.tables.ids import read_ids
from stablevec.tables.sources import read_batches

NOON = "2024-01-01T12:00:00"


def saved(folder, ending, rows, names=("client_id", "page", "timestamp")):
    file = folder / f"a.{ending}"
    if ending == "parquet":
        pq.write_table(table(rows, names), file)
    elif ending == "jsonl":
        file.write_text("\n".join(json.dumps(dict(zip(names, row, strict=True))) for row in rows))
    else:
        csv.writer(text := io.StringIO()).writerows([names, *rows])
        file.write_text(text.getvalue())
    return file


def column(source, at, **options):
    return [row[at] for row in rows_of(source, **options)]


EVERY_FORMAT = pytest.mark.parametrize("ending", ["parquet", "csv", "jsonl"])


@EVERY_FORMAT
def test_a_placeholder_is_no_client(tmp_path, ending):
    blanks = ["(not set)", "anonymous", "Undefined", "null", str(UUID(int=0)), "-1"]
    log = log_of(saved(tmp_path, ending, [(c, "null", NOON) for c in [*blanks, "0", "anon7"]]))
    assert [row[:2] for row in rows_in(log)] == [("0", "null"), ("anon7", "null")]
    assert log.left_out == {"incomplete": 6}


@EVERY_FORMAT
@pytest.mark.parametrize("session", [-1, 0, "(not set)"])
def test_a_placeholder_does_not_join_a_clients_visits(tmp_path, ending, session):
    rows = [("c", "p", f"2024-01-01T{time}", session) for time in ("09:00", "09:10", "15:00")]
    events = read(saved(tmp_path, ending, rows, ("client_id", "page", "timestamp", "session_id")))
    assert events.in_sessions("30m")["opens"].tolist() == [True, False, True]


@EVERY_FORMAT
@pytest.mark.parametrize(
    ("usual", "marks"),
    [
        (NOON, ["0000-00-00 00:00:00", "0000-00-00", "0001-01-01T00:00:00", "-1", "(not set)"]),
        ("13/01/2024 12:00", ["00/00/0000 00:00", "NULL"]),
        (1704110400, [0, -1, 4711, 253402300799, 2**63 - 1]),
        (20240101120000, [0, -1, 99999999999999]),
    ],
)
def test_a_placeholder_is_no_time(tmp_path, ending, usual, marks):
    log = log_of(saved(tmp_path, ending, [("c", "p", time) for time in [*marks, *[usual] * 40]]))
    assert (len(rows_in(log)), log.left_out) == (40, {"incomplete": len(marks)})


@EVERY_FORMAT
def test_a_whole_number_is_one_id_however_it_is_spelled(tmp_path, ending):
    ids = ["7", "7.0", "007", "1.10", "1e5"]
    found = column(saved(tmp_path, ending, [(each, "p", NOON) for each in ids]), 0)
    assert found == ["7", "7", "007", "1.10", "1e5"]


@pytest.mark.parametrize(
    ("ending", "id"),
    [("csv", "9007199254740992.0"), ("csv", "1.2345678E12"), ("jsonl", 1026932.085)],
)
def test_an_id_that_went_through_a_float_is_refused(tmp_path, ending, id):
    with pytest.raises(InputError, match="may have lost digits"):
        rows_of(saved(tmp_path, ending, [(id, "p", NOON)]))


@pytest.mark.parametrize("kind", [pa.binary(), pa.binary(2)])
def test_binary_ids_are_text_if_they_can_be_and_else_hex(kind):
    ids = pa.array([b"c7", b"\x9f\x01"], kind)
    rows = pa.table({"client_id": ids, "page": ["p"] * 2, "timestamp": [NOON] * 2})
    assert column(rows, 0) == ["c7", "9f01"]


@pytest.mark.parametrize("time_column", ["timestamp", "coalesce(timestamp, null)"])
def test_sparks_times_are_utc_in_any_zone(tmp_path, time_column):
    rows = table([("c", "p", day(0.5)), ("c", "p", datetime(1, 1, 2, tzinfo=UTC))])
    pq.write_table(
        rows, tmp_path / "a.parquet", use_deprecated_int96_timestamps=True, store_schema=False
    )
    found = column(tmp_path, 2, timezone="Asia/Tokyo", time_column=time_column)
    assert found == [clock.micros(day(0.5))]


@pytest.mark.parametrize(
    "dates",
    [
        [date(2024, 3, 31)],
        ["2024-03-31"],
        ["31.03.2024"],
        [20240331],
        ["2024-03-31", "2024-03-31 12:00"],
    ],
)
def test_a_date_counts_once_its_day_is_over(dates):
    found = column(table([("c", "p", each) for each in dates]), 2, timezone="Europe/Madrid")
    assert found[0] + 1 == clock.micros(datetime(2024, 3, 31, 22, tzinfo=UTC))  # a 23-hour day


def test_a_log_of_midnights_has_dates_and_the_space_remembers_it(store, events):
    days = pa.compute.floor_temporal(events["timestamp"], unit="day")
    dated = events.set_column(3, "timestamp", days)
    space = store.train("app", dated, until=day(30), **SMALL)
    run = space.pool(dated, as_of=day(40) + timedelta(minutes=30), method="mean", window="1d")
    assert run.window.first_event == run.window.last_event == day(40) - clock.TICK


@pytest.mark.parametrize(
    ("written", "name"),
    [
        (r'"tv 55\" oled"', 'tv 55" oled'),
        (r'"55\", \"big\""', '55", "big"'),
        (r'"a\\b \"c\""', r'a\b "c"'),
        ('"Green" loans', '"Green" loans'),
        ('""Green"" loans', '""Green"" loans'),
        ('tv 55" oled', 'tv 55" oled'),
        (r'"C:\"', "C:\\"),
        (r"C:\new\table", r"C:\new\table"),
        (r'"{""a"": ""x\""y""}"', r'{"a": "x\"y"}'),
    ],
)
def test_no_way_of_quoting_garbles_a_name(tmp_path, written, name):
    rows = [f"c,{page},{NOON}" for page in ('"a,b"', written, '"two\nlines"', written, '""""')]
    (tmp_path / "a.csv").write_text("\n".join(["client_id,page,timestamp", *rows]))
    assert column(tmp_path, 1) == ["a,b", name, "two\nlines", name, '"']


@given(st.lists(st.text('a,"\\\n', min_size=1, max_size=6), min_size=1, max_size=9))
def test_standard_csv_is_read_as_it_was_written(tmp_path, monkeypatch, names):
    monkeypatch.setattr(delimited, "TITLE_LINES", 1)
    monkeypatch.setattr(delimited, "BLOCK", 30)
    assert column(saved(tmp_path, "csv", [("c", name, NOON) for name in names]), 1) == names


@pytest.mark.parametrize("separator", ["\t", ",", "::"])
def test_a_file_without_a_header_is_told_so_and_loads_with_its_columns(tmp_path, separator):
    rows = [("100", "secret", "3", "1704110400"), ("101", "b", "5", "1704110401")]
    (tmp_path / "a.txt").write_text("".join(separator.join(row) + "\n" for row in rows))
    for named in (
        {},
        {"client_column": "100", "page_column": "secret", "time_column": "1704110400"},
    ):
        with pytest.raises(InputError, match=r"has no header\. Name its 4 columns") as refusal:
            rows_of(tmp_path, **named)
        assert "secret" not in str(refusal.value)
    (tmp_path / "b.csv").write_text("timestamp,page,client_id\n1704110402,c,102")
    assert column(tmp_path, 1, columns="client_id, page, stars, timestamp") == ["secret", "b", "c"]


@pytest.mark.parametrize("ending", ["parquet", "jsonl"])
@pytest.mark.parametrize("page_column", ["page", "hits.page", "[hit.page for hit in hits]"])
def test_a_row_with_a_list_of_events_is_named_as_such(tmp_path, ending, page_column):
    row = ("c", ["a", "b"], NOON, [{"page": "a"}])
    file = saved(tmp_path, ending, [row], ("client_id", "page", "timestamp", "hits"))
    with pytest.raises(InputError, match="flatten"):
        rows_of(file, page_column=page_column)


@pytest.mark.parametrize(
    ("name", "bad", "options", "place"),
    [
        ("a.csv", f"c,bob@example.com,x,{NOON}", {}, "row 52"),
        ("a.csv", f'c,"bob@example.com,{NOON}', {}, "line 52"),
        ("a.csv", "c,7,bob@example.com", {}, "row 51 of the data"),
        ("a.csv", f"c,bob@example.com,{NOON}", {"where": "page::int > 0"}, "row 51 of the data"),
        ("a.csv", f"c,bob@example.com,{NOON}", {"order_column": "page"}, "row 51 of the data"),
        ("a.jsonl", '{"page": "bob@example.com", "client_id": ', {}, "near"),
        ("a.jsonl", '"bob@example.com"', {}, "near"),
    ],
)
def test_an_error_gives_the_file_and_row_but_not_the_rows_content(
    tmp_path, name, bad, options, place
):
    good = saved(tmp_path, name[2:], [("c", "7", NOON)] * 50).read_text().rstrip()
    (tmp_path / name).write_text(f"{good}\n{bad}\n{good.splitlines()[-1]}")
    with pytest.raises(InputError, match=f"{name}.*{place}") as refusal:
        rows_of(tmp_path, **options)
    assert "bob" not in str(refusal.value) and "example" not in str(refusal.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize(
    "top",
    [
        "client_id,page,timestamp\n",
        '"client_id","page","timestamp"\r\n',
        "Weekly clicks\n\nclient_id,page,timestamp\n",
    ],
)
def test_exports_that_were_joined_end_to_end_are_read_as_one(tmp_path, top, encoding):
    exports = [
        f"{top}{client},page,{NOON}\n".encode(encoding) for client in ("a", "client_id", "c")
    ]
    (tmp_path / "a.csv").write_bytes(b"".join(exports))
    log = log_of(tmp_path)
    assert [row[0] for row in rows_in(log)] == ["a", "client_id", "c"] and not log.left_out


PADDED = ["my cards", " my cards ", "my cards\xa0", "my\xa0cards", "my cards\t"]


@pytest.mark.parametrize(
    ("ending", "exact", "names"),
    [("csv", False, ["my cards"] * 5), ("csv", True, PADDED), ("parquet", False, PADDED)],
)
@pytest.mark.parametrize("page_column", ["page", "lower(page)"])
def test_stray_spaces_in_csv_make_no_new_name(tmp_path, ending, exact, names, page_column):
    wanted = Wanted({"page": Column((page_column,), "name")}, exact_spaces=exact)
    (batch,) = read_batches(saved(tmp_path, ending, [("c", p, NOON) for p in PADDED]), wanted)
    assert batch["page"].to_pylist() == names


def test_a_padded_id_in_a_list_stands_for_both_spellings(tmp_path):
    file = saved(tmp_path, "csv", [("c7 ",), ("c8",)], ["client_id"])
    assert read_ids([], file).to_pylist() == ["c7", "c8", "c7 "]


def test_a_value_that_is_no_number_is_refused_with_an_example(tmp_path):
    names = ("client_id", "page", "timestamp", "amount")
    with pytest.raises(InputError, match=r'"amount".*as 1200\.5.*row 2'):
        rows_of(saved(tmp_path, "csv", [("c", "p", NOON, n) for n in ("3", "1,200")], names))


def test_a_new_space_trims_csv_and_a_released_one_does_not(store, events, tmp_path):
    rows = [
        (f"{row['client_id']} ", f" {row['page']}\xa0", row["timestamp"])
        for row in events.to_pylist()
    ]
    file, options = saved(tmp_path, "csv", rows), {"until": day(30), "session_column": "", **SMALL}
    assert store.train("app", events, **options).train(file, **options).repeated
    released = Reading.model_validate_json("{}")  # its manifests lack the field
    assert rows_in(read_events(file, released))[0][:2] == rows[0][:2]
