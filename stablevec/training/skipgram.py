"""Skip-gram with negative sampling (Mikolov et al., 2013), fitted from pair counts.

The objective depends on the sessions only through the pair weights n, with row sums m:

    Σᵢⱼ nᵢⱼ log sigmoid(wᵢ·cⱼ) + k Σᵢⱼ mᵢ noiseⱼ log sigmoid(-wᵢ·cⱼ) - Σᵢ λᵢ (|wᵢ|² + |cᵢ|²) / 2

With c held still each row of w is a small logistic regression, and the other way round. So
after a spectral start, the two sides take turns at a Newton-like step on all rows at once.
"""

from functools import partial

import numpy as np

from stablevec.compute import parallel
from stablevec.compute.products import Pull, pull, pull_all
from stablevec.compute.sparse import others_only
from stablevec.compute.spectrum import eigenpairs
from stablevec.options import Training
from stablevec.training.association import Association, noise
from stablevec.training.trainers import Corpus

NEGATIVES = 5
DECAY = 0.7  # λᵢ = DECAY · √mᵢ: one λ for all blurs rare pages or lets busy ones fit noise
ROUNDS = 8
RATE = 0.5
MOMENTUM = 0.5
SHARED_NEGATIVES, FEW_NEGATIVES = 512, 128
COMMON_PAGES = 1 << 15
LONGEST_STEP = 2.0  # the most that one step may move a row's typical score
SETBACK = 0.03  # a loss this much above the best so far is more than sampling noise
DAMPING = 0.3
CONTEXT_SHARE = 0.2


def fit(corpus: Corpus, training: Training) -> np.ndarray:
    """Each page's embedding and its context vector, side by side.

    The embedding is w and a little of c, which draws pages that follow each other together.
    GloVe's w + c goes too far: it parts pages that replace each other, like monthly campaigns.
    """
    association, dim, rng = corpus.association, training.dim, np.random.default_rng(training.seed)
    mass = association.mass
    draws, decay = _draws_and_decay(mass)
    sides = best = _start(association, dim, rng)
    least, rate = np.inf, RATE
    velocity = np.zeros((2, len(mass), dim), np.float32)
    for turn in range(2 * ROUNDS + 1):
        side = turn % 2
        own, other = sides[side], sides[1 - side]
        positive, negative, axes = parallel.together(
            partial(pull, association.weights, own, other),
            partial(_push, own, other, draws[side], draws[1 - side], rng),
            partial(_axes, other, draws[1 - side]),
        )
        if side == 0:
            penalty = sum((decay * each**2).sum(dtype=np.float64) for each in sides) / 2
            loss = penalty - positive.value.sum() - negative.value.sum()
            if not loss <= least * (1 + SETBACK):
                sides, rate, velocity[:] = best, rate / 2, 0
                continue
            best, least = sides, min(loss, least)
        if turn < 2 * ROUNDS:
            step = _newton_step(own, positive, negative, axes, decay)
            cooled = rate * (1 - 0.2 * turn / ROUNDS)
            velocity[side] = MOMENTUM * velocity[side] + cooled * step
            sides = (own + velocity[0], other) if side == 0 else (other, own + velocity[1])
    return np.hstack([best[0] + CONTEXT_SHARE * best[1], best[1]])


def refit(
    association: Association, vectors: np.ndarray, rows: np.ndarray, start: np.ndarray
) -> np.ndarray:
    """Train only `rows`, from `start`, each against the other pages' `vectors`, which stay put.

    Each row of `vectors`, `start` and the result is an embedding followed by a context vector.
    """

    def sides_of(joined: np.ndarray) -> list[np.ndarray]:
        embeddings, contexts = np.hsplit(joined, 2)
        return [embeddings - CONTEXT_SHARE * contexts, contexts]

    rng, (draws, decay) = np.random.default_rng(0), _draws_and_decay(association.mass)
    weights = others_only(association.weights[rows], rows)
    with_itself = association.weights.diagonal()
    fixed, sides, velocity = sides_of(vectors), sides_of(start), [np.float32(0)] * 2
    axes = [*map(_axes, fixed, draws)]
    for side in (0, 1, 0, 1):
        own, other = sides[side], fixed[1 - side]
        value, gradient, error = pull(weights, own, other)
        itself = with_itself[rows] * (1 - np.tanh(np.vecdot(*sides) / 2)) / 2
        positive = Pull(value, gradient + itself[:, None] * sides[1 - side], error + itself)
        negative = _push(own, other, draws[side][rows], draws[1 - side], rng)
        step = _newton_step(own, positive, negative, axes[1 - side], decay[rows])
        velocity[side] = 0.4 * velocity[side] + 0.8 * step
        sides[side] = own + velocity[side]
    moved = np.hstack([sides[0] + CONTEXT_SHARE * sides[1], sides[1]])
    return np.where(np.diff(weights.indptr)[:, None] > 0, moved, start)


