"""A store: the folder that holds spaces."""

import os
from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import pyarrow as pa

from stablevec import clock
from stablevec.clock import When
from stablevec.errors import InputError
from stablevec.keywords import File, ImportOptions, TrainOptions, takes_options
from stablevec.repo import audit_online, erase_everywhere, online_test
from stablevec.reports.audit import Audit, audit
from stablevec.results import Erasure
from stablevec.runs import checks
from stablevec.space import Space
from stablevec.storage.commits import CommitLog
from stablevec.storage.drafts import Draft
from stablevec.storage.history import History, space_names
from stablevec.tables import Source

if TYPE_CHECKING:
    from stablevec.reports.sql import Parameters
    from stablevec.tables.ids import Ids


class Store:
    """The store at `path`, a folder or an s3://, gs:// or az:// prefix. Training creates it.

    By default it is `$STABLEVEC_STORE`, else ./store.
    """

    def __init__(self, path: File | None = None) -> None:
        self._commits = CommitLog(path or os.environ.get("STABLEVEC_STORE") or "store")
        root = self._commits.layout.root
        self.path: Path | str = Path(root) if isinstance(root, os.PathLike) else str(root)

    def __repr__(self) -> str:
        return f"Store({str(self.path)!r})"

    @takes_options
    def train(self, name: str, events: Source, **options: Unpack[TrainOptions]) -> Space:
        """Make the space `name` from `events`, and return it.

        `events` is a file, folder or glob, a list of them, an Arrow table, or a DataFrame of
        pandas, Polars or Spark.
        """
        space = Space(self.path, name)
        space.train(events, **options)
        return space

    @takes_options
    def import_vectors(
        self, name: str, path: File | None = None, **options: Unpack[ImportOptions]
    ) -> Space:
        """Make the space `name` from the vectors that another tool saved at `path`."""
        space = Space(self.path, name)
        space.import_vectors(path, **options)
        return space

    def space(self, name: str) -> Space:
        """The existing space `name`."""
        space = Space(self.path, name)
        checks.check_exists(self._commits.history(name))
        return space

    def spaces(self) -> list[str]:
        """The names of the store's spaces."""
        return space_names(self._commits.read())

    def similar(
        self, spaces: Sequence[str], page: str | Iterable[float], top: int = 10
    ) -> pa.Table:
        """The `top` pages nearest to `page`, a name or a vector, in each of `spaces`.

        The columns are space, rank, page and similarity.
        """
        rows = [
            {"space": name, "rank": rank, "page": near["page"], "similarity": near["similarity"]}
            for name in dict.fromkeys(spaces)
            for rank, near in enumerate(self.space(name).similar(page, top).to_pylist(), 1)
        ]
        return pa.Table.from_pylist(rows)

    def evaluate_relatedness(
        self,
        spaces: str | Sequence[str],
        pairs: Source,
        *,
        related: float | None = None,
        clusters: int = 10,
        encoding: str = "utf-8",
    ) -> pa.Table:
        """Score `spaces` against people's scores of word `pairs`, on the pairs that all cover.

        A pair is `related` from that score on, by default 80% of the scale. `clusters` is K for
        K-Means, and `encoding` that of the file.
        """
        from stablevec.evaluation.relatedness import compare, read_pairs

        names = [spaces] if isinstance(spaces, str) else spaces
        histories = {name: checks.check_exists(self._commits.history(name)) for name in names}
        vectors = {name: each.vectors(each.versions) for name, each in histories.items()}
        return compare(vectors, read_pairs(pairs, encoding), related, clusters)

    def sql(
        self, query: str, params: "Parameters" = None, *, known_at: When | None = None
    ) -> pa.Table:
        """Run `query`, one DuckDB SELECT with `params`, on what was committed by `known_at`."""
        from stablevec.reports.sql import run_query

        moment = None if known_at is None else clock.instant(known_at)
        return run_query(
            self._commits.layout, self._commits.existing().read(), moment, query, params
        )

    def status(
        self,
        space: str | None = None,
        *,
        max_age: str | timedelta | None = None,
        repo: File | None = None,
    ) -> pa.Table:
        """A row for each pooling of `space`, or of all spaces, about the snapshot that it serves.

        A snapshot is `overdue` if it is older than `max_age`. The column `materialized` comes from
        the Feast repo `repo`, or else from the one around the store.
        """
        from stablevec.reports.status import status

        names, layout = [self.space(space).name] if space else self.spaces(), self._commits.layout
        commits, limit = self._commits.existing().read(), max_age and clock.canonical(max_age)
        histories = [History(layout, commits, name) for name in names]
        return status(
            histories, clock.span(limit) if limit else None, online_test(layout.root, repo)
        )

    def audit(self, repo: File | None = None) -> Audit:
        """Check every file and guarantee again. `ok` tells whether all hold.

        What was forgotten is also looked for in the online stores of `repo` and of the Feast repo
        around the store.
        """
        result = audit(self._commits.existing())
        if result.ok:
            audit_online(self._commits, repo, result)
        return result

    def forget(
        self,
        clients: "Ids" = (),
        *,
        pages: str | Iterable[str] = (),
        file: File | None = None,
        repo: File | None = None,
        dry_run: bool = False,
    ) -> Erasure:
        """Erase `clients` (an id, a list or a table) and `pages` from the store, and keep them out.

        `file` has more ids. All are also erased from the online stores of `repo` and of the Feast
        repo around the store. `dry_run` only tells what would be erased. If a damaged file may
        hold them, the sound files are still cleaned, and then a StoreError names the damaged one.
        """
        from stablevec.runs.forget import check_whole, page_names, plan_forget
        from stablevec.tables.ids import read_ids

        ids, names = read_ids(clients, file), page_names(pages)
        if not len(ids) and not len(names):
            raise InputError("Name the clients or pages to forget, or give `file`.")
        erase = partial(self._erase, "", partial(plan_forget, clients=ids, pages=names), dry_run)
        log = self._commits.existing()
        return check_whole(erase_everywhere(log, repo, erase, ids, names, dry_run=dry_run))

    def prune(
        self,
        space: str | None = None,
        *,
        before: When | None = None,
        keep: int | None = None,
        damaged: bool = False,
        orphan_age: str = "1d",
        dry_run: bool = False,
    ) -> Erasure:
        """Remove the snapshots that are served only `before` a time, but `keep` the newest.

        With `damaged`, it also removes each damaged snapshot, however new. It always removes the
        files that killed runs left over `orphan_age` ago. It takes one `space`, or by default all.
        `dry_run` only tells what would be removed.
        """
        from stablevec.runs.prune import plan_prune

        if keep is not None and keep < 1:
            raise InputError("`keep` must be 1 or more: the newest snapshot always stays.")
        name, age = space and self.space(space).name, clock.span(clock.canonical(orphan_age))
        moment = None if before is None else clock.instant(before)
        plan = partial(plan_prune, space=name, before=moment, keep=keep, age=age, damaged=damaged)
        return self._erase("", plan, dry_run)

    def drop(self, space: str, *, repo: File | None = None, dry_run: bool = False) -> Erasure:
        """Delete `space` with all its pages and snapshots. Its name is then free again.

        Its views are emptied in the online stores of `repo` and of the Feast repo around the store.
        `dry_run` only tells what would be deleted.
        """
        from stablevec.runs.prune import plan_drop

        erase = partial(self._erase, space, plan_drop, dry_run)
        return erase_everywhere(self._commits.existing(), repo, erase, space=space, dry_run=dry_run)

    def migrate(self) -> list[str]:
        """Bring the store to this release's format, as any write would. Returns the steps taken."""
        steps = self._commits.existing().migrate()
        self._commits.publish()
        return steps

    def _erase(
        self, space: str, plan: Callable[[History], Draft[Erasure]], dry_run: bool
    ) -> Erasure:
        commits = self._commits.existing()
        if dry_run:
            return plan(commits.history(space)).run.model_copy(update={"dry_run": True})
        return commits.commit(space, plan)
