"""After `forget`, no file names the client or the page, and no later run brings it back."""

import shutil
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from logs import SMALL, app_log, contents, day, naming, renamed, section, vectors, visits
from repos import PAGES, STOCK, offline, open_repo, versions

from stablevec import InputError, Space, Store
from stablevec.storage.commits import CommitLog
from stablevec.storage.drafts import Draft

ID = "user-4711"
URL = "/statement?email=ann@example.com&token=SECRET9"


@pytest.fixture(scope="module")
def log(events):
    return renamed(events, "client_id", "c7", ID)


def others(log):
    return log.filter(pc.not_equal(log["client_id"], ID))


def clean(store):
    audit = store.audit()
    return (audit.problems, audit.notes) == ([], [])


def test_an_id_leaves_where_and_the_condition_still_holds_for_others(store, log):
    where = f"client_id not in ('{ID}', 'user-0815', 'c9')"
    space = store.train("app", log, until=day(30), where=where, **SMALL)
    space.pool(log, as_of=day(40), method="mean")
    before = space.pages(), space.clients()
    assert len(store.forget(ID).amended) == 2
    assert not naming(store.path, ID) and clean(store)
    assert (space.pages(), space.clients()) == before
    assert space.pool(log, as_of=day(50)).clients == 38
    store.forget("user-0815")
    assert not naming(store.path, "user-0815") and clean(store)
    left = "client_id not in ('forgotten', 'forgotten', 'c9')"
    with duckdb.connect() as database:
        database.execute("set variable store = ?", [str(store.path)])
        database.execute((store.path / "views.sql").read_text())
        query = "select distinct parameters ->> 'where' from snapshots"
        assert database.sql(query).fetchall() == [(left,)]


def test_an_id_leaves_file_names_and_a_job_that_goes_on_naming_it(store, log, tmp_path):
    (folder := tmp_path / "events" / f"client_id={ID}").mkdir(parents=True)
    own = log.filter(pc.equal(log["client_id"], ID))
    pq.write_table(own, folder / f"{ID}.parquet")
    pq.write_table(others(log), folder.parent / "rest.parquet")
    space = store.train("app", folder.parent, until=day(30), **SMALL)
    store.forget(ID)
    space.pool(folder.parent, as_of=day(40), where=f"client_id <> '{ID}'", method="mean")
    assert not naming(store.path, ID) and clean(store)
    paths = store.sql("select distinct path from inputs order by 1")["path"].to_pylist()
    assert paths == [
        f"{folder.parent}/client_id=[forgotten]/[forgotten].parquet",
        f"{folder.parent}/rest.parquet",
    ]


def test_an_id_leaves_the_manifests_of_an_older_format(tmp_path):
    """The store was written by release 0.2.1, with the id in `where` and in a file's name."""
    store = Store(shutil.copytree(Path(__file__).parents[1] / "format2_where", tmp_path / "old"))
    pages = store.space("app").pages()
    assert {path.suffix for path in naming(store.path, ID)} == {".json", ".parquet"}
    store.forget(ID)
    assert not naming(store.path, ID) and clean(store) and store.space("app").pages() == pages


def test_profiles_go_on_after_a_forget_and_keep_no_name(space, store, log, tmp_path):
    def deliver(number):
        rows = log.filter(
            (pc.field("timestamp") >= day(number)) & (pc.field("timestamp") < day(number + 10))
        )
        pq.write_table(rows, folder / f"{number:02}.parquet")

    (folder := tmp_path / f"export-for-{ID}").mkdir()
    for number in range(0, 40, 10):
        deliver(number)
    space.pool(folder, every="10d", as_of=day(40), method="profile")
    before = vectors(space.clients(), "client_id")
    store.forget(ID, pages="cards:list")
    assert vectors(space.clients(), "client_id").items() < before.items()
    deliver(40)
    runs = space.pool(folder, every="10d", as_of=day(50))
    assert [(run.repeated, run.clients) for run in runs] == [(True, 39), (True, 39), (False, 39)]
    assert not naming(store.path, ID) and not naming(store.path, "cards:list") and clean(store)
    assert all(run.repeated for run in space.pool(others(log), every="10d", as_of=day(50)))


def test_only_files_that_name_the_client_are_written_again(space, store, log):
    space.pool(log, as_of=day(40), method="vlad", centres=2)
    assert [rewrite.key for rewrite in store.forget(ID).rewrites] == ["clients"]
    assert store.forget(ID).repeated and clean(store)


