"""Patel's (2023) best model: a wider LSA, narrowed by an autoencoder with one hidden layer."""

import numpy as np
import torch
from torch import nn

from stablevec.compute.seeding import repeatable
from stablevec.options import Training
from stablevec.training import lsa
from stablevec.training.trainers import Corpus

WIDER = 500 / 300
STEPS = 2000
BATCH = 128


def fit(corpus: Corpus, training: Training) -> np.ndarray:
    wide = lsa.fit(corpus, training.model_copy(update={"dim": round(training.dim * WIDER)}))
    inputs = torch.from_numpy(wide / wide.std())
    with repeatable(training.seed):
        encoder = nn.Sequential(nn.Linear(wide.shape[1], training.dim), nn.Tanh())
        network = nn.Sequential(encoder, nn.Linear(training.dim, wide.shape[1]))
        optimizer = torch.optim.Adam(network.parameters(), lr=1e-3, fused=True)
        for _ in range(STEPS):
            rows = inputs[torch.randint(len(inputs), (BATCH,))]
            optimizer.zero_grad()
            nn.functional.mse_loss(network(rows), rows).backward()
            optimizer.step()
        return encoder(inputs).detach().numpy()
