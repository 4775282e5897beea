import gzip
import json
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from uuid import UUID

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from logs import day, log_of, rows_of, table, whole
from logs import read as batch_of

from stablevec import InputError, clock

ROWS = [
    ("007", "1.10", datetime(2024, 3, 4, 9, 5, tzinfo=UTC)),
    ("7", "NA", datetime(2024, 3, 14, 21, 5, 30, tzinfo=UTC)),
    ("9007199254740993", 'a, "é"\nb', datetime(2024, 4, 1, tzinfo=UTC)),
]


def read(source, **options):
    return [(c, page, clock.from_micros(time)) for c, page, time in rows_of(source, **options)]


def csv_text(separator=",", header="client_id,page,timestamp", spell=datetime.isoformat):
    def quoted(text):
        return '"' + text.replace('"', '""') + '"'

    lines = [separator.join(map(quoted, (c, p, spell(t)))) for c, p, t in ROWS]
    return "\n".join([header.replace(",", separator), *lines, ""])


def json_text():
    rows = [{"client_id": c, "page": p, "timestamp": t.isoformat()} for c, p, t in ROWS]
    rows[2]["client_id"] = int(rows[2]["client_id"])
    return "\n\n".join(map(json.dumps, rows))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("plain.csv", csv_text().encode()),
        ("semicolons.CSV", csv_text(";").encode()),
        ("tabs.tsv", csv_text("\t").encode()),
        ("marked.csv", csv_text().encode("utf-8-sig")),
        ("cased.csv", csv_text(header="Client ID,PAGE,TimeStamp").encode()),
        ("titled.csv", f"Clicks, by page\n\n{csv_text()}\n,,\n  \n".encode()),
        ("packed.csv.gz", gzip.compress(csv_text().encode())),
        ("b[1].jsonl", json_text().encode("utf-8-sig")),
        ("packed.ndjson.gz", gzip.compress(json_text().encode())),
    ],
)
def test_files_as_people_save_them_read_alike(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert read(tmp_path / name) == ROWS


def test_tables_and_frames_read_alike(tmp_path):
    rows = table(ROWS)
    frame = rows.to_pandas().assign(other=[object()] * 3)
    pq.write_table(rows, tmp_path / "rows.parquet", row_group_size=2)
    categories = frame.astype({"page": "category"}).set_index("timestamp")
    for source in (rows, rows.to_reader(), frame, categories, tmp_path / "rows.parquet"):
        assert read(source) == ROWS


def test_a_polars_frame_reads_alike_in_its_own_types():
    frame = pl.from_arrow(table(ROWS)).with_columns(other=pl.lit([1, 2]))
    zoned = pl.col("timestamp").dt.convert_time_zone("Asia/Tokyo").dt.cast_time_unit("ns")
    typed = frame.with_columns(pl.col("page").cast(pl.Categorical), zoned)
    assert read(frame) == read(typed) == ROWS
    assert read(frame, page_column="page || ''", where="client_id != '7'") == ROWS[::2]


def test_folders_and_globs_are_read_once_in_name_order(tmp_path):
    for name, rows in [("page=b/1", ROWS[1:]), ("page=a/1", ROWS[:1]), ("_temporary/1", ROWS)]:
        (tmp_path / name).parent.mkdir()
        pq.write_table(table(rows), tmp_path / f"{name}.parquet")
    (tmp_path / "README.md").write_text("not events")
    assert read(tmp_path) == read(f"{tmp_path}/**/*.parquet") == ROWS
    assert read([tmp_path / "page=b", f"{tmp_path}/page=*/*.parquet"]) == ROWS


@pytest.mark.parametrize(
    "spell",
    [
        lambda t: t.strftime("%Y-%m-%d %H:%M:%S"),
        lambda t: t.strftime("%Y-%m-%d %H:%M:%S.%f UTC"),
        lambda t: (t + timedelta(hours=5.5)).strftime("%Y-%m-%dT%H:%M:%S+05:30"),
        lambda t: (t - timedelta(hours=3)).strftime("%Y/%m/%d %H:%M:%S -0300"),
        lambda t: t.strftime("%d/%m/%Y %H:%M:%S"),
        lambda t: t.strftime("%m/%d/%y %I:%M:%S %p"),
        lambda t: t.strftime("%d.%m.%Y %H:%M:%S"),
        lambda t: t.strftime("%a, %d %b %Y %H:%M:%S GMT"),
        lambda t: t.strftime("%B %d, %Y %I:%M:%S %p"),
        lambda t: str(int(t.timestamp())),
        lambda t: str(t.timestamp()),
        lambda t: t.strftime("%Y%m%d%H%M%S"),
        lambda t: str(int(t.timestamp()) * 10**3),
        lambda t: str(int(t.timestamp()) * 10**6),
        lambda t: str(int(t.timestamp()) * 10**9),
    ],
)
def test_every_spelling_of_a_time_gives_the_same_instant(tmp_path, spell):
    (tmp_path / "a.csv").write_text(csv_text(spell=spell))
    assert read(tmp_path / "a.csv") == ROWS


def test_timezone_applies_only_to_times_without_one():
    times = ["2024-07-01 12:00:00", "2024-07-01 12:00:00Z", "2024-01-01 12:00:00"]
    found = read(table([("c", "p", time) for time in times]), timezone="Europe/Madrid")
    assert [time.hour for _, _, time in found] == [10, 12, 11]
    ((_, _, time),) = read(table([("c", "p", datetime(2024, 7, 1))]), timezone="Europe/Madrid")
    assert time == datetime(2024, 6, 30, 22, tzinfo=UTC)


def test_an_ambiguous_date_needs_its_order():
    rows = table([("c", "p", "03/04/2024 10:00")])
    with pytest.raises(InputError, match=r"2024-03-04 or 2024-04-03.*`date_order`"):
        read(rows)
    assert read(rows, date_order="dmy")[0][2].month == 4


@pytest.mark.parametrize(
    "time",
    [
        "yesterday",
        "March 2024",
        "2024-02-30",
        "45355.5",
        "10:30",
        "01 Mar 2024 07h29",
        "Mar 1, 2024 7 AM",
    ],
)
def test_what_is_no_time_is_refused(time):
    with pytest.raises(InputError, match='column "timestamp"'):
        read(table([("c", "p", time)]))


def test_whole_numbers_are_the_same_ids_as_their_text(tmp_path):
    frame = pd.DataFrame({"client_id": [7, None, 8], "page": [1, 2, 3], "timestamp": day(0)})
    frame.to_csv(tmp_path / "a.csv")
    assert read(frame) == read(tmp_path / "a.csv") == [("7", "1", day(0)), ("8", "3", day(0))]
    with pytest.raises(InputError, match="floats"):
        read(frame.assign(client_id=2.0**53))


def test_typed_ids_are_read_as_their_usual_text():
    for given, text in ((UUID(int=7), str(UUID(int=7))), (Decimal("7.000"), "7")):
        assert read(table([(given, "p", day(0))]))[0][0] == text
    mixed = pd.DataFrame({"client_id": "c", "page": [1, "a", None], "timestamp": day(0)})
    assert [page for _, page, _ in read(mixed)] == ["1", "a"]


def test_null_markers_are_missing_ids_but_real_pages(tmp_path):
    lines = [
        "client_id,page,timestamp",
        *(f"{c},NULL,2024-01-01T00:00" for c in ("\\N", "NA", "1")),
    ]
    (tmp_path / "a.csv").write_text("\n".join(lines))
    assert read(tmp_path / "a.csv") == [("1", "NULL", day(0))]


def window_of(source, since=None, until=None):
    return whole(log_of(source, since, until), since, until).window


def test_a_copy_of_a_file_is_counted_not_read(tmp_path):
    (tmp_path / "a.csv").write_text(csv_text())
    pq.write_table(table(ROWS), tmp_path / "a (1).parquet")
    tally = window_of(tmp_path).events
    assert (tally.used, tally.copied) == (3, 3)


def test_the_date_order_that_was_found_is_remembered():
    rows = table([("c", "p", "03/04/2024"), ("c", "p", "13/04/2024")])
    assert log_of(rows).reading.date_order == "dmy"


def test_the_window_is_half_open_and_every_row_is_counted():
    tomorrow = clock.now() + timedelta(days=1)
    rows = [("c", "p", day(n)) for n in range(5)] + [("c", "p", tomorrow)]
    rows += [("", "p", day(2)), ("c", None, day(2)), ("c", "p", None), ("c", "p", clock.EPOCH)]
    log = log_of(table(rows), day(1), day(3))
    assert [time for each in log.batches for time in each["time"]] == [
        clock.micros(day(1)),
        clock.micros(day(2)),
    ]
    counts = {"used": 2, "before": 1, "after": 2, "future": 1, "incomplete": 4}
    assert whole(log, day(1), day(3)).window.events.model_dump(exclude_defaults=True) == counts
    window = window_of(table(rows), day(3))
    assert (window.until, window.events.used) == (day(4) + clock.TICK, 2)


def test_the_fingerprint_follows_the_events_alone(events):
    def fingerprint(rows):
        return window_of(rows).fingerprint

    assert fingerprint(events.sort_by("page")) == fingerprint(events)
    assert fingerprint(pa.concat_tables([events, events[:1]])) != fingerprint(events)
    for at, name in enumerate(events.column_names):
        changed = pa.concat_arrays([*events[name][-1:].chunks, *events[name][1:].chunks])
        assert fingerprint(events.set_column(at, name, changed)) != fingerprint(events)
    # Stores keep fingerprints, so a later release must compute this very one.
    assert fingerprint(table(ROWS)) == "8a8e413967862847"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b"user,screen,ts\n1,a,2", r'no column "client_id" \(found: user, screen, ts\)'),
        (
            "a.csv",
            b"client_id,page,timestamp\n1,a,2024-01-01\n1,b\n",
            "2 fields in row 3, and 3 in its header.$",
        ),
        ("a.csv", b'client_id,timestamp,page\n1,2024-01-01,"a\n1,2024-01-02,b\n', "quote"),
        ("a.csv", csv_text().encode("cp1252"), "`encoding`"),
        ("a.csv", b"", "is empty"),
        ("a.csv", b"client_id,page,timestamp", "no usable events"),
        ("a.csv", b"client_id,page,page,timestamp\n1,a,b,2024-01-01", '2 columns named "page"'),
        ("a.jsonl", b'{"client_id": 1, "page": "a", "timestamp": "2024-01-01"}\n{"cli', "JSON"),
        ("a.csv", b"client_id,page,timestamp\n1.23e+18,a,2024-01-01", "lost digits"),
        (
            "a.csv",
            b"client_id,page,timestamp\n1,a,01/03/2024\n1,a,31/02/2024",
            '"99/99/9999".*row 2 of',
        ),
        ("a.parquet", b"PAR1 cut short", "a.parquet cannot be read"),
        ("a.xlsx", b"PK", "may hold events"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read(tmp_path / name)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_read_when_named(tmp_path, encoding):
    (tmp_path / "a.csv").write_bytes(csv_text().encode(encoding))
    assert read(tmp_path / "a.csv", encoding=encoding) == ROWS


def test_a_dwell_may_have_a_decimal_comma_unless_it_could_part_thousands(tmp_path):
    rows = "client_id;page;timestamp;dwell_seconds\n1;a;2024-01-01;12,5\n1;b;2024-01-01;3\n"
    (file := tmp_path / "a.csv").write_text(rows)
    assert batch_of(file)["dwell"].tolist() == [12.5, 3]
    file.write_text(rows + "1;c;2024-01-01;1,234")
    with pytest.raises(InputError, match=r"dwell_seconds.*row 3 of"):
        log_of(file)


def test_dates_in_several_orders_are_refused_as_such():
    with pytest.raises(InputError, match=r"No one order fits.*03/22/23.*13/04/23"):
        read(table([("1", "a", date) for date in ("01/10/23", "13/04/23", "03/22/23")]))
