"""How well client vectors alone predict labels, and how a frozen model fares later."""

import warnings
from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from sklearn import ensemble, linear_model, metrics
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from stablevec import clock
from stablevec.clock import Interval, When
from stablevec.compute import parallel
from stablevec.compute.arrays import positions
from stablevec.compute.parts import Parts
from stablevec.errors import InputError
from stablevec.evaluation.baselines import Svd, rfm
from stablevec.evaluation.labels import EARLIER, LATER, Target, read_targets
from stablevec.events.fingerprints import hash_names
from stablevec.events.reader import read_events
from stablevec.events.shards import Shard
from stablevec.events.windows import WindowEvents
from stablevec.keywords import DownstreamOptions
from stablevec.options import Pooling
from stablevec.pooling.method import Material
from stablevec.pooling.methods import METHODS, clients_at
from stablevec.pooling.sample import sample_clients
from stablevec.progress import progress
from stablevec.runs import checks, dates, poolings, whole_input
from stablevec.runs.evidence import Evidence
from stablevec.storage.history import History
from stablevec.tables import Source

BASELINES = ("rfm", "svd+rfm")
ALL = ("random", *BASELINES, "profile", "mean", "time-weighted", "vlad-3", "vlad-5", "vlad-10")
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
    # How many of the pages are version 1's. None if the setting before this one did the fitting.
    first: int | None


class Pooled(NamedTuple):
    ids: pa.StringArray
    vectors: np.ndarray
    coverage: float | None


