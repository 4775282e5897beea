"""Latent semantic analysis as in Patel (2023): U·S of the PPMI matrix, without smoothing."""

import numpy as np

from stablevec.compute.spectrum import eigenpairs
from stablevec.options import Training
from stablevec.training.association import scaled
from stablevec.training.trainers import Corpus


def fit(corpus: Corpus, training: Training) -> np.ndarray:
    counts = corpus.association.counts()
    mass = counts.sum(1, np.float64)
    ppmi = scaled(counts, np.sqrt(mass.sum()) / mass, positive_log=True)
    values, vectors = eigenpairs(ppmi, training.dim, np.random.default_rng(training.seed), 4)
    return vectors * np.abs(values)
