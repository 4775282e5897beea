"""However the input is portioned for reading, the events are the same."""

import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from logs import day, read, table

from stablevec import InputError, clock
from stablevec.compute.strings import sorted_order
from stablevec.events import text
from stablevec.events.reader import read_log
from stablevec.options import Reading

QUOTED = st.text('a,"\n\r', max_size=6).map(lambda inner: '"' + inner.replace('"', '""') + '"')
STRAY = st.text('aé"', max_size=4).map("b".__add__)


def pages(source, **options):
    events = read(source, **options)
    return events.pages.take(events.page).to_pylist()


@pytest.fixture
def short_blocks(monkeypatch):
    monkeypatch.setattr(text, "LEAST_TEXT", 16)


@given(st.lists(QUOTED | STRAY, min_size=1, max_size=12), st.sampled_from(["\n", "\r\n", "\r"]))
def test_a_csv_file_is_never_cut_inside_a_value(tmp_path, short_blocks, fields, end):
    lines = ["page,client_id,timestamp", *(f"{each},7,2024-01-01" for each in [*fields, "z"])]
    (file := tmp_path / "a.csv").write_bytes(content := end.join(lines).encode())
    whole = pyarrow.csv.read_csv(io.BytesIO(content))["page"].to_pylist()
    assert pages(file) == [page for page in whole if page]


def test_a_faulty_row_is_numbered_within_its_file(tmp_path, short_blocks):
    rows = ["client_id,page,timestamp", *["1,a,2024-01-01"] * 30, "1,b", "1,a,2024-01-01"]
    (file := tmp_path / "a.csv").write_text("\n".join(rows))
    with pytest.raises(InputError, match="2 fields in row 32, and 3 in its header: 1,b"):
        read(file)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", "\n \n"])
def test_a_json_key_may_first_appear_late(tmp_path, short_blocks, end):
    rows = [{"client_id": n, "page": f"é{n}", "timestamp": "2024-01-01"} for n in range(20)]
    rows[-1]["dwell_seconds"] = 2.5
    (file := tmp_path / "a.jsonl").write_text(end.join(map(json.dumps, rows)), "utf-8-sig")
    assert pages(file) == [row["page"] for row in rows]
    assert read(file).dwell.tolist() == [-1] * 19 + [2.5]


@pytest.fixture
def small_files(tmp_path, events):
    (folder := tmp_path / "events").mkdir()
    for start in range(0, 7000, 100):
        pq.write_table(events.slice(start, 100), folder / f"{start:04}.parquet")
    return folder


def test_small_files_are_accounted_for_one_by_one(small_files, events):
    (small_files / "0100 copy.parquet").write_bytes((small_files / "0000.parquet").read_bytes())
    reading = Reading(where="page not like 'cards%'")
    span = read_log(small_files, reading, until=day(40)).span(day(10), day(40))
    whole = read_log(events.slice(0, 7000), reading, until=day(40)).span(day(10), day(40))
    assert span.window.fingerprint == whole.window.fingerprint
    assert span.window.events.before == whole.window.events.before
    assert span.window.events.copied == len(read(events[:100], where=reading.where).time)
    used = [row for row in span.inputs.to_pylist() if row["events"]]
    assert len(used) > 20
    for row in used:
        assert read_log(row["path"], reading).span(day(10), day(40)).inputs.to_pylist() == [row]


def test_small_files_may_differ_in_their_types(tmp_path):
    seconds = clock.micros(day(1)) // 10**6
    for name, row in enumerate([("7", "a", day(1)), (7, "b", seconds), (7.0, "c", 20240102)]):
        pq.write_table(table([row]), tmp_path / f"{name}.parquet")
    events = read(tmp_path)
    assert events.clients.to_pylist() == ["7"]
    assert events.time.tolist() == [seconds * 10**6] * 3


def test_the_faulty_one_of_many_small_files_is_named(tmp_path):
    for name, when in enumerate(["2024-01-01", "soon", "2024-01-03"]):
        (tmp_path / f"{name}.csv").write_text(f"client_id,page,timestamp\n1,a,{when}\n")
    with pytest.raises(InputError, match=r'1\.csv, column "timestamp", holds "soon"'):
        read(tmp_path)


@given(st.text("aé", max_size=9), st.lists(st.text("\0aé", max_size=11), unique=True))
def test_ids_are_sorted_as_arrow_sorts_them(shared, ends):
    names = pa.array(["", *(shared + end for end in ends)], pa.string())[1:]
    assert np.array_equal(sorted_order(names), pc.sort_indices(names))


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


def test_wide_rows_are_not_read_together(tmp_path):
    for name in "abc":
        (tmp_path / f"{name}.csv").write_text(
            "client_id,page,timestamp\n" + f"1,{name * 3000},2024-01-01\n" * 100
        )
    assert len(read_log(tmp_path, Reading()).summaries) == 3
