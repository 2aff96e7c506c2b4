"""Measures how well an encoder's latents predict each generative factor of the sprites."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.metrics import r2_score
from sklearn.neighbors import KNeighborsRegressor
from torch import Tensor

from cpc.tasks.mi.paper.sprites import FACTORS, rotation_angle

NEIGHBOURS_FOR_ALL_LATENTS = 10
NEIGHBOURS_FOR_ONE_LATENT = 50


class FactorScore(NamedTuple):
    """How well nearest-neighbour regression predicts one factor, on rows that it was not fitted to.

    Attributes:
        from_all: The R-squared from all latents together.
        from_best: The R-squared from the best single latent.
        best_latent: The index of that latent.
    """

    from_all: float
    from_best: float
    best_latent: int


class _RSquared(NamedTuple):
    train: float
    test: float


def score_factors(latents: Tensor, classes: Tensor) -> dict[str, FactorScore]:
    """Score each of FACTORS by name, given the sprites' `latents` [N, D] and `classes` [N, 5]."""
    return {
        factor: score_factor(latents.numpy(), _regression_targets(factor, values).numpy())
        for factor, values in zip(FACTORS, classes.T, strict=True)
    }


def score_factor(latents: np.ndarray, targets: np.ndarray) -> FactorScore:
    """Predict `targets` [N, ...] from `latents` [N, D].

    The first half of the rows fits the regressions and chooses the best latent. The second half
    gives the scores.
    """
    by_latent = [
        _regress(latent[:, None], targets, NEIGHBOURS_FOR_ONE_LATENT) for latent in latents.T
    ]
    best = by_latent.index(max(by_latent))  # Tuples compare by their first field, `train`.
    together = _regress(latents, targets, NEIGHBOURS_FOR_ALL_LATENTS)
    return FactorScore(from_all=together.test, from_best=by_latent[best].test, best_latent=best)


def _regress(inputs: np.ndarray, targets: np.ndarray, neighbours: int) -> _RSquared:
    train = slice(len(inputs) // 2)
    test = slice(len(inputs) // 2, None)
    regressor = KNeighborsRegressor(neighbours).fit(inputs[train], targets[train])

    def r_squared(rows: slice) -> float:
        predicted = regressor.predict(inputs[rows])
        return float(r2_score(targets[rows], predicted, multioutput="variance_weighted"))

    return _RSquared(r_squared(train), r_squared(test))


def _regression_targets(factor: str, values: Tensor) -> Tensor:
    """Encode the classes [N] of a factor, so that similar sprites have similar targets."""
    if factor == "shape":
        return F.one_hot(values).double()
    if factor == "rotation":
        angle = rotation_angle(values)
        return torch.stack([angle.cos(), angle.sin()], dim=1)
    return values.double()
