"""Trains the estimator's critic with InfoNCE, and stops early by the dev split."""

from collections.abc import Iterator
from copy import deepcopy

import numpy as np
import torch
from torch import Tensor
from tqdm import trange

from cpc import bounds
from cpc.tasks.mi.estimator.splitting import Split

BATCH_SIZE = 64
MAX_STEPS = 30_000
MAX_EPOCHS = 300
NETWORK_LEARNING_RATE = 1e-3
NETWORK_WEIGHT_DECAY = 0.3
LINEAR_LEARNING_RATE = 3e-3  # The linear maps and the curvature have this, and no weight decay.
DEV_CHECKS = 100  # A run that never stops early evaluates the dev split this many times.
PATIENCE = 25  # Training stops after this many checks in a row with no gain.
DEV_BATCH_SIZE = 1024
MAX_DEV_BATCHES = 16


def train_critic(
    contexts: Tensor, candidates: Tensor, split: Split
) -> tuple[bounds.QuadraticCritic, int]:
    """Train a critic on the train split of `contexts` [N, Dx] and `candidates` [N, Dy].

    It draws from the global random generator.

    Returns:
        The running average of the weights that did best on the dev split, frozen, and its step.
        If none scored above 0 nats, they are a critic whose scores are all zero, and step 0.
    """
    dim = max(32, min(128, contexts.shape[1], candidates.shape[1]))
    critic = bounds.QuadraticCritic(contexts.shape[1], candidates.shape[1], dim=dim)
    average = deepcopy(critic).requires_grad_(False)
    weights = [weight.detach() for weight in critic.parameters()]
    average_weights = [weight.detach() for weight in average.parameters()]
    optimizer = _optimizer(critic)
    initial_rates = [group["lr"] for group in optimizer.param_groups]

    steps = min(MAX_STEPS, MAX_EPOCHS * len(split.train) // BATCH_SIZE)
    check_interval = steps // DEV_CHECKS
    batches = _endless_batches(torch.from_numpy(split.train))
    dev_batches = _dev_batches(contexts, candidates, torch.from_numpy(split.dev))

    best = _zeroed_copy(average)
    best_nats = 0.0
    best_step = 0
    for step in trange(1, steps + 1, desc="Training", leave=False, unit="step", disable=None):
        batch = next(batches)
        for group, initial_rate in zip(optimizer.param_groups, initial_rates, strict=True):
            group["lr"] = initial_rate * (1 - step / steps)
        optimizer.zero_grad()
        loss = -bounds.infonce(critic(contexts[batch], candidates[batch]))
        loss.backward()
        optimizer.step()
        # The average covers about the last tenth of the steps so far.
        torch.foreach.lerp_(average_weights, weights, min(1.0, 10 / step))

        if step % check_interval == 0:
            nats = _mean_infonce(average, dev_batches)
            if nats > best_nats:
                best = deepcopy(average)
                best_nats = nats
                best_step = step
            elif step - best_step >= PATIENCE * check_interval:
                break
    return best, best_step


def _optimizer(critic: bounds.QuadraticCritic) -> torch.optim.AdamW:
    networks = [*critic.context.network.parameters(), *critic.candidate.network.parameters()]
    linear = [critic.context.linear.weight, critic.candidate.linear.weight, critic.curvature]
    groups = [
        {"params": networks, "lr": NETWORK_LEARNING_RATE, "weight_decay": NETWORK_WEIGHT_DECAY},
        {"params": linear, "lr": LINEAR_LEARNING_RATE, "weight_decay": 0},
    ]
    return torch.optim.AdamW(groups, fused=True)


def _endless_batches(rows: Tensor) -> Iterator[Tensor]:
    """Yield full batches of the indices `rows`, which are shuffled again for each epoch."""
    full_batches = len(rows) // BATCH_SIZE
    while True:
        shuffled = rows[torch.randperm(len(rows))]
        yield from reversed(shuffled.split(BATCH_SIZE)[:full_batches])


def _dev_batches(contexts: Tensor, candidates: Tensor, dev: Tensor) -> list[tuple[Tensor, Tensor]]:
    batches = dev.tensor_split(1 + len(dev) // DEV_BATCH_SIZE)[:MAX_DEV_BATCHES]
    return [(contexts[rows], candidates[rows]) for rows in batches]


def _mean_infonce(critic: bounds.QuadraticCritic, batches: list[tuple[Tensor, Tensor]]) -> float:
    return float(np.mean([bounds.infonce(critic(*batch)).item() for batch in batches]))


def _zeroed_copy(critic: bounds.QuadraticCritic) -> bounds.QuadraticCritic:
    """Return a copy of a frozen critic that scores every pair 0, and so gives 0 nats."""
    zeroed = deepcopy(critic)
    for weight in zeroed.parameters():
        weight.zero_()
    return zeroed
