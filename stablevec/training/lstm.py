"""The input embeddings of an LSTM that predicts the next page, as in Patel (2023)."""

import numpy as np
import torch
from torch import nn

from stablevec.compute.seeding import repeatable
from stablevec.options import Training
from stablevec.training.trainers import Corpus

HIDDEN = 128
LENGTH, BATCH = 20, 32
EPOCHS = 1
LEAST_STEPS = 400


def fit(corpus: Corpus, training: Training) -> np.ndarray:
    pages = len(corpus.pages)  # and one more token, which ends a session
    tokens = np.concatenate([part for each in corpus.sequences() for part in (each, [pages])])
    stream = torch.from_numpy(np.resize(tokens, len(tokens) + LENGTH))
    with repeatable(training.seed):
        embedding = nn.Embedding(pages + 1, training.dim)
        nn.init.uniform_(embedding.weight, -0.01, 0.01)  # the usual start would drown a rare page
        memory = nn.LSTM(training.dim, HIDDEN, batch_first=True)
        guess = nn.Linear(HIDDEN, pages + 1)
        parameters = nn.ModuleList([embedding, memory, guess]).parameters()
        optimizer = torch.optim.Adam(parameters, lr=3e-3, fused=True)
        for _ in range(max(EPOCHS * len(tokens) // (LENGTH * BATCH), LEAST_STEPS)):
            runs = stream[torch.randint(len(tokens), (BATCH, 1)) + torch.arange(LENGTH + 1)]
            scores = guess(memory(embedding(runs[:, :-1]))[0])
            optimizer.zero_grad()
            nn.functional.cross_entropy(scores.flatten(0, 1), runs[:, 1:].flatten()).backward()
            optimizer.step()
    return embedding.weight.detach().numpy()[:pages]
