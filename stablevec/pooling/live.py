"""One client's vector from its latest events, by the code that makes snapshots."""

from collections.abc import Callable, Sequence
from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa

from stablevec import clock
from stablevec.errors import InputError
from stablevec.events.batch import code_clicks
from stablevec.events.columns import wanted_by
from stablevec.events.documents import code_documents
from stablevec.events.naming import Naming
from stablevec.events.shards import Shard
from stablevec.options import Reading
from stablevec.pooling.method import Method
from stablevec.pooling.methods import clients_at
from stablevec.pooling.profile import Profile
from stablevec.tables import DataFrame
from stablevec.tables.files import blamed_on
from stablevec.tables.sources import read_batches

CLOCK_SKEW = timedelta(minutes=5)  # how far the clock that stamps events may run ahead of ours


class Pooler:
    """A pooling's recipe with the space's vectors, held in memory. From `Space.pooler`.

    `version_at` gives the version to use at a time, and `method_of` the method with its pages.
    """

    def __init__(
        self,
        reading: Reading,
        version_at: Callable[[datetime], int],
        method_of: Callable[[int], Method],
    ) -> None:
        self.reading, self._naming = reading, Naming.of(reading)
        self._version_at, self._method_of = version_at, method_of
        self.version = version_at(clock.now())
        self.method = method_of(self.version)
        self._last_used = self.version, self.method

    def __call__(
        self,
        pages: Sequence[str] | DataFrame,
        times: Sequence[clock.When] | None = None,
        sessions: Sequence[str] | None = None,
        dwell_seconds: Sequence[float | None] | None = None,
        *,
        amounts: Sequence[float | None] | None = None,
        as_of: clock.When = "now",
    ) -> np.ndarray | None:
        """What a snapshot at `as_of` would hold for these events; None if it would hold nothing.

        `pages` is a table of one client's rows of the log, or a list of pages as the log has them.
        With a list, `times`, `sessions`, `dwell_seconds` and `amounts` have a value for each page.
        A profile needs `times`. Without them all the pages count, and time-weighted pooling needs
        `dwell_seconds`. In a text space, the list is of texts, and one text will do.
        """
        until = clock.instant(as_of, self.reading.timezone)
        lists = {
            "timestamp": times,
            "session_id": sessions,
            "dwell_seconds": dwell_seconds,
            "amount": amounts,
        }
        if not isinstance(pages, DataFrame):
            events = self._read_lists(pages, lists, until)
        elif all(values is None for values in lists.values()):
            events = self._read(pages, self.reading, until)
        else:
            raise InputError("A table holds its own times, sessions, dwell times and amounts.")
        if len(events.clients) > 1:
            raise InputError("The table holds the events of several clients. Pass one client's.")
        if as_of == "now":
            until = _after_latest(events["time"], until)
        method = self._method_at(until)
        if "session" in method.extras:
            events = events.in_sessions(self.reading.session_gap)
        return next(iter(clients_at(until, events, method).embeddings()), None)

    def _method_at(self, moment: datetime) -> Method:
        """Beside the usual version, only the last one that was asked for is kept."""
        version, (last, method) = self._version_at(moment), self._last_used
        if version not in (self.version, last):
            self._last_used = _, method = version, self._method_of(version)
        return self.method if version == self.version else method

    def _read_lists(
        self, pages: Sequence[str], lists: dict[str, Sequence | None], until: datetime
    ) -> Shard:
        reading, timed = self.reading, lists["timestamp"] is not None
        if "dwell" in self.method.extras and not timed and lists["dwell_seconds"] is None:
            raise InputError("Time-weighted pooling needs `times` or `dwell_seconds`.")
        if isinstance(self.method, Profile) and not timed:
            raise InputError("A profile needs `times`.")
        pages = [pages] if reading.cleaning and isinstance(pages, str) else pages
        columns = {name: values for name, values in lists.items() if values is not None}
        if isinstance(pages, str) or any(len(each) != len(pages) for each in columns.values()):
            raise InputError("Give a list of pages, and as many of anything else.")
        if not len(pages):
            return Shard.of([])
        if reading.session_column == "":
            columns.pop("session_id", None)
        if reading.dwell_column == "" and timed:
            columns.pop("dwell_seconds", None)
        earliest = max(until - clock.span(self.method.recipe.window), clock.EPOCH + timedelta(1))
        columns.setdefault("timestamp", [earliest] * len(pages))
        positions, names = self._naming(pages)
        with blamed_on("The list"):
            table = pa.table({"client_id": ["client"] * len(pages), **columns}).take(positions)
        plain = Reading(**reading.model_dump(include={"timezone", "date_order", "cleaning"}))
        return self._read(table.append_column(self._naming.role, names), plain, until)

    def _read(self, table: DataFrame, reading: Reading, until: datetime) -> Shard:
        stamp = clock.micros(until) - 1  # for documents without a date
        coded = [
            code_documents(rows, reading, stamp, "") if reading.cleaning else code_clicks(rows)
            for rows in read_batches(table, wanted_by(reading, self.method.extras))
        ]
        return Shard.of([batch for batch, _ in coded])


def _after_latest(times: np.ndarray, now: datetime) -> datetime:
    """Now, or just after the last event that a clock which runs ahead may have stamped."""
    ahead = times - clock.micros(now)
    latest = ahead[ahead <= CLOCK_SKEW // clock.TICK].max(initial=-1)
    return now + (int(latest) + 1) * clock.TICK
