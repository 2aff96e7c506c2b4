"""Estimates a lower bound on the mutual information between two paired arrays.

A critic is trained on the train split, and every choice is made on the dev split. The test split is
scored once, at the end, which is what makes the result a bound.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cpc import bounds
from cpc.errors import InputError
from cpc.tasks.mi.estimator.arrays import Ids, as_table
from cpc.tasks.mi.estimator.readout import choose_readout, evaluate
from cpc.tasks.mi.estimator.scaling import rescaled
from cpc.tasks.mi.estimator.scoring import EmbeddedPairs, effective_size
from cpc.tasks.mi.estimator.splitting import MAX_NEGATIVES, Split, refuse_near_copies, split_rows
from cpc.tasks.mi.estimator.training import train_critic

# At most this many rows of each split are scored. Its other rows serve only as negatives.
MAX_SCORED_DEV_ROWS = 2**13
MAX_SCORED_TEST_ROWS = 2**14


@dataclass(frozen=True)
class Estimate:
    """A lower bound on mutual information, as `cpc.estimate_mi` returns it.

    Printing it gives a summary with any warnings.

    Attributes:
        nats: The bound. It holds in expectation, so it may fall a little below zero.
        standard_error: The standard error of `nats`. It covers the test rows, and not the training.
        ceiling: The most that this bound can give with this many negatives, in nats.
        is_limited_by_ceiling: Whether there are too few rows to show much more than `nats`.
        bound: The name of the bound: "InfoNCE", or "I_alpha" followed by its alpha.
        negatives: The number of independent negatives of each scored row.
        rows: Counts of rows. "train", "dev" and "test" are the sizes of the splits, and "scored" is
            how many test rows were scored. "copies" repeat other rows. "stretch" is how many
            consecutive rows count as one draw, which is 1 unless they are a time series.
        steps: The training step of the critic that was kept, or 0 if none beat a constant.
    """

    nats: float
    standard_error: float
    ceiling: float
    is_limited_by_ceiling: bool
    bound: str
    negatives: int
    rows: dict[str, int]
    steps: int

    def __str__(self) -> str:
        lines = [
            f"Mutual information is at least {self.nats:.3f} +- {self.standard_error:.3f} nats",
            f"  {self.bound} on {self.rows['scored']:,} held-out rows, against {self.negatives:,} "
            f"negatives each; ceiling {self.ceiling:.2f}",
        ]
        if self.is_limited_by_ceiling:
            lines.append("  The ceiling limits this: the truth may be far higher. Give more rows.")
        if self.steps == 0:
            lines.append("  No critic found any dependence that held on unseen rows.")
        if self.rows["copies"] > 0:
            lines.append(
                f"  {self.rows['copies']:,} rows repeat others, and count as the same draw. If "
                "they are separate draws, --keep_repeats may show more."
            )
        if self.rows["stretch"] > 1:
            lines.append(
                "  Neighbouring rows are alike, so they were split in order, and every "
                f"{self.rows['stretch']:,} count as one draw."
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
    """Estimate a lower bound on the mutual information between the rows of `x` and `y`.

    It runs on the CPU, and leaves the global random generator as it was.

    Args:
        x: An array or tensor [pairs, ...]. Further axes are flattened.
        y: Another with as many rows, in the same order.
        seed: The seed of the split and of the training.
        keep_repeats: Whether rows that repeat or nearly repeat others are separate draws.
        names: What error messages call the two arrays.
    """
    x_name, y_name = names
    x = as_table(x, x_name)
    y = as_table(y, y_name)
    if len(x) != len(y):
        raise InputError(
            f"{x_name} has {len(x):,} rows and {y_name} has {len(y):,}; give a row of each "
            "for every pair."
        )
    if not 0 <= seed < 2**32:
        raise InputError(f"seed={seed} must be from 0 to 2**32 - 1; change it.")

    subject = f"{x_name} and {y_name}"
    split = split_rows(x, y, seed=seed, keep_repeats=keep_repeats, subject=subject)
    contexts = rescaled(x, split.train)
    candidates = rescaled(y, split.train)
    if not keep_repeats:
        refuse_near_copies((x, y), (contexts, candidates), split, subject)

    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        critic, steps = train_critic(contexts, candidates, split)
    return _evaluate_critic(critic, steps, contexts, candidates, split)


def _evaluate_critic(
    critic: bounds.QuadraticCritic, steps: int, contexts: Tensor, candidates: Tensor, split: Split
) -> Estimate:
    """Choose a bound on the dev split, and evaluate it on the test split."""

    def embed(rows: Ids, max_scored: int) -> EmbeddedPairs:
        _, draws_from_zero = np.unique(split.draws[rows], return_inverse=True)
        return EmbeddedPairs(
            queries=critic.queries(contexts[rows[:max_scored]]),
            keys=critic.keys(candidates[rows]),
            draws=torch.from_numpy(draws_from_zero),
        )

    reference_keys = critic.keys(candidates[split.train[:MAX_NEGATIVES]])
    readout = choose_readout(embed(split.dev, MAX_SCORED_DEV_ROWS), reference_keys)
    test = embed(split.test, MAX_SCORED_TEST_ROWS)
    nats, standard_error = evaluate(readout, test, reference_keys)

    test_draws = max(2, effective_size(test.draws.bincount()))
    function = "infonce" if readout.alpha is None else "i_alpha"
    return Estimate(
        nats=nats,
        standard_error=standard_error,
        ceiling=bounds.ceiling(function, test_draws, alpha=readout.alpha),
        is_limited_by_ceiling=nats > math.log(test_draws) - 1,
        bound="InfoNCE" if readout.alpha is None else f"I_alpha {readout.alpha}",
        negatives=test_draws - 1,
        rows={
            "train": len(split.train),
            "dev": len(split.dev),
            "test": len(split.test),
            "scored": len(test.queries),
            "copies": split.copies,
            "stretch": split.stretch,
        },
        steps=steps,
    )
