"""How long a client stayed on each page."""

import numpy as np

from stablevec.compute.jit import kernel

LONE_SECONDS = 30.0  # for a session whose events all have one time
LEAST_SECONDS = 0.001  # so that a client's weights never sum to zero


@kernel
def time_spent(
    time: np.ndarray,
    opens: np.ndarray,
    dwell: np.ndarray,
    since: int,
    until: int,
    cap: float,
    seconds: np.ndarray,
) -> None:
    """Fill `seconds` for the events in `[since, until)`, which are in session and time order.

    An event's `dwell` counts if it has one, up to `until`. Else it takes the gap to its session's
    next time, at most `cap`, shared with the events at its own. A session's last events have no
    gap, and take the mean of its others. Events outside the window are never looked at.
    """
    start = 0
    while start < len(time):
        stop = start + 1
        while stop < len(time) and not opens[stop]:
            stop += 1
        first, last, start = start, stop, stop
        while first < last and time[first] < since:
            first += 1
        while first < last and time[last - 1] >= until:
            last -= 1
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
                seconds[at] = min(dwell[at], (until - time[at]) / 1e6)
            seconds[at] = max(seconds[at], LEAST_SECONDS)
