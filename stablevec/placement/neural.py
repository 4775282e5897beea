"""The paper's learned mirrors: dense, ResNet, self-attention, and GRU with residuals.

Each network starts as the best linear map and learns what that map misses. With a few hundred
anchors, this keeps it from doing worse than a straight line.
"""

from collections.abc import Callable
from copy import deepcopy

import numpy as np
import torch
from torch import nn

from stablevec.compute.seeding import repeatable
from stablevec.placement.linear import Ridge
from stablevec.placement.task import Task

WIDTH = 256
TOKENS = 4  # a vector becomes a short sequence, for the networks that read sequences
BATCH = 128
MAX_STEPS = 4000
CHECK_EVERY = 25
PATIENCE = 8


class Residual(nn.Module):
    def __init__(self, *layers: nn.Module) -> None:
        super().__init__()
        self.inner = nn.Sequential(*layers)

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        return rows + self.inner(rows)


class Gru(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.inner = nn.GRU(width, width, batch_first=True)

    def forward(self, sequences: torch.Tensor) -> torch.Tensor:
        return self.inner(sequences)[0]


def _dense(dropout: float) -> list[nn.Module]:
    return [nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Dropout(dropout)]


def _resnet(dropout: float) -> list[nn.Module]:
    return [Residual(*_dense(dropout), nn.Linear(WIDTH, WIDTH)) for _ in range(2)]


def _over_tokens(*layers: nn.Module) -> list[nn.Module]:
    return [nn.Unflatten(1, (TOKENS, WIDTH // TOKENS)), *layers, nn.Flatten()]


def _attention(dropout: float) -> list[nn.Module]:
    layer = nn.TransformerEncoderLayer(
        WIDTH // TOKENS, 4, WIDTH // 2, dropout, batch_first=True, norm_first=True
    )
    return _over_tokens(layer)


def _gru(dropout: float) -> list[nn.Module]:
    return _over_tokens(*(Residual(Gru(WIDTH // TOKENS), nn.Dropout(dropout)) for _ in range(2)))


BODIES: dict[str, Callable[[float], list[nn.Module]]] = {
    "dense": _dense,
    "resnet": _resnet,
    "attention": _attention,
    "gru": _gru,
}


def mirror(body: str, task: Task) -> np.ndarray:
    """Adam, stopped early on the first eighth of the anchors. As in the paper, a network sees
    only the page's fresh embedding."""
    fresh, targets, placing = task.model.vectors[0], task.embeddings, task.placing
    inputs, held = fresh[task.anchors], max(len(task.anchors) // 8, 1)
    linear = Ridge.fit(inputs[held:], targets[held:])
    centre, spread, scale = inputs.mean(0), inputs.std() + 1e-9, targets.std() + 1e-9

    def tensors(rows: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        return _tensor((rows - centre) / spread), _tensor(linear(rows) / scale)

    with repeatable(task.model.training.seed):
        last = nn.Linear(WIDTH, targets.shape[1])
        for weights in last.parameters():
            nn.init.zeros_(weights)
        first = [nn.Linear(inputs.shape[1], WIDTH), nn.ReLU(), nn.Dropout(placing.dropout)]
        network = nn.Sequential(*first, *BODIES[body](placing.dropout), last)
        network = _train(network, *tensors(inputs), _tensor(targets / scale), held, placing.loss)
        rows, start = tensors(fresh[task.pages])
        predicted = start + network(rows)
    if placing.loss == "cosine":  # which says nothing of lengths, so they are the linear map's
        predicted = nn.functional.normalize(predicted) * start.norm(dim=1, keepdim=True)
    return (predicted.numpy() * scale).astype(np.float32)


def _train(
    network: nn.Sequential,
    inputs: torch.Tensor,
    start: torch.Tensor,
    targets: torch.Tensor,
    held: int,
    loss: str,
) -> nn.Sequential:
    """Returns the running mean of the weights that did best on the first `held` rows."""

    def error(model: nn.Module, rows: torch.Tensor | slice) -> torch.Tensor:
        predicted = start[rows] + model(inputs[rows])
        if loss == "cosine":
            return 1 - nn.functional.cosine_similarity(predicted, targets[rows]).mean()
        return nn.functional.mse_loss(predicted, targets[rows])

    optimizer = torch.optim.AdamW(network.parameters(), lr=2e-3, weight_decay=0.1, fused=True)
    mean = deepcopy(network).eval().requires_grad_(False)
    best, least, waited = deepcopy(mean), error(mean, slice(held)), 0
    for step in range(1, MAX_STEPS + 1):
        optimizer.zero_grad()
        error(network, torch.randint(held, len(inputs), (min(BATCH, len(inputs)),))).backward()
        optimizer.step()
        for smooth, latest in zip(mean.parameters(), network.parameters(), strict=True):
            smooth.lerp_(latest.detach(), 0.03)
        if step % CHECK_EVERY == 0:
            now = error(mean, slice(held))
            waited = 0 if now < 0.999 * least else waited + 1
            if now < least:
                best, least = deepcopy(mean), now
            if waited == PATIENCE:
                break
    return best


def _tensor(rows: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(rows.astype(np.float32))
