"""Each method sums one vector a page, with one weight an event, and then scales the sum."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from stablevec.pooling import vlad


def _whole(pages: np.ndarray, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return pages, np.zeros(len(pages), np.int64)


@dataclass(frozen=True)
class Method:
    # (page vectors, centres) to what each page adds, and to which block of the client's vector
    terms: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]] = _whole
    timed: bool = False  # whether an event weighs the time spent on its page, or 1
    unit: bool = False  # whether the sum is scaled to length 1, or by the total weight


METHODS = {
    "mean": Method(),
    "time-weighted": Method(timed=True),
    "vlad": Method(vlad.residuals, unit=True),
}
