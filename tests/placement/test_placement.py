import json
import sys

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from logs import (
    SECTIONS,
    SMALL,
    app_log,
    census_of,
    contents,
    day,
    section,
    shuffled,
    vectors,
    visits,
)
from rapidfuzz.distance import Levenshtein

from stablevec import GateError, InputError
from stablevec.compute.neighbours import cosine, nearest, unit
from stablevec.options import Placing
from stablevec.placement.names import find_candidates

CAMPAIGN = "campaignclick-loan-month-{}-2023".format
FAQ = "help:center:faq:{}".format


def shown(page, where, first, sessions):
    """30 days of sessions in a section, with `page` in each."""
    seed = sum(page.encode()) * 100 + len(where)
    return visits(section(where), first, first + 30, sessions, seed, clients=500, always=[page])


def refreshed(store, *extra, until=(60,), **options):
    events = app_log(*extra)
    space = store.train("app", events, until=day(30), **SMALL)
    for number in until:
        space.refresh(events, until=day(number), **options)
    return space


@given(
    st.lists(st.text("abé", min_size=1, max_size=12), min_size=2, max_size=30, unique=True),
    st.sampled_from([0, 0.1, 0.25, 0.5, 1]),
)
def test_candidates_match_a_plain_search(names, limit):
    assert_found(names[::2], names[1::2], limit)


@pytest.mark.parametrize("limit", [0.1, 0.2])
def test_the_index_of_names_misses_none(limit):
    rng, letters = np.random.default_rng(0), [*"abcdé:"]
    existing = ["".join(rng.choice(letters, rng.integers(8, 45))) for _ in range(300)]

    def edited(name):
        for _ in range(rng.integers(1, 1.2 * limit * len(name) + 2)):
            at = rng.integers(len(name))
            name = name[:at] + rng.choice(["", "x"]) + name[at + rng.integers(2) :]
        return name

    assert_found([*{*map(edited, existing)} - {*existing}], existing, limit)


def test_a_large_space_looks_for_neighbours_among_its_busiest_pages(store, monkeypatch):
    monkeypatch.setattr("stablevec.placement.place.LANDMARKS", 20)
    monkeypatch.setattr("stablevec.placement.ridge.LANDMARKS", 20)
    monkeypatch.setattr("stablevec.training.skipgram.COMMON_PAGES", 20)
    space = refreshed(store)
    assert space.similar("cards:virtual", 1)["page"][0].as_py() in section("cards")
    busiest = census_of(app_log().filter(pc.field("timestamp") < day(60))).pages[:20]
    assert {*space.explain("cards:virtual").neighbours} <= {*busiest.to_pylist()}


def assert_found(new, existing, limit):
    for name, found in zip(new, find_candidates(new, existing, limit), strict=True):
        distances = [Levenshtein.distance(name, old) / max(len(name), len(old)) for old in existing]
        near = sorted((distance, row) for row, distance in enumerate(distances) if distance < limit)
        assert list(zip(found.distances, found.rows, strict=True)) == near


@pytest.mark.parametrize("sessions", [5, 60], ids=["too few events to mirror", "enough"])
def test_a_campaign_takes_the_mean_of_its_earlier_months(store, sessions):
    old = [CAMPAIGN(month) for month in ("jul", "oct", "sep")]
    others = [shown("campaignclick-mortgage-month-oct-2023", "funds", 0, 60)]
    others += [shown(page, "loans", 0, 60) for page in old]
    space = refreshed(store, *others, shown(CAMPAIGN("nov"), "loans", 30, sessions))
    found = space.explain(CAMPAIGN("nov"))
    assert (found.origin, found.sources, sorted(found.candidates)) == ("matched", old, old)
    assert found.distances == pytest.approx([0.0909] * 3, abs=1e-4)
    stored = {
        page: np.frombuffer(bits, np.float32) for page, bits in vectors(space.pages()).items()
    }
    mean = np.mean([stored[page] for page in old], axis=0)
    np.testing.assert_allclose(stored[CAMPAIGN("nov")], mean, atol=1e-6)


def test_pages_alike_in_name_only_are_not_matched(store):
    old = [shown(FAQ(number), where, 0, 60) for number, where in enumerate(["cards", "loans"])]
    space = refreshed(store, *old, shown(FAQ(2), "funds", 30, 60), shown(FAQ(3), "funds", 30, 5))
    assert space.explain(FAQ(2)).origin == "mirrored"
    assert space.explain(FAQ(3)).reason == "too few events"
    assert space.explain(FAQ(3)).candidates == [FAQ(0), FAQ(1)]