def test_profiles_are_made_from_a_table_after_a_forget(space, store, log):
    store.forget(ID)
    assert space.pool(log, as_of=day(40), method="profile").clients == 39 and clean(store)


def test_a_dropped_spaces_manifests_give_an_id_up_too(store, log):
    store.train("app", log, until=day(30), where=f"client_id <> '{ID}'", **SMALL)
    store.drop("app")
    store.forget(ID)
    assert not naming(store.path, ID) and clean(store)


def test_only_an_erasure_may_amend_a_manifest(store, log):
    store.train("app", log, until=day(30), where=f"client_id <> '{ID}'", **SMALL)
    store.forget(ID)
    commit = CommitLog(store.path).read()[3]
    forged = commit.with_reading(commit.change.reading.updated({"where": "true"}))
    (path := store.path / "commits/0000000003.json").unlink()
    path.write_bytes(forged)
    assert "0000000004.json does not follow" in store.audit().problems[0].detail


def test_the_audit_finds_an_id_that_a_faulty_writer_stored(
    space, store, log, monkeypatch, tmp_path
):
    store.forget(ID)
    monkeypatch.setattr(Draft, "redacted", lambda draft, _: draft)
    pq.write_table(log, file := tmp_path / f"{ID}.parquet")
    space.pool(file, as_of=day(30), method="mean")
    assert ["-inputs" in each.detail for each in store.audit().problems] == [True]
    space.pool(log, as_of=day(31), where=f"client_id <> '{ID}'")
    assert [each.check for each in store.audit().problems] == ["forgotten"] * 4
    store.forget(ID)
    assert not naming(store.path, ID) and clean(store)


def test_training_and_refreshing_do_not_learn_from_a_forgotten_client(space, store, log, tmp_path):
    store.forget([ID, "c1", "c2"])
    theirs = visits(section("cards"), 30, 60, 50, seed=5, clients=3, always=["cards:family"])
    full = pa.concat_tables([log, renamed(theirs, "client_id", "c0", ID)])
    rest = full.filter(pc.invert(pc.is_in(full["client_id"], pa.array([ID, "c1", "c2"]))))
    expected = Store(tmp_path / "other").train("app", rest, until=day(60), **SMALL).pages()
    assert store.train("again", full, until=day(60), **SMALL).pages() == expected
    assert space.refresh(full, until=day(60)).scores.added == 1
    assert not naming(store.path, "cards:family")


@pytest.mark.parametrize("method", ["mean", "profile"])
@pytest.mark.parametrize("deleted", [False, True], ids=["deleted later", "deleted at once"])
def test_a_scheduled_job_goes_on_after_a_forget(store, log, method, deleted):
    def job(events, until):
        space = Space(store.path, "app")
        first = space.train(events, until=day(30), **SMALL)
        second = space.refresh(events, until=day(60))
        space.refresh(events, every="30d", until=day(until))
        snapshots = space.pool(events, every="10d", as_of=day(until), method=method)
        return [run.repeated for run in (first, second, *snapshots)]

    job(log, 70)
    store.prune(keep=4)
    store.forget(ID)
    assert job(others(log) if deleted else log, 90) == [True] * 7 + [False] * 2
    assert job(others(log), 90) == [True] * 9


def test_profiles_go_on_from_a_short_log_that_lost_a_client(space, store, log):
    space.pool(log, every="2d", as_of=day(40), method="profile")
    store.forget(ID)
    recent = others(log).filter(pc.field("timestamp") >= day(33))
    runs = space.pool(recent, every="2d", start=day(38), as_of=day(42))
    assert [(run.repeated, run.clients) for run in runs] == [(True, 39), (True, 39), (False, 39)]


def test_a_job_that_names_a_forgotten_client_is_still_held_to_whole_input(store, log):
    where = f"client_id <> '{ID}'"
    space = store.train("app", log, until=day(30), where=where, **SMALL)
    store.forget(ID)
    holed = log.filter((pc.field("timestamp") < day(10)) | (pc.field("timestamp") >= day(15)))
    with pytest.raises(InputError, match="has no events from"):
        space.pool(holed, as_of=day(30), where=where, method="mean")


def test_other_events_are_still_refused_after_a_forget(space, store, log):
    space.pool(log, as_of=day(40), method="mean")
    store.forget(ID)
    late = visits(section("cards"), 35, 36, 1, seed=9, clients=1)
    for changed in (others(log)[3:], pa.concat_tables([others(log), late])):
        with pytest.raises(InputError, match="from other events"):
            space.pool(changed, as_of=day(40))


