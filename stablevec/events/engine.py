"""Where events are read and held: on this machine, within a memory limit."""

import os
from collections.abc import Callable
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa

from stablevec.compute import parallel
from stablevec.compute.parts import LocalParts, Parts, give_back
from stablevec.compute.spill import Spill
from stablevec.errors import InputError
from stablevec.events.chunks import Chunk, bundle, small_runs
from stablevec.events.columns import Columns
from stablevec.events.pieces import Piece, Summary
from stablevec.events.sources import open_source
from stablevec.progress import progress

RESERVE = 500_000_000  # bytes for the interpreter and its libraries
WHOLE_BYTES = 120  # that an event takes at the peak, if all are held at once
SHARD_BYTES = 300  # and in a shard, with room for the counts that it is added to
LEAST_SHARD = 250_000  # events; cutting costs time in the square of the number of shards

# Given the paths of all sources, the function that reads one chunk.
Loader = Callable[[list[str]], Callable[[Chunk], tuple[Piece, Summary]]]


class Engine:
    distributed = False

    def __init__(self, memory: float = float("inf")) -> None:
        self.room = max(memory - RESERVE, memory / 4)

    def read(
        self, source: Any, wanted: Columns, loader: Loader
    ) -> tuple[dict[str, int], Parts[Piece], list[Summary]]:
        """The size of each source, and a piece and a summary for each of their chunks."""
        sizes, chunks = open_source(source, wanted)
        read, spill, held = loader([*sizes]), None, 0
        pieces: list[Any] = []
        summaries = []

        def together(run: list[Chunk]) -> list[tuple[Piece, Summary]]:
            if run[1:]:
                with suppress(InputError):  # one by one, the files agree or name the faulty one
                    return [read(bundle(run))]
            return [*map(read, run)]

        results = chain.from_iterable(parallel.stream(together, small_runs(chunks)))
        with progress("Reading events", sum(sizes.values())) as advance:
            for piece, summary in results:
                held += summary.events
                if not spill and self.shards(held)[0] > 1:
                    spill = Spill()
                    pieces = [spill.put(each) for each in pieces]
                pieces.append(spill.put(piece) if spill else piece)
                summaries.append(summary)
                advance(summary.size)
        if held > 8 * LEAST_SHARD:  # for fewer, it would cost more than it frees
            give_back()
        return sizes, LocalParts(pieces) if spill else LocalParts.of(*pieces), summaries

    def shards(self, events: int) -> tuple[int, int]:
        """Into how many shards so many events are cut, and how many events one may have."""
        if events * WHOLE_BYTES <= self.room:
            return 1, events
        size = max(int(self.room / SHARD_BYTES / pa.cpu_count()), LEAST_SHARD)
        return -(-events // size), size


def usual_memory() -> float:
    """Half of the machine's, or of the container's."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for file in map(
        Path, ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
    ):
        if file.is_file() and (limit := file.read_text().strip()).isdigit():
            limits.append(int(limit))
    return min(limits) / 2
