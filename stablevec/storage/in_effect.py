"""Which vectors are in effect at a time. Offline reads, online writes and lookups all ask here."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import accumulate, zip_longest

import numpy as np

from stablevec import clock
from stablevec.storage.history import Entry, History


def in_effect(
    history: History,
    pooling: str,
    times: np.ndarray,
    ttl: timedelta | None = None,
    by_commit_time: bool = False,
) -> Iterator[tuple[Entry, np.ndarray]]:
    """Each snapshot of `pooling`, with a mask of the `times` (in microseconds) that it answers.

    A snapshot lasts until the next. Without a pooling, the entries are the versions that added
    pages, and they last side by side. A revert ends either, and so does `ttl`. With
    `by_commit_time`, an entry starts when it was committed, so a backfilled snapshot never does.
    """
    entries: list[Entry] = [entry for entry in history.versions if not entry.run.withdraws]
    if pooling:
        entries = history.snapshots(pooling, replaced_too=by_commit_time)
        newest = accumulate((run.as_of for run, _ in entries), max)
        entries = [each for each, at in zip(entries, newest, strict=True) if each.run.as_of == at]
    stamps = [run.as_of if pooling else run.effective_at for run, _ in entries]
    starts = [commit.committed_at for _, commit in entries] if by_commit_time else stamps
    successors = starts[1:] if pooling else []
    for entry, stamp, start, following in zip_longest(entries, stamps, starts, successors):
        answers = times >= clock.micros(start)
        if ttl:
            answers &= times <= clock.micros(stamp) + ttl // clock.TICK
        for end in filter(None, (following, history.withdrawn_at(entry.run))):
            answers &= times < clock.micros(end)
        if answers.any():
            yield entry, answers


def in_effect_at(history: History, pooling: str, moment: datetime) -> list[Entry]:
    """The entries that `in_effect` gives for one moment."""
    return [entry for entry, _ in in_effect(history, pooling, np.array([clock.micros(moment)]))]
