"""Continuous bag of words with negative sampling (Mikolov et al., 2013), with word2vec's settings.

It runs on one thread, so that the same input gives the same bits.
"""

import numpy as np

from stablevec.compute.jit import kernel
from stablevec.options import Training
from stablevec.training.association import kept_share, noise
from stablevec.training.trainers import Corpus

EPOCHS = 5
LEAST_STEPS = 1_000_000  # a small corpus gets more epochs
RATE = 0.025
NEGATIVES = 5
SHARERS = 4  # successive events with the same negatives, whose vectors then stay in cache


def fit(corpus: Corpus, training: Training) -> np.ndarray:
    sessions, rng = corpus.sequences(), np.random.default_rng(training.seed)
    tokens = np.concatenate(sessions)
    session = np.repeat(np.arange(len(sessions), dtype=np.int32), [*map(len, sessions)])
    events = np.bincount(tokens, minlength=len(corpus.pages))
    kept, chances = kept_share(events), noise(events)
    vectors = (2 * rng.random((len(events), training.dim), np.float32) - 1) / training.dim
    targets = np.zeros_like(vectors)
    epochs = min(max(EPOCHS, LEAST_STEPS // len(tokens)), 200)
    for epoch in range(epochs):
        count = len(chosen := np.flatnonzero(rng.random(len(tokens)) < kept[tokens]))
        reach = rng.integers(1, training.context + 1, count, np.int8)
        draws = NEGATIVES * (count // SHARERS + 1)
        negatives = np.repeat(
            np.arange(len(events), dtype=np.int32), rng.multinomial(draws, chances)
        )
        rng.shuffle(negatives)
        rates = RATE * (1 - np.linspace(epoch, epoch + 1, count, False, dtype=np.float32) / epochs)
        _steps(tokens[chosen], session[chosen], reach, negatives, rates, vectors, targets)
    return vectors


@kernel
def _steps(
    tokens: np.ndarray,
    session: np.ndarray,
    reach: np.ndarray,
    negatives: np.ndarray,
    rates: np.ndarray,
    vectors: np.ndarray,
    targets: np.ndarray,
) -> None:
    """The mean vector of the events around each one learns to tell it from the negatives."""
    dim, f = vectors.shape[1], np.float32
    total, step = np.empty(dim, f), np.empty(dim, f)
    around = np.empty(256, np.uint32)
    for at in range(len(tokens)):
        count = 0
        for other in range(max(at - reach[at], 0), min(at + reach[at] + 1, len(tokens))):
            around[count] = tokens[other]
            count += other != at and session[other] == session[at]
        if not count:
            continue
        for k in range(dim):
            total[k] = step[k] = 0
        for page in around[:count]:
            for k in range(dim):
                total[k] += vectors[page, k]
        for turn in range(NEGATIVES + 1):
            page = np.uint32(
                negatives[at // SHARERS * NEGATIVES + turn - 1] if turn else tokens[at]
            )
            if turn and page == tokens[at]:
                continue
            score = f(0)
            for k in range(dim):
                score += total[k] * targets[page, k]
            error = rates[at] * (f(turn == 0) - f(1) / (f(1) + np.exp(-score / f(count))))
            share = error / f(count)
            for k in range(dim):
                step[k] += error * targets[page, k]
                targets[page, k] += share * total[k]
        for page in around[:count]:
            for k in range(dim):
                vectors[page, k] += step[k]