@pytest.mark.parametrize(
    ("where", "sessions", "origin"),
    [("loans", 60, "matched"), ("funds", 60, "mirrored"), ("loans", 5, None)],
)
def test_a_single_namesake_needs_the_mirror_to_agree(store, where, sessions, origin):
    extra = shown(CAMPAIGN("oct"), "loans", 0, 60), shown(CAMPAIGN("nov"), where, 30, sessions)
    assert refreshed(store, *extra, min_certainty=1).explain(CAMPAIGN("nov")).origin == origin


@pytest.mark.parametrize(("where", "origin"), [("loans", "renamed"), ("funds", "mirrored")])
def test_a_like_name_makes_a_successor_only_among_the_same_neighbours(store, where, origin):
    extra = shown(CAMPAIGN("oct"), "loans", 0, 60), shown(CAMPAIGN("nov"), where, 30, 60)
    space = refreshed(store, *extra)
    assert space.explain(CAMPAIGN("nov")).origin == origin
    assert set(space.similar(CAMPAIGN("nov"), 4)["page"].to_pylist()) & set(section(where))


def test_a_copy_does_not_confirm_its_source(store):
    months = [("oct", 0, 60), ("nov", 30, 60), ("dec", 60, 5)]
    extra = [shown(CAMPAIGN(month), "loans", first, count) for month, first, count in months]
    space = refreshed(store, *extra, until=(60, 90), min_certainty=1)
    assert space.explain(CAMPAIGN("nov")).origin == "matched"
    last = space.explain(CAMPAIGN("dec"))
    assert (len(last.candidates), last.reason) == (2, "too few events")


def test_a_pending_page_is_placed_once_it_has_evidence(store):
    extra = shown("new", "loans", 30, 5), shown("new", "loans", 60, 40)
    space = refreshed(store, *extra, until=(60, 90))
    assert (space.explain("new").origin, space.explain("new").version) == ("mirrored", 3)
    assert store.sql("select version from pending_pages where page = 'new'")[0].to_pylist() == [2]
    assert not len(space.pending())


def test_a_section_cut_off_from_every_known_page_stays_pending(store):
    space = refreshed(store, visits(section("island"), 30, 60, 100, seed=30))
    assert set(space.pending()["page"].to_pylist()) == set(section("island"))


def test_new_pages_land_among_their_neighbours(grown, store):
    for page in ("cards:virtual", "funds:green"):
        nearest = grown.similar(page, top=6)["page"].to_pylist()
        assert set(nearest) == set(section(page.split(":")[0]))
    anchors = store.sql("select scores.mirror.anchors::int from versions order by version")
    assert anchors[0].to_pylist() == [None, 24, 24]  # a placed page is never an anchor


