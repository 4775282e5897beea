"""The table of renames that a refresh is given."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import pyarrow as pa

from stablevec.errors import InputError
from stablevec.placement.decisions import Frozen
from stablevec.placement.renames import Declared, resolve
from stablevec.storage.history import History
from stablevec.storage.redaction import Redactor
from stablevec.tables import Source, sources
from stablevec.tables.columns import Column, Wanted
from stablevec.wording import counted


@dataclass(frozen=True)
class Renames:
    pairs: list[tuple[str, str]]  # of an old name and a new one, in order and each once
    sizes: Mapping[str, int]  # of the files that they came from

    @classmethod
    def read(cls, source: Source | Mapping[str, str], encoding: str) -> Self:
        """From a table with the columns `old` and `new`, or a dict from old names to new ones."""
        if isinstance(source, Mapping):
            if not all(isinstance(name, str) for pair in source.items() for name in pair):
                raise InputError("`renames` must map old names to new ones, all as text.")
            columns = {"old": [*source], "new": [*source.values()]}
            source = pa.table(columns, pa.schema(dict.fromkeys(columns, pa.string())))
        wanted = Wanted(
            {name: Column((name,), "name") for name in ("old", "new")}, encoding=encoding
        )
        sizes, chunks = sources.open_source(sources.resolve(source), wanted)
        pairs = [(row["old"], row["new"]) for chunk in chunks for row in chunk.read().to_pylist()]
        if lacking := sum(not all(pair) for pair in pairs):
            raise InputError(
                f"The old or the new name is missing in {counted(lacking, 'row')} of `renames`."
            )
        return cls(sorted(set(pairs)), sizes)

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(json.dumps(self.pairs).encode()).hexdigest()[:16]

    @property
    def inputs(self) -> pa.Table:
        file = {"events": 0, "fingerprint": self.fingerprint}
        rows = [{"path": path, "bytes": size} | file for path, size in self.sizes.items()]
        return pa.Table.from_pylist(rows)

    def declared(self, history: History, frozen: Frozen, readmit: bool) -> Declared:
        """Without forgotten names and, unless `readmit`, the renames that a revert withdrew."""
        pairs = self.pairs
        if redactor := Redactor.of(history):
            hidden = redactor.hides(pa.array([new for _, new in pairs], pa.string()))
            pairs = [pair for pair, gone in zip(pairs, hidden, strict=True) if not gone]
        reverted = {
            (source, row["page"])
            for entry in history.versions
            if history.withdrawn_at(entry.run) and not readmit
            for row in history.read(
                "placements", [entry], ["page", "origin", "sources"]
            ).to_pylist()
            for source in row["sources"]
            if row["origin"] == "renamed"
        }
        return resolve(pairs, frozen, reverted)
