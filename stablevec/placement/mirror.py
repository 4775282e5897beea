"""Mirrors map a fresh model to the frozen space. Each is scored on anchors that it has not seen."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from stablevec.compute import parallel
from stablevec.compute.neighbours import cosine, spearman
from stablevec.errors import InputError, needs_extra
from stablevec.placement import ridge
from stablevec.placement.linear import Ridge, procrustes, relative_error
from stablevec.placement.task import Task
from stablevec.progress import progress
from stablevec.results import MirrorScore

MIN_ANCHORS = 10
HELD_OUT = range(50, 1000)  # a fifth of the anchors is hidden; with few, several fifths in turn
LEAST_PROBES = 5
LINEAR_ANCHORS = 4000
INHERITED = 0.5  # of the anchors' own errors; the rest cancels out among them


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
    errors: np.ndarray  # and the mean squared error
    held_out: np.ndarray  # where the task's first anchors were placed, each without its answer
    score: MirrorScore


def mirror_pages(task: Task, rehearsal: Task | None = None) -> Mirrored:
    """Place the pages, and score the method by placing some anchors as if they were new.

    Those are the probes of the `rehearsal`, if it has enough, and else some of the task's own.
    """
    count = len(task.anchors)
    if count < MIN_ANCHORS:
        raise InputError(
            f"Too few anchors: the fresh model has {count} of the space's pages, and the "
            f"mirror needs {MIN_ANCHORS}. Check `page_column`, widen the window with `since`, "
            "or train a new space."
        )
    if (
        not rehearsal
        or not LEAST_PROBES <= rehearsal.probes <= len(rehearsal.anchors) - MIN_ANCHORS
    ):
        rehearsal = replace(task, probes=0)
    fold = min(len(rehearsal.anchors) // 5, HELD_OUT.stop)
    hidden = np.arange(rehearsal.probes or fold * min(-(-HELD_OUT.start // fold), 5))
    tasks = [rehearsal.hiding(rows) for rows in hidden.reshape(-1, rehearsal.probes or fold)]
    tasks += [task][: len(task.pages)]
    # Both are trained here, before the threads ask for them.
    fresh, _ = task.model.vectors[0], rehearsal.model.vectors
    with progress("Mirroring", len(tasks)) as advance:
        results = []
        for placed in parallel.stream(MIRRORS[task.placing.mirror], tasks):
            results.append(placed)
            advance(1)
    placed = np.vstack(results)
    held_out, truth = placed[: len(hidden)], rehearsal.embeddings[hidden]
    cosines, mean = cosine(held_out, truth), task.embeddings.mean(0)

    evidence = np.vstack([*map(_signs, tasks, results)])
    evidence /= evidence[: len(hidden)].std(0) + 1e-3
    shortfall = np.log(1 + 1e-6 - cosines.astype(np.float64))
    misses = np.square(held_out - truth).mean(1, np.float64)
    expected, ranked = _expected(evidence, shortfall)
    confidence = (1 - expected).clip(-1, 1)
    errors, _ = _expected(evidence, np.log(misses + INHERITED * rehearsal.errors[hidden] + 1e-12))
    # Anchors that are all off in the same way agree well with each other, and pass their error on.
    errors = np.maximum(errors, rehearsal.errors[hidden].mean())

    # The many rare pages of a large site fit no linear map, however sound the log is.
    busy = np.flatnonzero(task.anchors <= np.sort(task.anchors)[:LINEAR_ANCHORS].max())
    linear = Ridge.fit(fresh[task.anchors[busy]], task.embeddings[busy])
    spread = task.embeddings[busy].var(0)
    mse, weights = misses.mean(), rehearsal.model.census.events[rehearsal.anchors[hidden]]
    score = MirrorScore(
        anchors=count,
        held_out=len(hidden),
        mse=mse,
        relative_error=mse / max(np.square(truth - mean).mean(dtype=np.float64), 1e-30),
        probe_error=relative_error(held_out - truth, truth - mean, weights)
        if rehearsal.probes
        else None,
        linear_error=np.square(linear.misses).mean() / max(spread.mean(), 1e-30),
        cosine=cosines.mean(),
        confidence_rank=spearman(ranked, shortfall),
    )
    return Mirrored(placed[len(hidden) :], confidence, errors, held_out, score)


def _signs(task: Task, placed: np.ndarray) -> np.ndarray:
    """What makes a vector deserve trust, with a row for each page.

    Its page has many events, it is far from the mean, and a plain rotation would put it there too.
    """
    lengths = np.linalg.norm([placed, placed - task.embeddings.mean(0)], axis=2) + 1e-9
    events = task.model.census.events[task.pages]
    return np.column_stack([np.log1p(events), *np.log(lengths), cosine(placed, _svd(task))])


def _expected(evidence: np.ndarray, logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From the `logs` of a figure for the first rows, that figure for the other rows.

    Also gives the logarithm that each first row would be given without its own. Fitted in
    logarithms, no estimate reaches or passes 0.
    """
    fitted = Ridge.fit(evidence[: len(logs)], logs[:, None])
    unseen = logs - fitted.misses[:, 0]
    bias = np.exp(logs).mean() / np.exp(unseen).mean()
    return bias * np.exp(fitted(evidence[len(logs) :])[:, 0]), unseen
