"""What pages leave in a log: who visits them, and which pages are seen around them."""

from dataclasses import replace
from functools import partial, reduce
from operator import add
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array, eye_array, hstack, vstack

from stablevec.compute.sparse import others_only
from stablevec.events.shards import Shard
from stablevec.placement.survey import Survey
from stablevec.training.pairs import count_pairs

# A larger log is traced on some of its clients: so many events, or so many for each traced page.
MOST_EVENTS, PAGE_EVENTS = 1_000_000, 80
CONTEXT = 8


class Traces(NamedTuple):
    """Damped counts, with a row for each traced page. Pages in columns are the survey's rows."""

    clients: csr_array
    near: csr_array  # the pages within `CONTEXT` steps in a session
    previous: csr_array
    following: csr_array


def trace(survey: Survey, whole: np.ndarray, halved: np.ndarray, cuts: np.ndarray) -> Traces:
    """The rows are the `whole` pages, the `halved` ones before their `cuts`, and those after."""
    size, tokens = len(survey.rows), len(survey.rows) + len(halved)
    # An event's token is its page's row, unless it is after the cut. Other pages share one more.
    early, late = np.full((2, len(survey.events)), tokens, np.int32)
    early[survey.rows], late[survey.rows[halved]] = np.arange(size), np.arange(size, tokens)
    cut = np.full(len(survey.events), 2**62)
    cut[survey.rows[halved]] = cuts
    each = eye_array(tokens, dtype=np.float32, format="csr")
    page_of = vstack([each[:size, :size], each[halved][:, :size]], "csr")
    rows = vstack([page_of.T.tocsr()[whole], each[halved], each[size:]], "csr")

    share = max(MOST_EVENTS, PAGE_EVENTS * len(whole)) / survey.events.sum()
    sample = survey.shards.parts.map(partial(Shard.sample, share=share))
    clients, *others = zip(*sample.map(partial(_count, early, late, cut, rows)), strict=True)
    pages = np.concatenate([whole, halved, halved])
    near, previous, following = (others_only(reduce(add, n) @ page_of, pages) for n in others)
    counts = hstack(clients, "csr"), near / (CONTEXT / 2), previous, following
    return Traces(*(count.astype(np.float32).log1p() for count in counts))


def _count(
    early: np.ndarray, late: np.ndarray, cut: np.ndarray, rows: csr_array, shard: Shard
) -> Traces:
    """Plain counts for the `rows`, each of which sums some tokens."""
    page, size = shard["page"], rows.shape[1]
    tokens = np.where(shard["time"] < cut[page], early[page], late[page])

    def counted(token: np.ndarray, column: np.ndarray, width: int) -> csr_array:
        return csr_array((np.ones(len(token), np.int32), (token, column)), (size + 1, width))[:size]

    client = np.repeat(np.arange(len(shard.clients), dtype=np.int32), np.diff(shard.offsets))
    goes_on = ~shard["opens"][1:]
    steps = counted(tokens[:-1][goes_on], tokens[1:][goes_on], size + 1)[:, :size]
    columns = shard.columns | {"page": tokens}
    tokenized = replace(shard, pages=pa.nulls(size + 1, pa.string()), columns=columns)
    near = count_pairs(tokenized, np.arange(size), CONTEXT)
    visits = counted(tokens, client, len(shard.clients))
    return Traces(*(rows @ each for each in (visits, near, steps.T, steps)))
