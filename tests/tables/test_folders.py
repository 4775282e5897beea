"""What a folder stands for: a bag of files, or a Delta or Iceberg table."""

import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from logs import SMALL, day, rows_of
from pyiceberg.catalog.sql import SqlCatalog

from stablevec import InputError


def assert_reads(folder, events):
    assert sorted(rows_of(folder)) == sorted(rows_of(events))


def test_a_delta_table_is_read_as_it_is_now(tmp_path, store, events):
    folder, kept = tmp_path / "lake" / "clicks", events.filter(pc.field("client_id") != "c7")
    for start in range(0, len(events), 3000):
        write_deltalake(folder, events[start : start + 3000], mode="append", partition_by="page")
    DeltaTable(folder).delete("client_id = 'c7'")
    assert_reads(folder, kept)
    assert rows_of(folder) == rows_of(folder)
    DeltaTable(folder).optimize.compact()
    assert_reads(folder.parent, kept)
    write_deltalake(folder, kept[:5000], mode="overwrite")
    space = store.train("app", folder, until=day(30), **SMALL)
    assert space.pool(folder, as_of=day(40)).clients == 39
    assert store.sql("select distinct path from inputs")[0].to_pylist() == [
        f"{folder} (Delta version 6)"
    ]
    assert_reads(folder, kept[:5000])
    for inside in (next(folder.glob("page=*")), f"{folder}/*/*.parquet", folder / "_delta_log"):
        with pytest.raises(InputError, match="inside the Delta or Iceberg table"):
            rows_of(inside)


@pytest.mark.filterwarnings("ignore:Delete operation did not match")
def test_an_iceberg_table_is_read_as_it_is_now(tmp_path, store, events):
    catalog = SqlCatalog("c", uri=f"sqlite:///{tmp_path}/c.db", warehouse=f"file://{tmp_path}")
    catalog.create_namespace("db")
    folder, kept = tmp_path / "clicks", events.filter(pc.field("client_id") != "c7")
    table = catalog.create_table("db.clicks", events.schema, location=f"file://{folder}")
    table.append(events[:5000]), table.append(events[5000:])
    earlier = table.metadata_location.removeprefix("file://")
    table.delete("client_id = 'c7'")
    assert_reads(folder, kept)
    table.overwrite(table.scan().to_arrow())  # into one file, as a compaction does
    assert_reads(folder, kept)
    table.overwrite(kept[:5000])
    assert_reads(folder, kept[:5000])
    assert_reads(earlier, events)
    store.train("app", folder, **SMALL)
    assert store.sql("select path from inputs")[0].to_pylist() == [f"{folder} (Iceberg version 5)"]
    with pytest.raises(InputError, match="inside the Delta or Iceberg table"):
        rows_of(folder / "data")
    (folder / "metadata" / "00005-lost.metadata.json").write_text("{}")
    with pytest.raises(InputError, match="several newest states"):
        rows_of(folder)


@pytest.mark.parametrize(
    "name",
    ["b.csv.1", "b.jsonl-20240305.gz", "b.parquet.gzip", "b.log", "000000_0", "b.avro", "clicks"],
)
def test_a_file_that_is_not_read_stops_the_run(tmp_path, events, name):
    pq.write_table(events, tmp_path / "a.parquet")
    (tmp_path / name).write_text("client_id,page,timestamp")
    with pytest.raises(InputError, match=f"{name} cannot be read, and may hold events"):
        rows_of(tmp_path)
    assert_reads(f"{tmp_path}/*.parquet", events)


def test_only_what_is_plainly_not_data_is_passed_over(tmp_path, events):
    others = [
        "_SUCCESS",
        ".a.parquet.crc",
        "README.txt",
        "manifest.json",
        "_temporary/c.csv",
        "SOURCE.md",
        "_committed_12",
    ]
    for number, name in enumerate(["_day=1/a.parquet", "_late.parquet", *others]):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        if name in others:
            (tmp_path / name).write_text("not events")
        else:
            pq.write_table(events[number::2], tmp_path / name)
    (tmp_path / "part-00007.csv").touch()  # as Spark writes for a partition without rows
    assert_reads(tmp_path, events)
