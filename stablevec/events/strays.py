"""A few times that lie years from all the others, such as those of a clock that was reset."""

import numpy as np

from stablevec import clock
from stablevec.clock import DAY, Interval
from stablevec.compute.parts import Parts
from stablevec.events.batch import Batch

YEAR = 365  # days
# Events beyond a silence of over a year are stray if they are at most this share of all for each
# of its years, and never if they are more than MOST.
SHARE_A_YEAR, MOST = 0.01, 0.25


def plausible_days(batches: Parts[Batch], times: Interval, open_end: bool) -> tuple[Interval, int]:
    """The days between the stray ones of these `times`, and how many events lie outside them.

    Late ones count as stray only if they would set an `open_end`: a log may also start again.
    """
    origin, last = (clock.micros(each) // DAY for each in times)
    if last - origin <= YEAR:
        return times, 0
    length = last - origin + 1
    counts = np.zeros(length, np.int64)
    for more in batches.map(lambda each: np.bincount(each["time"] // DAY - origin, None, length)):
        counts += more
    days = np.flatnonzero(counts)
    before, years = np.cumsum(counts[days])[:-1], np.diff(days) / YEAR
    few = np.where(years > 1, np.minimum(SHARE_A_YEAR * years, MOST), 0) * counts.sum()
    start = days[1:][before <= few].max(initial=0)
    stop = days[:-1][open_end & (counts.sum() - before <= few)].min(initial=length) + 1
    kept = Interval(*(clock.from_micros((origin + day) * DAY) for day in (start, stop)))
    return kept, int(counts.sum() - counts[start:stop].sum())