def _draws_and_decay(mass: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How often each page is in a negative pair, as the page and as the context; and its λ."""
    draws = NEGATIVES * np.stack([mass, mass.sum() * noise(mass)])
    return draws, (DECAY * np.sqrt(mass)).astype(np.float32)[:, None]


def _push(
    own: np.ndarray,
    other: np.ndarray,
    own_draws: np.ndarray,
    other_draws: np.ndarray,
    rng: np.random.Generator,
) -> Pull:
    """The negative term, estimated on a stratified sample that all the first rows share.

    The later rows are rare pages, for which a smaller sample is as good.
    """
    shares, scale = other_draws / other_draws.sum(), own_draws.astype(np.float32)

    def term(rows: np.ndarray, size: int) -> Pull:
        if len(other) <= size:
            return pull_all(shares, rows, -other)
        drawn = np.searchsorted(np.cumsum(shares)[:-1], (np.arange(size) + rng.random()) / size)
        drawn, times = np.unique(drawn, return_counts=True)
        return pull_all(times / size, rows, -other[drawn])

    terms = [term(own[:COMMON_PAGES], SHARED_NEGATIVES)]
    terms += [term(own[COMMON_PAGES:], FEW_NEGATIVES)] if len(own) > COMMON_PAGES else []
    value, gradient, error = map(np.concatenate, zip(*terms, strict=True))
    gradient *= scale[:, None]
    return Pull(value * scale, gradient, error * scale)


def _axes(vectors: np.ndarray, draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The damped eigenvalues, and the eigenvectors, of one side's second moment.

    A space with fewer pages than dimensions leaves coordinates at zero. Those get no axis, since
    the time to find the axes grows with the cube of their number.
    """
    used = vectors.any(0)
    scaled = vectors.compress(used, 1) * np.sqrt(draws / draws.sum()).astype(np.float32)[:, None]
    spread, axes = np.linalg.eigh(scaled.T @ scaled)
    basis = np.zeros((vectors.shape[1], len(spread)), np.float32)
    basis[used] = axes
    return np.maximum(spread, 0) + DAMPING * np.median(np.abs(spread)), basis


def _newton_step(
    own: np.ndarray,
    positive: Pull,
    negative: Pull,
    axes: tuple[np.ndarray, np.ndarray],
    decay: np.ndarray,
) -> np.ndarray:
    """Each row's gradient, divided by a cheap stand-in for its Hessian: h (G + μμᵀ) + λ.

    h is the row's total error, G the second moment of the other side, and μ the mean vector
    that the row's errors fall on. Without μ, pages in tight clusters overshoot.
    """
    (spread, basis), steps = axes, np.empty_like(own)

    def block(start: int, stop: int) -> None:
        rows = slice(start, stop)
        pulled, pushed = positive.gradient[rows], negative.gradient[rows]
        errors = positive.error[rows, None], negative.error[rows, None]
        height = np.maximum(*errors)
        mean = (pulled - pushed) @ basis
        mean *= np.sqrt(height) / (sum(errors) + 1e-9)
        inverse = 1 / (height * spread + decay[rows])
        step = (pulled + pushed - decay[rows] * own[rows]) @ basis * inverse
        along = mean * inverse  # Sherman-Morrison
        step -= along * (np.vecdot(mean, step) / (1 + np.vecdot(mean, along)))[:, None]
        length = np.sqrt(np.square(step) @ spread)
        step *= (LONGEST_STEP / np.maximum(length, LONGEST_STEP))[:, None]
        np.matmul(step, basis.T, out=steps[rows])

    parallel.over_rows(block, np.arange(len(own) + 1) * 2 * own.shape[1])
    return steps


def _start(
    association: Association, dim: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Factors of the PPMI matrix (Levy and Goldberg, 2014), and one coordinate as a bias."""
    pages = len(association.mass)
    values, vectors = eigenpairs(association.ppmi(), dim - 1, rng)
    page = np.zeros((pages, dim), np.float32)
    page[:, : len(values)] = vectors * np.sqrt(np.abs(values))
    context = page.copy()
    context[:, : len(values)] *= np.sign(values)
    scale, bias = _calibrate(association, page, context, rng)
    page, context = page * scale**0.5, context * scale**0.5
    page[:, -1], context[:, -1] = bias**0.5, -(bias**0.5)
    return page, context


def _calibrate(
    association: Association, page: np.ndarray, context: np.ndarray, rng: np.random.Generator
) -> tuple[float, float]:
    """The scale and bias with which the factors' products best fit a sample of the objective."""
    weights, mass, size = association.weights, association.mass, 4096
    entries = rng.integers(weights.nnz, size=size)
    rows = np.searchsorted(weights.indptr, entries, "right") - 1
    seen = np.vecdot(page[rows], context[weights.indices[entries]])
    shares = weights.data[entries] / weights.data[entries].sum()
    left, right = (rng.choice(len(mass), size, p=p) for p in (mass / mass.sum(), noise(mass)))
    unseen = np.vecdot(page[left], context[right])

    def loss(scale: float, bias: float) -> float:
        positive = shares @ np.logaddexp(0, bias - scale * seen)
        return positive + NEGATIVES * np.logaddexp(0, scale * unseen - bias).mean()

    grid = [(2 ** (power / 2), bias) for power in range(-4, 16) for bias in (1.6, 2.4, 3.2, 4.0)]
    return min(grid, key=lambda point: loss(*point))
