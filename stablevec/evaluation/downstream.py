"""How well client vectors alone predict labels, and how a frozen model fares later."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from sklearn import ensemble, linear_model, metrics
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from stablevec import clock
from stablevec.compute import parallel
from stablevec.compute.arrays import positions
from stablevec.errors import InputError
from stablevec.evaluation.labels import EARLIER, LATER, Target
from stablevec.events.batch import Batch
from stablevec.events.hashing import hash_names
from stablevec.events.log import EventLog
from stablevec.options import Pooling
from stablevec.pooling.clients import Terms, Visits
from stablevec.pooling.vlad import fit_centres
from stablevec.progress import progress

METHODS = ("random", "mean", "time-weighted", "vlad-3", "vlad-5", "vlad-10")
ESTIMATORS = ("linear", "boosting")
METRICS = {"binary": "auc", "multiclass": "macro f1", "regression": "r2"}
FOLDS = 5
MOST_CLIENTS = 50_000


class Setting(NamedTuple):
    """Client vectors as of an instant, from some pages' vectors."""

    space: str
    as_of: datetime
    pages: pa.StringArray
    vectors: np.ndarray
    first: int  # how many of the pages are version 1's, which the centres are fitted on


class Pooled(NamedTuple):
    ids: pa.StringArray
    vectors: np.ndarray
    coverage: float


@dataclass(frozen=True)
class Evaluation:
    """A model is fitted in the first setting, and scored in each."""

    log: EventLog
    targets: list[Target]
    settings: list[Setting]
    window: str
    estimator: str
    seed: int

    def table(self, methods: Sequence[str]) -> pa.Table:
        rows = []
        with (
            threadpool_limits(1),
            progress("Evaluating", len(methods) * len(self.targets)) as advance,
        ):
            for method in methods:
                pooled = self._pool(method)
                for target in self.targets:
                    rows += [{"method": method} | row for row in self._score(target, pooled)]
                    advance(1)
        order = [target.name for target in self.targets]
        return pa.Table.from_pylist(sorted(rows, key=lambda row: order.index(row["label"])))

    @cached_property
    def _events(self) -> Batch:
        """Those of the labelled clients: all, or a sample that no file order changes."""
        events = self.log.events
        labelled = pa.concat_arrays([target.clients for target in self.targets]).unique()
        sample = labelled.take(np.argsort(hash_names(labelled))[:MOST_CLIENTS])
        return events.where((positions(events.clients, sample) >= 0)[events.client])

    def _pool(self, method: str) -> list[Pooled]:
        recipe, events = recipe_of(method, self.window), self._events
        visits = Visits(events, recipe, self.log.reading.session_gap)
        pooled: list[Pooled] = []
        for setting in self.settings:
            centres = setting.vectors[:0]
            if recipe.centres:
                centres = fit_centres(setting.vectors[: setting.first], recipe.centres, self.seed)
            since = setting.as_of - clock.span(self.window)
            terms = Terms.of(recipe, setting.pages, setting.vectors, centres)
            clients = visits.pool(terms, since, setting.as_of)
            vectors = clients.embeddings(slice(None))
            if method == "random":
                vectors = np.random.default_rng(len(pooled)).normal(size=vectors.shape)
            inside = (events.time >= clock.micros(since)) & (
                events.time < clock.micros(setting.as_of)
            )
            pooled.append(
                Pooled(clients.ids, vectors, clients.covered.sum() / max(inside.sum(), 1))
            )
        return pooled

    def _score(self, target: Target, pooled: list[Pooled]) -> Iterator[dict[str, Any]]:
        rows = [positions(target.clients, each.ids) for each in pooled]
        # Later settings are compared on the clients that all of them have.
        later = (np.min(rows[1:], axis=0, initial=0) >= 0) & (target.use != EARLIER)
        usable = [(rows[0] >= 0) & (target.use != LATER), *[later] * len(rows[1:])]
        fold = _folds(target, usable[0])
        if min(np.bincount(fold[each], minlength=FOLDS).min() for each in usable) < 2:
            raise InputError(
                f'Too few clients with a label "{target.name}" have a vector. Check that the ids '
                "in the labels are those of the events."
            )

        def score(number: int) -> list[float]:
            known = usable[0] & (fold != number)
            model = _fit(
                target, self.estimator, pooled[0].vectors[rows[0][known]], target.values[known]
            )
            tests = [each & (fold == number) for each in usable]
            return [
                _measure(target.kind, model, each.vectors[row[test]], target.values[test])
                for each, row, test in zip(pooled, rows, tests, strict=True)
            ]

        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            scores = np.array(list(parallel.stream(score, range(FOLDS))))
        for at, (setting, each) in enumerate(zip(self.settings, pooled, strict=True)):
            measured = scores[~np.isnan(scores[:, at]), at]
            yield {
                "dim": each.vectors.shape[1],
                "label": target.name,
                "space": setting.space,
                "metric": METRICS[target.kind],
                "score": measured.mean() if len(measured) else None,
                "spread": measured.std(ddof=1) if len(measured) > 1 else None,
                "clients": int(usable[at].sum()),
                "coverage": each.coverage,
            }


def recipe_of(method: str, window: str) -> Pooling:
    name, _, centres = method.partition("-") if method.startswith("vlad") else (method, "", "")
    return Pooling.of(
        {
            "method": "mean" if name == "random" else name,
            "window": window,
            "centres": centres or None,
        }
    )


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
