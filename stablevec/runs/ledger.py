"""What a profile snapshot has taken in, day by day, and how new input differs from that.

A ledger has a `CELL` for each UTC day, from the pooling's first. Input may lack old days, whose
files have expired, and it may have other events for a day, which came late or were corrected.
"""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from posixpath import basename
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from stablevec import clock
from stablevec.clock import Interval
from stablevec.events.fingerprints import CELL
from stablevec.results import Snapshot
from stablevec.storage.history import Entry, History

_COLUMNS = ("events", "first", "last", "fingerprint")
_FACTS = ("path", "stamp", "first", "last")


class SeenFile(NamedTuple):
    """An input file, as a run found it."""

    path: str
    stamp: str  # its size and the time of its last change
    first: int  # the times of its first and last event
    last: int

    def meets(self, other: Self) -> bool:
        """Whether the times of two files overlap."""
        return self.first <= other.last and other.first <= self.last


@dataclass(frozen=True)
class Ledger:
    """The counts of a snapshot's days, and the files that the runs up to it have read."""

    cells: np.ndarray  # of the days that have events
    files: list[SeenFile]

    @classmethod
    def of(cls, history: History, entry: Entry[Snapshot] | None) -> Self:
        """A snapshot's ledger, or an empty one."""
        entries = [entry] if entry else []
        days, files = history.read("ledger", entries), history.read("seen", entries, [*_FACTS])
        cells = np.zeros(len(days), CELL)
        for name in _COLUMNS:
            cells[name] = days[name].to_numpy()
        return cls(cells, [SeenFile(**row) for row in files.to_pylist()])

    def before(self, moment: datetime) -> np.ndarray:
        """The days up to a midnight, or up to the snapshot's own time."""
        return self.cells[self.cells["first"] < clock.micros(moment)]

    def tables(self) -> dict[str, pa.Table]:
        days = {name: np.ascontiguousarray(self.cells[name]) for name in _COLUMNS}
        files = {name: [getattr(file, name) for file in self.files] for name in _FACTS}
        return {"ledger": pa.table(days), "seen": pa.table(files)}

    def lacking(self, given: list[SeenFile]) -> list[SeenFile]:
        """The files for which `given` has none of that name and time. Their folder may differ."""
        by_name = defaultdict(list)
        for file in given:
            by_name[basename(file.path)].append(file)
        return [old for old in self.files if not any(map(old.meets, by_name[basename(old.path)]))]

    def rewritten(self, given: list[SeenFile]) -> list[SeenFile]:
        """The files of which `given` has another version. That may lack their first or last day."""
        by_path = {file.path: file for file in given}
        return [
            old
            for old in self.files
            if (new := by_path.get(old.path, old)) != old and new.meets(old)
        ]


def has_ledger(history: History, entry: Entry[Snapshot]) -> bool:
    """Whether a snapshot's ledger is neither damaged nor, for that reason, pruned."""
    sound = all(history.is_sound(entry.commit, key) for key in ("ledger", "seen"))
    return sound and entry.commit.files["ledger"].rows > 0


class Input(NamedTuple):
    """What a run was given."""

    cells: np.ndarray  # of what it read; none spans a midnight or the time of a snapshot
    sources: list[str]  # that the cells are numbered by
    files: list[SeenFile]  # read or not; a table has none


class Differences(NamedTuple):
    """Masks of the days on which the input has events, but not the same ones as a ledger."""

    changed: np.ndarray  # the input has the whole day as it is now
    doubtful: np.ndarray  # it may have only a part, such as a late file without the day's others
    news: np.ndarray  # of both kinds, those that a new or rewritten file has a part in


def by_day(cells: np.ndarray, interval: Interval) -> np.ndarray:
    """A cell for each day of `interval`: the sum of the `cells` that lie in it."""
    start, end = (clock.micros(edge) for edge in interval)
    cells = cells[interval.holds(cells["first"])]
    days = np.zeros((end - 1) // clock.DAY - start // clock.DAY + 1, CELL)
    day, days["first"] = cells["first"] // clock.DAY - start // clock.DAY, end
    for name, combine in zip(_COLUMNS, (np.add, np.minimum, np.maximum, np.add), strict=True):
        combine.at(days[name], day, cells[name])
    return days


def compare(
    ledger: Ledger, source: Input, covered: Interval, span: Interval, scrubbed: bool
) -> Differences:
    """How input differs from a `ledger` in the time that it has `covered`, by day of `span`.

    `scrubbed` input may lack the events of clients who were forgotten since the ledger was made.
    """
    cells, files = source.cells[covered.holds(source.cells["first"])], source.files
    known, given = by_day(ledger.cells, span), by_day(cells, span)
    unchanged = {file.path for file in {*files} & {*ledger.files}}
    is_new = np.array([path not in unchanged for path in source.sources])
    news = by_day(cells[is_new[cells["source"]]], span)["events"] > 0
    news |= _days_of(ledger.rewritten(files), known)
    present = given["events"] > 0
    differs = present & (given["fingerprint"] != known["fingerprint"])

    # Once a day is the same, the input reaches back far enough for any later day to be whole.
    leading = np.cumsum(present & ~differs) == 0
    first_day = present & (np.cumsum(present) == 1)
    if files:  # an earlier day may lie in a file that was not read
        first_day &= given["first"] // clock.DAY <= min(file.first for file in files) // clock.DAY
    fewer, lacks_file = given["events"] < known["events"], _days_of(ledger.lacking(files), known)
    suspect = leading & lacks_file if files else first_day & fewer
    partial = suspect | (2 * given["events"] < known["events"])
    # Retention cuts the oldest day short, and leaves its end.
    cut_short = (
        first_day & fewer & (given["first"] > known["first"]) & (given["last"] == known["last"])
    )
    thinned = first_day & fewer & suspect & scrubbed & (2 * given["events"] >= known["events"])
    differs &= ~(cut_short | thinned | (lacks_file & ~news))
    return Differences(differs & ~partial, differs & partial, differs & news)


def _days_of(files: list[SeenFile], days: np.ndarray) -> np.ndarray:
    """Which of the `days` may have events of these `files`."""
    marked = np.zeros(len(days), bool)
    for file in files:
        marked |= (file.first <= days["last"]) & (days["first"] <= file.last)
    return marked
