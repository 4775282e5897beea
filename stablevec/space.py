"""A space: one coordinate system that grows by versions and never moves.

Modules that need numba, scikit-learn or matplotlib are imported by the methods that use them.
"""

from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Unpack, overload

import numpy as np
import pyarrow as pa

from stablevec import clock
from stablevec.clock import When
from stablevec.errors import InputError
from stablevec.exchange.writing import write_vectors
from stablevec.keywords import (
    DownstreamOptions,
    DriftOptions,
    File,
    ImportOptions,
    MirrorOptions,
    PoolAtOptions,
    PoolOptions,
    RefreshOptions,
    TrainOptions,
    takes_options,
)
from stablevec.reports import lookups
from stablevec.results import ClientExplanation, Erasure, Explanation, PageRun, Snapshot
from stablevec.runs import checks
from stablevec.storage.commits import CommitLog
from stablevec.storage.history import Entry, History
from stablevec.storage.layout import check_name
from stablevec.storage.schemas import from_lists
from stablevec.storage.snapshots import served
from stablevec.tables import Source

if TYPE_CHECKING:
    from stablevec.evaluation.drift import Drift
    from stablevec.pooling.live import Pooler
    from stablevec.tables.ids import Ids
    from stablevec.tables.weights import Weights


class Space:
    """The space `name` in the store at `store`. Get one from `Store.train` or `Store.space`.

    Every call sees the latest commits. If you ask for a run that was already made, nothing changes,
    and you get that run back with `repeated` set.
    """

    def __init__(self, store: File, name: str) -> None:
        self.name = check_name(name, "space")
        self._commits = CommitLog(store)

    def __repr__(self) -> str:
        return f"<Space {self.name} in {self._commits.layout.root}>"

    @property
    def version(self) -> int:
        """The number of the newest version."""
        return self._history().latest.version

    @property
    def dim(self) -> int:
        """The length of a page's vector."""
        return self._history().dim()

    @takes_options
    def train(self, events: Source, **options: Unpack[TrainOptions]) -> PageRun:
        """Make version 1 from `events`, and return the run.

        `events` is a file, folder or glob, a list of them, an Arrow table, or a DataFrame of
        pandas, Polars or Spark.
        """
        from stablevec.runs.resources import machine_for
        from stablevec.runs.train import Train

        job = Train(self._history_of_new(), options)
        with machine_for(events, options) as machine:
            evidence = job.read(events, machine)
            return next(job.commit(self._commits, [evidence]))

    @takes_options
    def import_vectors(self, path: File | None = None, **options: Unpack[ImportOptions]) -> PageRun:
        """Make version 1 from the vectors that another tool saved at `path`, and return the run.

        The options about reading events are remembered for later runs.
        """
        from stablevec.runs.train import Train

        job = Train(self._history_of_new(), options)
        evidence = job.read_outside(path, options)
        return next(job.commit(self._commits, [evidence]))

    @overload
    def refresh(
        self, events: Source | None = None, *, every: None = None, **options: Unpack[RefreshOptions]
    ) -> PageRun: ...
    @overload
    def refresh(
        self, events: Source | None, *, every: str, **options: Unpack[RefreshOptions]
    ) -> list[PageRun]: ...
    @takes_options
    def refresh(
        self,
        events: Source | None = None,
        *,
        every: str | None = None,
        **options: Unpack[RefreshOptions],
    ) -> PageRun | list[PageRun]:
        """Append the new pages of `events` as the next version, and return the run.

        With `every`, such as "1mo" or "7d", it replays a range of dates and returns a run for each.
        """
        from stablevec.runs.refresh import Refresh
        from stablevec.runs.resources import machine_for

        job = Refresh(self._history(), every, options)
        with machine_for(events, options) as machine:
            windows = job.read(events, machine)
            if options.get("dry_run"):
                return job.plan(job.history, windows[0]).run
            runs = list(job.commit(self._commits, windows))
        return runs if every else runs[0]

    @overload
    def pool(
        self, events: Source, *, every: None = None, **options: Unpack[PoolOptions]
    ) -> Snapshot: ...
    @overload
    def pool(
        self, events: Source, *, every: str, **options: Unpack[PoolOptions]
    ) -> list[Snapshot]: ...
    @takes_options
    def pool(
        self, events: Source, *, every: str | None = None, **options: Unpack[PoolOptions]
    ) -> Snapshot | list[Snapshot]:
        """Store each client's vector from its `events` before `as_of`, and return the snapshot.

        With `every`, such as "1mo" or "7d", it returns one for each date from `start` to `as_of`.
        """
        from stablevec.runs.carry import job_for
        from stablevec.runs.resources import machine_for

        job = job_for(self._history(), every, options)
        with machine_for(events, options) as machine:
            windows = job.read(events, machine)
            runs = list(job.commit(self._commits, windows))
        return runs if every else runs[0]

    @takes_options
    def pool_at(
        self,
        events: Source,
        labels: Source,
        pooling: str | None = None,
        **options: Unpack[PoolAtOptions],
    ) -> pa.Table:
        """A training set: the rows of `labels` in their order, each with an `embedding`.

        `labels` has the columns `client_id` and `event_timestamp`. A row gets its client's vector
        of `pooling` at that instant, from the `events` before it, or null if the client had none.
        Profiles start from the stored snapshots, so they need only the events since those.
        """
        from stablevec.runs.pool_at import PoolAt
        from stablevec.runs.resources import machine_for

        job = PoolAt(self._history(), pooling, labels, options)
        with machine_for(events, options) as machine:
            return job.training_set(events, machine)

    @overload
    def revert(self, version: int) -> PageRun: ...
    @overload
    def revert(self, *, snapshot: When, pooling: str | None = None) -> Erasure: ...
    def revert(
        self,
        version: int | None = None,
        *,
        snapshot: When | None = None,
        pooling: str | None = None,
    ) -> PageRun | Erasure:
        """Withdraw the pages that a refresh added as `version`, from now on.

        Or withdraw the snapshot as of the time `snapshot`, of one `pooling` or by default of all.
        The snapshot before it then answers in its place.
        """
        from stablevec.runs.revert import plan_revert, plan_withdrawal

        reading = self._history().trained.reading
        if version is not None and snapshot is None and pooling is None:
            return self._commits.commit(self.name, partial(plan_revert, version=version))
        if version is not None or not (as_of := reading.instant(snapshot)):
            raise InputError("Give either a version, or `snapshot` and perhaps `pooling`.")
        return self._commits.commit(
            self.name, partial(plan_withdrawal, as_of=as_of, pooling=pooling)
        )

    def pooler(self, pooling: str | None = None, version: int | None = None) -> "Pooler":
        """A function from one client's pages to its vector, by the recipe of a stored `pooling`.

        It uses the pages of `version`. By default that is the one in effect at each call's `as_of`.
        """
        from stablevec.pooling.live import Pooler
        from stablevec.runs import poolings

        history = self._history()
        first = poolings.first_snapshot(history, pooling)
        lookups.up_to(history, version)
        version_at = partial(poolings.version_at, history, version)
        return Pooler(
            first.run.reading, version_at, partial(poolings.stored_method, history, first)
        )

    def export(self, path: File, version: int | None = None, *, replace: bool = False) -> None:
        """Write the pages of `version` to `path`: .parquet, or for word2vec .txt, .vec or .bin.

        An existing file is written over only with `replace`.
        """
        pages = self.pages(version)
        write_vectors(Path(path), pages, from_lists(pages["embedding"], self.dim), replace)

    def report(self) -> str:
        """One self-contained HTML page about the space's versions and new pages."""
        from stablevec.reports.report import render_report

        return render_report(self._history())

    def plot(self, pages: Sequence[str], path: File, top: int = 3) -> None:
        """Draw `pages` and the `top` nearest to each at `path`: .png, .svg or .pdf."""
        from stablevec.reports.plot import plot_pages

        history = self._history()
        names, vectors = history.vectors(history.versions)
        rows = [lookups.row_of(history, page, names) for page in dict.fromkeys(pages)]
        plot_pages(names, vectors, np.array(rows, int), top, Path(path))

    @takes_options
    def drift(self, events: Source, **options: Unpack[DriftOptions]) -> "Drift":
        """Which pages behave differently in `events`, and whether to refresh or retrain."""
        from stablevec.evaluation.drift import find_drift

        return find_drift(self._history(), events, options)

    @takes_options
    def evaluate_mirror(
        self,
        events: Source | None = None,
        *,
        mirrors: Sequence[str] = (),
        **options: Unpack[MirrorOptions],
    ) -> pa.Table:
        """Score `mirrors`, by default all, on the anchors of a refresh from `events`."""
        from stablevec.evaluation.mirrors import compare_mirrors

        return compare_mirrors(self._history(), events, mirrors, options)

    def evaluate_matcher(self) -> pa.Table:
        """False and missed matches for each pair of thresholds, with one `recommended`."""
        from stablevec.evaluation.thresholds import calibrate
        from stablevec.runs.page_tables import frozen_space

        return calibrate(frozen_space(self._history()))

    @takes_options
    def evaluate_downstream(
        self,
        events: Source,
        labels: Source,
        *,
        as_of: When,
        frozen_at: When | None = None,
        frozen_labels: Source | None = None,
        label: Sequence[str] = (),
        methods: Sequence[str] = (),
        estimator: Literal["linear", "boosting"] = "linear",
        **options: Unpack[DownstreamOptions],
    ) -> pa.Table:
        """Cross-validate models of `labels` on the client vectors that `events` give at `as_of`.

        `label` picks columns of the labels, `methods` the ways to pool, and `estimator` the kind
        of model. With `frozen_at`, each model is fitted then, on `frozen_labels` if those differ,
        and scored at `as_of` on the stale, the refreshed and a retrained space.
        """
        from stablevec.evaluation.downstream import Downstream

        job = Downstream(self._history(), as_of, frozen_at, methods, estimator, options)
        return job.score(events, labels, frozen_labels, label)

    def pages(self, version: int | None = None) -> pa.Table:
        """The pages of `version`, by default the newest, in the order they were added."""
        return lookups.pages(self._history(), version)

    def pending(self) -> pa.Table:
        """The pages that the last training or refresh left without a vector, and why."""
        return lookups.pending(self._history())

    def clients(self, as_of: When | None = None, pooling: str | None = None) -> pa.Table:
        """The latest snapshot of `pooling` at or before `as_of`, by default now."""
        return lookups.clients(*self._served(as_of, pooling))

    def lookalikes(
        self,
        seeds: "Ids | File",
        top: int = 100,
        *,
        as_of: When | None = None,
        pooling: str | None = None,
    ) -> pa.Table:
        """The `top` clients who are most like the `seeds`, best first: client_id, score.

        `seeds` is a list of ids, a table or a file. The seeds are left out. The average seed scores
        1, and the average client 0. It ranks the snapshot of `pooling` that is served at `as_of`.
        """
        from stablevec.reports.lookalikes import lookalikes

        return lookalikes(*self._served(as_of, pooling), seeds, top)

    def segments(
        self,
        k: int = 8,
        *,
        as_of: When | None = None,
        pooling: str | None = None,
        replace: bool = False,
    ) -> pa.Table:
        """Group the clients into `k` segments, and return each one's size, activity and pages.

        It takes the snapshot of `pooling` that is served at `as_of`. The first call stores the
        segments' centres, and later ones keep them unless `replace` is set. The SQL view
        client_segments has each client's segment.
        """
        from stablevec.reports.segments import describe
        from stablevec.runs.segment import plan_segments

        chosen = self._served(as_of, pooling)[1].run
        plan = partial(
            plan_segments, pooling=chosen.pooling, k=k, moment=chosen.as_of, replace=replace
        )
        self._commits.commit(self.name, plan)
        history, snapshot = self._served(chosen.as_of, chosen.pooling)
        return describe(history, history.segmentations[chosen.pooling, k], snapshot)

    def explain_client(
        self,
        client: str | int,
        events: Source | None = None,
        weights: "Weights | None" = None,
        *,
        as_of: When | None = None,
        pooling: str | None = None,
    ) -> ClientExplanation:
        """What the vector of `client` says, in the snapshot of `pooling` that is served at `as_of`.

        `weights` is a linear model: a fitted one of scikit-learn, a number for each coordinate, a
        mapping from coordinates' names, or a file. The result then has what each block adds to the
        score. With `events`, which may hold other clients' too, it has what each page adds.
        """
        from stablevec.reports.reasons import explain_client

        return explain_client(*self._served(as_of, pooling), client, events, weights)

    def similar(
        self, page: str | Iterable[float], top: int = 10, version: int | None = None
    ) -> pa.Table:
        """The `top` pages nearest to `page` in `version`: page, similarity, version, origin.

        In place of a name, `page` may be a vector: one as long as a page's, or a client's.
        """
        return lookups.similar(self._history(), page, top, version)

    def explain(self, page: str) -> Explanation:
        """How `page` got its vector, or why it is pending."""
        return lookups.explain(self._history(), page)

    def log(self) -> pa.Table:
        """A row for each run on the space, oldest first."""
        return lookups.runs(self._history())

    def _history(self) -> History:
        return checks.check_exists(self._commits.history(self.name))

    def _served(self, as_of: When | None, pooling: str | None) -> tuple[History, Entry[Snapshot]]:
        history = self._history()
        moment = clock.instant(as_of or "now", history.trained.reading.timezone)
        return history, served(history, pooling or history.usual_pooling, moment)

    def _history_of_new(self) -> History:
        self._commits.check_room()
        return self._commits.history(self.name)
