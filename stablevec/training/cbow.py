"""Continuous bag of words (Mikolov et al., 2013), by gensim."""

import numpy as np
from gensim.models import Word2Vec
from gensim.models.word2vec import MAX_WORDS_IN_BATCH

from stablevec.options import Training
from stablevec.training.trainers import Corpus

EPOCHS = 5
LEAST_STEPS = 1_000_000  # a small corpus gets more epochs


def fit(corpus: Corpus, training: Training) -> np.ndarray:
    sentences = [
        session[start : start + MAX_WORDS_IN_BATCH].tolist()  # gensim drops what comes after
        for session in corpus.sequences()
        for start in range(0, len(session), MAX_WORDS_IN_BATCH)
    ]
    model = Word2Vec(
        sentences,
        vector_size=training.dim,
        window=training.context,
        min_count=1,
        epochs=min(max(EPOCHS, LEAST_STEPS // sum(map(len, sentences))), 200),
        seed=training.seed % 2**32,
        workers=1,  # more would not repeat
    )
    return model.wv.vectors[np.argsort(model.wv.index_to_key)]
