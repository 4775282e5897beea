"""Keeping a view's copy in an online store equal to the store.

Writing all rows is not enough where the store can no longer name what the copy holds: after an
erasure, or once the store was rebuilt or restored. So Feast's registry keeps a mark of what each
copy was last made from, and a copy whose mark is out of date is searched for rows to delete.
"""

import fcntl
import hashlib
import logging
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
from feast import FeatureService
from feast.infra.registry.base_registry import BaseRegistry

from stablevec.compute import parallel
from stablevec.feast import compat
from stablevec.feast.encoding import EncodedRows, encode, id_in, typed_ids
from stablevec.feast.online import Table
from stablevec.feast.online.other import OtherTable
from stablevec.feast.online.table import NO_KEYS
from stablevec.feast.rows import OnlineContent, OnlineRows
from stablevec.feast.views import StoredView
from stablevec.filesystem import Location
from stablevec.progress import progress
from stablevec.results import Run
from stablevec.storage.history import History


class Mark(NamedTuple):
    """What a copy was last made from."""

    run: str  # the commit id of the space's last run
    reset: str  # that of the last of `History.resets`, if there is one
    key_form: str


RETIRED = Mark("", "", "")


@dataclass(frozen=True)
class OnlineCopy:
    """One version of a view in an online store, with the rows that services precompute from it."""

    table: Table
    registry: BaseRegistry
    current: bool = False  # whether requests get it by default
    reachable: bool = False  # whether any request can get it

    def is_kept(self) -> bool:
        """Whether the online store has it. An unlisted store's current version is assumed."""
        return (self.current and isinstance(self.table, OtherTable)) or self.table.exists()

    def materialize(self, stored: StoredView, moment: datetime) -> None:
        """Make the copy hold what an offline read at `moment` gives."""
        content = OnlineContent.at(stored, moment)
        runs = [commit.id for _, commit in stored.history.entries(Run)]
        held, mark = (
            self.read_mark(),
            Mark(runs[-1], _last_reset(stored.history), self.table.key_form),
        )
        if held and held.run not in runs:  # first, so that two spaces are never served together
            self.empty()
        else:
            outdated = held is not None and held._replace(run=mark.run) != mark
            self._sweep(content, outdated, unknown=held is None)
        if held != mark:
            self._write_mark(mark)
        self.delete(self._keys_of(content.premature))
        self.table.write(self._encode(content))

    def delete(self, keys: pa.Array) -> None:
        """Delete the rows of these keys, the precomputed ones first: a kill then hides none."""
        if not len(keys):
            return
        project = self.table.config.project
        registered = self.registry.list_feature_services(project)
        # A service that was deleted, or no longer precomputes, leaves its rows behind.
        names = self.table.precomputed_services(keys)
        names -= {service.name for service in registered if not self._feeds(service)}
        for name in names | {service.name for service in self.services()}:
            precomputed = replace(self.table, view=compat.precomputed_view(name, self.table.view))
            if precomputed.exists():
                precomputed.delete(keys)
        self.table.delete(keys)

    def empty(self) -> None:
        """Delete every row."""
        if isinstance(self.table, OtherTable):
            self.table.recreate()
        elif len(keys := self.table.keys_except(NO_KEYS)):
            self.delete(keys)
            self.table.compact()

    def retire(self) -> None:
        """Empty a copy that can no longer be made from the store, once."""
        if self.read_mark() != RETIRED:
            self.empty()
            self._write_mark(RETIRED)

    def services(self) -> list[FeatureService]:
        """The feature services that precompute rows from the view."""
        services = self.registry.list_feature_services(self.table.config.project)
        return [each for each in services if each.precompute_online and self._feeds(each)]

    def note_erasure(self, before: History, after: History) -> None:
        """The one erasure between these states of the space has been applied to the copy.

        That spares a store which cannot list its keys from being emptied by the next run.
        """
        held = self.read_mark() if isinstance(self.table, OtherTable) else None
        if held and held.reset == _last_reset(before) and after.resets[:-1] == before.resets:
            self._write_mark(held._replace(reset=_last_reset(after)))

    def ids(self) -> pa.StringArray | None:
        """The ids that have a row, also a precomputed one. None if the store cannot tell."""
        if isinstance(self.table, OtherTable) or self.table.hashes_keys:
            return None
        views = [compat.precomputed_view(each.name, self.table.view) for each in self.services()]
        tables = [self.table, *(replace(self.table, view=view) for view in views)]
        listed = [table.keys_except(NO_KEYS) for table in tables if table.exists()]
        return pa.array(
            [id_in(key) for keys in listed for key in keys.to_pylist()], pa.string()
        ).drop_null()

    def _sweep(self, content: OnlineContent, outdated: bool, unknown: bool) -> None:
        """Delete the rows that `content` lacks, if the mark or damage says there may be any."""
        if isinstance(self.table, OtherTable):
            if content.damage:
                raise content.damage
            if outdated:
                self.empty()
        elif outdated or unknown or content.damage:
            self.delete(strays := self.table.keys_except(self._keys_of(content.keys())))
            if outdated or len(strays):
                self.table.compact()

    def _feeds(self, service: FeatureService) -> bool:
        return any(each.name == self.table.view.name for each in service.feature_view_projections)

    def _keys_of(self, names: pa.StringArray) -> pa.Array:
        return self.table.keys_of(typed_ids(names, self.table.view)[1])

    def _encode(self, content: OnlineContent) -> Iterator[EncodedRows]:
        view, total, unfit = self.table.view, sum(file.live for file in content.files), 0

        def prepare(block: OnlineRows) -> tuple[EncodedRows, int]:
            live = 0 if block.embeddings is None else len(block.keys)
            return encode(block, view, self.table.config), live

        details = [field.name for field in view.features if field.name != "embedding"]
        blocks = content.rows(details, view.ttl)
        with progress(f"Writing {view.name}", total) as advance:
            for encoded, live in parallel.stream(prepare, blocks, workers=1):
                if len(encoded.keys):
                    yield encoded
                unfit += live and live - len(encoded.keys)
                advance(live)
        if unfit:
            kind = view.entity_columns[0].dtype
            message = "%s: %d of %d keys are not written as %s values, so they cannot be served."
            logging.getLogger(__name__).warning(message, view.name, unfit, total, kind)

    @property
    def _mark_name(self) -> str:
        """The SQL registry takes names of up to 50 characters."""
        return f"stablevec.{hashlib.sha256(self.table.address.encode()).hexdigest()[:32]}"

    def read_mark(self) -> Mark | None:
        text = compat.read_metadata(self.registry, self.table.config.project, self._mark_name)
        return Mark(*text.split("/", 2)) if text else None

    def _write_mark(self, mark: Mark) -> None:
        project = self.table.config.project
        compat.write_metadata(self.registry, project, self._mark_name, "/".join(mark))


def _last_reset(history: History) -> str:
    return "".join(history.resets[-1:])


@contextmanager
def one_at_a_time(store: Location) -> Iterator[None]:
    """Runs on one machine take turns, or an earlier state could overwrite a later one."""
    folder = Path(
        tempfile.gettempdir(), f"stablevec-{hashlib.sha256(store.path.encode()).hexdigest()}"
    )
    if isinstance(store, os.PathLike):
        folder = Path(store)
    folder.mkdir(exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
