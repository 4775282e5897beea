"""An event counts once, and a real repeat stays."""

import json
import tempfile
from collections import Counter
from itertools import pairwise
from pathlib import Path
from shutil import copytree

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from logs import SMALL, day, log_of, rows_in, rows_of, section, table, visits

from stablevec import InputError, Store
from stablevec.events.machine import Machine
from stablevec.events.reader import read_events
from stablevec.options import Reading

PLAIN = visits(section("cards"), 0, 40, 400)
# Every seventh event is there twice, as when a page is reloaded within the clock's tick.
LOG = PLAIN.take(np.sort(np.append(np.arange(2000), np.arange(0, 2000, 7))))


def save(folder, *parts, endings=("parquet",)):
    for number, rows in enumerate(parts):  # noqa: B007 - DuckDB finds `rows` by its name
        duckdb.execute(f"copy rows to '{folder}/{number:02}.{endings[number % len(endings)]}'")
    return folder


def counted(source, **options):
    return Counter(rows_of(source, **options))


@pytest.mark.parametrize(
    "parts",
    [
        (LOG[:1500], LOG[1000:]),
        (LOG[:-1], LOG),
        (LOG[:900], LOG[700:1600], LOG[1500:], LOG[100:2000]),
        (LOG[:1000], LOG[1000:], LOG.filter(np.arange(len(LOG)) % 5 > 0)),
    ],
    ids=["overlap", "delivered again", "rolling exports", "intraday"],
)
def test_files_that_overlap_count_once(tmp_path, parts):
    log = log_of(save(tmp_path, *parts, endings=("parquet", "csv", "jsonl")))
    assert Counter(rows_in(log)) == counted(LOG)
    assert log.left_out == {"copied": sum(map(len, parts)) - len(LOG)}


def test_an_overlap_is_found_beside_a_file_of_other_events(tmp_path):
    other = visits(section("loans"), 0, 40, 900, seed=1)
    found = counted(save(tmp_path, LOG[:1500], other, LOG[1400:]))
    assert found == counted(LOG) + counted(other)


def test_exports_that_share_only_their_last_row_count_it_once(tmp_path):
    assert counted(save(tmp_path, PLAIN[:1001], PLAIN[1000:])) == counted(PLAIN)


@pytest.mark.parametrize("files", [2, 9])
def test_real_repeats_stay_when_a_log_is_dealt_out_over_files(tmp_path, files):
    assert counted(save(tmp_path, *(LOG[start::files] for start in range(files)))) == counted(LOG)


def test_real_repeats_stay_when_a_log_with_coarse_times_is_cut_by_size(tmp_path):
    log = PLAIN.set_column(
        3, "timestamp", pa.compute.floor_temporal(PLAIN["timestamp"], unit="hour")
    )
    rows = [*zip(*log.select(["client_id", "page", "timestamp"]).to_pydict().values(), strict=True)]
    cut = next(
        at for at in range(900, 2000) if rows[at + 1] in rows[:at] and rows[at] not in rows[:at]
    )
    assert counted(save(tmp_path, log[:cut], log[cut:])) == counted(log)


def test_one_cut_of_many_may_go_through_a_real_repeat(tmp_path):
    cuts = [0, 9, *range(200, 2000, 200), len(LOG)]  # rows 8 and 9 are a repeat
    assert counted(save(tmp_path, *(LOG[a:b] for a, b in pairwise(cuts)))) == counted(LOG)


def test_doubt_is_refused_by_name_and_settled_by_an_option(tmp_path):
    save(tmp_path, LOG[:9], LOG[9:])  # rows 8 and 9 are a repeat
    with pytest.raises(InputError, match=r"00.parquet and .*01.parquet have .*overlap="):
        log_of(tmp_path)
    assert counted(tmp_path, overlap="keep") == counted(LOG)
    assert counted(tmp_path, overlap="once") == counted(pa.concat_tables([LOG[:9], LOG[10:]]))


def test_a_clients_events_with_one_id_are_its_earliest(tmp_path):
    rows = [("a", "p", day(2), "1"), ("a", "p", day(1), "1"), ("b", "p", day(1), "1")]
    rows += [("a", "q", day(3), None), ("a", "q", day(3), None), ("a", "p", day(1), "2")]
    save(
        tmp_path,
        *[table(some, ("client_id", "page", "timestamp", "id")) for some in (rows, rows[:2])],
    )
    assert counted(tmp_path, event_id_column="id") == counted(table([r[:3] for r in rows[1:]]))


@pytest.mark.parametrize(
    ("source", "row"),
    [
        (
            "snowplow",
            {
                "event": "page_view",
                "event_id": "e",
                "domain_userid": "c",
                "domain_sessionid": "s",
                "page_urlpath": "/",
                "derived_tstamp": "2024-01-01 10:00",
            },
        ),
        ("segment", {"id": "e", "anonymous_id": "c", "path": "/", "timestamp": "2024-01-01 10:00"}),
    ],
)
def test_a_source_knows_its_ids(tmp_path, source, row):
    (tmp_path / "a.jsonl").write_text(f"{json.dumps(row)}\n" * 2)
    assert log_of(tmp_path, source=source).left_out == {"copied": 1}


def test_a_memory_limit_finds_the_same_repeats(tmp_path, monkeypatch):
    monkeypatch.setattr("stablevec.events.machine.LEAST_SHARD", 300)
    save(tmp_path, LOG[:1500], LOG[1000:], LOG[200:700])
    log = read_events(tmp_path, Reading(), machine=Machine(1e5))
    assert log.machine.shards(len(LOG))[0] > 5 and rows_in(log) == rows_of(LOG)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("trained"))
    store.train("app", LOG, until=day(20), **SMALL)
    return store.path


@pytest.mark.parametrize(("log", "most_refused"), [(PLAIN, 0), (LOG, 14)], ids=["plain", "repeats"])
def test_any_cutting_of_a_log_gives_the_same_snapshot_or_a_refusal(trained, log, most_refused):
    def snapshot(source, folder):
        space = Store(copytree(trained, Path(folder, "store"))).space("app")
        return space.pool(source, as_of=day(40), method="mean").window.fingerprint, space.clients()

    with tempfile.TemporaryDirectory() as folder:
        expected, refused = snapshot(log, folder), 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        cuts = [0, *np.sort(rng.integers(1, len(log), rng.integers(1, 6))), len(log)]
        reach = rng.choice([0, 0, 1, 3, 40, 600], len(cuts))
        parts = [log[max(a - r, 0) : b] for a, b, r in zip(cuts, cuts[1:], reach, strict=False)]
        parts += [parts[at] for at in rng.integers(len(parts), size=rng.integers(2))]
        parts = [
            parts[at].take(rng.permutation(len(parts[at])))
            for at in rng.permutation(len(parts))
            if len(parts[at])
        ]
        with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as files:
            save(files, *parts, endings=rng.permutation(["parquet", "csv", "jsonl", "csv.gz"]))
            try:
                assert snapshot(files, folder) == expected, seed
            except InputError as error:
                assert "whether the files overlap" in str(error)
                refused += 1
    assert refused <= most_refused
