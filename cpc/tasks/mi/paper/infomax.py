"""InfoMax with a stochastic encoder, kept factorised and smooth (Fig. 5)."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pytorch_lightning as pl
import torch
import torch.nn.functional as F
from pytorch_lightning.utilities.types import OptimizerLRSchedulerConfig
from sklearn.metrics import r2_score
from sklearn.neighbors import KNeighborsRegressor
from torch import Tensor, nn
from torch.distributions import Normal, kl_divergence

from cpc import bounds
from cpc.bounds.critics import perceptron
from cpc.errors import DivergedError, InputError
from cpc.hardware import has_fast_bf16
from cpc.models.convolution import Convolution2d
from cpc.tasks.mi.paper.sprites import FACTORS, Sprites
from cpc.tasks.training.devices import Devices
from cpc.tasks.training.schedule import scheduled

BATCH, PIXEL_NOISE = 64, 0.5
HELD_OUT, FEWEST = 8000, 1000  # Sprites. Half of the held-out ones fit the regressions.


class InfoMax(pl.LightningModule):
    """Maximises the JS bound with the critic log p(y | x) - log q(y), less two penalties.

    Args:
        latents: The width of y.
        correlation: The weight of the upper bound on the total correlation of y.
        smoothness: The weight of KL(p(y | x) || p(y | x + noise)).
    """

    def __init__(self, *, latents: int, correlation: float, smoothness: float) -> None:
        super().__init__()
        self._weights = correlation, smoothness
        layers: list[nn.Module] = []
        for inputs, outputs in (1, 16), (16, 32), (32, 32), (32, 32):
            layers += [Convolution2d(inputs, outputs, kernel=3, stride=2, padded=True), nn.ReLU()]
        self.encoder = nn.Sequential(*layers, nn.Flatten(), nn.Linear(512, 256), nn.ReLU())
        self.output = nn.Linear(256, 2 * latents)
        self.marginal = perceptron(latents, 128, 128, 1)

    def forward(self, images: Tensor) -> Normal:
        device = images.device.type
        with torch.autocast(device, torch.bfloat16, enabled=has_fast_bf16(device)):
            hidden = self.encoder(images.contiguous(memory_format=torch.channels_last))
        mean, spread = self.output(hidden.float()).chunk(2, dim=1)
        return Normal(mean, F.softplus(spread - 1) + 1e-3, validate_args=False)

    def training_step(self, images: Tensor) -> Tensor:
        clean, noisy = self(images), self(images + PIXEL_NOISE * torch.randn_like(images))
        y = clean.rsample()
        by_latent = bounds.gaussian_log_densities(y, clean.loc, clean.scale.log())
        information = bounds.js_objective(by_latent.sum(dim=0) - self.marginal(y))
        penalties = bounds.total_correlation(by_latent), kl_divergence(clean, noisy).sum(1).mean()
        return sum((a * b for a, b in zip(self._weights, penalties, strict=True)), -information)

    def configure_optimizers(self) -> OptimizerLRSchedulerConfig:
        optimizer = torch.optim.Adam(self.parameters(), 1e-3, fused=True)
        return scheduled(optimizer, steps=self.trainer.max_steps, warmup_steps=50, decay_share=0.5)


class Recovery(NamedTuple):
    """How well a factor follows from the latents' means, as held-out R-squared."""

    from_all: float
    from_best: float
    best_latent: int


class Outcome(NamedTuple):
    means: Tensor  # [N, latents], of held-out sprites.
    spreads: Tensor  # [latents]: the encoder's own noise.
    classes: Tensor  # [N, factors]
    recoveries: dict[str, Recovery]


def learn(sprites: Sprites, *, steps: int, seed: int, **options: float) -> Outcome:
    """Train on all but some sprites, and see what the latents of those say of their factors."""
    if (count := len(sprites.classes)) < FEWEST:
        raise InputError(f"the file holds {count} sprites; give {FEWEST:,} or more.")
    order = torch.randperm(count, generator=torch.manual_seed(seed))
    held, train = order.tensor_split([min(HELD_OUT, count // 2)])
    model = InfoMax(**options)  # type: ignore[arg-type]

    def batches() -> Iterator[Tensor]:
        while True:
            yield sprites.images(train[torch.randint(len(train), (BATCH,))])

    Devices().trainer(steps).fit(model, batches())
    with torch.no_grad():
        codes = [model(sprites.images(each)) for each in held.split(BATCH)]
    means, spreads = torch.cat([e.loc for e in codes]), torch.cat([e.scale for e in codes]).mean(0)
    if not means.isfinite().all():
        raise DivergedError("the encoder is not finite; lower the weights of the penalties.")
    classes = sprites.classes[held]
    recoveries = {
        name: recovery((means / spreads).numpy(), _targets(name, values).numpy())
        for name, values in zip(FACTORS, classes.T, strict=True)
    }
    return Outcome(means, spreads, classes, recoveries)


def recovery(latents: np.ndarray, targets: np.ndarray) -> Recovery:
    """Regress on the nearest neighbours of the first half, and score on the second."""
    half = len(latents) // 2

    def scores(columns: np.ndarray, neighbours: int) -> tuple[float, float]:
        fitted = KNeighborsRegressor(neighbours).fit(columns[:half], targets[:half])
        first, second = (
            r2_score(targets[part], fitted.predict(columns[part]), multioutput="variance_weighted")
            for part in (slice(half), slice(half, None))
        )
        return first, second

    singles = [scores(column[:, None], 50) for column in latents.T]
    best = singles.index(max(singles))
    return Recovery(scores(latents, 10)[1], singles[best][1], best)


def _targets(factor: str, values: Tensor) -> Tensor:
    if factor == "shape":
        return F.one_hot(values).double()
    if factor == "rotation":
        angle = 2 * math.pi * values / (FACTORS[factor] - 1)
        return torch.stack([angle.cos(), angle.sin()], dim=1)
    return values.double()
