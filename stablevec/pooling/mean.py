"""The mean of the vectors of a client's events."""

import numpy as np

from stablevec.events.shards import Shard
from stablevec.pooling.method import Instants, Method
from stablevec.pooling.sums import sum_by_client


class Mean(Method):
    def encode(self, events: Shard, as_of: Instants) -> np.ndarray:
        return sum_by_client(events, self.vectors)
