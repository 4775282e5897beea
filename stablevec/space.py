"""A space: one coordinate system that grows by versions and never moves."""

import os
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from stablevec import clock, rules
from stablevec.clock import When
from stablevec.errors import InputError
from stablevec.exchange.writing import write_vectors
from stablevec.reports import lookups
from stablevec.results import Explanation, PageRun
from stablevec.storage.commits import CommitLog
from stablevec.storage.history import History
from stablevec.storage.layout import check_name
from stablevec.storage.schemas import from_lists

if TYPE_CHECKING:
    from contextlib import AbstractContextManager

    from stablevec.evaluation.drift import Drift
    from stablevec.events.engine import Engine
    from stablevec.pooling.live import Pooler

PathLike = str | os.PathLike[str]


class Space:
    """Get one from `Store.train` or `Store.space`. Every call sees the latest commits.

    `events` is a file, folder or glob, a list of them, an Arrow table, or a DataFrame of pandas,
    Polars or Spark. `options` are the fields of the models in `stablevec.options`; `train`,
    `refresh` and `pool` all take Resources. Asking again for a run that was already made changes
    nothing and returns that run, with `repeated` set.
    """

    def __init__(self, store: PathLike, name: str) -> None:
        self.name = check_name(name, "space")
        self._log = CommitLog(store)

    def __repr__(self) -> str:
        return f"<Space {self.name} in {self._log.layout.root}>"

    @property
    def version(self) -> int:
        """The number of the newest version."""
        return self._history().latest.version

    @property
    def dim(self) -> int:
        return self._history().dim()

    def train(
        self,
        events: Any,
        *,
        since: When | None = None,
        until: When | None = None,
        text: bool = False,
        **options: Any,
    ) -> PageRun:
        """Make version 1 from the events in the window. Takes Reading, Training, Admission.

        With `text`, they are documents, and it takes Cleaning too.
        """
        from stablevec.runs import first  # numba and scipy: only those who compute wait for them

        with _engine(events, options) as engine:
            return first.train(self._log, self.name, events, since, until, text, options, engine)

    def import_vectors(
        self,
        path: PathLike | None = None,
        *,
        model: str | None = None,
        words: PathLike | Iterable[str] | None = None,
        effective_at: When | None = None,
        text: bool = False,
        **options: Any,
    ) -> PageRun:
        """Make version 1 from another tool's vectors, or a Hugging Face `model`'s for `words`.

        Takes Reading, Admission and, with `text`, Cleaning, for later runs.
        """
        from stablevec.exchange.pretrained import embed_words
        from stablevec.exchange.reading import read_vectors
        from stablevec.runs import first

        if path is not None and model is None and words is None:
            read = partial(read_vectors, path)
        elif path is None and model is not None and words is not None:
            read, text = partial(embed_words, model, words), True
        else:
            raise InputError("Give either a file of vectors, or --model and --words.")
        return first.import_vectors(self._log, self.name, read, effective_at, text, options)

    def refresh(
        self,
        events: Any = None,
        *,
        since: When | None = None,
        until: When | None = None,
        every: str | None = None,
        vectors: PathLike | None = None,
        allow_partial: bool = False,
        dry_run: bool = False,
        **options: Any,
    ) -> Any:
        """Append the window's new pages as the next version. Takes Reading, Admission, Placing.

        Returns a `PageRun`; with `every`, a list of one for each date.
        """
        from stablevec.runs.refresh import Refresh

        if dry_run and every:
            raise InputError("--dry-run shows one refresh, so it takes no --every.")
        history = self._history()
        with _engine(events, options) as engine:
            job = Refresh.read(history, events, vectors, (since, until, every), options, engine)
            plans = [
                partial(job.plan, span=span, allow_partial=allow_partial) for span in job.steps
            ]
            if dry_run:
                return plans[0](history, dry_run=True).run
            if not plans:  # a killed replay may have left only this to do
                self._log.publish()
            runs = [*self._log.commit_each(history, plans)]
        return runs if every else runs[0]

    def pool(
        self,
        events: Any,
        *,
        as_of: When | None = None,
        every: str | None = None,
        start: When | None = None,
        name: str | None = None,
        replace: bool = False,
        allow_partial: bool = False,
        **options: Any,
    ) -> Any:
        """Snapshot each client's vector from its events before `as_of`. Takes Reading, Pooling.

        Returns a `Snapshot`; with `every`, a list of one for each date from `start` to `as_of`.
        """
        from stablevec.runs.pool import pool

        history, dates = self._history(), (start, as_of, every)
        with _engine(events, options) as engine:
            runs = pool(
                self._log, history, events, dates, name, replace, allow_partial, options, engine
            )
        return runs if every else runs[0]

    def revert(self, version: int) -> PageRun:
        """Withdraw the pages that a refresh added as `version`, from now on."""
        from stablevec.runs.revert import plan_revert

        return self._log.commit(self._history().space, partial(plan_revert, version=version))

    def pooler(self, pooling: str = "mean", version: int | None = None) -> "Pooler":
        """A function from one client's pages to its vector, by a stored pooling's recipe."""
        from stablevec.pooling.live import Pooler
        from stablevec.runs import pool

        history = self._history()
        if pooling not in history.poolings:
            raise InputError(f'{self.name} has no pooling "{pooling}". Pool once, to freeze it.')
        recipe, reading = pool.settle(history, pooling, {})
        versions = lookups.up_to(history, version)
        terms = pool.terms_of(history, recipe, pool.centres_of(history, pooling, recipe), versions)
        return Pooler(recipe, reading, terms, len(versions))

    def export(self, path: PathLike, version: int | None = None, *, replace: bool = False) -> None:
        """Write a version's pages as .parquet, or for word2vec as .txt, .vec or .bin."""
        pages = self.pages(version)
        write_vectors(Path(path), pages, from_lists(pages["embedding"], self.dim), replace)

    def report(self) -> str:
        """One self-contained HTML page about the space's versions and new pages."""
        from stablevec.reports.report import render_report

        return render_report(self._history())

    def plot(self, pages: Sequence[str], path: PathLike, top: int = 3) -> None:
        """Draw `pages` and the `top` nearest to each, as .png, .svg or .pdf."""
        from stablevec.reports.plot import plot_pages

        history = self._history()
        names, vectors = history.vectors(history.versions)
        rows = [lookups.row_of(history, page, names) for page in dict.fromkeys(pages)]
        plot_pages(names, vectors, np.array(rows, int), top, Path(path))

    def drift(
        self, events: Any, *, since: When | None = None, until: When | None = None, **options: Any
    ) -> "Drift":
        """Which pages now behave differently, and whether to refresh or retrain. Takes Reading."""
        from stablevec.evaluation import evaluate

        return evaluate.drift(self._history(), events, since, until, options)

    def evaluate_mirror(
        self,
        events: Any = None,
        *,
        mirrors: Sequence[str] = (),
        vectors: PathLike | None = None,
        since: When | None = None,
        until: When | None = None,
        **options: Any,
    ) -> pa.Table:
        """Score `mirrors` (default: all) on the anchors of the refresh with these arguments."""
        from stablevec.evaluation import evaluate

        return evaluate.mirrors(self._history(), events, vectors, (since, until), mirrors, options)

    def evaluate_matcher(self) -> pa.Table:
        """False and missed matches for each pair of thresholds, with one `recommended`."""
        from stablevec.evaluation.thresholds import calibrate
        from stablevec.runs.page_tables import frozen_space

        return calibrate(frozen_space(self._history()))

    def evaluate_downstream(
        self,
        events: Any,
        labels: Any,
        *,
        as_of: When,
        frozen_at: When | None = None,
        frozen_labels: Any = None,
        label: Sequence[str] = (),
        methods: Sequence[str] = (),
        estimator: str = "linear",
        **options: Any,
    ) -> pa.Table:
        """Cross-validate models of `labels` on client vectors. Also takes Reading, and `window`
        and `allow_partial` as `pool` does.

        With `frozen_at`, each is fitted then, on `frozen_labels` if they differ, and scored at
        `as_of` on the stale, the refreshed and a retrained space.
        """
        from stablevec.evaluation import evaluate

        asked = (frozen_labels, labels), (frozen_at, as_of), label, methods, estimator
        return evaluate.downstream(self._history(), events, *asked, options)

    def pages(self, version: int | None = None) -> pa.Table:
        """The pages of a version (default: the newest), in the order they were added."""
        return lookups.pages(self._history(), version)

    def pending(self) -> pa.Table:
        """The pages that the last training or refresh left without a vector, and why."""
        return lookups.pending(self._history())

    def clients(self, as_of: When | None = None, pooling: str = "mean") -> pa.Table:
        """The pooling's latest snapshot at or before `as_of` (default: now)."""
        history = self._history()
        moment = clock.instant(as_of or "now", history.trained.reading.timezone)
        return lookups.clients(history, pooling, moment)

    def similar(self, page: str, top: int = 10, version: int | None = None) -> pa.Table:
        """The `top` other pages by cosine: page, similarity, version, origin."""
        return lookups.similar(self._history(), page, top, version)

    def explain(self, page: str) -> Explanation:
        """How a page got its vector, or why it is pending."""
        return lookups.explain(self._history(), page)

    def log(self) -> pa.Table:
        """A row for each run on the space, oldest first."""
        return lookups.runs(self._history())

    def _history(self) -> History:
        return rules.check_exists(self._log.history(self.name))


def _engine(events: Any, options: dict[str, Any]) -> "AbstractContextManager[Engine]":
    from stablevec.runs.resources import engine_for

    return engine_for(events, options)
