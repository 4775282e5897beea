"""Reading a client's activity and rhythm back from their profile."""

from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa

from stablevec import clock
from stablevec.compute.neighbours import cosine
from stablevec.events.shards import Shard
from stablevec.pooling.method import Method

HOURS = 168  # in a week
# The length of the mean of a clock's hand, from which events count as gathered around one time.
GATHERED = 0.6


def activity(method: Method, vector: np.ndarray, sample: np.ndarray) -> dict[str, float]:
    """For each coordinate of activity, the share of the `sample`'s clients with a lower value."""
    return {
        name: float(np.mean(sample[:, at] < vector[at]))
        for at, (block, name) in enumerate(method.coordinates)
        if block == "activity"
    }


def usual_times(
    method: Method, vector: np.ndarray, as_of: datetime
) -> tuple[int | None, str | None]:
    """The hour and the weekday, in UTC, around which the events gather. None if they do not."""
    at = {name: position for position, (_, name) in enumerate(method.coordinates)}
    hands = [
        [at[f"rhythm_{hand}_{each}"] for each in ("sin", "cos")] for hand in ("hour", "weekday")
    ]
    times = [as_of - timedelta(hours=hours) for hours in range(1, HOURS + 1)]
    lone = method.encode(_lone_events(method, times), as_of)
    # The hands share one sum, and each event adds a length of 1 to either.
    length = float(np.linalg.norm(vector[np.ravel(hands)]))
    per_event = _expanded(length) / (length * _expanded(vector[at["events_long"]]) or 1)
    hour, day = (
        times[np.argmax(cosine(lone[:, hand], vector[hand]))]
        if np.linalg.norm(vector[hand]) * per_event >= GATHERED
        else None
        for hand in hands
    )
    return hour.hour if hour else None, f"{day:%A}" if day else None


def usual_pause(method: Method, vector: np.ndarray) -> float | None:
    """The days that typically pass between active days, if there were several."""
    named = dict(zip((name for _, name in method.coordinates), vector, strict=True))
    logs, squares = _expanded(named["pauses"]), _expanded(named["long_pauses"])
    return float(np.expm1(squares / logs)) if logs > 0 else None


def _expanded(stored: float) -> float:
    """Undo `running.compressed`: the sum from its `stored` form."""
    return (1 + float(stored)) ** 4 - 1


def _lone_events(method: Method, times: list[datetime]) -> Shard:
    """A client for each of the `times`, with one event then, on no known page."""
    columns = {
        "page": np.full(len(times), -1, np.int32),
        "time": np.array([*map(clock.micros, times)]),
    }
    return Shard(pa.repeat("", len(times)), method.pages, columns, np.arange(len(times) + 1))
