"""Mirrors map a fresh model to the frozen space. Each is scored on anchors that it has not seen."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from stablevec.compute import parallel
from stablevec.compute.neighbours import cosine, spearman
from stablevec.errors import InputError, needs_extra
from stablevec.placement import ridge
from stablevec.placement.linear import Ridge, procrustes
from stablevec.placement.task import Task
from stablevec.progress import progress
from stablevec.results import MirrorScore

MIN_ANCHORS = 10
HELD_OUT = range(50, 1000)  # a fifth of the anchors is hidden; with few, several fifths in turn


def _svd(task: Task) -> np.ndarray:
    fresh = task.model.vectors[0]
    return procrustes(fresh[task.anchors], task.embeddings, fresh[task.pages])


def _network(body: str, task: Task) -> np.ndarray:
    with needs_extra("neural", f"The {body} mirror"):
        from stablevec.placement import neural
    return neural.mirror(body, task)


MIRRORS: dict[str, Callable[[Task], np.ndarray]] = {
    "ridge": ridge.mirror,
    "svd": _svd,
    **{body: partial(_network, body) for body in ("dense", "resnet", "attention", "gru")},
}


@dataclass(frozen=True)
class Mirrored:
    embeddings: np.ndarray  # of the task's pages
    confidence: np.ndarray  # the cosine to the true vector that each can expect
    held_out: np.ndarray  # where the task's first anchors were placed, each without its answer
    score: MirrorScore


def mirror_pages(task: Task) -> Mirrored:
    """Place the pages, and score the method by placing some anchors as if they were new."""
    count = len(task.anchors)
    if count < MIN_ANCHORS:
        raise InputError(
            f"Too few anchors: the fresh model has {count} of the space's first pages, and the "
            f"mirror needs {MIN_ANCHORS}. Check `page_column`, widen the window with `since`, "
            "or train a new space."
        )
    fold = min(count // 5, HELD_OUT.stop)
    hidden = np.arange(fold * min(-(-HELD_OUT.start // fold), 5))
    tasks = [task.hiding(rows) for rows in hidden.reshape(-1, fold)]
    fresh = task.model.vectors[0]  # trained here, before the threads ask for it
    with progress("Mirroring", len(tasks) + 1) as advance:
        results = []
        for placed in parallel.stream(
            MIRRORS[task.placing.mirror], tasks + [task][: len(task.pages)]
        ):
            results.append(placed)
            advance(1)
    placed = np.vstack(results)
    held_out, truth = placed[: len(hidden)], task.embeddings[hidden]
    cosines = cosine(held_out, truth)

    # A vector deserves trust if its page has many events, is far from the mean, and lies where
    # a plain rotation would put it too.
    rows, mean = np.append(task.anchors[hidden], task.pages), task.embeddings.mean(0)
    known = task.hiding(hidden[:fold])
    rotated = procrustes(fresh[known.anchors], known.embeddings, fresh[rows])
    lengths = np.linalg.norm([placed, placed - mean], axis=2) + 1e-9
    signs = [np.log1p(task.model.census.events[rows]), *np.log(lengths), cosine(placed, rotated)]
    evidence = np.column_stack([sign / (sign[: len(hidden)].std() + 1e-3) for sign in signs])
    # Fitted in logarithms, so that no estimate reaches or passes a cosine of 1.
    shortfall = np.log(1 + 1e-6 - cosines.astype(np.float64))
    expected = Ridge.fit(evidence[: len(hidden)], shortfall[:, None])
    bias = np.exp(shortfall).mean() / np.exp(shortfall - expected.misses[:, 0]).mean()
    confidence = (1 - bias * np.exp(expected(evidence[len(hidden) :])[:, 0])).clip(-1, 1)

    linear = Ridge.fit(fresh[task.anchors[:4000]], task.embeddings[:4000])
    mse = np.square(held_out - truth).mean(dtype=np.float64)
    score = MirrorScore(
        anchors=count,
        held_out=len(hidden),
        mse=mse,
        relative_error=mse / max(np.square(truth - mean).mean(dtype=np.float64), 1e-30),
        linear_error=np.square(linear.misses).mean() / max(task.embeddings.var(0).mean(), 1e-30),
        cosine=cosines.mean(),
        confidence_rank=spearman(shortfall - expected.misses[:, 0], shortfall),
    )
    return Mirrored(placed[len(hidden) :], confidence, held_out, score)