def test_a_missing_extra_is_named(space, events, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.delitem(sys.modules, "stablevec.placement.neural", raising=False)
    monkeypatch.delattr("stablevec.placement.neural", raising=False)
    with pytest.raises(InputError, match=r"needs torch.*\[neural\]"):
        space.refresh(events, until=day(60), preset="paper")


def test_the_papers_rule_goes_by_names_alone(store):
    old = [shown(CAMPAIGN(month), "loans", 0, 60) for month in ("sep", "oct")]
    lone = "campaignclick-cards-week-0{}".format
    new = [shown(CAMPAIGN("nov"), "funds", 30, 60), shown(lone(2), "cards", 30, 60)]
    events = app_log(*old, shown(lone(1), "cards", 0, 60), *new)
    space = store.train("app", events, until=day(30), **SMALL)

    def origins(**options):
        run = space.refresh(events, until=day(60), dry_run=True, **options)
        found = {row["page"]: row["origin"] for row in run.decisions.to_pylist()}
        return found[CAMPAIGN("nov")], found[lone(2)]

    assert origins(min_certainty=1) == ("mirrored", "matched")
    assert origins(preset="paper", mirror="svd") == ("matched", "mirrored")
    assert Placing.of({"preset": "paper"}).mirror == "gru"


def test_a_match_may_take_its_best_candidate_alone(store):
    months = [("jan", 0, 60), ("mar", 0, 60), ("jun", 30, 5)]
    events = app_log(*(shown(CAMPAIGN(month), "loans", first, n) for month, first, n in months))
    space = store.train("app", events, until=day(30), **SMALL)
    space.refresh(events, until=day(60), match="best")
    assert vectors(space.pages())[CAMPAIGN("jun")] == vectors(space.pages())[CAMPAIGN("jan")]


def test_the_gate_refuses_shuffled_names_and_a_dry_run_writes_nothing(space, store, events, cli):
    pq.write_table(shuffled(events), "shuffled.parquet")
    pq.write_table(events, "events.parquet")
    files = contents(store.path)
    for mirror in ("ridge", "svd"):  # the first could place these pages by their names alone
        with pytest.raises(GateError, match="train a new space"):
            space.refresh("shuffled.parquet", mirror=mirror)
    refused, shown_refusal = (
        cli("refresh", "app", "shuffled.parquet", *f) for f in ([], ["--dry-run"])
    )
    assert (refused.code, shown_refusal.code, "gate refuses" in refused.err) == (1, 1, True)
    dry = cli("refresh", "app", "events.parquet", "--dry-run", "--format", "json")
    assert (dry.code, contents(store.path)) == (0, files)
    space.refresh(events)
    placed = store.sql("select page, origin, confidence from placements where version = 2")
    assert placed.to_pylist() == [
        {k: r[k] for k in placed.column_names} for r in json.loads(dry.out)
    ]


def test_explain_shows_neighbours_in_both_spaces(grown):
    found = grown.explain("funds:green")
    assert {*found.neighbours[:6]} == {*found.frozen_neighbours[:6]} == {*section("funds")}


def test_errors_do_not_compound_over_twelve_refreshes(store):
    """Each month's page is seen with its section and with the last month's page."""
    parts = [visits(section(name), 0, 390, 2000, seed) for seed, name in enumerate(SECTIONS)]
    for month in range(1, 13):
        pages = [f"m{month}", f"m{max(month - 1, 1)}"]
        parts += [visits(section("cards"), 30 * month, 30 * month + 30, 60, 99, always=pages)]
    events = pa.concat_tables(parts)
    space = store.train("app", events, until=day(30), **SMALL)
    assert len(space.refresh(events, every="30d", until=day(390))) == 12
    stored = {page: np.frombuffer(bits, "f") for page, bits in vectors(space.pages()).items()}
    centre = np.mean([stored[page] for page in section("cards")], axis=0)
    cosines = [cosine(stored[f"m{month}"], centre) for month in range(1, 13)]
    assert min(cosines) > 0.8
    assert np.mean(cosines[-3:]) > np.mean(cosines[:3]) - 0.03


def test_too_few_anchors_are_refused(space, events):
    renamed = events.set_column(2, "page", pc.utf8_upper(events["page"]))
    with pytest.raises(InputError, match="Too few anchors: none"):
        space.refresh(renamed, until=day(60))
    with pytest.raises(InputError, match="Too few anchors: the fresh model has 6"):
        space.refresh(events.filter(pc.starts_with(events["page"], "cards")), until=day(60))


def test_a_refresh_reports_coverage_before_and_after(space, events):
    scores = space.refresh(events, until=day(60)).scores
    pages = events.filter(pc.less(events["timestamp"], day(60)))["page"].to_pylist()
    assert scores.coverage_before == pytest.approx(1 - pages.count("cards:virtual") / len(pages))
    assert (scores.mirrored, scores.coverage_after) == (1, 1)


def test_a_refresh_with_nothing_to_add_records_what_is_pending(store):
    events = app_log(shown("rare", "loans", 0, 4), shown("rarer", "loans", 20, 9))
    space = store.train("app", events, until=day(15), **SMALL)
    run = space.refresh(events, until=day(30))
    assert (run.version, space.version, "nothing to add" in str(run)) == (1, 1, True)
    assert store.sql("select page from pending_pages order by 1")[0].to_pylist() == [
        "rare",
        "rarer",
    ]


@pytest.mark.parametrize(("size", "count"), [(2, 10), (41, 3), (5003, 1), (5003, 32)])
def test_nearest_matches_a_full_sort(size, count):
    base, own = np.random.default_rng(0).normal(size=(size, 6)), np.array([0, size - 1])
    expected = np.argsort(-unit(base[own]) @ unit(base).T)[:, 1 : count + 1]
    assert nearest(base[own], base, count, own)[0].tolist() == expected.tolist()
