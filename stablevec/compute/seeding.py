"""Repeatable torch: its threads share one random state, and their number changes its bits."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock

import torch

_TURN = Lock()


@contextmanager
def repeatable(seed: int) -> Iterator[None]:
    with _TURN, torch.random.fork_rng(devices=[]):
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        torch.manual_seed(seed)
        try:
            yield
        finally:
            torch.set_num_threads(threads)
