"""Hand-made features that client vectors are compared with."""

from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from stablevec import clock
from stablevec.events.shards import Shard

RANK = 64


def rfm(events: Shard, as_of: int) -> np.ndarray:
    """Recency, frequency and money for each client of `events`, as logarithms.

    They are the days since the last and the first event, the numbers of events, active days and
    distinct pages, and the sum of any amounts.
    """
    starts, ages = events.offsets[:-1], (as_of - events["time"]) / clock.DAY
    distinct = (_counts(events, each) for each in (events["time"] // clock.DAY, events["page"]))
    columns = [np.minimum.reduceat(ages, starts), np.maximum.reduceat(ages, starts)]
    columns += [np.diff(events.offsets), *(np.diff(counts.indptr) for counts in distinct)]
    if "amount" in events.columns:
        columns += [np.add.reduceat(np.nan_to_num(events["amount"]), starts)]
    values = np.column_stack(columns)
    return np.sign(values) * np.log1p(np.abs(values))


class Svd(NamedTuple):
    """The leading factors of the TF-IDF matrix of clients and pages."""

    pages: pa.StringArray
    weighting: TfidfTransformer
    factors: np.ndarray

    @classmethod
    def fit(cls, events: Shard) -> Self:
        events = events.numbered_by(events.pages.sort())  # so that no order of the files matters
        weighting = TfidfTransformer(sublinear_tf=True)
        matrix = weighting.fit_transform(_counts(events, events["page"], len(events.pages)))
        factors = randomized_svd(matrix, min(RANK, *matrix.shape), random_state=0)[2].T
        return cls(events.pages, weighting, factors)

    def encode(self, events: Shard) -> np.ndarray:
        """A row for each client. The `events` are of the same log as those of the fit."""
        if not len(events):  # which scikit-learn refuses
            return np.empty((0, self.factors.shape[1]))
        counts = _counts(events, events.numbered_by(self.pages)["page"], len(self.pages))
        return normalize(self.weighting.transform(counts) @ self.factors)


def _counts(events: Shard, keys: np.ndarray, width: int = 0) -> csr_array:
    """How many of each client's events have each key."""
    clients = np.repeat(np.arange(len(events.clients)), np.diff(events.offsets))
    shape = len(events.clients), width or keys.max(initial=0) + 1
    return csr_array((np.ones(len(keys)), (clients, keys)), shape)
