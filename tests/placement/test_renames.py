"""Renames that users declare."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from logs import SMALL, day, linked_log, naming, opaque, vectors, with_new_names

from stablevec import InputError


@pytest.fixture(scope="module")
def log():
    return linked_log()


@pytest.fixture
def app(store, log):
    return store.train("app", log, until=day(30), **SMALL)


def test_a_new_name_gets_the_old_ones_bits_without_any_event(app, store, cli, log):
    Path("moved.csv").write_text("old,new\np1,007\n")
    done = cli("refresh", "app", "--renames", "moved.csv")
    assert (done.code, "1 renamed" in done.out) == (0, True)
    assert vectors(app.pages())["007"] == vectors(app.pages())["p1"]
    found = app.explain("007")
    assert (found.origin, found.sources, found.declared) == ("renamed", ["p1"], True)
    assert found.input_files[0].endswith("moved.csv")
    assert "declared in --renames" in cli("explain", "app", "007").out
    rows = store.sql("select version, old, new, declared from renames").to_pylist()
    assert rows == [{"version": 2, "old": "p1", "new": "007", "declared": True}]
    assert not store.audit().problems
    assert app.refresh(renames={"p1": "007"}).repeated


def test_chains_are_followed_and_rows_that_cannot_apply_are_reported(app, log):
    first, second = app.pages()["page"].to_pylist()[:2]
    pairs = [(second, "both"), (first, "both"), ("both", "last"), ("nowhere", "lost")]
    pairs += [("a", "b"), ("b", "a"), (first, second)]
    table = pa.table(dict(zip(("old", "new"), zip(*pairs, strict=True), strict=True)))
    run = app.refresh(log, until=day(60), renames=table)
    stored = vectors(app.pages())
    assert stored["both"] == stored["last"] == stored[first] != stored[second]
    assert {each.new: each.reason for each in run.skipped_renames} == {
        "a": "part of a cycle",
        "b": "part of a cycle",
        "lost": "the old name has no vector",
        second: "the new name has a vector already",
    }
    assert '"nowhere" to "lost"' in str(run)
    again = app.refresh(log, until=day(90), renames=table)
    assert (again.scores.renamed, again.skipped_renames) == (0, run.skipped_renames)


def test_renamed_pages_stand_in_as_anchors_and_keep_profiles_as_they_were(app, store, log):
    names = opaque(app.pages()["page"].to_pylist())
    latest = names | {"p1": "fresh"}
    events = with_new_names(with_new_names(log, names, 30), {names["p1"]: "fresh"}, 60)
    run = app.refresh(events, since=day(30), until=day(60), renames=names)
    assert run.scores.coverage_before < 0.01 < 0.99 < run.scores.coverage_after
    run = app.refresh(events, since=day(60), until=day(90))
    assert (app.explain("fresh").origin, run.scores.mirror.anchors) == ("mirrored", len(latest) - 1)
    assert app.drift(events, since=day(30)).tested > 40
    plain = store.train("plain", log, until=day(30), **SMALL)
    for space, seen in ((app, events), (plain, log)):
        space.pool(seen, every="30d", as_of=day(60))
    ours, theirs = (space.clients()["embedding"].to_pylist() for space in (app, plain))
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_a_reverted_rename_stays_out_but_may_be_corrected(app):
    app.refresh(renames={"p1": "moved"})
    app.refresh(renames={"moved": "moved again"})
    with pytest.raises(InputError, match="Revert version 3 first"):
        app.revert(2)
    app.revert(3)
    app.revert(2)
    assert [each.reason for each in app.refresh(renames={"p1": "moved"}).skipped_renames] == [
        "reverted"
    ]
    app.refresh(renames={"p2": "moved"})
    assert vectors(app.pages())["moved"] == vectors(app.pages())["p2"]


def test_a_forgotten_name_neither_stays_nor_returns(app, store, log):
    app.refresh(log, until=day(60), renames={"p1": "secret-name", "secret-name": "public"})
    store.forget(pages=["secret-name"])
    app.refresh(log, until=day(90), renames={"p2": "secret-name"})
    assert (naming(store.path, "secret-name"), app.explain("public").origin) == ([], "renamed")


@pytest.mark.parametrize(
    ("table", "fault"),
    [
        (pa.table({"from": ["p1"], "to": ["x"]}), "old"),
        (pa.table({"old": ["p1", "p2"], "new": ["x", None]}), "missing in 1 row of `renames`"),
        ({"p1": 7}, "all as text"),
    ],
)
def test_a_bad_table_of_renames_is_refused(app, table, fault):
    with pytest.raises(InputError, match=fault):
        app.refresh(renames=table)
    assert app.version == 1
