"""Mirrors map a fresh model to the frozen space. Each is scored on anchors that it has not seen."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from stablevec.compute import parallel
from stablevec.errors import InputError
from stablevec.lineage import MirrorScore
from stablevec.placement import ridge
from stablevec.placement.matcher import unit
from stablevec.training.model import Model

# (model, anchor rows, their frozen embeddings and context vectors, rows to place) to embeddings
Mirror = Callable[[Model, np.ndarray, np.ndarray, np.ndarray], np.ndarray]
MIRRORS: dict[str, Mirror] = {"ridge": ridge.mirror}

MIN_ANCHORS = 10
MAX_HELD_OUT = 1000


@dataclass(frozen=True)
class Mirrored:
    embeddings: np.ndarray
    confidence: np.ndarray  # the cosine that held-out anchors with as many events reached
    score: MirrorScore


def mirror_pages(
    name: str, model: Model, anchors: np.ndarray, frozen: np.ndarray, pages: np.ndarray
) -> Mirrored:
    """Place `pages`, and score the method by hiding a fifth of the anchors as if they were new."""
    if len(anchors) < MIN_ANCHORS:
        raise InputError(
            f"Too few anchors: {len(anchors)} of the space's trained pages have enough events in "
            f"this window, and the mirror needs {MIN_ANCHORS}. Check --page-column, widen the "
            "window with --since, or train a new space."
        )
    order = np.random.default_rng(model.training.seed).permutation(len(anchors))
    anchors, frozen = anchors[order], frozen[order]
    held = min(len(anchors) // 5, MAX_HELD_OUT)
    fits = [(anchors, frozen, pages), (anchors[held:], frozen[held:], anchors[:held])]
    model.vectors  # noqa: B018 - trained once, before the threads ask for it
    embeddings, guessed = parallel.stream(lambda fit: MIRRORS[name](model, *fit), fits)

    known = frozen[:, : guessed.shape[1]].astype(np.float64)
    mse = np.square(guessed - known[:held]).mean()
    cosines = np.vecdot(unit(guessed), unit(known[:held]))
    score = MirrorScore(
        anchors=len(anchors),
        held_out=held,
        mse=mse,
        relative_error=mse / max(np.square(known[held:].mean(0) - known[:held]).mean(), 1e-30),
        cosine=cosines.mean(),
    )
    size = np.log(model.census.events)[:, None]
    confidence = ridge.fit_ridge(size[anchors[:held]], cosines[:, None])(size[pages])[:, 0]
    return Mirrored(embeddings, confidence.clip(cosines.min(), cosines.max()), score)
