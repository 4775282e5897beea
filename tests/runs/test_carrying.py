"""Profiles that are carried forward equal those of one run on the whole log, or are refused."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from logs import SMALL, app_log, contents, day, read, section, table, visits, with_amounts

from stablevec import InputError, Store
from stablevec.events import machine
from stablevec.pooling.methods import clients_at

# Beside the 40 regular clients, 300 who come so seldom that they lapse and return.
SELDOM = visits([*section("loans"), "unknown"], 0, 90, 400, seed=20, clients=300)
LOG = with_amounts(app_log(SELDOM))


def between(first, last, events=LOG):
    return events.filter(
        (pc.field("timestamp") >= day(first)) & (pc.field("timestamp") < day(last))
    )


def deliver(folder, *days, events=LOG):
    folder.mkdir(exist_ok=True)
    for number in days:
        pq.write_table(between(number, number + 1, events), folder / f"{number:03}.parquet")
    return [folder / f"{number:03}.parquet" for number in days]


def assert_holds(space, events, as_of):
    """The snapshot is what one run makes of `events`."""
    expected, found = clients_at(as_of, read(events), space.pooler().method), space.clients(as_of)
    assert found["as_of"][0].as_py() == as_of
    assert found["client_id"].to_pylist() == expected.ids.to_pylist()
    assert found["events"].to_pylist() == expected.events.tolist()
    assert found["coverage"].to_pylist() == (expected.covered / expected.events).tolist()
    embeddings = np.stack(found["embedding"].to_numpy())
    np.testing.assert_allclose(embeddings, expected.embeddings(), atol=1e-4, rtol=0)


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    """Daily files, and a store with their profiles as of the days 30 to 35."""
    home = tmp_path_factory.mktemp("started")
    deliver(home / "log", *range(35))
    space = Store(home / "store").train("app", home / "log", until=day(30), **SMALL)
    space.pool(home / "log", every="1d", as_of=day(35), window="20d")
    return home


@pytest.fixture
def folder(started, tmp_path):
    return shutil.copytree(started / "log", tmp_path / "log")


@pytest.fixture
def app(started, store, folder):
    """That store after day 36's run, which has seen the files in `folder`."""
    shutil.copytree(started / "store", store.path)
    deliver(folder, 35)
    store.space("app").pool(folder, as_of=day(36))
    return store.space("app")


def files_read(store):
    paths = store.sql("select input_files from snapshots order by as_of desc")[0][0].as_py()
    return [Path(path).stem for path in paths]


def late_events(number):
    return with_amounts(visits(section("cards"), number, number + 1, 3, seed=30, clients=45))


@settings(max_examples=10)
@given(
    steps=st.lists(st.sampled_from([0.1, 0.5, 1, 1, 3.25, 12]), min_size=2, max_size=4),
    retention=st.sampled_from([0, 1, 5, 90]),
    offset=st.sampled_from([0, 0.3]),
    as_table=st.booleans(),
)
def test_any_schedule_with_expiring_files_gives_the_vectors_of_one_run(
    started, steps, retention, offset, as_table
):
    with tempfile.TemporaryDirectory() as scratch:
        space = Store(shutil.copytree(started / "store", Path(scratch, "store"))).space("app")
        folder, now = Path(scratch, "log"), 35
        folder.mkdir()
        for step in steps:
            kept = range(int(now - offset - retention), int(now + step) + 1)
            for number in kept:  # each file is a day, which need not start at midnight
                if not (path := folder / f"part-{number}.parquet").exists():
                    pq.write_table(between(number + offset, number + offset + 1), path)
            for path in folder.iterdir():
                if int(path.stem.removeprefix("part-")) not in kept:
                    path.unlink()
            source = pq.read_table(folder) if as_table else folder
            run = space.pool(source, as_of=day(now + step))
            assert run.carried_from == day(now)
            assert_holds(space, LOG, day(now := now + step))
        assert run.window.events.used == len(between(0, now))


