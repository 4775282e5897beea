"""What a live view computes for a request: each stored profile, brought up to now."""

import os
import time
from collections.abc import Mapping
from datetime import datetime
from functools import cache, partial
from http import HTTPStatus
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
import pyarrow as pa
from feast.errors import FeastError

from stablevec import clock
from stablevec.errors import InputError, StoreError
from stablevec.feast.on_demand import FEATURE
from stablevec.feast.requests import FIELD, Request
from stablevec.pooling.live import Pooler
from stablevec.pooling.recent import STATE, Recent
from stablevec.results import Snapshot
from stablevec.runs import poolings
from stablevec.storage import forgotten
from stablevec.storage.commits import CommitLog
from stablevec.storage.history import History
from stablevec.storage.layout import view_name
from stablevec.tables.keys import to_ids

BUCKET_SECONDS = 1.0  # between two looks at a bucket for new commits; a disk is asked every time
LABEL_TIME = "event_timestamp"

Columns = Mapping[str, list]


class RequestError(InputError, FeastError):
    """A request that cannot be answered. `feast serve` gives it the status 400."""

    def http_status_code(self) -> int:
        return HTTPStatus.BAD_REQUEST


def answer(
    inputs: Columns, *, store: str, in_repo: str, store_id: str, space: str, pooling: str, key: str
) -> dict[str, list]:
    """The live view's column for the rows of `inputs`. Registries hold calls of this function.

    `store` is where the store was at `feast apply`, `in_repo` its path within the repo if it moves
    with it, and `store_id` the id of its first commit. `key` names the column of client ids.
    """
    followed = _followed(store, in_repo and os.path.abspath(in_repo), store_id, space, pooling)  # noqa: PTH100
    return {FEATURE: followed.current().answer(inputs, key)}


@cache
def _followed(store: str, nearby: str, store_id: str, space: str, pooling: str) -> "FollowedSpace":
    """Feast does not tell a view its repo. One that was moved or copied is known by its store."""
    near = CommitLog(Path(nearby)) if nearby else None
    is_ours = near and [commit.id for commit in near.read()[:1]] == [store_id]
    return FollowedSpace(near if near and is_ours else CommitLog(store), space, pooling)


class FollowedSpace:
    """A pooling as the store has it now, so that a server sees each refresh, revert and forget."""

    def __init__(self, log: CommitLog, space: str, pooling: str) -> None:
        self._log, self._space, self._pooling, self._lock = log, space, pooling, Lock()
        self._pause = 0.0 if isinstance(log.layout.root, os.PathLike) else BUCKET_SECONDS
        self._state: LivePooling | None = None
        self._looked_at, self._end = 0.0, list[object]()

    def current(self) -> "LivePooling":
        with self._lock:
            if not self._state or time.monotonic() - self._looked_at >= self._pause:
                if not self._state or self._end != self._end_of(self._state.history):
                    history = self._log.existing().history(self._space)
                    self._state = LivePooling(history, self._pooling)
                    self._end = [self._end_of(history)[0], None]
                self._looked_at = time.monotonic()
            return self._state

    def _end_of(self, history: History) -> list[object]:
        """The identities of the history's last manifest, which a restore changes, and the next."""
        last = len(history.commits) - 1
        found = (self._log.layout.manifest(number).status() for number in (last, last + 1))
        return [status and status.identity for status in found]


class LivePooling:
    """A pooling of profiles in one state of the store."""

    def __init__(self, history: History, pooling: str) -> None:
        self.history, self._view = history, view_name(history.space, pooling)
        self._forgotten, self._pooler = forgotten.read(history), None
        runs = [run for run, _ in history.entries(Snapshot) if run.pooling == pooling]
        # Online stores keep whole seconds, but which events a snapshot holds is exact.
        self._snapshots = {run.as_of.replace(microsecond=0): run.as_of for run in runs}
        self._snapshots |= {run.as_of: run.as_of for run in runs if run.as_of.microsecond}
        if (first := history.first_snapshot(pooling)) and first.run.recipe.method == "profile":
            method_of = partial(poolings.stored_method, history, first)
            version_at = partial(poolings.version_at, history, None)
            self._pooler = Pooler(first.run.reading, version_at, method_of)
            self._fitted_at = first.run.as_of

    def answer(self, inputs: Columns, key: str) -> list[np.ndarray | None]:
        """A profile or None for each row. If the space was dropped, none has one."""
        profiles: list[np.ndarray | None] = [None] * len(inputs[FIELD])
        if not (pooler := self._pooler):
            return profiles
        if f"{self._view}__embedding" not in inputs:
            raise RequestError("To read two views of vectors, pass `full_feature_names=True`.")
        wanted = dict[int, Recent]()
        for row in self._not_forgotten(inputs[key]):
            try:
                if recent := self._recent(pooler, inputs, row):
                    wanted[row] = recent
            except InputError as error:
                raise RequestError(f"{FIELD}, row {row + 1}: {error}") from None
        for row, profile in zip(wanted, pooler.profiles([*wanted.values()]), strict=True):
            profiles[row] = profile
        return profiles

    def _not_forgotten(self, keys: list) -> list[int]:
        if not self._forgotten:
            return [*range(len(keys))]
        ids = to_ids(pa.array(keys), "The join key").to_pylist()
        return [row for row, name in enumerate(ids) if not (name and name in self._forgotten)]

    def _recent(self, pooler: Pooler, inputs: Columns, row: int) -> Recent | None:
        """None for a time before the first snapshot, since the fit has seen later events."""
        request = Request.of(inputs[FIELD][row])
        clicks = pooler.reader.clicks(request.pages, request.times, request.amounts)
        if (as_of := request.as_of or self._label_time(inputs, row)) is None:
            return None
        recent = pooler.recent(clicks, self._stored(inputs, row), as_of)
        return recent if recent.until >= self._fitted_at else None

    def _stored(self, inputs: Columns, row: int) -> dict[str, Any]:
        stored = {name: inputs[f"{self._view}__{name}"][row] for name in STATE}
        if stored["embedding"] is not None:
            if stored["as_of"] not in self._snapshots:
                raise StoreError(
                    f"{self._view} holds a profile from a snapshot that the store at "
                    f"{self.history.layout.root} does not have. Materialize the view."
                )
            stored["as_of"] = self._snapshots[stored["as_of"]]
        return stored

    def _label_time(self, inputs: Columns, row: int) -> clock.When | None:
        """A training read has the label's time. If that is misnamed, now would leak the future."""
        if LABEL_TIME in inputs:
            return inputs[LABEL_TIME][row]
        for name, values in inputs.items():
            if isinstance(values[row], datetime) and name.rpartition("__")[2] not in STATE:
                raise InputError(
                    f'If "{name}" is the time to read at, name it {LABEL_TIME}. '
                    'If it is not, put "as_of": "now" beside the events.'
                )
        return "now"
