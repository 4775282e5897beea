"""A window's events as visits of clients to known pages, pooled by a recipe."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from stablevec.errors import InputError
from stablevec.events.reader import Events
from stablevec.options import Pooling
from stablevec.pooling import mean

# (visits, page embeddings) to client embeddings
METHODS: dict[str, Callable[[csr_array, np.ndarray], np.ndarray]] = {"mean": mean.pool}


@dataclass(frozen=True)
class Clients:
    """The clients with at least one known page, in the order of their ids."""

    ids: pa.StringArray
    embeddings: np.ndarray
    events: np.ndarray  # all their events in the window
    covered: np.ndarray  # those whose page has a vector


def pool_clients(
    events: Events, pages: pa.StringArray, embeddings: np.ndarray, recipe: Pooling
) -> Clients:
    row = pc.index_in(events.pages, pages).fill_null(-1).to_numpy()[events.page]
    known = row >= 0
    if not known.any():
        raise InputError(
            f"None of the window's {len(events.pages):,} pages has a vector in this space. "
            "Check --page-column, or refresh the space first."
        )
    by_id = pc.sort_indices(events.clients).to_numpy()
    rank = np.empty(len(by_id), np.int64)
    rank[by_id] = np.arange(len(by_id))
    # Summed in page order, a client keeps its bits however its events were split or shuffled,
    # and whichever pages later versions append.
    keys = (rank << 32)[events.client]
    keys |= row.view(np.uint32)
    keys = keys if known.all() else keys[known]
    keys.sort()
    offsets = np.searchsorted(keys, np.arange(len(by_id) + 1) << 32)
    covered = np.diff(offsets)
    kept = by_id[covered > 0]
    entries = (np.ones(len(keys), np.int32), keys.astype(np.int32), np.unique(offsets))
    visits = csr_array(entries, shape=(len(kept), len(pages)))
    visits.has_sorted_indices = True
    visits.sum_duplicates()
    return Clients(
        ids=events.clients.take(kept),
        embeddings=METHODS[recipe.method](visits, embeddings),
        events=np.bincount(events.client)[kept],
        covered=covered[covered > 0],
    )
