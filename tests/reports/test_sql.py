import shutil
import subprocess
import sys

import duckdb
import pytest
from logs import contents, day

from stablevec import InputError, Store, clock

COLUMNS = {
    "versions": "space version effective_at committed_at parameters scores",
    "pages": "space page embedding version origin effective_at",
    "placements": "space version page origin events candidates distances similarities confidence",
    "pending_pages": "space version page events reason",
    "snapshots": "space pooling as_of version clients coverage",
    "client_embeddings": "space pooling client_id as_of embedding version events coverage",
}


@pytest.mark.parametrize("inside", [True, False], ids=["in the store", "from elsewhere"])
def test_plain_duckdb_sees_the_same_views(grown, store, tmp_path, monkeypatch, inside):
    moved = Store(shutil.move(store.path, tmp_path / "it's [a] version=9, *moved*"))
    database = duckdb.connect()
    if inside:
        monkeypatch.chdir(moved.path)
    else:
        database.execute("set variable store = ?", [str(moved.path)])
    database.execute((moved.path / "views.sql").read_text())
    for view, columns in COLUMNS.items():
        query = f"select {columns.replace(' ', ', ')} from {view} order by all"
        assert database.sql(query).to_arrow_table().to_pylist() == moved.sql(query).to_pylist()
    assert moved.sql("select max(version) from pages")[0][0].as_py() == 3


@pytest.mark.parametrize(
    "query",
    [
        "drop view pages",
        "copy pages to 'out.csv'",
        "select 1; copy pages to 'out.csv'",
        "explain analyze copy pages to 'out.csv'",
        "attach 'out.db'",
    ],
)
def test_the_views_are_read_only(space, store, tmp_path, monkeypatch, query):
    monkeypatch.chdir(tmp_path)
    files = contents(tmp_path)
    with pytest.raises(InputError, match="read-only"):
        store.sql(query)
    assert contents(tmp_path) == files


def test_parameters_stay_text(space, store):
    query = "select count(*) from pages where page = ?"
    assert store.sql(query, ["cards:home"])[0][0].as_py() == 1
    assert store.sql(query, ["' or true --"])[0][0].as_py() == 0


def test_known_at_shows_the_store_as_it_was(space, store, events):
    space.pool(events, as_of=day(40), method="mean")
    query, then = "from client_embeddings order by all", clock.now()
    expected = store.sql(query)
    space.pool(events, as_of=day(35))
    space.pool(events[::2], as_of=day(40), replace=True)
    assert store.sql(query, known_at=then) == expected != store.sql(query)
    assert not len(store.sql(query, known_at="2001-01-01"))


def test_a_query_loads_no_library_that_it_does_not_need(space, store):
    """Each of these would double the time of the command."""
    command = [sys.executable, "-X", "importtime", "-m", "stablevec", "sql", "from versions"]
    done = subprocess.run(
        [*command, "--format", "json", "--store", store.path], capture_output=True
    )
    loaded = {line.split()[-1] for line in done.stderr.decode().splitlines()}
    assert "duckdb" in loaded and not loaded & {"pandas", "numba", "scipy", "feast"}
