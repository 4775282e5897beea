"""The mean of the vectors of a client's events, each weighted by the time spent on its page."""

import numpy as np

from stablevec import clock
from stablevec.compute.jit import kernel
from stablevec.events.shards import Shard
from stablevec.pooling.method import Instants, Method, micros_of
from stablevec.pooling.sums import sum_by_client

LONE_SECONDS = 30.0  # for a session whose events all have one time
LEAST_SECONDS = 0.001  # so that a client's weights never sum to zero


class TimeWeighted(Method):
    extras = ("session", "dwell")

    def encode(self, events: Shard, as_of: Instants) -> np.ndarray:
        cap = clock.span(self.recipe.max_dwell or "").total_seconds()
        columns = events["time"], events["opens"], events["dwell"]
        until = np.repeat(micros_of(as_of, len(events.clients)), np.diff(events.offsets))
        return sum_by_client(events, self.vectors, _time_spent(*columns, until, cap))


@kernel
def _time_spent(
    time: np.ndarray, opens: np.ndarray, dwell: np.ndarray, until: np.ndarray, cap: float
) -> np.ndarray:
    """The seconds of each event.

    An event's `dwell` counts if it has one, up to its `until`. Else it takes the gap to its
    session's next time, at most `cap`, shared with the events at its own. A session's last events
    have no gap, and take the mean of its others.
    """
    seconds, last = np.empty(len(time)), 0
    while last < len(time):
        first, last = last, last + 1
        while last < len(time) and not opens[last]:
            last += 1
        tied, total = first, 0.0
        for at in range(first + 1, last):
            if time[at] != time[tied]:
                gap = min((time[at] - time[tied]) / 1e6, cap)
                for each in range(tied, at):
                    seconds[each] = gap / (at - tied)
                tied, total = at, total + gap
        for at in range(tied, last):
            seconds[at] = total / (tied - first) if tied > first else min(LONE_SECONDS, cap)
        for at in range(first, last):
            if len(dwell) and dwell[at] >= 0:
                seconds[at] = min(dwell[at], (until[at] - time[at]) / 1e6)
            seconds[at] = max(seconds[at], LEAST_SECONDS)
    return seconds
