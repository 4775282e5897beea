"""However the input is portioned for reading, the events are the same."""

import io
import json

import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from logs import day, log_of, read, rows_of, table, whole

from stablevec import InputError, clock
from stablevec.tables import delimited

QUOTED = st.text('a,"\n\r', max_size=6).map(lambda inner: '"' + inner.replace('"', '""') + '"')
STRAY = st.text('aé"', max_size=4).map("b".__add__)


def pages(source, **options):
    return [page for _, page, _ in rows_of(source, **options)]


@pytest.fixture
def short_blocks(monkeypatch):
    monkeypatch.setattr(delimited, "TITLE_LINES", 1)
    monkeypatch.setattr(delimited, "BLOCK", 40)
    monkeypatch.setattr("stablevec.tables.json.ROWS", 4)


@given(st.lists(QUOTED | STRAY, min_size=1, max_size=12), st.sampled_from(["\n", "\r\n", "\r"]))
def test_a_csv_file_is_never_cut_inside_a_value(tmp_path, short_blocks, fields, end):
    lines = ["page,client_id,timestamp", *(f"{each},7,2024-01-01" for each in [*fields, "z"])]
    (file := tmp_path / "a.csv").write_bytes(content := end.join(lines).encode())
    plain = pyarrow.csv.read_csv(io.BytesIO(content))["page"].to_pylist()
    assert pages(file) == [page for page in plain if page]


def test_a_faulty_row_is_numbered_within_its_file(tmp_path, short_blocks):
    rows = ["client_id,page,timestamp", *["1,a,2024-01-01"] * 30, "1,b", "1,a,2024-01-01"]
    (file := tmp_path / "a.csv").write_text("\n".join(rows))
    with pytest.raises(InputError, match=r"2 fields in row 32, and 3 in its header\.$"):
        read(file)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", "\n \n"])
def test_a_json_key_may_first_appear_late(tmp_path, short_blocks, end):
    rows = [{"client_id": n, "page": f"é{n}", "timestamp": "2024-01-01"} for n in range(20)]
    rows[-1]["dwell_seconds"] = 2.5
    (file := tmp_path / "a.jsonl").write_text(end.join(map(json.dumps, rows)), "utf-8-sig")
    assert pages(file) == [row["page"] for row in rows]
    assert read(file, client_column="client_id::int // 99")["dwell"].tolist() == [-1] * 19 + [2.5]


@pytest.fixture
def small_files(tmp_path, events):
    (folder := tmp_path / "events").mkdir()
    for start in range(0, 7000, 100):
        pq.write_table(events.slice(start, 100), folder / f"{start:04}.parquet")
    return folder


def test_small_files_are_accounted_for_one_by_one(small_files, events):
    (small_files / "0100 copy.parquet").write_bytes((small_files / "0000.parquet").read_bytes())
    where = "page not like 'cards%'"

    def window(source):
        return whole(log_of(source, None, day(40), where=where), day(10), day(40))

    span, single = window(small_files), window(events.slice(0, 7000))
    assert span.window.fingerprint == single.window.fingerprint
    assert span.window.events.before == single.window.events.before
    assert span.window.events.copied == len(read(events[:100], where=where))
    used = [row for row in span.inputs.to_pylist() if row["events"]]
    assert len(used) > 20
    for row in used:
        assert window(row["path"]).inputs.to_pylist() == [row]


def test_small_files_may_differ_in_their_types(tmp_path):
    seconds = clock.micros(day(1)) // 10**6
    for name, row in enumerate([("7", "a", day(1)), (7, "b", seconds), (7.0, "c", 20240102000000)]):
        pq.write_table(table([row]), tmp_path / f"{name}.parquet")
    events = read(tmp_path)
    assert events.clients.to_pylist() == ["7"]
    assert events["time"].tolist() == [seconds * 10**6] * 3


def test_the_faulty_one_of_many_small_files_is_named(tmp_path):
    for name, when in enumerate(["2024-01-01", "soon", "2024-01-03"]):
        (tmp_path / f"{name}.csv").write_text(f"client_id,page,timestamp\n1,a,{when}\n")
    with pytest.raises(InputError, match=r'1\.csv, column "timestamp", holds .*"aaaa".* row 1 of'):
        read(tmp_path)


def test_a_json_key_that_few_rows_have_is_known_in_every_block(tmp_path, short_blocks):
    rows = [
        {"client_id": n, "page": f"p{n}", "timestamp": "2024-01-01", "o": {"a": n}}
        for n in range(30)
    ]
    rows[1] |= {"o": {"bot": True}}
    rows[2] |= {"test": 1}
    rows[20]["o"], rows[25]["o"] = None, {}
    (file := tmp_path / "a.jsonl").write_text("\r".join(map(json.dumps, rows)) + "\n")
    kept = pages(file, where="o.bot is null and test is null")
    assert kept == [row["page"] for row in rows[:1] + rows[3:]]


def test_an_id_is_spelled_one_way_throughout_its_file(tmp_path, short_blocks):
    rows = [f"{client},a,2024-01-01" for client in ["1.0"] * 9 + ["abc,a,2024-01-01\n1.0"] * 9]
    (file := tmp_path / "a.csv").write_text("\n".join(["client_id,page,timestamp", *rows]))
    assert read(file).clients.to_pylist() == ["1", "abc"]


def test_a_large_file_is_read_in_bounded_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK", 10_000)
    names = [f"{number:03}" * 1000 for number in range(200)]
    rows = "".join(f"1,{name},2024-01-01\n" for name in names)
    (file := tmp_path / "a.csv").write_text("client_id,page,timestamp\n" + rows)
    sizes = [each.events for each in log_of(file).summaries]
    assert max(sizes[1:]) <= 4 and sum(sizes) == 200
    assert pages(file) == names
