"""One client's vector from their latest events, by the code that makes snapshots."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any, cast

import numpy as np

from stablevec import clock
from stablevec.errors import InputError
from stablevec.events.lists import Clicks, ListReader
from stablevec.events.shards import Shard
from stablevec.options import Reading
from stablevec.pooling.method import Method
from stablevec.pooling.methods import clients_at
from stablevec.pooling.profile import Profile
from stablevec.pooling.recent import Recent, Start, brought_up
from stablevec.tables import DataFrame

CLOCK_SKEW = timedelta(minutes=5)  # how far the clock that stamps events may run ahead of ours


@dataclass(frozen=True)
class _Version:
    number: int
    method: Method

    @cached_property
    def rows(self) -> dict[str, int]:
        return {page: row for row, page in enumerate(self.method.pages.to_pylist())}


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
        self._version_at, self._method_of = version_at, method_of
        self.reading, self.version = reading, version_at(clock.now())
        self.method = method_of(self.version)
        self.reader = ListReader(reading, self.method.extras)
        self._usual = self._last_used = _Version(self.version, self.method)

    def __call__(
        self,
        pages: Sequence[str] | DataFrame,
        times: Sequence[clock.When] | None = None,
        sessions: Sequence[str] | None = None,
        dwell_seconds: Sequence[float | None] | None = None,
        *,
        amounts: Sequence[float | None] | None = None,
        as_of: clock.When = "now",
        stored: Mapping[str, Any] | None = None,
    ) -> np.ndarray | None:
        """What a snapshot at `as_of` would hold for these events; None if it would hold nothing.

        `pages` is a table of one client's rows of the log, or a list of pages as the log has them.
        With a list, `times`, `sessions`, `dwell_seconds` and `amounts` have a value for each page.
        A profile needs `times`. Without them all the pages count, and time-weighted pooling needs
        `dwell_seconds`. In a text space, the list is of texts, and one text will do.

        `stored` is the client's row in a snapshot of profiles, with its `embedding`, `as_of`,
        `first_event` and `last_event`. The events from that `as_of` on are added to it.
        """
        until, is_profile = self._instant(as_of), isinstance(self.method, Profile)
        if stored is not None and not is_profile:
            raise InputError("`stored` is only for profiles. Pass all of the window's events.")
        if isinstance(pages, str) and self.reading.cleaning:
            pages = [pages]
        lists = {
            "timestamp": times,
            "session_id": sessions,
            "dwell_seconds": dwell_seconds,
            "amount": amounts,
        }
        columns = {name: values for name, values in lists.items() if values is not None}
        if isinstance(pages, DataFrame):
            if columns:
                raise InputError("A table holds its own times, sessions, dwell times and amounts.")
            events = self.reader.table(pages, clock.micros(until) - 1)
            if not is_profile:
                return self._windowed(events, until, as_of)
            clicks = Clicks.of(events)
        elif not is_profile:
            return self._windowed(self._read_lists(pages, columns, until), until, as_of)
        elif times is None:
            raise InputError("A profile needs `times`.")
        else:
            clicks = self.reader.clicks(pages, times, amounts)
        return self.profiles([self.recent(clicks, stored, as_of)])[0]

    def recent(self, clicks: Clicks, stored: Mapping[str, Any] | None, as_of: clock.When) -> Recent:
        """One client for `profiles`, with `clicks` from `reader`."""
        start = Start.of(stored, self.method.dim)
        if as_of == "now":  # the clock of the machine that pooled may run ahead too
            until = _after_latest(clicks.times, max(clock.now(), start.as_of))
        elif (until := self._instant(as_of)) < start.as_of:
            raise InputError(
                f"The stored profile is as of {clock.show(start.as_of)}, so it cannot give the "
                f"one as of {clock.show(until)}. Ask for a later time, or use `pool_at()`."
            )
        return Recent(start, clicks, until)

    def profiles(self, clients: Sequence[Recent]) -> list[np.ndarray | None]:
        """Each client's profile, or None for one who has none."""
        by_version, found = defaultdict(list), dict[int, np.ndarray | None]()
        for row, client in enumerate(clients):
            by_version[self._version_at(client.until)].append(row)
        for number, rows in by_version.items():
            version, some = self._version(number), [clients[row] for row in rows]
            profiles = brought_up(some, cast(Profile, version.method), version.rows)
            found.update(zip(rows, profiles, strict=True))
        return [found[row] for row in range(len(clients))]

    def _windowed(self, events: Shard, until: datetime, as_of: clock.When) -> np.ndarray | None:
        if as_of == "now":
            until = _after_latest(events["time"], until)
        method = self._version(self._version_at(until)).method
        if "session" in method.extras:
            events = events.in_sessions(self.reading.session_gap)
        return next(iter(clients_at(until, events, method).embeddings()), None)

    def _instant(self, as_of: clock.When) -> datetime:
        return clock.instant(as_of, self.reading.timezone)

    def _version(self, number: int) -> _Version:
        """Beside the usual version, only the last one that was asked for is kept."""
        last = self._last_used
        if number not in (self.version, last.number):
            self._last_used = last = _Version(number, self._method_of(number))
        return self._usual if number == self.version else last

    def _read_lists(self, pages: Sequence[str], columns: dict, until: datetime) -> Shard:
        timed = "timestamp" in columns
        if "dwell" in self.method.extras and not timed and "dwell_seconds" not in columns:
            raise InputError("Time-weighted pooling needs `times` or `dwell_seconds`.")
        if self.reading.session_column == "":
            columns.pop("session_id", None)
        if self.reading.dwell_column == "" and timed:
            columns.pop("dwell_seconds", None)
        earliest = max(until - clock.span(self.method.recipe.window), clock.EPOCH + timedelta(1))
        return self.reader.lists(pages, {"timestamp": [earliest] * len(pages)} | columns)


def _after_latest(times: np.ndarray, now: datetime) -> datetime:
    """Now, or just after the last event that a clock which runs ahead may have stamped."""
    start, skew = clock.micros(now), CLOCK_SKEW // clock.TICK
    ahead = [time - start for time in times.tolist() if 0 <= time - start <= skew]
    return now + (max(ahead) + 1) * clock.TICK if ahead else now
