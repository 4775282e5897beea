"""Explaining one client: what their stored vector holds, and what moved a model's score of it."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from stablevec import clock
from stablevec.audience import habits
from stablevec.audience.effects import Replay
from stablevec.audience.tastes import Tastes
from stablevec.clock import Interval
from stablevec.compute.arrays import positions
from stablevec.errors import InputError
from stablevec.events.batch import Batch
from stablevec.events.reader import read_events
from stablevec.events.shards import Shard
from stablevec.pooling.carried import Stored
from stablevec.pooling.method import Method
from stablevec.pooling.profile import Profile
from stablevec.results import ClientExplanation, PageEffect, Snapshot
from stablevec.runs.resources import machine_for
from stablevec.runs.segment import method_of, stored_centres
from stablevec.runs.stored_profiles import stored_profiles
from stablevec.storage.history import Entry, History
from stablevec.storage.snapshots import ClientVectors
from stablevec.storage.vectors import VectorFile
from stablevec.tables import Source
from stablevec.tables.ids import read_ids
from stablevec.tables.weights import Linear, Weights, read_weights

SAMPLE = 10_000  # clients that one is compared with
PAGES = 10  # nearest and most visited

Fields = dict[str, Any]


def explain_client(
    history: History,
    snapshot: Entry[Snapshot],
    client: str | int,
    events: Source | None,
    weights: Weights | None,
) -> ClientExplanation:
    run, vectors = snapshot.run, ClientVectors.of(history, snapshot)
    ids, method = read_ids([client], None), method_of(history, run)
    if not len(row := vectors.rows_of(ids)):
        raise InputError(
            f'The "{run.pooling}" snapshot as of {clock.show(run.as_of)} has no client "{client}". '
            "Write the id as the events do, or look at another time with `as_of`."
        )
    (vector,), sample = vectors.take(row), vectors.sample(SAMPLE)
    times = ["first_event", "last_event"] if isinstance(method, Profile) else []
    (fields,) = vectors.columns(row, ["client_id", "events", "coverage", *times]).to_pylist()
    fields |= {
        "nearest_pages": _nearest(Tastes(method, run.as_of), vector),
        "segments": dict(_segments(history, run, vector)),
    }
    if isinstance(method, Profile):
        fields |= _habits(method, vector, sample, run)
    model = None
    if weights is not None:
        model = read_weights(weights, run.dim, [name for _, name in method.coordinates])
        fields |= _scores(model, method, vector, sample.mean(0, np.float64))
    if events is not None:
        replay = _replay(
            history, run, method, _own_events(events, ids, run, method), fields["events"]
        )
        fields |= _visits(replay)
        if model:
            effects = sorted(replay.effects(model.score, fields["average_score"]), key=_by_size)
            fields["pages"] = [PageEffect(page=p, events=n, effect=e) for p, n, e in effects]
    return ClientExplanation(pooling=run.pooling, as_of=run.as_of, **fields)


def _nearest(tastes: Tastes, vector: np.ndarray) -> dict[str, float]:
    if not tastes.of_clients(vector).any():
        return {}
    rows = np.argsort(-(cosines := tastes.cosines(vector)), kind="stable")[:PAGES]
    return dict(
        zip(tastes.method.pages.take(rows).to_pylist(), cosines[rows].tolist(), strict=True)
    )


def _segments(history: History, run: Snapshot, vector: np.ndarray) -> Iterator[tuple[int, int]]:
    for (pooling, k), entry in sorted(history.segmentations.items()):
        if pooling == run.pooling and entry.run.as_of <= run.as_of:
            yield k, int(stored_centres(history, entry).assign(vector[None])[0]) + 1


def _habits(method: Profile, vector: np.ndarray, sample: np.ndarray, run: Snapshot) -> Fields:
    hour, weekday = habits.usual_times(method, vector, run.as_of)
    return {
        "activity": habits.activity(method, vector, sample),
        "usual_hour": None if run.reading.only_dates else hour,
        "usual_weekday": weekday,
        "usual_pause_days": habits.usual_pause(method, vector),
    }


def _scores(model: Linear, method: Method, vector: np.ndarray, average: np.ndarray) -> Fields:
    blocks: dict[str, float] = {}
    for at, (block, _) in enumerate(method.coordinates):
        blocks[block] = blocks.get(block, 0) + model.weights[at] * (vector[at] - average[at])
    return {
        "score": model.score(vector),
        "average_score": model.score(average),
        "blocks": dict(sorted(blocks.items(), key=_by_size)),
    }


def _by_size(item: tuple[Any, ...]) -> float:
    """A key that puts the largest effect first, whatever its sign."""
    return -abs(item[-1])


def _own_events(source: Source, ids: pa.StringArray, run: Snapshot, method: Method) -> Shard:
    """The client's events before the snapshot, read as its own were."""

    def own(batch: Batch) -> Batch:
        return batch.where(batch["client"] == positions(ids, batch.clients)[0])

    since = None if isinstance(method, Profile) else run.as_of - clock.span(run.recipe.window)
    with machine_for(None, {}) as machine:
        log = read_events(source, run.reading, since, run.as_of, machine, method.extras)
        return Shard.of([*filter(len, log.batches.map(own))])


def _replay(history: History, run: Snapshot, method: Method, events: Shard, count: int) -> Replay:
    """The way of pooling `events` that comes to the `count` of the stored vector, if one does.

    The oldest events may have expired. A profile then starts from a snapshot next to the first.
    """
    replay = partial(Replay, method=method, session_gap=run.reading.session_gap)
    plain = replay(events, window=Interval(clock.EPOCH, run.as_of), start=None)
    if not len(events) or not len(plain.whole().ids):
        raise InputError(
            "The given events hold none of this client's that count in the snapshot as of "
            f"{clock.show(run.as_of)}."
        )
    if isinstance(method, Profile) and plain.whole().events[0] < count:
        for since, start in _starts(history, run, events):
            window = Interval(since.as_of, run.as_of)
            carried = replay(events.within(window), window=window, start=start)
            if len(carried.events) and carried.whole().events.sum() == count:
                return carried
    return plain


def _starts(history: History, run: Snapshot, events: Shard) -> Iterator[tuple[Snapshot, Stored]]:
    """The client's profiles in the last snapshot before their first event, and in the next."""
    first, client = clock.from_micros(events["time"].min()), events.clients[0].as_py()
    usable = [
        entry
        for entry in history.snapshots(run.pooling)
        if entry.run.as_of < run.as_of and not entry.run.pruned
    ]
    at = sum(entry.run.as_of <= first for entry in usable)
    for entry in usable[max(at - 1, 0) : at + 1]:
        stored = stored_profiles(VectorFile.of(history, entry), client, client + "\0")
        if len(stored.ids):
            yield entry.run, stored


def _visits(replay: Replay) -> Fields:
    counts = np.bincount(replay.events["page"])
    pages = np.argsort(-counts, kind="stable")[: min(PAGES, np.count_nonzero(counts))]
    names = replay.events.pages.take(pages).to_pylist()
    return {
        "events_replayed": int(replay.whole().events[0]),
        "visited_pages": dict(zip(names, counts[pages].tolist(), strict=True)),
    }
