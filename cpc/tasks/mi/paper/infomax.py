"""Trains a stochastic encoder of sprites by InfoMax, kept factorised and smooth (Fig. 5)."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import pytorch_lightning as pl
import torch
import torch.nn.functional as F
from pytorch_lightning.utilities.types import OptimizerLRSchedulerConfig
from torch import Tensor, nn
from torch.distributions import Normal, kl_divergence

from cpc import bounds
from cpc.bounds.critics import perceptron
from cpc.errors import DivergedError, InputError
from cpc.hardware import has_fast_bf16
from cpc.models.convolution import Convolution2d
from cpc.tasks.mi.paper.factor_scores import FactorScore, score_factors
from cpc.tasks.mi.paper.sprites import Sprites
from cpc.tasks.training.devices import Devices
from cpc.tasks.training.schedule import scheduled

BATCH_SIZE = 64
PIXEL_NOISE = 0.5  # This is the standard deviation of the noise in the smoothness penalty.
MIN_SPRITES = 1000
MAX_HELD_OUT_SPRITES = 8000  # Half of them fit the regressions, and half score them.


class InfoMax(pl.LightningModule):
    """A Gaussian encoder p(y | x) that maximises the mutual information of images and codes.

    It maximises the Jensen-Shannon objective with the critic log p(y | x) - log q(y), less two
    penalties.

    Args:
        latents: The width of y.
        correlation: The weight of the upper bound on the total correlation of y.
        smoothness: The weight of KL(p(y | x) || p(y | x + noise)).
    """

    def __init__(self, *, latents: int, correlation: float, smoothness: float) -> None:
        super().__init__()
        self._correlation_weight = correlation
        self._smoothness_weight = smoothness
        layers: list[nn.Module] = []
        for inputs, outputs in pairwise([1, 16, 32, 32, 32]):
            layers += [Convolution2d(inputs, outputs, kernel=3, stride=2, padded=True), nn.ReLU()]
        self.encoder = nn.Sequential(*layers, nn.Flatten(), nn.Linear(512, 256), nn.ReLU())
        self.output = nn.Linear(256, 2 * latents)
        self.log_marginal = perceptron(latents, 128, 128, 1)

    def forward(self, images: Tensor) -> Normal:
        """Encode images [B, 1, 64, 64] as a Gaussian over codes [B, latents]."""
        device = images.device.type
        with torch.autocast(device, torch.bfloat16, enabled=has_fast_bf16(device)):
            hidden = self.encoder(images.contiguous(memory_format=torch.channels_last))
        mean, raw_sigma = self.output(hidden.float()).chunk(2, dim=1)
        return Normal(mean, F.softplus(raw_sigma - 1) + 1e-3, validate_args=False)

    def training_step(self, images: Tensor) -> Tensor:
        """Return the loss on a batch of images [B, 1, 64, 64]."""
        clean = self(images)
        noisy = self(images + PIXEL_NOISE * torch.randn_like(images))
        codes = clean.rsample()
        log_densities = bounds.gaussian_log_densities(codes, clean.loc, clean.scale.log())
        objective = bounds.js_objective(log_densities.sum(dim=0) - self.log_marginal(codes))
        total_correlation = bounds.total_correlation(log_densities)
        change_under_noise: Tensor = kl_divergence(clean, noisy).sum(dim=1).mean()
        return (
            -objective
            + self._correlation_weight * total_correlation
            + self._smoothness_weight * change_under_noise
        )

    def configure_optimizers(self) -> OptimizerLRSchedulerConfig:
        """Use Adam, with a short warm-up and a decay over the second half of training."""
        optimizer = torch.optim.Adam(self.parameters(), 1e-3, fused=True)
        return scheduled(optimizer, steps=self.trainer.max_steps, warmup_steps=50, decay_share=0.5)


class InfoMaxResult(NamedTuple):
    """The codes of N held-out sprites, and how well they predict the generative factors.

    Attributes:
        means: The encoder's mean for each sprite, [N, latents].
        sigmas: The encoder's standard deviation, averaged over the sprites, [latents].
        classes: The sprites' true factors, [N, factors].
        scores: The score of each factor, by its name.
    """

    means: Tensor
    sigmas: Tensor
    classes: Tensor
    scores: dict[str, FactorScore]


def train_and_evaluate(
    sprites: Sprites, *, steps: int, seed: int, latents: int, correlation: float, smoothness: float
) -> InfoMaxResult:
    """Train `InfoMax` on most of the sprites, and evaluate its codes on the others.

    This seeds the global random generator.
    """
    count = len(sprites.classes)
    if count < MIN_SPRITES:
        raise InputError(f"the file holds {count} sprites; give {MIN_SPRITES:,} or more.")
    torch.manual_seed(seed)
    held_out, train = torch.randperm(count).tensor_split([min(MAX_HELD_OUT_SPRITES, count // 2)])
    model = InfoMax(latents=latents, correlation=correlation, smoothness=smoothness)
    Devices().trainer(steps).fit(model, _endless_batches(sprites, train))

    with torch.no_grad():
        codes = [model(sprites.images(indices)) for indices in held_out.split(BATCH_SIZE)]
    means = torch.cat([code.loc for code in codes])
    sigmas = torch.cat([code.scale for code in codes]).mean(dim=0)
    if not means.isfinite().all():
        raise DivergedError("the encoder is not finite; lower the weights of the penalties.")
    classes = sprites.classes[held_out]
    return InfoMaxResult(means, sigmas, classes, score_factors(means / sigmas, classes))


def _endless_batches(sprites: Sprites, indices: Tensor) -> Iterator[Tensor]:
    while True:
        yield sprites.images(indices[torch.randint(len(indices), (BATCH_SIZE,))])
