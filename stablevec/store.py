"""A store: the folder that holds spaces."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from stablevec import clock, rules
from stablevec.audit.checks import Audit, audit
from stablevec.clock import When
from stablevec.errors import InputError
from stablevec.space import Space
from stablevec.storage.history import space_names
from stablevec.storage.log import Log

if TYPE_CHECKING:
    from stablevec.audit.sql import Parameters


class Store:
    """The store at `path`: by default `$STABLEVEC_STORE`, else ./store. Training creates it."""

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        path = path or os.environ.get("STABLEVEC_STORE") or "store"
        if "://" in os.fspath(path):
            raise InputError(f"{path} is a URL. A store is a local or mounted folder.")
        self.path = Path(path).expanduser().absolute()
        self._log = Log(self.path)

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
        found = {name: self.space(name).similar(page, top).select([0, 1]) for name in spaces}
        return pa.concat_tables(
            near.add_column(0, "rank", [range(1, len(near) + 1)]).add_column(
                0, "space", [[name] * len(near)]
            )
            for name, near in found.items()
        )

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
        from stablevec.audit.sql import run_query

        commits = self._log.existing().read(None if known_at is None else clock.instant(known_at))
        return run_query(self._log.layout, commits, query, params)

    def audit(self) -> Audit:
        """Check every file and guarantee again. `ok` tells whether all hold."""
        return audit(self._log.existing())
