"""A few times that lie years from all the others, such as those of a clock that was reset."""

import numpy as np

from stablevec import clock
from stablevec.clock import DAY, Interval
from stablevec.compute.parts import Parts
from stablevec.events.batch import Batch

YEAR = 365  # days
# Events beyond a silence of over a year are stray if they are few: at most SHARE_A_YEAR of all
# events for each year of the silence, and never more than MOST of them.
SHARE_A_YEAR, MOST = 0.01, 0.25


def plausible_days(batches: Parts[Batch], times: Interval, open_end: bool) -> tuple[Interval, int]:
    """The part of `times` that is left without stray events, and how many events are stray.

    Late events can be stray only with an `open_end`, where they would set the window's end.
    Otherwise the log may simply have started again.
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
