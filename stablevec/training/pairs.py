"""How often each page is seen near each other page."""

import numpy as np
from scipy.sparse import csr_array

from stablevec.compute import parallel
from stablevec.compute.grouping import group_rows
from stablevec.compute.jit import kernel
from stablevec.compute.sparse import RowBlock, stack
from stablevec.events.shards import Shard

# The top six bits of this number times 2**k differ for each k below 64, and so tell k.
DE_BRUIJN = np.uint64(0x03F79D71B4CB0A89)
BIT_OF = np.argsort(DE_BRUIJN << np.arange(64, dtype=np.uint64) >> np.uint64(58))


def count_pairs(shard: Shard, vocabulary: np.ndarray, context: int) -> csr_array:
    """Symmetric integer counts between the pages in `vocabulary`, in its order.

    Two events `distance` apart in a session add `context + 1 - distance`. Pages outside the
    vocabulary are dropped first, as in word2vec. Integers make the sums exact in any order.
    """
    size = len(vocabulary)
    number = np.full(len(shard.pages), size, np.int32)
    number[vocabulary] = np.arange(size)
    tokens = _lay_out(shard["page"], shard["opens"], number, size, context)
    offsets, positions = group_rows(tokens, size + 1)
    offsets = offsets[:-1]  # the last group is the padding
    room = np.minimum(np.diff(offsets) * 2 * context, size)
    kind = count_type(np.diff(offsets).max(initial=0), context)

    def count(start: int, stop: int) -> RowBlock:
        rows = RowBlock.empty(stop - start, room[start:stop].sum(), kind)
        _count_rows(tokens, offsets[start : stop + 1], positions, size, context, *rows)
        return rows

    return stack(parallel.blocks(count, offsets), size)


def count_type(events: int, context: int) -> type:
    """The integer type that holds the pair counts of a page with this many events."""
    return np.int32 if events * context * (context + 1) < 2**31 else np.int64


@kernel
def _lay_out(
    page: np.ndarray, opens: np.ndarray, number: np.ndarray, padding: int, context: int
) -> np.ndarray:
    """The sessions of two or more pages, with `context` padding tokens around each.

    The padding lets the counting loop look both ways without testing for a session's end.
    """
    tokens = np.empty(len(page) + (len(page) // 2 + 2) * context, np.int32)
    for at in range(context):
        tokens[at] = padding
    start = stop = context
    for event in range(len(page)):
        tokens[stop] = number[page[event]]
        stop += tokens[stop] != padding
        if event + 1 == len(page) or opens[event + 1]:
            if stop - start > 1:
                for at in range(context):
                    tokens[stop + at] = padding
                start = stop + context
            stop = start
    return tokens[:stop]


@kernel
def _count_rows(
    tokens: np.ndarray,
    offsets: np.ndarray,
    positions: np.ndarray,
    size: int,
    context: int,
    lengths: np.ndarray,
    columns: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Sum each page's neighbours in one dense row, then read it out in column order."""
    row = np.zeros(size + 1, np.int64)
    touched = np.zeros(size // 64 + 1, np.uint64)
    near = np.empty((256, 2 * context + 1), np.uint32)
    used = 0
    for page in range(len(lengths)):
        for first in range(offsets[page], offsets[page + 1], len(near)):
            # Copied first in a loop of their own, so that the cache misses overlap.
            events = min(len(near), offsets[page + 1] - first)
            for event in range(events):
                for at in range(2 * context + 1):
                    near[event, at] = tokens[np.uint64(positions[first + event] - context + at)]
            for event in range(events):
                for at in range(context):
                    for other in (near[event, at], near[event, 2 * context - at]):
                        row[other] += at + 1
                        touched[other >> 6] |= np.uint64(1) << np.uint64(other & 63)
        start = used
        for word in range(len(touched)):
            while touched[word]:
                lowest = touched[word] & ~(touched[word] - np.uint64(1))
                touched[word] ^= lowest
                column = 64 * word + BIT_OF[lowest * DE_BRUIJN >> np.uint64(58)]
                if column < size:
                    columns[used], counts[used] = column, row[column]
                    used += 1
                row[column] = 0
        lengths[page] = used - start
