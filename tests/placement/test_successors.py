"""Renames that a refresh infers, and spaces that outlive their first pages."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from logs import SMALL, day, linked_log, opaque, vectors, with_new_names

from stablevec import GateError

PAGES = [f"p{number}" for number in range(60)]


@pytest.fixture(scope="module")
def log():
    return linked_log()


@pytest.fixture
def app(store, log):
    return store.train("app", log, until=day(30), dim=16)


def inferred(store):
    return {row["old"]: row["new"] for row in store.sql("select old, new from renames").to_pylist()}


def true_error(space, names, events):
    """Of the new `names` against their old ones, weighted by their events."""
    stored = {page: np.frombuffer(bits, "f") for page, bits in vectors(space.pages()).items()}
    pairs = [(old, new) for old, new in names.items() if {old, new} <= stored.keys()]
    old, new = (np.array([stored[page] for page in side]) for side in zip(*pairs, strict=True))
    weights = np.array([events["page"].to_pylist().count(page) for _, page in pairs])
    centre = np.mean(space.pages(version=1)["embedding"].to_pylist(), 0)
    return weights @ np.square(new - old).sum(1) / (weights @ np.square(old - centre).sum(1))


@pytest.mark.parametrize("step", [60, 3, 1], ids=["one", "a third", "all"])
def test_renames_are_inferred_from_opaque_names(app, store, log, cli, step):
    names = opaque(PAGES[::step])
    events = with_new_names(log, names, 45)
    run = app.refresh(events)
    found = inferred(store)
    assert found.items() <= names.items()
    assert len(found) > 0.8 * len(names)
    assert run.coverage > 0.99
    assert true_error(app, names, events) < 0.05
    old, new = found.popitem()
    assert vectors(app.pages())[new] == vectors(app.pages())[old]
    evidence = app.explain(new)
    assert (evidence.sources, evidence.declared) == ([old], False)
    assert min(evidence.certainty, 2 * evidence.traffic_ratio) > 0.99
    assert "inferred, with likeness" in cli("explain", "app", new).out


def test_a_page_that_is_really_new_is_no_successor(store, log):
    """Ten pages stop on the day that ten others start."""
    late, pages = np.array(log["timestamp"].to_pylist()) >= day(45), log["page"].to_pylist()
    events = log.filter(~np.where(late, np.isin(pages, PAGES[:10]), np.isin(pages, PAGES[10:20])))
    run = store.train("app", events, until=day(30), **SMALL).refresh(events)
    assert (run.scores.renamed, run.scores.mirrored) == (0, 10)


def test_a_page_that_lived_long_beside_another_is_no_successor(app, store, log):
    """Half of the pages are renamed, and one of those goes on under both names for two weeks."""
    names = opaque(PAGES[::2])
    renamed = with_new_names(log, names, 45)
    page, time = pc.field("page"), pc.field("timestamp")
    both = log.filter((page == "p0") & (time >= day(45)) & (time < day(60)))
    app.refresh(pa.concat_tables([renamed, both]))
    assert len(inferred(store)) > 20
    assert "p0" not in inferred(store)


def test_shards_and_the_shortcuts_of_a_large_search_change_no_pair(app, log, monkeypatch):
    events = with_new_names(log, opaque(PAGES[::2]), 45)
    whole = app.refresh(events, dry_run=True, threads=1).decisions
    assert app.refresh(events, dry_run=True, memory_limit="1MB").decisions == whole
    monkeypatch.setattr("stablevec.placement.likeness.SHORTLIST", 12)
    monkeypatch.setattr("stablevec.placement.likeness.LEAST_WORK", 0)
    monkeypatch.setattr("stablevec.placement.likeness.ROW_WORK", 200)
    rows = app.refresh(events, dry_run=True).decisions.to_pylist()
    found = {row["sources"][0]: row["page"] for row in rows if row["origin"] == "renamed"}
    assert len(found) > 20
    assert found.items() <= opaque(PAGES).items()


def test_the_reported_error_is_that_of_new_pages(store):
    names = opaque(f"p{number}" for number in range(0, 200, 5))
    events = with_new_names(linked_log(pages=200), names, 70)
    app = store.train("app", events, until=day(40), dim=16)
    run = app.refresh(events, min_certainty=1)
    assert (run.scores.renamed, run.scores.mirrored > 10) == (0, True)
    assert run.scores.mirror.relative_error == pytest.approx(
        true_error(app, names, events), abs=0.15
    )


def test_the_gate_refuses_to_leave_the_recent_traffic_unplaced(app, log):
    others = linked_log(60, 90, app=1)
    strangers = pa.array([f"new {client}" for client in others["client_id"].to_pylist()])
    others = with_new_names(others.set_column(0, "client_id", strangers), opaque(PAGES), 0)
    events = pa.concat_tables([linked_log(0, 30), linked_log(30, 60), others])
    with pytest.raises(GateError, match=r"leaves 100% of the recent events.*`renames`"):
        app.refresh(events, allow_partial=True)
    assert app.refresh(events, max_unplaced=1, allow_partial=True).scores.recent_coverage == 0


def test_pages_are_not_mirrored_from_anchors_that_stopped_before_they_came(app, log):
    """A few sessions span the redesign, which is too little to map one side to the other."""
    events = with_new_names(log, opaque(PAGES), 45 + 2.5 / 86400)
    with pytest.raises(GateError, match="leaves 100% of the recent events"):
        app.refresh(events, min_certainty=1)


def test_later_pages_become_anchors_when_the_first_are_gone(store):
    """Each month a sixth of the pages are replaced, and no rename is looked for."""
    events, names = linked_log(0, 270), dict(zip(PAGES, PAGES, strict=True))
    for month in range(1, 9):
        new = opaque(names[page] for page in PAGES[month % 6 :: 6])
        events = with_new_names(events, new, 30 * month)
        names = {page: new.get(name, name) for page, name in names.items()}
    space = store.train("app", events, until=day(30), dim=16)
    runs = space.refresh(events, every="30d", until=day(270), min_certainty=1)
    recent = pc.mean(pc.is_in(events["page"], space.pages(version=runs[-2].version)["page"]))
    assert (runs[-1].scores.coverage_before, runs[-1].coverage) == pytest.approx(
        (recent.as_py(), 1)
    )
    assert true_error(space, names, events) < 0.4
    reported = runs[-1].scores.mirror.relative_error
    assert reported == pytest.approx(true_error(space, names, events), abs=0.15)
    assert 0 < space.drift(events, until=day(90)).wear < space.drift(events).wear
