"""A sample of clients to fit on. Its size is bounded, and no cut into shards changes it."""

import numpy as np
import pyarrow as pa

from stablevec.compute.parts import Parts
from stablevec.events.fingerprints import hash_names
from stablevec.events.shards import Shard

MOST_CLIENTS = 100_000
MOST_EVENTS = 2_000_000
CLIENT_EVENTS = 1_000  # the newest so many of each client


def sample_clients(shards: Parts[Shard], pages: pa.StringArray) -> Shard:
    """The clients with the lowest hashes of their ids, and their events numbered by `pages`."""
    hashes, counts = np.empty(0, np.uint64), np.empty(0, np.int64)
    for more, sizes in shards.map(lambda s: _lowest(hash_names(s.clients), np.diff(s.offsets))):
        hashes, counts = _lowest(np.append(hashes, more), np.append(counts, sizes))
    highest = hashes.max(initial=0)
    parts = [*shards.map(lambda s: _newest(s.of_clients(hash_names(s.clients) <= highest)))]
    counts = np.concatenate([np.diff(part.offsets) for part in parts])
    roles = {role for part in parts for role in part.columns}
    return Shard(
        pa.concat_arrays([part.clients for part in parts]),
        parts[0].pages,
        {role: np.concatenate([part.filled(role) for part in parts]) for role in roles},
        np.append(0, np.cumsum(counts)),
    ).numbered_by(pages)


def _lowest(hashes: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The hashes and counts of events of as many clients as it takes to fill a sample.

    The last one may overfill it. Were it left out, a smaller one of a later shard could get in.
    """
    lowest = np.argsort(hashes)[:MOST_CLIENTS]
    sizes = np.minimum(counts[lowest], CLIENT_EVENTS)
    lowest = lowest[np.cumsum(sizes) - sizes < MOST_EVENTS]
    return hashes[lowest], counts[lowest]


def _newest(events: Shard) -> Shard:
    ends = np.repeat(events.offsets[1:], np.diff(events.offsets))
    return events.in_time_order().where(ends - np.arange(len(events)) <= CLIENT_EVENTS)
