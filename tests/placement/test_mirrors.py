from dataclasses import replace

import numpy as np
import pytest
from logs import census_of, sections_log
from scipy.stats import spearmanr

from stablevec.compute.neighbours import cosine
from stablevec.options import Placing, Training
from stablevec.placement.linear import Ridge
from stablevec.placement.mirror import MIRRORS, mirror_pages
from stablevec.placement.task import Task
from stablevec.training.model import Model


@pytest.fixture(scope="module")
def model():
    return Model(census_of(sections_log(30)), Training(dim=16))


def task_for(model, frozen, **options):
    anchors = np.random.default_rng(0).permutation(np.arange(20, model.census.size))
    halves = np.hsplit(frozen[anchors].astype(np.float32), 2)
    return Task(
        model, anchors, *halves, np.zeros(len(anchors)), 0, np.arange(20), Placing(**options)
    )


@pytest.mark.parametrize(
    ("mirror", "loss"), [*((name, "mse") for name in MIRRORS), ("dense", "cosine")]
)
def test_every_mirror_learns_a_map_without_a_leak_and_repeats(model, mirror, loss, monkeypatch):
    monkeypatch.setattr("stablevec.placement.neural.MAX_STEPS", 50)
    rng = np.random.default_rng(0)
    rotation = np.linalg.qr(rng.normal(size=(16, 16)))[0]
    turned = np.hstack([vectors @ rotation for vectors in model.vectors])
    placed = mirror_pages(task := task_for(model, turned, mirror=mirror, loss=loss))
    assert placed.score.relative_error < 0.1
    assert np.square(placed.embeddings - turned[:20, :16]).mean() < 0.1 * turned[:, :16].var()
    # Noise cannot be predicted, unless a held-out answer leaks into its own evidence.
    noise = task_for(model, rng.normal(size=turned.shape), mirror=mirror, loss=loss)
    assert mirror_pages(noise).score.relative_error > 0.9
    assert MIRRORS[mirror](task).tobytes() == placed.embeddings.tobytes()


@pytest.mark.parametrize("mirror", ["ridge", "resnet"])
def test_a_mirror_learns_what_no_rotation_can(model, mirror, monkeypatch):
    monkeypatch.setattr("stablevec.placement.neural.MAX_STEPS", 200)
    elsewhere = np.random.default_rng(0).normal(size=(30, 32))
    frozen = elsewhere[[int(page.split(":")[0]) for page in model.census.pages.to_pylist()]]
    ours, svd = (mirror_pages(task_for(model, frozen, mirror=m)).score for m in (mirror, "svd"))
    assert ours.mse < 0.5 * svd.mse


def test_ridge_predicts_without_a_row_as_a_fit_without_it_does(monkeypatch):
    monkeypatch.setattr("stablevec.placement.linear.PENALTIES", np.array([1e-12]))
    inputs, targets, queries = np.random.default_rng(0).normal(size=(3, 30, 4))
    queries /= 4  # well within the reach of either fit
    found = Ridge.fit(inputs, targets)(queries, without_own=3)
    for row in range(3):
        without = Ridge.fit(np.delete(inputs, row, 0), np.delete(targets, row, 0))
        np.testing.assert_allclose(found[row], without(queries)[row], atol=1e-5)


def test_confidence_ranks_the_errors_of_new_pages(model):
    rng, fresh = np.random.default_rng(0), np.hstack(model.vectors)
    events = rng.choice([10, 100, 1000], model.census.size)
    frozen = fresh + rng.normal(size=fresh.shape) * fresh.std() * np.sqrt(10 / events)[:, None]
    counted = Model(replace(model.census, events=events), model.training, model.vectors[0])
    placed = mirror_pages(task_for(counted, frozen))
    assert spearmanr(placed.confidence, cosine(placed.embeddings, frozen[:20, :16]))[0] > 0.6
    assert placed.score.confidence_rank > 0.6
