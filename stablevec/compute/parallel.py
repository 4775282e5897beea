"""Running work on threads, so that their number never changes a result.

Work is cut into blocks that depend on the data alone, and each block is computed by one thread.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import pairwise
from operator import call
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

Item = TypeVar("Item")
Result = TypeVar("Result")

BLOCK_WORK = 1 << 18

_THREADS = ContextVar("threads", default=0)


def threads() -> int:
    """How many threads the current run may use: by default as many as Arrow does."""
    return _THREADS.get() or pa.cpu_count()


@contextmanager
def limited_to(count: int) -> Iterator[None]:
    """Use `count` threads inside the block. Other runs in this process keep their own number."""
    token = _THREADS.set(count)
    try:
        yield
    finally:
        _THREADS.reset(token)


def stream(
    work: Callable[[Item], Result], items: Iterable[Item], workers: int = 0, ahead: int = 2
) -> Iterator[Result]:
    """Map `work` over `items` in order, with at most `ahead` results waiting for each thread."""
    workers = workers or threads()
    with ThreadPoolExecutor(workers, initializer=_THREADS.set, initargs=(threads(),)) as pool:
        running: deque[Future[Result]] = deque()
        for item in items:
            running.append(pool.submit(work, item))
            if len(running) > ahead * workers:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def together(*jobs: Callable[[], Any]) -> list[Any]:
    """Run the jobs side by side, and return their results."""
    return list(stream(call, jobs))


def blocks(work: Callable[[int, int], Result], offsets: np.ndarray) -> Iterator[Result]:
    """Map `work(start, stop)` over even blocks of rows, whose costs add up as `offsets` do."""
    if offsets[-1] <= BLOCK_WORK // 2:  # starting a thread would take longer
        return iter([work(0, len(offsets) - 1)])
    count = 2 * -(-offsets[-1] // (2 * BLOCK_WORK))
    cuts = np.searchsorted(offsets, np.arange(1, count) * (offsets[-1] // count))
    edges = sorted({0, *cuts.tolist(), len(offsets) - 1})
    return stream(lambda block: work(*block), pairwise(edges))


def over_rows(work: Callable[[int, int], None], offsets: np.ndarray) -> None:
    """As `blocks`, for work that writes its rows in place."""
    deque(blocks(work, offsets), maxlen=0)
