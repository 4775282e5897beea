"""An event counts once, although exports overlap and trackers send an event again.

Events with the same client and id are one event. Without ids, a client may really open a page
twice at one time, so such rows are dropped only where `overlaps.py` finds files to overlap.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np

from stablevec.compute.grouping import group_rows
from stablevec.compute.jit import kernel
from stablevec.compute.parts import Parts
from stablevec.errors import InputError
from stablevec.events.batch import Batch
from stablevec.events.fingerprints import event_keys, hash_names
from stablevec.events.machine import Summary
from stablevec.events.overlaps import COPY, DOUBT, REAL, Overlaps

SLOT_BITS = 23  # the top bits of a key, by which most events are ruled out as repeats
# An event that may be a repeat. Sources and batches are numbered in the order they were read.
SUSPECT = np.dtype(
    {
        "names": ["key", "time", "source", "batch", "row", "by_id"],
        "formats": ["u8", "i8", "i4", "i4", "i4", "?"],
    }
)
# From a batch's source and first row to the number of that source and the number of the batch.
Numbers = dict[tuple[str, int], tuple[int, int]]


def without_repeats(
    batches: Parts[Batch], summaries: list[Summary], groups: int, overlap: str | None
) -> tuple[Parts[Batch], int]:
    """The batches without repeats, and how many there were.

    The work is done in `groups` that each fit in memory. Without `overlap`, which is "once" or
    "keep", the events decide whether files overlap.
    """
    files = Overlaps(summaries)
    numbers = {
        (each.source, each.first): (files.numbers[each.source], number)
        for number, each in enumerate(summaries)
        if each.events and ("event_id" in each.roles or (overlap != "keep" and files.meet(each)))
    }
    if not numbers:
        return batches, 0
    slots = np.zeros(1 << SLOT_BITS, bool)
    for some in _by_key(batches.map(partial(_keys, numbers)), np.asarray, groups).map(_crowded):
        slots[some] = True
    if not slots.any():
        return batches, 0
    suspects = batches.map(partial(_suspects, numbers, slots))
    suspects = _by_key(suspects, lambda each: each["key"], groups).map(_sorted).kept()
    if not overlap:
        files.weigh(suspects, batches)
    found, doubted = zip(*suspects.map(partial(_dropped, files, overlap)), strict=True)
    if doubts := [[*files.numbers][source] for source in np.unique(np.concatenate(doubted))[:3]]:
        raise InputError(
            f"{' and '.join(doubts)} have some of the same events, and it is not clear whether the "
            'files overlap. Name the events\' ids with `event_id_column`. Or pass `overlap="once"` '
            'to count those events once, or `overlap="keep"` if they are real repeats.'
        )
    dropped = np.concatenate(found)
    ends, order = group_rows(dropped[:, 0].copy(), len(summaries))
    rows = np.split(dropped[order, 1], ends[1:-1])
    return batches.map(partial(_without, numbers, rows)), len(dropped)


def _keys(numbers: Numbers, events: Batch) -> np.ndarray:
    if (events.source, events.first) not in numbers:
        return np.empty(0, np.uint64)
    hashes = hash_names(events.clients), hash_names(events.pages)
    return event_keys(*hashes, *(events[role] for role in ("client", "page", "time", "event_id")))


def _slot(keys: np.ndarray) -> np.ndarray:
    return (keys >> np.uint64(64 - SLOT_BITS)).view(np.int64)


def _crowded(keys: np.ndarray) -> np.ndarray:
    """The slots of the keys that occur twice."""
    keys.sort()
    return np.unique(_slot(keys[1:][keys[1:] == keys[:-1]]))


def _suspects(numbers: Numbers, slots: np.ndarray, events: Batch) -> np.ndarray:
    keys = _keys(numbers, events)
    found = np.zeros(len(rows := np.flatnonzero(slots[_slot(keys)])), SUSPECT)
    if len(rows):
        found["source"], found["batch"] = numbers[events.source, events.first]
        found["key"], found["time"], found["row"] = keys[rows], events["time"][rows], rows
        found["by_id"] = events["event_id"][rows] if "event_id" in events.columns else False
    return found


def _by_key(
    parts: Parts[np.ndarray], key: Callable[[np.ndarray], np.ndarray], groups: int
) -> Parts[np.ndarray]:
    """The same rows, still in order, with all those of one key in one part."""

    def split(some: Iterable[np.ndarray]) -> Iterator[list[np.ndarray]]:
        if arrays := [*some]:
            rows = np.concatenate(arrays)
            ends, order = group_rows((key(rows) % np.uint64(groups)).astype(np.int32), groups)
            yield np.split(rows[order], ends[1:-1])

    if groups == 1:
        return Parts.of(np.concatenate([*parts]))
    return parts.regroup(split, np.concatenate, groups)


def _sorted(suspects: np.ndarray) -> np.ndarray:
    """Sorted by key. The rows of one key stay in the order of their sources."""
    return suspects[np.argsort(suspects["key"], kind="stable")]


def _dropped(
    files: Overlaps, overlap: str | None, suspects: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The batch and row of each repeat, and the sources of the events that are in doubt."""
    told = np.full(len(suspects), COPY if overlap == "once" else REAL)
    verdicts = told if overlap else files.verdicts(suspects)
    repeats = suspects[_are_repeats(suspects, verdicts == COPY)]
    doubted = np.unique(suspects["source"][verdicts == DOUBT])
    return np.column_stack([repeats["batch"], repeats["row"]]), doubted


@kernel
def _are_repeats(suspects: np.ndarray, copies: np.ndarray) -> np.ndarray:
    """Mark the rows to drop. Of the rows with one id, the earliest stays.

    Without ids, an event in `copies` keeps as many rows as the source that has it most often.
    """
    repeat, stop = np.zeros(len(suspects), np.bool_), 0
    while stop < len(suspects):
        start, earliest, overlapping = stop, stop, False
        while stop < len(suspects) and suspects[stop]["key"] == suspects[start]["key"]:
            earliest = stop if suspects[stop]["time"] < suspects[earliest]["time"] else earliest
            overlapping |= copies[stop]
            stop += 1
        kept = own = 0
        for at in range(start, stop):
            own = own + 1 if suspects[at]["source"] == suspects[max(at - 1, start)]["source"] else 1
            repeat[at] = at != earliest if suspects[at]["by_id"] else overlapping and own <= kept
            kept = max(kept, own)
    return repeat


def _without(numbers: Numbers, rows: list[np.ndarray], events: Batch) -> Batch:
    keep = np.ones(len(events), bool)
    if own := numbers.get((events.source, events.first)):
        keep[rows[own[1]]] = False
    return events.where(keep)
