"""How well client vectors alone predict labels, and how a frozen model fares later."""

from collections.abc import Sequence
from datetime import datetime
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa
from threadpoolctl import threadpool_limits

from stablevec import clock
from stablevec.clock import Interval, When
from stablevec.compute.arrays import positions
from stablevec.errors import InputError
from stablevec.evaluation.cross_validation import ESTIMATORS, cross_validate
from stablevec.evaluation.features import BASELINES, Labelled, Setting
from stablevec.evaluation.labels import Target, read_targets
from stablevec.events.fingerprints import hash_names
from stablevec.events.machine import Machine
from stablevec.events.reader import read_events
from stablevec.events.shards import Shard
from stablevec.events.windows import WindowEvents
from stablevec.keywords import DownstreamOptions
from stablevec.options import Pooling
from stablevec.pooling.methods import METHODS
from stablevec.progress import progress
from stablevec.runs import checks, dates, poolings, whole_input
from stablevec.runs.evidence import Evidence
from stablevec.runs.resources import machine_for
from stablevec.storage import forgotten
from stablevec.storage.history import History
from stablevec.tables import Source

ALL = ("random", *BASELINES, "profile", "mean", "time-weighted", "vlad-3", "vlad-5", "vlad-10")
MOST_CLIENTS = 50_000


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
        self.recipes = {name: _recipe(name, recipe) for name in _listed(methods) or self._usual()}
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
        with machine_for(None, self.options) as machine:
            windows = self._read(source, machine)
            log = windows[0].sorter.shards
            clients = pa.concat_arrays([*log.parts.map(attrgetter("clients"))])
            targets = read_targets(labels, self.reading, _listed(chosen), clients, frozen_labels)
            events = log.parts.map(partial(_events_of, _sample(targets))).kept()
            with threadpool_limits(1):
                settings, seed = self._settings(windows[-1]), self.history.trained.training.seed
                return self._scores(Labelled(events, log, settings, seed), targets)

    def _usual(self) -> Sequence[str]:
        """The methods that are scored if none is named."""
        names = [self.history.usual_pooling] if self.frozen_at else ALL
        # Documents have no activity to speak of.
        unfit = ("profile", *BASELINES) if self.reading.cleaning else ()
        return [name for name in names if name not in unfit]

    def _read(self, source: Source, machine: Machine) -> list[WindowEvents]:
        """The window of each date; after a frozen one's, also that of the retrained space."""
        ends = [self.frozen_at, self.as_of] if self.frozen_at else [self.as_of]
        intervals = [Interval(end - self.length, end) for end in ends]
        if self.frozen_at:
            intervals += [Interval(self.as_of - dates.refresh_length(self.history), self.as_of)]
        # A profile has no cut-off. The last interval only makes the events before the others count.
        since = clock.EPOCH if "profile" in self.recipes else min(intervals).since
        methods = ["time-weighted", *(recipe.method for recipe in self.recipes.values())]
        extras = {extra for method in methods for extra in METHODS[method].extras}
        gone = forgotten.clients(self.history)
        log = read_events(source, self.reading, since, self.as_of, machine, extras, gone)
        windows = log.cut([*intervals, Interval(since, self.as_of)])[:-1]
        for events in () if self.options.get("allow_partial") else windows[: len(ends)]:
            whole_input.check(self.history, events, "`window`")
        return windows

    def _settings(self, latest: WindowEvents) -> list[Setting]:
        """A model is fitted in the first setting, and scored in each."""
        history, trained = self.history, self.history.trained

        def stored(name: str, moment: datetime, version_at: datetime) -> Setting:
            vectors = history.vectors(history.effective(version_at))
            fits = moment == (self.frozen_at or self.as_of)
            return Setting(name, moment, *vectors, history.first_pages, fits)

        if not self.frozen_at:
            return [stored(history.space, self.as_of, self.as_of)]
        model = Evidence.of_events(latest).model(self.history, trained.admission, trained.training)
        pages = model.census.pages[: model.census.size]
        return [
            stored("then", self.frozen_at, self.frozen_at),
            stored("stale", self.as_of, self.frozen_at),
            stored("refreshed", self.as_of, self.as_of),
            Setting("retrained", self.as_of, pages, model.vectors[0], len(pages), fits=True),
        ]

    def _scores(self, labelled: Labelled, targets: list[Target]) -> pa.Table:
        rows: dict[str, list[dict[str, Any]]] = {target.name: [] for target in targets}
        with progress("Evaluating", len(self.recipes)) as advance:
            for name, recipe in self.recipes.items():
                features = labelled.features(name, recipe)
                for target in targets:
                    scores = cross_validate(target, features, self.estimator)
                    rows[target.name] += [{"method": name} | row for row in scores]
                advance(1)
        return pa.Table.from_pylist([row for some in rows.values() for row in some])


def _listed(names: Sequence[str]) -> Sequence[str]:
    return [names] if isinstance(names, str) else names


def _recipe(method: str, profile: Pooling) -> Pooling:
    """A method's recipe, with the window of the `profile`. Baselines read what that reads."""
    if method in ("profile", *BASELINES):
        return profile
    name, _, centres = method.partition("-") if method.startswith("vlad") else (method, "", "")
    name = "mean" if name == "random" else name
    return Pooling.of({"method": name, "window": profile.window, "centres": centres or None})


def _sample(targets: list[Target]) -> pa.StringArray:
    """All the labelled clients, or a sample of them that no order of the files changes."""
    labelled = pa.concat_arrays([target.clients for target in targets]).unique()
    return labelled.take(np.argsort(hash_names(labelled))[:MOST_CLIENTS])


def _events_of(clients: pa.StringArray, events: Shard) -> Shard:
    return events.of_clients(positions(events.clients, clients) >= 0)
