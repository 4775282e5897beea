"""The sum over each client's events that the pooling methods spend their time in."""

import numpy as np

from stablevec.compute.jit import kernel, read_only
from stablevec.events.shards import Shard

RUN = 256
_NO_WEIGHTS, _NO_BLOCKS = np.empty(0), np.empty(0, np.int64)


def sum_by_client(
    events: Shard,
    terms: np.ndarray,
    weights: np.ndarray = _NO_WEIGHTS,
    blocks: np.ndarray = _NO_BLOCKS,
    dim: int = 0,
    unit: bool = False,
) -> np.ndarray:
    """For each client, the mean of its pages' `terms`; with `unit`, their sum at length 1.

    `weights` has one for each event. `blocks` says for each page to which part of a vector of
    length `dim` its terms are added.
    """
    out = np.empty((len(events.clients), dim or terms.shape[1]), np.float32)
    # A tuple's length is compiled in as a constant, which unrolls the sums of short vectors.
    width = (0,) * (terms.shape[1] if terms.shape[1] <= 128 else 1)
    _sum(events.offsets, events["page"], weights, read_only(terms), blocks, unit, out, width)
    return out


@kernel
def _sum(
    offsets: np.ndarray,
    page: np.ndarray,
    given: np.ndarray,
    terms: np.ndarray,
    blocks: np.ndarray,
    unit: bool,
    out: np.ndarray,
    width: tuple[int, ...],
) -> None:
    """Sums are float64, which has 29 bits to spare: the events' order does not show."""
    dim = len(width) if len(width) > 1 else terms.shape[1]
    sums = np.zeros((out.shape[1] // dim, dim))
    flat, rows, weights = sums.ravel(), np.empty(RUN, np.uint32), np.ones(RUN)
    for client in range(len(out)):
        total = 0.0
        for first in range(offsets[client], offsets[client + 1], RUN):
            # Chosen first, without branches, so that the cache misses of the sums overlap.
            count = 0
            for at in range(first, min(first + RUN, offsets[client + 1])):
                rows[count] = page[at]
                if len(given):
                    weights[count] = given[at]
                count += page[at] >= 0
            for at in range(count):
                block = np.uint64(blocks[rows[at]]) if len(blocks) else np.uint64(0)
                for k in range(dim):
                    sums[block, k] += weights[at] * terms[rows[at], k]
                total += weights[at]
        if unit:
            total = np.sqrt(1e-300 + np.square(flat).sum())
        for k in range(len(flat)):
            out[client, k], flat[k] = flat[k] / total, 0
