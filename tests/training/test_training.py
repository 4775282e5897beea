from collections import Counter, defaultdict
from datetime import timedelta
from itertools import combinations, pairwise

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from logs import SMALL, START, census_of, day, read, section, table, vectors, visits
from scipy.sparse import csr_array, random_array
from scipy.special import expit, log_expit

from stablevec import InputError
from stablevec.compute.products import multiply, pull, pull_all
from stablevec.compute.spectrum import eigenpairs
from stablevec.options import Training
from stablevec.training import skipgram
from stablevec.training.census import count_visits
from stablevec.training.pairs import count_pairs
from stablevec.training.trainers import TRAINERS, Corpus

ROW = st.tuples(
    st.sampled_from("xy"),
    st.sampled_from("abcde"),
    st.integers(0, 12).map(lambda n: START + timedelta(minutes=15 * n)),
    st.sampled_from(["", "1", "2"]),
    st.integers(0, 2),
)
NAMES = ("client_id", "page", "timestamp", "session_id", "rank")


def plain_sessions(rows, ranked):
    grouped, sessions = defaultdict(list), []
    for row in sorted(rows, key=lambda row: (row[2], row[4] if ranked else 0)):
        grouped[row[0], row[3]].append(row)
    for (_, named), group in grouped.items():
        sessions.append([group[0][1]])
        for before, row in pairwise(group):
            if not named and row[2] - before[2] >= timedelta(minutes=30):
                sessions.append([])
            sessions[-1].append(row[1])
    return sessions


@given(st.lists(ROW, min_size=1, max_size=80), st.booleans(), st.integers(1, 6))
def test_sessions_and_pair_counts_match_a_plain_version(rows, ranked, context):
    events = read(table(rows, NAMES), order_column="rank" if ranked else "")
    sessions, expected = events.in_sessions("30m"), plain_sessions(rows, ranked)
    names = np.array(events.pages.to_pylist())
    found = np.split(names[sessions["page"]], np.flatnonzero(sessions["opens"])[1:])
    assert sorted(map(list, found)) == sorted(expected)
    assert count_visits(sessions)[1].tolist() == [
        len({r[0] for r in rows if r[1] == n}) for n in names
    ]

    counts = Counter()
    for session in expected:
        for (i, one), (j, other) in combinations(enumerate(p for p in session if p != "e"), 2):
            counts.update({(one, other): max(context + 1 - (j - i), 0)})
            counts.update({(other, one): max(context + 1 - (j - i), 0)})
    vocabulary = np.flatnonzero(names != "e")
    pairs = count_pairs(sessions, vocabulary, context)
    assert pairs.toarray().tolist() == [
        [counts[one, other] for other in names[vocabulary]] for one in names[vocabulary]
    ]


def test_one_long_shuffled_session_is_put_in_order():
    order = np.random.default_rng(0).permutation(5000).tolist()
    events = read(table([("c", str(n), day(n / 1e4)) for n in order]))
    pages = events.pages.take(events.in_sessions("30m")["page"])
    assert pages.cast(pa.int64()).to_pylist() == sorted(order)


@pytest.mark.parametrize("dim", [3, 40])
def test_the_kernel_matches_numpy(dim):
    rng = np.random.default_rng(0)
    weights = random_array((30, 700), density=0.6, rng=rng, dtype=np.float32).tocsr()
    own, other = (rng.normal(size=(rows, dim)).astype(np.float32) for rows in weights.shape)
    dense, scores = weights.toarray(), own @ other.T
    np.testing.assert_allclose(multiply(weights, other), dense @ other, atol=1e-4)
    for found, by in [
        (pull(weights, own, other), dense),
        (pull_all(dense[0], own, other), dense[0]),
    ]:
        errors = by * expit(-scores)
        np.testing.assert_allclose(found.gradient, errors @ other, atol=5e-3)
        np.testing.assert_allclose(found.error, errors.sum(1), rtol=1e-3)
        np.testing.assert_allclose(found.value, (by * log_expit(scores)).sum(1), rtol=1e-3)


