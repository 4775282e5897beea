"""The table of trainers. Each is imported only when it is asked for."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module

import numpy as np
import pyarrow as pa
from threadpoolctl import threadpool_limits

from stablevec.errors import InputError, needs_extra
from stablevec.options import Training
from stablevec.progress import progress
from stablevec.training.association import Association

# The module whose `fit(corpus, training)` gives the vectors, and the extra that it needs.
TRAINERS = {
    "skipgram": ("skipgram", ""),
    "stems": ("stems", ""),
    "lsa": ("lsa", ""),
    "lsa-autoencoder": ("autoencoder", "neural"),
    "glove": ("glove", ""),
    "cbow": ("cbow", ""),
    "lstm": ("lstm", "neural"),
}


@dataclass(frozen=True)
class Corpus:
    """What a trainer may learn from."""

    pages: pa.StringArray
    association: Association
    sequences: Callable[[], list[np.ndarray]]  # each session, as rows of `pages`


Fit = Callable[[Corpus, Training], np.ndarray]


def load(trainer: str) -> Fit:
    module, extra = TRAINERS[trainer]
    with needs_extra(extra, f"The {trainer} trainer"):
        return import_module(f"{__package__}.{module}").fit


def check(trainer: str, distributed: bool) -> None:
    """Refuse a trainer that cannot run here, before any events are read."""
    if distributed and trainer in ("cbow", "lstm"):
        raise InputError(f"The {trainer} trainer needs all sessions on one machine, not on Spark.")
    load(trainer)


def fit(corpus: Corpus, training: Training) -> tuple[np.ndarray, np.ndarray]:
    """Embeddings and context vectors, one row for each page.

    A trainer returns `dim` columns or fewer. Skip-gram adds its context vectors beside them.
    """
    trainer = load(training.trainer)
    with threadpool_limits(1), progress("Training"):  # BLAS changes bits with its thread count
        vectors = trainer(corpus, training).astype(np.float32, copy=False)
    if not np.isfinite(vectors).all():
        raise InputError(f"The {training.trainer} trainer diverged on this input. Try another.")
    if (lacking := training.dim - vectors.shape[1]) > 0:  # few pages span few dimensions
        vectors = np.pad(vectors, [(0, 0), (0, lacking)])
    embeddings, contexts = map(np.ascontiguousarray, np.hsplit(vectors, [training.dim]))
    return embeddings, contexts