class Downstream:
    """A model is fitted at `frozen_at`, if that is given, and else at `as_of`."""

    def __init__(
        self,
        history: History,
        as_of: When,
        frozen_at: When | None,
        methods: Sequence[str],
        estimator: str,
        options: DownstreamOptions,
    ) -> None:
        self.history, self.estimator, self.options = history, estimator, options
        recipe, self.reading = poolings.settle(history, "", {**options, "method": "profile"})
        self.as_of = clock.instant(as_of, self.reading.timezone)
        self.frozen_at, self.length = self.reading.instant(frozen_at), clock.span(recipe.window)
        names = (
            [methods]
            if isinstance(methods, str)
            else methods or ([history.usual_pooling] if frozen_at else ALL)
        )
        if not methods and self.reading.cleaning:  # documents have no activity to speak of
            names = [name for name in names if name not in ("profile", *BASELINES)]
        self.recipes = {name: _recipe(name, recipe) for name in names}
        if estimator not in ESTIMATORS:
            raise InputError(f"`estimator` is one of {', '.join(ESTIMATORS)}.")
        if self.frozen_at and self.frozen_at >= self.as_of:
            raise InputError("`frozen_at` must be before `as_of`.")
        checks.check_effective(history, self.frozen_at or self.as_of)

    def score(
        self, source: Source, labels: Source, frozen_labels: Source | None, chosen: Sequence[str]
    ) -> pa.Table:
        """A row for each label, method and setting."""
        if frozen_labels is not None and not self.frozen_at:
            raise InputError("`frozen_labels` needs `frozen_at`.")
        windows = self._read(source)
        (events,) = windows[0].sorter.shards.parts
        chosen = [chosen] if isinstance(chosen, str) else chosen
        targets = read_targets(labels, self.reading, chosen, events.clients, frozen_labels)
        # All the labelled clients, or a sample that no order of the files changes.
        labelled = pa.concat_arrays([target.clients for target in targets]).unique()
        sample = labelled.take(np.argsort(hash_names(labelled))[:MOST_CLIENTS])
        some = events.of_clients(positions(events.clients, sample) >= 0)
        rows: dict[str, list[dict[str, Any]]] = {target.name: [] for target in targets}
        with threadpool_limits(1), progress("Evaluating", len(self.recipes)) as advance:
            settings = self._settings(windows[-1])
            for method in self.recipes:
                pool = self._baseline if method in BASELINES else self._pool
                made = zip(settings, pool(events, some, method, settings), strict=True)
                pooled = {setting.space: vectors for setting, vectors in made}
                for target in targets:
                    rows[target.name] += [
                        {"method": method} | r for r in self._score(target, pooled)
                    ]
                advance(1)
        return pa.Table.from_pylist([row for some in rows.values() for row in some])

    def _read(self, source: Source) -> list[WindowEvents]:
        """The window of each date; after a frozen one's, also that of the retrained space."""
        ends = [self.frozen_at, self.as_of] if self.frozen_at else [self.as_of]
        intervals = [Interval(end - self.length, end) for end in ends]
        if self.frozen_at:
            intervals += [Interval(self.as_of - dates.refresh_length(self.history), self.as_of)]
        # A profile has no cut-off. The last interval only makes the events before the others count.
        since = clock.EPOCH if "profile" in self.recipes else min(intervals).since
        methods = ["time-weighted", *(recipe.method for recipe in self.recipes.values())]
        extras = {extra for method in methods for extra in METHODS[method].extras}
        log = read_events(source, self.reading, since, self.as_of, extras=extras)
        windows = log.cut([*intervals, Interval(since, self.as_of)])[:-1]
        for events in () if self.options.get("allow_partial") else windows[: len(ends)]:
            whole_input.check(self.history, events, "`window`")
        return windows

    def _settings(self, latest: WindowEvents) -> list[Setting]:
        """A model is fitted in the first setting, and scored in each."""
        history, trained = self.history, self.history.trained

        def stored(name: str, moment: datetime, version_at: datetime) -> Setting:
            vectors = history.vectors(history.effective(version_at))
            fitted = moment == (self.frozen_at or self.as_of)
            return Setting(name, moment, *vectors, history.first_pages if fitted else None)

        if not self.frozen_at:
            return [stored(history.space, self.as_of, self.as_of)]
        model = Evidence.of_events(latest).model(self.history, trained.admission, trained.training)
        pages = model.census.pages[: model.census.size]
        return [
            stored("then", self.frozen_at, self.frozen_at),
            stored("stale", self.as_of, self.frozen_at),
            stored("refreshed", self.as_of, self.as_of),
            Setting("retrained", self.as_of, pages, model.vectors[0], len(pages)),
        ]

    def _pool(
        self, events: Shard, labelled: Shard, name: str, settings: list[Setting]
    ) -> Iterator[Pooled]:
        """The `labelled` clients' vectors in each setting, by a method fitted on all `events`."""
        recipe, seed = self.recipes[name], self.history.trained.training.seed
        for setting in settings:
            if setting.first is not None:
                past = Parts.of(events.within(Interval(clock.EPOCH, setting.as_of)))
                sample = partial(sample_clients, past, setting.pages)
                material = Material(setting.vectors, setting.first, seed, sample)
                state = METHODS[recipe.method].fit(recipe, material)
            method = METHODS[recipe.method](recipe, setting.pages, setting.vectors, state)
            clients = clients_at(setting.as_of, labelled, method)
            vectors = clients.embeddings()
            if name == "random":
                rng = np.random.default_rng([*setting.space.encode()])
                vectors = rng.normal(size=vectors.shape)
            yield Pooled(clients.ids, vectors, clients.covered.sum() / max(clients.total, 1))

    def _baseline(
        self, events: Shard, labelled: Shard, name: str, settings: list[Setting]
    ) -> Iterator[Pooled]:
        """As `_pool`, for features that need no page vectors."""
        for setting in settings:
            window = Interval(setting.as_of - self.length, setting.as_of)
            inside = labelled.within(window)
            features = rfm(inside, clock.micros(setting.as_of))
            if name == "svd+rfm":
                if setting.first is not None:
                    svd = Svd.fit(events.within(window))
                features = np.column_stack([svd.encode(inside), features])
            yield Pooled(inside.clients, features, None)

    def _score(self, target: Target, by_space: dict[str, Pooled]) -> Iterator[dict[str, Any]]:
        pooled = [*by_space.values()]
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


def _recipe(method: str, profile: Pooling) -> Pooling:
    """A method's recipe, with the window of the `profile`. Baselines read what that reads."""
    if method in ("profile", *BASELINES):
        return profile
    name, _, centres = method.partition("-") if method.startswith("vlad") else (method, "", "")
    name = "mean" if name == "random" else name
    return Pooling.of({"method": name, "window": profile.window, "centres": centres or None})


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
