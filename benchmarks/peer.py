"""gensim's skip-gram, and the next-page score that it and stablevec are compared by.

As a script, `peer.py EVENTS DIM MIN_COUNT` trains on a log and prints the seconds of training.
"""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from gensim.models import Word2Vec
from logs import sessions, write_corpus
from measure import Stopwatch
from scripts import TEXT

if TYPE_CHECKING:
    from stablevec import Space

NEAREST = 20
MOST_TRANSITIONS = 50_000


class Vectors(NamedTuple):
    pages: list[str]
    matrix: np.ndarray

    @classmethod
    def of(cls, space: "Space") -> "Vectors":
        pages = space.pages()
        return cls(pages["page"].to_pylist(), np.array(pages["embedding"].to_pylist(), np.float32))


def train_gensim(
    events: pa.Table, folder: Path, seed: int = 0, dim: int = 40, least: int = 10
) -> tuple[Vectors, float]:
    """The vectors, and the seconds of training alone: not the file's, nor the vocabulary's."""
    numbers, names = sessions(events)
    write_corpus(numbers, corpus := folder / "corpus.txt")
    model = Word2Vec(
        sg=1, vector_size=dim, window=5, min_count=least, workers=os.cpu_count(), seed=seed
    )
    model.build_vocab(corpus_file=str(corpus))
    with Stopwatch() as watch:
        model.train(corpus_file=str(corpus), total_words=model.corpus_total_words, epochs=5)
    pages = [names[int(number)] for number in model.wv.index_to_key]
    return Vectors(pages, model.wv.vectors), watch.seconds


def hold_out(events: pa.Table, share: float, seed: int = 0) -> tuple[pa.Table, pa.Table]:
    """The events without a random share of the sessions, and those sessions."""
    session = events["session_id"].combine_chunks().dictionary_encode()
    held = np.random.default_rng(seed).random(len(session.dictionary)) < share
    held = held[session.indices.to_numpy()]
    return events.filter(~held), events.filter(held)


def next_page_recall(held_out: pa.Table, *models: Vectors) -> list[float]:
    """The share of moves to another page that lead to one of the 20 nearest by cosine.

    Only the pages that every model has take part.
    """
    shared = sorted(set.intersection(*(set(model.pages) for model in models)))
    numbers, names = sessions(held_out)
    pages = pc.index_in(names, pa.array(shared)).fill_null(-1).to_numpy()[numbers.values]
    session = pc.list_parent_indices(numbers).to_numpy()
    moves = np.column_stack([pages[:-1], pages[1:]])[session[:-1] == session[1:]]
    moves = moves[(moves.min(1) >= 0) & (moves[:, 0] != moves[:, 1])][:MOST_TRANSITIONS]

    def recall(model: Vectors) -> float:
        vectors = model.matrix[pc.index_in(shared, pa.array(model.pages))]
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        hits = 0
        for block in np.array_split(moves, len(moves) // 1000 + 1):
            cosines, rows = vectors[block[:, 0]] @ vectors.T, np.arange(len(block))
            cosines[rows, block[:, 0]] = -2
            hits += ((cosines >= cosines[rows, block[:, 1], None]).sum(1) <= NEAREST).sum()
        return hits / len(moves)

    return [recall(model) for model in models]


if __name__ == "__main__":
    log, dim, least = Path(sys.argv[1]), *map(int, sys.argv[2:])
    print(train_gensim(TEXT.get(log.suffix, pq.read_table)(log), log.parent, 0, dim, least)[1])