def test_a_daily_run_reads_only_the_new_file_of_the_whole_folder(app, store, folder):
    deliver(folder, 36)
    run = app.pool(folder, as_of=day(37))
    assert files_read(store) == ["036"]
    lineage = store.sql("select commit_id, base from snapshots order by as_of").to_pydict()
    assert lineage["base"] == [None, *lineage["commit_id"][:-1]]
    assert "carried forward from the profiles as of 2024-02-06" in str(run)
    assert_holds(app, LOG, day(37))
    assert app.pool(folder, as_of=day(37)).repeated
    assert app.pool(folder / "036.parquet", as_of=day(37)).repeated
    assert all(run.repeated for run in app.pool(folder, every="1d", as_of=day(37)))
    assert store.audit().ok


def test_a_scheduled_range_goes_on_after_its_first_dates_files_have_expired(app, folder):
    runs = app.pool(deliver(folder, 35, 36, 37, 38), every="1d")
    assert [(run.as_of, run.repeated) for run in runs] == [(day(n), n == 36) for n in (36, 37, 38)]
    assert_holds(app, LOG, day(38))


@pytest.mark.parametrize("as_table", [False, True])
@pytest.mark.parametrize("change", ["late", "amounts", "fewer"])
def test_late_and_corrected_days_are_folded_in(app, folder, change, as_table):
    old = between(33, 34)
    if change == "late":
        pq.write_table(late_events(33), folder / "late.parquet")
    else:
        doubled = old.drop_columns("amount").append_column("amount", pc.multiply(old["amount"], 2))
        deliver(folder, 33, events=doubled if change == "amounts" else old[10:])
    for number, base in ((36, 33), (37, 37)):
        deliver(folder, number)
        run = app.pool(pq.read_table(folder) if as_table else folder, as_of=day(number + 1))
        assert run.carried_from == day(base)
        assert_holds(app, pq.read_table(folder), day(number + 1))


@pytest.mark.parametrize("keep", [1, 9])
def test_a_corrected_file_may_lose_the_events_of_its_first_day(app, store, folder, keep):
    deliver(folder, 36, events=between(36, 36.9))
    pq.write_table(between(36.9, 38), folder / "037.parquet")
    app.pool(folder, every="1d", start=day(37), as_of=day(38))
    store.prune(keep=keep)
    deliver(folder, 37, 38)
    assert app.pool(folder, as_of=day(39)).carried_from == (day(36) if keep > 1 else None)
    assert_holds(app, pq.read_table(folder), day(39))


def test_a_snapshot_that_lacks_late_events_is_no_base_until_it_is_replaced(app, folder):
    for number, late in ((36, 31), (37, 34)):
        deliver(folder, number)
        pq.write_table(late_events(late), folder / f"late-{late}.parquet")
        assert app.pool(folder, as_of=day(number + 1)).carried_from == day(31)
    assert_holds(app, pq.read_table(folder), day(38))
    runs = app.pool(folder, every="1d", start=day(31), as_of=day(38), replace=True)
    assert [run.repeated for run in runs] == [True, *[False] * 6, True]
    assert_holds(app, pq.read_table(folder), day(35))


@pytest.mark.parametrize("retention", [8, 90])
def test_events_that_come_late_every_day_are_folded_in(app, store, folder, retention):
    everything, others = [between(0, 36)], pc.field("client_id") != "c1"
    for number, delay in zip(
        range(36, 50), [1, 1, 1, 1, 2, 1, 3, 1, 1, 2, 2, 1, 1, 1], strict=True
    ):
        late = with_amounts(visits(section("cards"), number - delay, number, 3, seed=number))
        everything.append(new := pa.concat_tables([between(number, number + 1), late]))
        pq.write_table(new, folder / f"{number:03}.parquet")
        (folder / f"{number - retention:03}.parquet").unlink(missing_ok=True)
        if number == 36:
            for old in range(number - retention):
                (folder / f"{old:03}.parquet").unlink()
        if number == 44:
            store.forget("c1")
        run = app.pool(folder, as_of=day(number + 1))
        whole = pa.concat_tables(everything)
        assert_holds(app, whole.filter(others) if number >= 44 else whole, day(number + 1))
        assert run.carried_from >= day(number - 6) and len(files_read(store)) <= 7
    assert run.settled_at == day(48) and store.audit().ok
    store.prune(keep=1)
    settled = pq.read_table(store.path / "tables/settled/app")
    assert settled["as_of"].unique().to_pylist() == [day(48)]
    assert "c1" not in settled["client_id"].to_pylist()


