"""Stores that earlier releases wrote."""

import shutil
from datetime import timedelta
from pathlib import Path

import pytest
from logs import day, table

from stablevec import Store, StoreError
from stablevec.filesystem import Location
from stablevec.storage import checked
from stablevec.storage.scaffold import views_text
from stablevec.storage.schemas import SCHEMAS

HOUR = timedelta(hours=1)
VIEWS = ("versions", "pages", "placements", "snapshots", "client_embeddings", "inputs")


def old_store(number, folder):
    return Store(shutil.copytree(Path(__file__).parents[1] / f"format{number}", folder / "store"))


@pytest.mark.parametrize(
    ("number", "steps"), [(1, ["0002_withdrawals", "0003_new_tables"]), (2, ["0003_new_tables"])]
)
def test_migrate_changes_no_row(cli, tmp_path, number, steps):
    store = old_store(number, tmp_path)
    before = [store.sql(f"from {view} order by all") for view in VIEWS]
    assert cli("migrate").out == "".join(f"Applied {step}.\n" for step in steps)
    assert cli("migrate").out == "The store is up to date.\n"
    assert [store.sql(f"from {view} order by all") for view in VIEWS] == before
    assert (store.path / "views.sql").read_text() == views_text()
    assert store.forget(before[4]["client_id"][0].as_py()).rewrites and store.audit().ok


@pytest.mark.parametrize("number", [1, 2])
def test_migrate_adds_the_tables_that_a_store_lacks(tmp_path, number):
    store = old_store(number, tmp_path)
    shutil.rmtree(store.path / "tables/centres")
    store.migrate()
    assert {path.parent.name for path in store.path.glob("tables/*/empty.parquet")} == set(SCHEMAS)


def test_after_migrating_old_files_are_checked_in_parts(tmp_path, monkeypatch):
    monkeypatch.setattr(checked, "SMALL_FILE", 0)
    store = old_store(1, tmp_path)
    clients, hashed, sha256 = store.space("app").clients(), [], Location.sha256
    store.migrate()
    monkeypatch.setattr(Location, "sha256", lambda path: hashed.append(path) or sha256(path))
    (file,) = store.path.glob("data/*-clients.parquet")
    content = file.read_bytes()
    file.write_bytes(content[:100] + bytes([content[100] ^ 1]) + content[101:])
    with pytest.raises(StoreError, match=file.name):
        store.space("app").clients()
    file.write_bytes(content)
    assert store.space("app").clients() == clients and not hashed
    for note in store.path.glob("spans/*"):
        note.write_bytes(note.read_bytes()[:-1])
    assert store.space("app").clients() == clients and len(hashed) == 1


@pytest.mark.parametrize("number", [1, 2])
def test_an_old_space_keeps_its_mean_and_takes_profiles(tmp_path, number):
    store = old_store(number, tmp_path)
    space = store.space("app")
    start, pages = day(100), space.pages()["page"].to_pylist()
    rows = [(f"new{n % 30}", pages[n % len(pages)], start + n * HOUR / 4) for n in range(192)]
    options = {"as_of": start + 24 * HOUR, "allow_partial": True}
    assert space.pool(table(rows), **options).pooling == "mean"
    space.pool(table(rows), method="profile", **options)
    assert space.pool(table(rows), name="profile", as_of=start + 48 * HOUR).carried_from
    counts = store.sql("select count(*) from client_embeddings where pooling = 'profile'")
    assert counts[0][0].as_py() == 60 and store.audit().ok
