"""Threads whose number never shows in a result.

Work is cut into blocks that depend on the data alone, and each block is computed by one thread.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice, pairwise
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

Item = TypeVar("Item")
Result = TypeVar("Result")

BLOCK_WORK = 1 << 18


def stream(
    work: Callable[[Item], Result],
    items: Iterable[Item],
    threads: int | None = None,
    ahead: int = 2,
) -> Iterator[Result]:
    """Map `work` over `items` in order, `ahead` a thread; by default on as many as Arrow has."""
    threads, items = threads or pa.cpu_count(), iter(items)
    if len(first := [*islice(items, 2)]) < 2:
        yield from map(work, first)
        return
    items, first = chain(iter(first), items), []  # so that the first two can be freed
    with ThreadPoolExecutor(threads) as pool:
        running: deque[Future[Result]] = deque()
        for item in items:
            running.append(pool.submit(work, item))
            if len(running) > ahead * threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def together(*jobs: Callable[[], Any], work: int = BLOCK_WORK) -> list[Any]:
    """Each job's result. The first runs on this thread, and for little `work` all do."""
    if work < BLOCK_WORK or len(jobs) < 2 or pa.cpu_count() < 2:
        return [job() for job in jobs]
    pool = ThreadPoolExecutor(pa.cpu_count() - 1)
    try:
        others = [pool.submit(job) for job in jobs[1:]]
        return [jobs[0](), *(each.result() for each in others)]
    finally:
        pool.shutdown(cancel_futures=True)


def blocks(work: Callable[[int, int], Result], offsets: np.ndarray) -> Iterator[Result]:
    """Map `work(start, stop)` over even blocks of rows, whose costs add up as `offsets` do."""
    count = 2 * -(-offsets[-1] // (2 * BLOCK_WORK)) if offsets[-1] > BLOCK_WORK // 2 else 1
    cuts = np.searchsorted(offsets, np.arange(1, count) * (offsets[-1] // count))
    edges = sorted({0, *cuts.tolist(), len(offsets) - 1})
    return stream(lambda block: work(*block), [*pairwise(edges)] or [(0, 0)])


def over_rows(work: Callable[[int, int], None], offsets: np.ndarray) -> None:
    """As `blocks`, for work that writes its rows in place."""
    deque(blocks(work, offsets), maxlen=0)