@pytest.mark.parametrize("trainer", TRAINERS)
def test_every_trainer_puts_a_section_together_and_repeats(store, events, trainer):
    space, again = (store.train(n, events, until=day(30), trainer=trainer, dim=12) for n in "ab")
    assert vectors(space.pages()) == vectors(again.pages())
    assert space.refresh(events, until=day(60), max_error=2).scores.mirrored == 1
    assert space.similar("cards:virtual", top=1)["page"][0].as_py().startswith("cards:")
    for page in space.pages(1)["page"].to_pylist():
        nearest = space.similar(page, top=5, version=1)["page"].to_pylist()
        assert {page, *nearest} == set(section(page.split(":")[0]))


@pytest.mark.parametrize("trainer", ["skipgram", "stems", "lsa", "glove"])
def test_a_space_may_have_more_dimensions_than_pages(store, events, trainer):
    space = store.train("app", events, until=day(30), trainer=trainer, dim=40)
    assert set(space.similar("cards:home", top=5)["page"].to_pylist()) < set(section("cards"))
    assert store.audit().ok


def test_the_eigenpairs_match_numpy():
    rng = np.random.default_rng(0)
    axes = np.linalg.qr(rng.normal(size=(200, 200)))[0]
    wanted = (-0.7) ** np.arange(200)
    values, vectors = eigenpairs(csr_array(axes * wanted @ axes.T), 10, rng, passes=3)
    np.testing.assert_allclose(values, wanted[:10], atol=1e-4)
    np.testing.assert_allclose(abs(np.vecdot(vectors.T, axes.T[:10])), 1, atol=1e-3)


def test_fitting_lowers_the_loss_and_survives_a_wild_rate(events, monkeypatch):
    association = census_of(events).association
    weights, mass = association.weights.toarray(), association.mass

    def loss(**settings):
        with monkeypatch.context() as patch:
            for name, value in settings.items():
                patch.setattr(skipgram, name, value)
            embeddings, contexts = np.hsplit(
                skipgram.fit(Corpus(None, association, list), Training(dim=8)), 2
            )
        pages = embeddings - skipgram.CONTEXT_SHARE * contexts
        scores, negatives = pages @ contexts.T, 5 * np.outer(mass, skipgram.noise(mass))
        size = skipgram.DECAY * np.sqrt(mass) @ (pages**2 + contexts**2).sum(1) / 2
        return size - (weights * log_expit(scores) + negatives * log_expit(-scores)).sum()

    assert loss() < 0.98 * loss(ROUNDS=0)
    assert loss(RATE=50.0) < 1.04 * loss(ROUNDS=0)


def test_pages_without_evidence_stay_pending(store, events):
    rare = visits(section("cards"), 0, 30, 5, seed=20, always=["rare"])
    alone = table([(f"c{n}", "bounce", "alone", day(n)) for n in range(20)], events.column_names)
    space = store.train("app", pa.concat_tables([events, rare, alone]), until=day(30), **SMALL)
    reasons = {row["page"]: row["reason"] for row in space.pending().to_pylist()}
    assert reasons == {"rare": "too few events", "alone": "no known neighbours"}


def test_a_log_with_nothing_to_learn_is_refused(store):
    with pytest.raises(InputError, match="Nothing to train on"):
        store.train("app", table([("c", "p", day(0))]))
    assert not store.path.exists()


def test_dimensions_beyond_the_pages_change_nothing_and_cost_no_axes(events, monkeypatch):
    corpus, eigh, sizes = Corpus(None, census_of(events).association, list), np.linalg.eigh, []
    monkeypatch.setattr(np.linalg, "eigh", lambda matrix: sizes.append(len(matrix)) or eigh(matrix))
    narrow, wide = (skipgram.fit(corpus, Training(dim=dim))[:, :dim] for dim in (40, 300))
    np.testing.assert_allclose(wide @ wide.T, narrow @ narrow.T, atol=1e-2)
    assert max(sizes) == len(wide) + 1  # one coordinate is the bias
