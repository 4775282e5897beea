"""Where events are read and held: on this machine, within a memory limit."""

import os
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stablevec.compute import parallel
from stablevec.compute.parts import Parts
from stablevec.compute.spill import Spill
from stablevec.events.batch import Batch
from stablevec.progress import progress
from stablevec.tables import Source
from stablevec.tables.chunks import Chunk
from stablevec.tables.columns import Wanted
from stablevec.tables.sources import Files, open_source

RESERVE = 500_000_000  # bytes for the interpreter and its libraries
WHOLE_BYTES = 120  # peak bytes for each event, if the whole log is held at once
SHARD_BYTES = 300  # bytes for each event of a shard, with room for its pair counts
LEAST_SHARD = 250_000  # events; cutting costs time in the square of the number of shards


class Summary(NamedTuple):
    """Facts about one batch. They stay at hand while the batch is on disk or on an executor."""

    source: str
    first: int  # how many rows of the source come before its own
    size: int  # of its rows in their source, in bytes
    roles: dict[str, str]  # the column or expression that gave each role
    events: int
    left_out: Counter[str]  # by reason
    span: list[int]  # the first and last time of its events, if it has any
    outside: list[int]  # the same for the events before the interval, and for those after it
    midnights: bool  # whether all its events are at midnight
    sample: pa.StringArray  # the clients of evenly spaced events


ReadChunk = Callable[[Chunk], tuple[Batch, Summary]]


def ends_of(times: np.ndarray) -> list[int]:
    return [int(times.min()), int(times.max())] if len(times) else []


class Machine:
    """Holds batches in memory, or in a temporary file if they need more than `memory` bytes."""

    distributed = False

    def __init__(self, memory: float = float("inf")) -> None:
        self.room = max(memory - RESERVE, memory / 4)

    def read(
        self, source: Files | Source, wanted: Wanted, read: ReadChunk
    ) -> tuple[dict[str, int], Parts[Batch], list[Summary]]:
        """The size of each source, and a batch and a summary for each of their chunks."""
        sizes, chunks = open_source(source, wanted)
        spill, held, batches, summaries = None, 0, list[Any](), []
        with progress("Reading events", sum(sizes.values())) as advance:
            for batch, summary in parallel.stream(read, chunks):
                held += summary.events
                if not spill and self.shards(held)[0] > 1:
                    spill = Spill()
                    batches = [spill.put(each) for each in batches]
                batches.append(spill.put(batch) if spill else batch)
                summaries.append(summary)
                advance(summary.size)
        return sizes, Parts(batches) if spill else Parts.of(*batches), summaries

    def shards(self, events: int) -> tuple[int, int]:
        """The number of shards for a log of this size, and the most events in one shard."""
        if events * WHOLE_BYTES <= self.room:
            return 1, events
        size = max(int(self.room / SHARD_BYTES / parallel.threads()), LEAST_SHARD)
        return -(-events // size), size

    def bounds(self, summaries: list[Summary]) -> tuple[pa.StringArray, int]:
        """The client ids that cut the events into even shards, and the most events in one."""
        count, size = self.shards(sum(each.events for each in summaries))
        sample = pa.concat_arrays([each.sample for each in summaries])
        weights = [np.full(len(s.sample), s.events / max(len(s.sample), 1)) for s in summaries]
        order = pc.sort_indices(sample).to_numpy()
        passed = np.cumsum(np.concatenate(weights)[order])
        cuts = np.searchsorted(passed, passed[-1] * np.arange(1, count) / count)
        return sample.take(order[cuts]).unique(), size


def usual_memory() -> float:
    """The default memory limit in bytes: half of what the machine or its container has."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for file in map(
        Path, ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
    ):
        if file.is_file() and (limit := file.read_text().strip()).isdigit():
            limits.append(int(limit))
    return min(limits) / 2
