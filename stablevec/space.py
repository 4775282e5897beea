"""A space: one coordinate system that grows by versions and never moves."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stablevec import clock, rules
from stablevec.clock import When
from stablevec.errors import InputError
from stablevec.lineage import Explanation, PageRun, Run, Snapshot
from stablevec.storage.history import Entry, History
from stablevec.storage.layout import check_name
from stablevec.storage.log import Log
from stablevec.storage.schemas import to_matrix


class Space:
    """Get one from `Store.train` or `Store.space`. Every call sees the latest commits.

    `events` is a file, folder or glob, a list of them, an Arrow table or a DataFrame. `options`
    are the fields of the models in `stablevec.options`. Asking again for a run that was already
    made changes nothing and returns that run, with `repeated` set.
    """

    def __init__(self, store: Path, name: str) -> None:
        self.name = check_name(name, "space")
        self._log = Log(store)

    def __repr__(self) -> str:
        return f"<Space {self.name} in {self._log.layout.root}>"

    @property
    def version(self) -> int:
        """The number of the newest version."""
        return self._history().latest.version

    @property
    def dim(self) -> int:
        return self._history().trained.training.dim

    def train(
        self, events: Any, *, since: When | None = None, until: When | None = None, **options: Any
    ) -> PageRun:
        """Make version 1 from the events in the window. Takes Reading, Training, Admission."""
        from stablevec import runs  # numba and scipy: only writers wait for them

        return runs.train(self._log, self.name, events, since, until, options)

    def refresh(
        self,
        events: Any,
        *,
        since: When | None = None,
        until: When | None = None,
        allow_partial: bool = False,
        **options: Any,
    ) -> PageRun:
        """Append the window's new pages as the next version. Takes Reading, Admission, Placing."""
        from stablevec import runs

        return runs.refresh(self._log, self.name, events, since, until, allow_partial, options)

    def pool(
        self,
        events: Any,
        *,
        as_of: When,
        name: str | None = None,
        replace: bool = False,
        allow_partial: bool = False,
        **options: Any,
    ) -> Snapshot:
        """Snapshot each client's vector from its events before `as_of`. Takes Reading, Pooling."""
        from stablevec import runs

        return runs.pool(self._log, self.name, events, as_of, name, replace, allow_partial, options)

    def pages(self, version: int | None = None) -> pa.Table:
        """The pages of a version (default: the newest), in the order they were added."""
        history = self._history()
        columns = ["page", "embedding", "version", "origin", "effective_at"]
        return history.read("pages", _up_to(history, version), columns)

    def pending(self) -> pa.Table:
        """The pages that the last training or refresh left without a vector, and why."""
        history = self._history()
        columns = ["page", "events", "clients", "reason"]
        return history.read("pending", history.entries(PageRun)[-1:], columns)

    def clients(self, as_of: When | None = None, pooling: str = "mean") -> pa.Table:
        """The pooling's latest snapshot at or before `as_of` (default: now)."""
        history = self._history()
        moment = clock.instant(as_of or "now", history.trained.reading.timezone)
        entries = [entry for entry in history.snapshots(pooling) if entry.run.as_of <= moment]
        if not entries:
            raise InputError(
                f'{self.name} has no "{pooling}" snapshot by {clock.show(moment)} '
                f"(poolings: {', '.join(history.poolings) or 'none'})."
            )
        columns = ["client_id", "as_of", "embedding", "version", "events", "coverage"]
        return history.read("clients", entries[-1:], columns).slice(0, entries[-1].run.clients)

    def similar(self, page: str, top: int = 10, version: int | None = None) -> pa.Table:
        """The `top` other pages by cosine: page, similarity, version, origin."""
        if top < 1:
            raise InputError(f"--top must be 1 or more, not {top}.")
        pages = self.pages(version)
        row = pc.index(pages["page"], page).as_py()
        if row < 0:
            raise self._no_vector(page, pages["page"])
        vectors = to_matrix(pages["embedding"], self.dim)
        lengths = np.maximum(np.linalg.norm(vectors, axis=1), 1e-15)
        cosines = (vectors @ vectors[row] / (lengths * lengths[row])).clip(-1, 1).astype(float)
        order = np.argsort(-cosines, kind="stable")
        order = order[order != row][:top]
        nearest = pages.select(["page", "version", "origin"]).take(order)
        return nearest.add_column(1, "similarity", pa.array(cosines[order]))

    def explain(self, page: str) -> Explanation:
        """How a page got its vector, or why it is pending."""
        history = self._history()
        places = [("placements", entry) for entry in history.versions]
        for table, entry in [*places, ("pending", history.entries(PageRun)[-1])]:
            rows = history.read(table, [entry]).drop_columns(["space", "written_at"])
            if (row := pc.index(rows["page"], page).as_py()) >= 0:
                files = history.read("inputs", [entry])["path"].to_pylist()
                evidence = rows.slice(row, 1).to_pylist()[0]
                return Explanation(**evidence, run=entry.run, input_files=files)
        raise self._no_vector(page, self.pages()["page"])

    def log(self) -> pa.Table:
        """A row for each training, refresh and pooling of the space, oldest first."""
        rows = [
            {
                "committed_at": commit.committed_at,
                "kind": run.kind,
                "version": run.version,
                "until": run.window.until,
                "events": run.window.events.used,
                "coverage": run.coverage,
                "outcome": run.outcome,
            }
            for run, commit in self._history().entries(Run)
            if isinstance(run, PageRun | Snapshot)
        ]
        return pa.Table.from_pylist(rows)

    def _history(self) -> History:
        return rules.check_exists(self._log.history(self.name))

    def _no_vector(self, page: str, pages: pa.ChunkedArray) -> InputError:
        from rapidfuzz import fuzz, process

        if page in self.pending()["page"].to_pylist():
            return InputError(f'"{page}" is pending: see `stablevec explain`.')
        nearest = process.extract(page, pages.to_pylist(), scorer=fuzz.ratio, limit=3)
        names = ", ".join(f'"{name}"' for name, _, _ in nearest)
        return InputError(f'{self.name} has no page "{page}". The nearest names are {names}.')


def _up_to(history: History, version: int | None) -> list[Entry[PageRun]]:
    if version is not None and not 1 <= version <= len(history.versions):
        last = len(history.versions)
        raise InputError(f"{history.space} has no version {version}: they run from 1 to {last}.")
    return history.versions[:version]