def test_a_table_may_keep_late_events_longer_than_the_rest_of_their_day(app):
    arrivals = [between(number, number + 1) for number in range(36)]
    for number in range(36, 46):
        late = with_amounts(visits(section("cards"), number - 2, number, 4, seed=number))
        arrivals.append(pa.concat_tables([between(number, number + 1), late]))
        assert app.pool(pa.concat_tables(arrivals[-7:]), as_of=day(number + 1)).skipped == []
    assert_holds(app, pa.concat_tables(arrivals), day(46))
    with pytest.raises(InputError, match="only a part"):
        app.pool(
            pa.concat_tables([late_events(38), *arrivals[-6:], between(46, 47)]), as_of=day(47)
        )


def test_a_table_goes_on_after_a_forget_although_old_snapshots_are_pruned(app, store):
    store.forget("c1")
    store.prune(keep=3)
    others = pc.field("client_id") != "c1"
    for number, events in ((37, LOG), (38, LOG.filter(others))):
        app.pool(between(number - 14, number, events), as_of=day(number))
        assert_holds(app, LOG.filter(others), day(number))
    many = with_amounts(visits(section("cards"), 30, 31, 10, seed=30))
    with pytest.raises(InputError, match="have changed"):
        app.pool(pa.concat_tables([between(25, 39), many]), as_of=day(39))


@pytest.mark.parametrize("as_table", [False, True])
def test_late_events_are_folded_in_when_the_base_of_a_forget_has_expired(
    app, store, folder, as_table
):
    store.forget("c1")
    for number in (36, 37, 38):
        deliver(folder, number)
        if number == 38:
            pq.write_table(late_events(35), folder / "late.parquet")
        files = sorted(folder.iterdir())[number - 6 :]
        source = pa.concat_tables(map(pq.read_table, files)) if as_table else files
        app.pool(source, as_of=day(number + 1))
    assert_holds(app, pq.read_table(folder).filter(pc.field("client_id") != "c1"), day(39))


def test_events_that_come_late_within_the_day_are_folded_in(app, folder):
    deliver(folder, 36)
    app.pool(folder, as_of=day(36.9))
    pq.write_table(late_events(36), folder / "late.parquet")
    assert app.pool(folder, as_of=day(37)).carried_from == day(36)
    assert_holds(app, pq.read_table(folder), day(37))


@pytest.mark.parametrize("size", [3, 60])
def test_a_late_file_without_its_days_others_is_refused_or_left_out(app, store, folder, size):
    late = with_amounts(visits(section("cards"), 33, 34, size, seed=30))
    pq.write_table(late, folder / "late.parquet")
    new, before = [*deliver(folder, 36), folder / "late.parquet"], contents(store.path)
    for files in (new, [*new, folder / "034.parquet", folder / "035.parquet"]):
        with pytest.raises(InputError, match="other events for 2024-02-03"):
            app.pool(files, as_of=day(37))
    assert contents(store.path) == before
    assert app.pool(new, as_of=day(37), allow_partial=True).skipped == [day(33).date()]
    assert store.sql("select unnest(skipped_days) from snapshots")[0].to_pylist() == [
        day(33).date()
    ]
    assert_holds(app, LOG, day(37))
    assert app.pool([*new, *deliver(folder, 37)], as_of=day(38)).skipped == []
    assert_holds(app, LOG, day(38))


def test_a_day_that_shrinks_is_taken_only_when_asked(app, folder):
    deliver(folder, 33, events=between(33, 33.1))
    deliver(folder, 36)
    with pytest.raises(InputError, match="only a part"):
        app.pool(folder, as_of=day(37))
    app.pool(folder, as_of=day(37), allow_partial=True, replace=True)
    assert_holds(app, pq.read_table(folder), day(37))


