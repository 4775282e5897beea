"""One client's events, given as lists or as a small table, and read as the space's log is."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from stablevec import clock
from stablevec.compute.arrays import filled
from stablevec.errors import InputError
from stablevec.events.batch import EXTRAS, code_clicks
from stablevec.events.columns import wanted_by
from stablevec.events.documents import code_documents
from stablevec.events.naming import POSITION, Naming
from stablevec.events.shards import Shard
from stablevec.options import Reading
from stablevec.tables import DataFrame
from stablevec.tables.columns import select
from stablevec.tables.files import blamed_on
from stablevec.tables.keys import to_numbers
from stablevec.tables.sources import read_batches
from stablevec.tables.times import to_times

REMEMBERED = 20_000  # pages whose names are kept, since naming one takes milliseconds


class Clicks(NamedTuple):
    """What a profile takes of one client's events."""

    pages: list[str]
    times: np.ndarray  # in microseconds
    amounts: np.ndarray  # NaN where an event has none

    @classmethod
    def of(cls, events: Shard) -> Self:
        pages = events.pages.take(events["page"]).to_pylist()
        return cls(pages, events["time"], events.filled("amount"))

    def take(self, rows: list[int]) -> Self:
        if rows == [*range(len(self.pages))]:
            return self
        return type(self)([self.pages[row] for row in rows], self.times[rows], self.amounts[rows])


class ListReader:
    """Reads with a pooling's options. `extras` are the optional columns that its method takes."""

    def __init__(self, reading: Reading, extras: Collection[str]) -> None:
        self._reading, self._extras, self._naming = reading, extras, Naming.of(reading)
        self._wanted, self._names = wanted_by(reading, extras), dict[str, str | None]()
        self._has_rules = bool(
            select(self._naming.wanted, "", [self._naming.path[0], POSITION]).expressions
        )

    def table(self, table: DataFrame, stamp: int, reading: Reading | None = None) -> Shard:
        """Some rows of the log. A document without a date gets the time `stamp`."""
        reading = reading or self._reading
        coded = [
            code_documents(rows, reading, stamp, "") if reading.cleaning else code_clicks(rows)
            for rows in read_batches(table, wanted_by(reading, self._extras))
        ]
        if len((events := Shard.of([batch for batch, _ in coded])).clients) > 1:
            raise InputError("The table holds the events of several clients. Pass one client's.")
        return events

    def lists(self, pages: Sequence[str], columns: dict[str, Sequence]) -> Shard:
        """Pages or texts as the log has them, and lists under the usual names of its columns."""
        _check_lengths(pages, *columns.values())
        if not len(pages):
            return Shard.of([])
        positions, names = self._naming(pages)
        with blamed_on("The list"):
            table = pa.table({"client_id": ["client"] * len(pages), **columns}).take(positions)
        kept = self._reading.model_dump(include={"timezone", "date_order", "cleaning"})
        return self.table(table.append_column(self._naming.role, names), 0, Reading(**kept))

    def clicks(self, pages: Sequence[str], times: Sequence, amounts: Sequence | None) -> Clicks:
        """The same for a profile, in a small part of the time that a table takes."""
        given = {"timestamp": times} | ({} if amounts is None else {"amount": amounts})
        if self._reading.cleaning:
            return Clicks.of(self.lists(pages, given))
        _check_lengths(pages, *given.values())
        micros = self._micros(times)
        sizes = np.full(len(pages), np.nan) if amounts is None else _amounts(amounts)
        clicks = Clicks(names := self._named(pages), micros, sizes)
        complete = [row for row, time in enumerate(micros.tolist()) if time > 0 and names[row]]
        return clicks.take(complete)

    def _micros(self, times: Sequence) -> np.ndarray:
        """Only times that are not all ISO 8601 text with a zone take the slower way of a log's."""
        if not self._wanted.midnights_are_dates:
            with suppress(TypeError, ValueError):
                moments = map(datetime.fromisoformat, times)
                return np.array([*map(clock.micros, moments)], np.int64)
        with blamed_on("`times`"):
            return filled(to_times(_array(times, "times"), self._wanted, "`times`"), 0)

    def _named(self, pages: Sequence[str]) -> list:
        """Each page's name in the space, or None if the space's rules leave it out."""
        known, is_text = self._names, all(isinstance(page, str) for page in pages)
        if is_text and not self._has_rules:
            return list(pages)
        listed = pages if is_text else _array(pages, "pages").to_pylist()
        if new := [page for page in dict.fromkeys(listed) if page not in known]:
            positions, names = self._naming(new)
            found = dict(zip(positions.to_pylist(), names.to_pylist(), strict=True))
            known.update({page: found.get(at) for at, page in enumerate(new)})
            if len(known) > REMEMBERED:
                self._names = {}  # a new one, since other threads may be reading the old
        return [known[page] for page in listed]


def _check_lengths(pages: Sequence, *others: Sequence) -> None:
    if isinstance(pages, str) or any(len(each) != len(pages) for each in others):
        raise InputError("Give a list of pages, and as many of anything else.")


def _amounts(values: Sequence) -> np.ndarray:
    """Only amounts that are no plain numbers take the slower way of a log's."""
    if all(type(value) in (int, float) and abs(value) < 1e15 for value in values):
        return np.array(values, np.float64)
    with blamed_on("`amounts`"):
        numbers = to_numbers(_array(values, "amounts"), "float64", "`amounts`")
    return EXTRAS["amount"].code(numbers).to_numpy(zero_copy_only=False)


def _array(values: Sequence, name: str) -> pa.Array:
    try:
        array = pa.array(values)
    except (pa.ArrowException, OverflowError, TypeError, UnicodeError):
        array = None
    if array is None or pa.types.is_nested(array.type) or pa.types.is_boolean(array.type):
        raise InputError(f"`{name}` must be a list of text, numbers or times, all of one kind.")
    return array
