"""A lower bound on the mutual information of two arrays: train, choose on dev, read test once."""

import math
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm import trange

from cpc import bounds
from cpc.errors import InputError
from cpc.tasks.mi.estimator.arrays import as_table
from cpc.tasks.mi.estimator.readout import Embedded, choose_rule, independent, read_out
from cpc.tasks.mi.estimator.scaling import rescaled
from cpc.tasks.mi.estimator.splitting import MOST_NEGATIVES, refuse_near_copies, split_rows

DEV_ROWS, TEST_ROWS = 2**13, 2**14  # That are scored. The rest are negatives only.
BATCH, MOST_STEPS, MOST_PASSES = 64, 30_000, 300
RATES, DECAY = (1e-3, 3e-3), 0.3  # Rates for the networks and for the rest; decay for the networks.
CHECKS, PATIENCE = 100, 25  # Dev checks in a whole run, and in a row with no gain before it stops.


@dataclass(frozen=True)
class Estimate:
    nats: float
    standard_error: float
    ceiling: float
    is_limited_by_ceiling: bool  # There are too few rows to show much more than `nats`.
    bound: str
    negatives: int
    rows: dict[str, int]  # In each split, scored, taken for copies, and in a series' stretch.
    steps: int  # Of the critic that was kept.

    def __str__(self) -> str:
        lines = [
            f"Mutual information is at least {self.nats:.3f} +- {self.standard_error:.3f} nats",
            f"  {self.bound} on {self.rows['scored']:,} held-out rows, against {self.negatives:,} "
            f"negatives each; ceiling {self.ceiling:.2f}",
        ]
        if self.is_limited_by_ceiling:
            lines.append("  The ceiling limits this: the truth may be far higher. Give more rows.")
        if not self.steps:
            lines.append("  No critic found any dependence that held on unseen rows.")
        if copies := self.rows["copies"]:
            lines.append(
                f"  {copies:,} rows repeat others, and count as the same draw. If they are "
                "separate draws, --keep_repeats may show more."
            )
        if (stretch := self.rows["stretch"]) > 1:
            lines.append(
                f"  Neighbouring rows are alike, so they were split in order, and every "
                f"{stretch:,} count as one draw."
            )
        return "\n".join(lines)


@torch.inference_mode(False)  # This also turns gradients on, whatever the caller has set.
def estimate(
    x: Any,
    y: Any,
    *,
    seed: int = 0,
    keep_repeats: bool = False,
    names: tuple[str, str] = ("x", "y"),
) -> Estimate:
    x, y = map(as_table, (x, y), names)
    if len(x) != len(y):
        raise InputError(
            f"{names[0]} has {len(x):,} rows and {names[1]} has {len(y):,}; give a row of each "
            "for every pair."
        )
    if not 0 <= seed < 2**32:
        raise InputError(f"seed={seed} must be from 0 to 2**32 - 1; change it.")
    subject = " and ".join(names)
    split = split_rows(x, y, seed=seed, keep_repeats=keep_repeats, subject=subject)
    test, dev, train, draws, *_ = split
    contexts, candidates = rescaled(x, train), rescaled(y, train)
    if not keep_repeats:
        refuse_near_copies((x, y), (contexts, candidates), split, subject)

    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        critic, steps = _train(contexts, candidates, torch.from_numpy(train), torch.from_numpy(dev))

    def embedded(items: np.ndarray, scored: int) -> Embedded:
        numbers = torch.from_numpy(np.unique(draws[items], return_inverse=True)[1])
        queries = critic.queries(contexts[items[:scored]])
        return Embedded(queries, critic.keys(candidates[items]), numbers)

    reference = critic.keys(candidates[train[:MOST_NEGATIVES]])
    rule = choose_rule(embedded(dev, DEV_ROWS), reference)
    nats, error = read_out(rule, unseen := embedded(test, TEST_ROWS), reference)
    size = max(2, independent(unseen.draws.bincount()))
    name = "i_alpha" if rule.alpha else "infonce"
    counts = {"train": len(train), "dev": len(dev), "test": len(test)}
    counts |= {"scored": min(len(test), TEST_ROWS), "copies": split.copies}
    return Estimate(
        nats=nats,
        standard_error=error,
        ceiling=bounds.ceiling(name, size, alpha=rule.alpha),
        is_limited_by_ceiling=nats > math.log(size) - 1,
        bound=f"I_alpha {rule.alpha}" if rule.alpha else "InfoNCE",
        negatives=size - 1,
        rows=counts | {"stretch": split.stretch},
        steps=steps,
    )


def _train(
    contexts: Tensor, candidates: Tensor, train: Tensor, dev: Tensor
) -> tuple[bounds.QuadraticCritic, int]:
    """The running average of the weights that did best on `dev`, and its step."""
    dim = max(32, min(128, contexts.shape[1], candidates.shape[1]))
    critic = bounds.QuadraticCritic(contexts.shape[1], candidates.shape[1], dim=dim)
    average = deepcopy(critic).requires_grad_(False)
    weights, averages = ([e.detach() for e in each.parameters()] for each in (critic, average))
    networks = [*critic.context.network.parameters(), *critic.candidate.network.parameters()]
    rest = [critic.context.linear.weight, critic.candidate.linear.weight, critic.curvature]
    groups = [{"params": networks, "weight_decay": DECAY}, {"params": rest, "weight_decay": 0}]
    optimizer = torch.optim.AdamW(groups, fused=True)
    steps = min(MOST_STEPS, MOST_PASSES * len(train) // BATCH)
    interval, batches = steps // CHECKS, list[Tensor]()
    checks = [
        (contexts[each], candidates[each]) for each in dev.tensor_split(1 + len(dev) // 1024)[:16]
    ]
    best, best_nats, best_step = deepcopy(average), 0.0, 0
    for weight in best.parameters():  # Until one does better, the critic that claims nothing.
        weight.zero_()
    for step in trange(1, steps + 1, desc="Training", leave=False, unit="step", disable=None):
        if not batches:
            batches = list(train[torch.randperm(len(train))].split(BATCH)[: len(train) // BATCH])
        batch = batches.pop()
        for group, rate in zip(optimizer.param_groups, RATES, strict=True):
            group["lr"] = rate * (1 - step / steps)
        optimizer.zero_grad()
        bounds.infonce(critic(contexts[batch], candidates[batch])).neg().backward()
        optimizer.step()
        torch.foreach.lerp_(averages, weights, min(1.0, 10 / step))
        if step % interval == 0:
            nats = np.mean([bounds.infonce(average(*each)).item() for each in checks])
            if nats > best_nats:
                best, best_nats, best_step = deepcopy(average), float(nats), step
            elif step - best_step >= PATIENCE * interval:
                break
    return best, best_step