def test_a_change_that_no_snapshot_precedes_is_refused_or_left_out(app, store, folder):
    for number in range(25):
        (folder / f"{number:03}.parquet").unlink()
    deliver(folder, 36)
    for number in (27, 33):
        pq.write_table(late_events(number), folder / f"late-{number}.parquet")
    with pytest.raises(InputError, match=r"2024-01-28, 2024-02-03 have changed.* lacks 2024-01-01"):
        app.pool(folder, as_of=day(37))
    assert app.pool(folder, as_of=day(37), allow_partial=True).skipped == [day(27).date()]
    assert_holds(app, pa.concat_tables([LOG, late_events(33)]), day(37))
    deliver(folder, 37)
    assert app.pool(folder, as_of=day(38)).carried_from == day(37)


@pytest.mark.parametrize(("oldest", "base"), [(0, None), (32, 32), (36, 36)])
def test_new_pages_send_a_run_back_as_far_as_its_input_goes(app, folder, oldest, base):
    assert app.refresh(LOG, until=day(37)).scores.added
    deliver(folder, 36)
    run = app.pool(sorted(folder.iterdir())[oldest:], as_of=day(37))
    assert run.carried_from == (base and day(base))
    counted = pc.field("timestamp") >= day(oldest)
    unknown = (pc.field("page") == "cards:virtual") & ~counted
    hidden = LOG.filter(unknown)
    hidden = hidden.set_column(2, "page", pa.repeat("no vector", len(hidden)))
    assert_holds(app, pa.concat_tables([LOG.filter(~unknown), hidden]), day(37))


def test_a_snapshot_on_reverted_pages_is_no_base(app, folder):
    app.refresh(LOG, until=day(37))
    deliver(folder, 36)
    app.pool(folder, as_of=day(37))
    ended = app.revert(2).effective_at
    quiet = {"as_of": ended, "allow_partial": True}
    recent = table([("c1", "cards:home", ended - (day(1) - day(0)))])
    events = pa.concat_tables([between(33, 37), with_amounts(recent)], promote_options="default")
    assert app.pool(events, allow_collapse=True, **quiet).carried_from == day(33)


def test_a_forgotten_client_stays_out_and_the_others_go_on(app, store, folder):
    store.forget("c1")
    deliver(folder, 36)
    assert app.pool(folder, as_of=day(37)).carried_from == day(36)
    others = pc.field("client_id") != "c1"
    assert_holds(app, LOG.filter(others), day(37))
    scrubbed = between(31, 38).filter(others)
    assert app.pool(scrubbed, as_of=day(38)).skipped == []
    assert_holds(app, LOG.filter(others), day(38))


def test_pruned_and_damaged_snapshots_are_passed_over(app, store, folder):
    store.prune(keep=3)
    pq.write_table(late_events(32), folder / "late.parquet")
    deliver(folder, 36, 37)
    assert app.pool(folder, as_of=day(37)).carried_from is None
    newest = store.sql("select commit_id from snapshots order by as_of desc")[0][0]
    (store.path / f"data/{newest}-clients.parquet").unlink()
    with pytest.raises(InputError, match="pruned, damaged or built on reverted pages"):
        app.pool(folder / "037.parquet", as_of=day(38))
    assert app.pool(folder, as_of=day(38)).carried_from == day(32)  # settled profiles
    assert_holds(app, pq.read_table(folder), day(38))


def test_a_reverted_snapshot_is_no_base(app, folder):
    app.revert(snapshot=day(36))
    deliver(folder, 36)
    assert app.pool(folder, as_of=day(37)).carried_from == day(35)
    assert_holds(app, LOG, day(37))


def test_shards_and_threads_change_no_bit(tmp_path, monkeypatch):
    """Only the first clients have new events, and the stored ones fill two row groups."""
    many = table([(f"m{number}", "cards:home", day(29.5)) for number in range(17_000)])
    events = pa.concat_tables([LOG, with_amounts(many)], promote_options="default")
    monkeypatch.setattr(machine, "LEAST_SHARD", 400)

    def pooled(name, **resources):
        space = Store(tmp_path / name).train("app", LOG, until=day(30), **SMALL)
        space.pool(events, as_of=day(30), threads=resources["threads"], memory_limit="4MB")
        space.pool(between(30, 60), as_of=day(60), **resources)
        return space

    whole, cut = pooled("whole", threads=1), pooled("cut", threads=2, memory_limit="1MB")
    assert whole.clients() == cut.clients()
    assert_holds(cut, events, day(60))
