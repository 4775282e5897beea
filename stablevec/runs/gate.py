"""The gate for snapshots: a broken feed must not replace the vectors that are being served."""

from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa

from stablevec import clock
from stablevec.clock import DAY, Interval
from stablevec.compute.arrays import positions
from stablevec.compute.jit import kernel
from stablevec.errors import GateError
from stablevec.events.shards import Shard
from stablevec.events.windows import WindowEvents
from stablevec.results import Snapshot
from stablevec.storage.history import History
from stablevec.wording import counted

# A collapse leaves less than these shares of what there was before.
COVERAGE_LEFT, CLIENTS_LEFT = 1 / 2, 1 / 3
ENOUGH_EVENTS, LEAST_EVENTS, LEAST_CLIENTS = 200, 30, 20  # to tell a collapse from chance
REMEMBERED = 30  # snapshots, whose falls in clients are taken for normal


def newest_coverage(
    history: History, pooling: str, given: WindowEvents, pages: pa.StringArray
) -> float | None:
    """The share of the last day's events that are on known `pages`. A quiet log takes more days.

    None if there are too few events since the previous snapshot.
    """
    since, until = given.window.interval
    earlier = (run.as_of for run, _ in history.snapshots(pooling) if run.as_of < until)
    new = Interval(max([since, *earlier]), until)
    by_age = sum(given.sorter.shards.parts.map(partial(_count_by_age, pages=pages, interval=new)))
    unknown, known = np.cumsum(by_age, axis=0).T
    day = min(np.searchsorted(unknown + known, ENOUGH_EVENTS), len(known) - 1)
    events = unknown[day] + known[day]
    return float(known[day] / events) if events >= LEAST_EVENTS else None


def _count_by_age(shard: Shard, pages: pa.StringArray, interval: Interval) -> np.ndarray:
    """For each day, from the interval's end back, its events on unknown pages and on known ones."""
    known = (positions(shard.pages, pages) >= 0).astype(np.int32)
    return _count(shard["time"], shard["page"], known, *map(clock.micros, interval))


@kernel
def _count(
    time: np.ndarray, page: np.ndarray, known: np.ndarray, since: int, until: int
) -> np.ndarray:
    counts = np.zeros(((until - since) // DAY + 1, 2), np.int64)
    for at, when in enumerate(time):
        if since <= when < until:
            counts[(until - 1 - when) // DAY, known[page[at]]] += 1
    return counts


def check_gate(history: History, run: Snapshot) -> None:
    """Refuse a snapshot whose newest events' coverage, or whose clients, have collapsed."""
    snapshots = (each for each, _ in history.snapshots(run.pooling))
    earlier = [each for each in snapshots if each.as_of < run.as_of][-REMEMBERED:]
    if fault := _lost_coverage(history, run, earlier) or _lost_clients(run, earlier):
        raise GateError(
            f'The gate refuses the "{run.pooling}" snapshot as of {clock.show(run.as_of)}: {fault} '
            "If this is as it should be, pass `allow_collapse=True`."
        )


def _lost_coverage(history: History, run: Snapshot, earlier: list[Snapshot]) -> str | None:
    measured = [each.newest_coverage for each in earlier if each.newest_coverage is not None]
    version = history.standing(history.effective(run.as_of))[-1].run
    usual = measured[-1] if measured else (earlier[-1] if earlier else version).coverage
    if usual is None or run.newest_coverage is None or run.newest_coverage >= COVERAGE_LEFT * usual:
        return None
    return (
        f"{run.newest_coverage:.1%} of its newest events have a known page, against {usual:.1%} "
        "before. Check that the feed still names its pages as it did, or add the new ones with "
        "`refresh()` and pool again."
    )


def _lost_clients(run: Snapshot, earlier: list[Snapshot]) -> str | None:
    """Describe a collapse in the number of clients, if there is one.

    A fall is no collapse if the pooling lately had one about as steep, as on each weekend.

    Nor is it if users have accepted a gap in the input since the previous snapshot.
    """
    counts = [each.clients for each in earlier if not each.pruned]
    if not counts or counts[-1] < LEAST_CLIENTS:
        return None
    if any(gap.until > earlier[-1].as_of for gap in run.gaps):
        return None
    steepest = min([1, *(after / before for before, after in pairwise(counts) if before)])
    if run.clients >= CLIENTS_LEFT * steepest * counts[-1]:
        return None
    return (
        f"it has {counted(run.clients, 'client')}, against {counts[-1]:,} in the one before. "
        "Check that the input is whole, and that `client_column` still holds their ids."
    )
