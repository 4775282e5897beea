"""A store: the folder that holds spaces."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from stablevec import clock, rules
from stablevec.clock import When
from stablevec.errors import InputError
from stablevec.reports.audit import Audit, audit
from stablevec.results import Erasure
from stablevec.space import Space
from stablevec.storage.commits import CommitLog
from stablevec.storage.drafts import Draft
from stablevec.storage.history import History, space_names

if TYPE_CHECKING:
    from stablevec.reports.sql import Parameters


class Store:
    """The store at `path`, a folder or s3://bucket/prefix. Training creates it.

    By default it is `$STABLEVEC_STORE`, else ./store.
    """

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self._log = CommitLog(path or os.environ.get("STABLEVEC_STORE") or "store")
        root = self._log.layout.root
        self.path: Any = Path(root) if isinstance(root, os.PathLike) else str(root)

    def __repr__(self) -> str:
        return f"Store({str(self.path)!r})"

    def train(self, name: str, events: Any, **options: Any) -> Space:
        """Make a new space. See `Space.train` for the arguments."""
        space = Space(self.path, name)
        space.train(events, **options)
        return space

    def import_vectors(
        self, name: str, path: str | os.PathLike[str] | None = None, **options: Any
    ) -> Space:
        """Make a new space from another tool's vectors. See `Space.import_vectors`."""
        space = Space(self.path, name)
        space.import_vectors(path, **options)
        return space

    def space(self, name: str) -> Space:
        space = Space(self.path, name)
        rules.check_exists(self._log.history(name))
        return space

    def spaces(self) -> list[str]:
        return space_names(self._log.read())

    def similar(self, spaces: Sequence[str], page: str, top: int = 10) -> pa.Table:
        """The pages nearest to `page` in each of `spaces`: space, rank, page, similarity."""
        rows = [
            {"space": name, "rank": rank, "page": near["page"], "similarity": near["similarity"]}
            for name in dict.fromkeys(spaces)
            for rank, near in enumerate(self.space(name).similar(page, top).to_pylist(), 1)
        ]
        return pa.Table.from_pylist(rows)

    def evaluate_relatedness(
        self,
        spaces: str | Sequence[str],
        pairs: Any,
        *,
        related: float | None = None,
        clusters: int = 10,
        encoding: str = "utf-8",
    ) -> pa.Table:
        """Score `spaces` against people's scores of word pairs, on the pairs that all cover."""
        from stablevec.evaluation.relatedness import compare, read_pairs

        names = [spaces] if isinstance(spaces, str) else spaces
        histories = {name: rules.check_exists(self._log.history(name)) for name in names}
        vectors = {name: each.vectors(each.versions) for name, each in histories.items()}
        return compare(vectors, read_pairs(pairs, encoding), related, clusters)

    def sql(
        self, query: str, params: "Parameters" = None, *, known_at: When | None = None
    ) -> pa.Table:
        """Run one DuckDB SELECT over the views, as committed by `known_at` (default: now)."""
        from stablevec.reports.sql import run_query

        moment = None if known_at is None else clock.instant(known_at)
        return run_query(self._log.layout, self._log.existing().read(), moment, query, params)

    def audit(self) -> Audit:
        """Check every file and guarantee again. `ok` tells whether all hold."""
        return audit(self._log.existing())

    def forget(
        self,
        clients: Any = (),
        *,
        file: str | os.PathLike[str] | None = None,
        repo: str | os.PathLike[str] | None = None,
        dry_run: bool = False,
    ) -> Erasure:
        """Erase `clients` (an id, a list or a table) and those in `file` from every snapshot.

        They also leave the online stores of `repo` and of the Feast repo around the store.
        """
        from stablevec.events.ids import read_ids
        from stablevec.runs.erase import plan_forget

        ids, root = read_ids(clients, file), self._log.existing().layout.root
        own = root.parent
        has_repo = isinstance(own, os.PathLike) and (own / "feature_store.yaml").status()
        folders = dict.fromkeys(
            Path(each).resolve() for each in (repo, has_repo and str(own)) if each
        )
        if not folders:
            return self._erase(partial(plan_forget, ids=ids), dry_run)
        from stablevec.feast import online

        repos = [online.client_views(folder, root) for folder in folders]
        if repo and not repos[0][1]:
            raise InputError(f"--repo {repo} has no online view of the clients in {root}.")
        try:
            erasure = self._erase(partial(plan_forget, ids=ids), dry_run)
        finally:  # a damaged store is no reason to go on serving them
            for config, views in [] if dry_run else repos:
                online.erase(config, views, root, ids)
        return erasure.model_copy(update={"views": [v.name for _, views in repos for v in views]})

    def prune(
        self,
        space: str | None = None,
        *,
        before: When | None = None,
        keep: int | None = None,
        orphan_age: str = "1d",
        dry_run: bool = False,
    ) -> Erasure:
        """Remove the snapshots that are served only `before` a time, but `keep` the newest.

        With neither, it removes only the files that killed runs left over `orphan_age` ago.
        """
        from stablevec.runs.erase import plan_prune

        if keep is not None and keep < 1:
            raise InputError("--keep must be 1 or more: the newest snapshot always stays.")
        name, age = space and self.space(space).name, clock.span(clock.canonical(orphan_age))
        moment = None if before is None else clock.instant(before)
        self._log.existing()
        return self._erase(
            partial(plan_prune, space=name, before=moment, keep=keep, age=age), dry_run
        )

    def migrate(self) -> list[str]:
        """Bring the store to this release's format, as any write would. Returns the steps taken."""
        steps = self._log.existing().migrate()
        self._log.publish()
        return steps

    def _erase(self, plan: Callable[[History], Draft[Erasure]], dry_run: bool) -> Erasure:
        if dry_run:
            return plan(self._log.history("")).run.model_copy(update={"dry_run": True})
        return self._log.commit("", plan)
