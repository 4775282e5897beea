"""Fit a model of one label on some clients' features, and score it on the other clients."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn import ensemble, linear_model, metrics
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from stablevec.compute import parallel
from stablevec.compute.arrays import positions
from stablevec.errors import InputError
from stablevec.evaluation.features import Features
from stablevec.evaluation.labels import EARLIER, LATER, Target
from stablevec.events.fingerprints import hash_names

ESTIMATORS = ("linear", "boosting")
METRICS = {"binary": "auc", "multiclass": "macro f1", "regression": "r2"}
FOLDS = 5


def cross_validate(
    target: Target, by_space: dict[str, Features], estimator: str
) -> Iterator[dict[str, Any]]:
    """A row of scores for each of the features. The models are fitted on the first of them."""
    features = [*by_space.values()]
    rows = [positions(target.clients, each.ids) for each in features]
    fitted = (rows[0] >= 0) & (target.use != LATER)
    # The later features are compared on the clients that all of them have.
    later = (np.min(rows[1:], axis=0, initial=0) >= 0) & (target.use != EARLIER)
    usable, fold = [fitted, *[later] * len(rows[1:])], _folds(target, fitted)
    if min(np.bincount(fold[each], minlength=FOLDS).min() for each in usable) < 2:
        raise InputError(
            f'Too few clients with a label "{target.name}" have a vector. Check that the ids '
            "in the labels are those of the events."
        )

    def examples(at: int, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        chosen = chosen & usable[at]
        return features[at].vectors[rows[at][chosen]], target.values[chosen]

    def score(held_out: int) -> list[float]:
        model = _fit(target, estimator, *examples(0, fold != held_out))
        tests = (examples(at, fold == held_out) for at in range(len(features)))
        return [_measure(target.kind, model, *test) for test in tests]

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        scores = np.array(list(parallel.stream(score, range(FOLDS))))
    for at, (space, each) in enumerate(by_space.items()):
        measured = scores[~np.isnan(scores[:, at]), at]
        yield {
            "dim": each.vectors.shape[1],
            "label": target.name,
            "space": space,
            "metric": METRICS[target.kind],
            "score": measured.mean() if len(measured) else None,
            "spread": measured.std(ddof=1) if len(measured) > 1 else None,
            "clients": int(usable[at].sum()),
            "coverage": each.coverage,
        }


def _folds(target: Target, fitted: np.ndarray) -> np.ndarray:
    """A fold for each row: the same for all of a client's, and each class dealt out evenly."""
    _, first, client = np.unique(hash_names(target.clients), return_index=True, return_inverse=True)
    fold = np.empty(len(first), np.int64)
    fold[np.lexsort((target.values[first], fitted[first]))] = np.arange(len(first)) % FOLDS
    return fold[client]


def _fit(target: Target, estimator: str, vectors: np.ndarray, values: np.ndarray) -> Any:
    if len(np.unique(values)) < 2:
        raise InputError(f'Nearly all clients with a vector have the same "{target.name}".')
    regression = target.kind == "regression"
    if estimator == "boosting":
        trees = (
            ensemble.HistGradientBoostingRegressor
            if regression
            else ensemble.HistGradientBoostingClassifier
        )
        with threadpool_limits(1):  # OpenMP's limit holds for the calling thread only
            return trees(random_state=0, early_stopping=False, max_leaf_nodes=15).fit(
                vectors, values
            )
    # The penalty grows with the dimension, so that long vectors do not simply overfit.
    strength = vectors.shape[1] / 4
    balance = "balanced" if target.kind == "multiclass" else None
    classifier = linear_model.LogisticRegression(C=1 / strength, max_iter=200, class_weight=balance)
    line = linear_model.RidgeCV(np.logspace(0, 4, 5)) if regression else classifier
    return make_pipeline(StandardScaler(), line).fit(vectors, values)


def _measure(kind: str, model: Any, vectors: np.ndarray, values: np.ndarray) -> float:
    if len(np.unique(values)) < 2:
        return np.nan
    if kind == "binary":
        return metrics.roc_auc_score(values, model.decision_function(vectors))
    if kind == "regression":
        return metrics.r2_score(values, model.predict(vectors))
    return metrics.f1_score(values, model.predict(vectors), average="macro", zero_division=0)
