"""VLAD (Jégou et al., 2010): for each of K centres, the sum of its pages' offsets from it."""

from functools import cached_property

import numpy as np
from threadpoolctl import threadpool_limits

from stablevec.errors import InputError
from stablevec.events.shards import Shard
from stablevec.options import Pooling
from stablevec.pooling.method import Instants, Material, Method, State
from stablevec.pooling.sums import sum_by_client


class Vlad(Method):
    """Its state is the centres, which are fitted on version 1."""

    @classmethod
    def fit(cls, recipe: Pooling, material: Material) -> State:
        from sklearn.cluster import KMeans

        vectors, seed = material.vectors[: material.trained], material.seed
        if (count := recipe.centres or 0) >= (distinct := len(np.unique(vectors, axis=0))):
            raise InputError(f"`centres={count}` is too many for version 1's {distinct} pages.")
        with threadpool_limits(1):  # after the import, or it would miss scikit-learn's own threads
            means = KMeans(count, n_init=3, random_state=seed % 2**32).fit(vectors)
        # The offsets from an exact mean cancel, so a client who kept to one small cluster could
        # get a zero vector. A step toward the middle leaves it one that names the cluster.
        return {"centres": 0.99 * means.cluster_centers_ + 0.01 * vectors.mean(0)}

    @property
    def dim(self) -> int:
        return self.state["centres"].size

    def encode(self, events: Shard, as_of: Instants) -> np.ndarray:
        offsets, centre = self._offsets
        return sum_by_client(events, offsets, blocks=centre, dim=self.dim, unit=True)

    @cached_property
    def _offsets(self) -> tuple[np.ndarray, np.ndarray]:
        """Each page's offset from its nearest centre, and that centre's number."""
        centres = self.state["centres"].astype(np.float32)
        # Row by row, not as a matrix product, whose rounding would change as pages are appended.
        distances = [np.square(self.vectors - centre).sum(1) for centre in centres]
        nearest = np.argmin(distances, axis=0)
        return self.vectors - centres[nearest], nearest