def with_page(name, clients, first=30):
    extra = visits(section("cards"), first, first + 30, 300, 7, clients, always=[name])
    return app_log(extra)


@pytest.mark.parametrize(
    "name", [URL, "/u/ann@example.com", "/u/ann%40example.com", "/#token=9", "/a;jsessionid=9"]
)
def test_a_name_that_may_hold_a_secret_needs_many_clients(store, name):
    events = with_page(name, clients=29, first=0)
    space = store.train("app", events, until=day(20), **SMALL)
    assert space.refresh(events, until=day(60)).scores.unnamed == 1
    assert not naming(store.path, name)


def test_a_query_string_that_many_share_is_a_page_and_stays_one(space, store):
    space.refresh(with_page("/search?tab=2", clients=30), until=day(60))
    space.refresh(with_page("What is APR? Help", clients=3), until=day(61))
    space.refresh(with_page("/faq?id=3", clients=3), until=day(62), min_clients_sensitive=3)
    assert {"/search?tab=2", "What is APR? Help", "/faq?id=3"} < set(vectors(space.pages()))
    run = space.refresh(with_page("/faq?id=3", clients=3), until=day(63))
    assert run.scores.unnamed == 0 and clean(store)


@pytest.mark.parametrize("page", ["cards:list", "cards:virtual"], ids=["trained", "placed"])
def test_a_forgotten_page_leaves_every_space_and_stays_out(grown, store, events, tmp_path, page):
    other = store.train("other", events, until=day(60), **SMALL)
    grown.revert(3)
    before = vectors(grown.pages())
    erasure = store.forget(pages=[page, "never"])
    assert (erasure.pages, erasure.unseen, erasure.erased_pages) == (2, 1, [page])
    assert vectors(grown.pages()) == {name: bits for name, bits in before.items() if name != page}
    for settings in ({}, STOCK):
        feast = open_repo(tmp_path, settings, name=f"p{len(settings)}")
        found = offline(feast, PAGES, [page, "funds:confirm", "funds:green"], day(95))
        assert versions(found) == [None, 1, 3]

    other.export(file := tmp_path / "vectors.txt")
    file.write_text(file.read_text().replace("loans:form", page))
    store.import_vectors("imported", file)
    store.train("again", events, until=day(90), **SMALL)
    assert grown.refresh(events, until=day(90), readmit=True).scores.added == 1
    assert grown.pool(events, as_of=day(70)).coverage < 1 and grown.drift(events)
    assert not naming(store.path, page) and page not in grown.report() and clean(store)


def test_a_forgotten_page_leaves_the_evidence_of_a_match(space, store, events):
    months = [f"campaignclick-loan-month-{month}-2023" for month in ("jul", "oct")]
    extra = [
        visits(section("loans"), 30 * n, 30 * n + 30, 80, 20 + n, always=[month])
        for n, month in enumerate(months, 1)
    ]
    for date in (60, 90):
        space.refresh(pa.concat_tables([events, *extra]), until=day(date))
    assert space.explain(months[1]).sources == months[:1]
    store.forget(pages=months[0])
    evidence = space.explain(months[1])
    assert evidence.sources == evidence.candidates == evidence.distances == []
    assert not naming(store.path, months[0]) and clean(store)


def test_a_page_that_is_named_after_a_client_goes_with_the_client(space, store):
    events = with_page(f"/profile/{ID}", clients=40)
    space.refresh(events, until=day(60))
    assert store.forget(ID).erased_pages == [f"/profile/{ID}"]
    space.refresh(with_page(f"/posts/{ID}", clients=40), until=day(70))
    assert not naming(store.path, ID) and clean(store)


def test_the_command_forgets_a_pending_page(space, store, cli):
    rare = visits(section("cards"), 30, 60, 6, seed=7, always=[URL])
    space.refresh(app_log(rare), until=day(60), min_clients_sensitive=3)
    assert URL in space.pending()["page"].to_pylist()
    before = contents(store.path)
    assert cli("forget", "--page", URL).code == 2 and contents(store.path) == before
    assert "pages erased: 1" in cli("forget", "--page", URL, "--yes").out
    assert not naming(store.path, "SECRET9")
    assert "Name the clients or pages" in cli("forget").err
