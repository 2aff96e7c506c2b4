"""The held-out figures that every run logs, under the same names whatever its loss."""

from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cpc.bounds import NWJ_CAP
from cpc.contrast import Objective
from cpc.contrast.readout import BOUNDS, ceilings, read_out
from cpc.data.loading.held_out import Examples, HeldOut
from cpc.data.shards import Shards
from cpc.data.shards.manifest import NO_LABEL
from cpc.errors import DivergedError
from cpc.models import PADDING, AudioEncoder, Backbone
from cpc.tasks.probe.linear.audio import AudioLabelling
from cpc.tasks.probe.linear.labelling import Task

REFERENCE_LATENTS = 4096
TASKS: tuple[Task, ...] = ("phone", "speaker")


class _Encoded(NamedTuple):
    z: Tensor
    c: Tensor
    targets: Tensor
    segment: Tensor


class ValidationMetrics:
    """Changes no weight, and draws no random number."""

    def __init__(
        self, backbone: Backbone, objective: Objective, data: HeldOut, shards: Shards | None
    ) -> None:
        self._backbone, self._objective, self._data = backbone, objective, data
        self._labels: dict[str, list[Tensor]] = {}
        encoder = backbone.encoder
        for task in TASKS:
            has_classes = shards and len(shards.manifest.classes.get(task, [])) > 1
            if shards and has_classes and isinstance(encoder, AudioEncoder):
                labelling, samples = AudioLabelling(shards, task), data.seen.inputs.shape[1]
                self._labels[task] = [
                    labelling.of_windows(each.files, each.starts, samples, encoder)
                    for each in (data.seen, data.unseen)
                ]

    @torch.no_grad()
    def measure(self, precision: AbstractContextManager[Any], batch_size: int) -> dict[str, float]:
        """The network runs under `precision`, on `batch_size` inputs at a time."""
        modes = {module: module.training for module in self._backbone.modules()}
        self._backbone.eval()
        with precision:
            seen, unseen = (
                self._encode(e, batch_size) for e in (self._data.seen, self._data.unseen)
            )
        for module, was_training in modes.items():
            module.training = was_training

        if not all(each.square().sum().isfinite() for each in (*seen[:2], *unseen[:2])):
            raise DivergedError(
                "the held-out features were not finite, so training stopped, and any earlier "
                "checkpoint is kept; lower --model.learning_rate."
            )
        real = unseen.segment != PADDING
        figures = self._critic_figures(unseen, seen.targets[seen.segment != PADDING])
        figures |= {"rankme/c": rankme(unseen.c[real]), "rankme/z": rankme(unseen.z[real])}
        for task, labels in self._labels.items():
            train, dev = (each.to(real.device) for each in labels)
            is_train, is_dev, known = train != NO_LABEL, dev != NO_LABEL, seen.c
            if task == "speaker" and not torch.isin(dev[is_dev], train[is_train]).any():
                # Whole speakers are held out, so half of their files must teach their names.
                ranks = np.unique(self._data.unseen.files, return_inverse=True)[1]
                teaches = torch.from_numpy(ranks % 2 == 0).to(real.device)[:, None]
                known, train, is_train, is_dev = unseen.c, dev, is_dev & teaches, is_dev & ~teaches
            if is_train.any() and is_dev.any():
                guesses = discriminate(known[is_train], train[is_train], unseen.c[is_dev])
                figures[f"online_probe/{task}"] = (guesses == dev[is_dev]).float().mean().item()
        return figures

    def _encode(self, examples: Examples, batch_size: int) -> _Encoded:
        encoder, heads = self._backbone.encoder, self._objective.heads
        z = torch.cat(
            [encoder(each.to(heads.device)) for each in examples.inputs.split(batch_size)]
        )
        c = torch.cat([self._backbone.context(each)[0] for each in z.split(4 * batch_size)])
        segment = encoder.segment(z, examples.lengths.to(heads.device))
        device = "cpu" if heads.is_mps else heads.device  # Apple's GPUs have no float64.
        features = (each.to(device, heads.dtype) for each in (z, c, self._objective.targets(z)))
        return _Encoded(*features, segment=segment.to(device))  # type: ignore[misc]

    def _critic_figures(self, unseen: _Encoded, latents: Tensor) -> dict[str, float]:
        size, figures, scores = self._data.batch_size, {}, []
        c, targets, segment = (each.unflatten(0, (-1, size)) for each in unseen[1:])
        reference = latents[:: -(len(latents) // -REFERENCE_LATENTS)]
        files = self._data.unseen.files.reshape(-1, size)
        for step in self._objective.steps:
            readout = read_out(self._objective, step, c, targets, segment, reference)
            if not readout.counted.any():
                continue
            figures[f"held_out/accuracy/step_{step}"] = (
                readout.hits[readout.counted].float().mean().item()
            )
            for name in BOUNDS:
                mean, error = mean_and_error(readout.nats[name], readout.counted, files)
                figures |= {f"mi/{name}/step_{step}": mean, f"mi_error/{name}/step_{step}": error}
            scores.append(readout.scores)
        if not scores:
            return {}
        for prefix in "held_out/accuracy", *(f"mi/{name}" for name in BOUNDS):
            steps = [value for name, value in figures.items() if name.startswith(f"{prefix}/step")]
            figures[f"{prefix}/mean"] = sum(steps) / len(steps)
        every = torch.cat(scores)
        return figures | {
            **{f"mi_ceiling/{name}": value for name, value in ceilings(size).items()},
            "mi_negatives": size - 1,
            "scores/min": every.min().item(),
            "scores/max": every.max().item(),
            "scores/beyond_cap": (every.abs() > NWJ_CAP).float().mean().item(),
        }


def mean_and_error(values: Tensor, counted: Tensor, files: Any) -> tuple[float, float]:
    """The mean of `values` [N, B, P] where `counted`, and its standard error.

    Rows depend on each other within a batch, and within a file, which `files` [N, B] numbers. So
    the variance is that between batches plus that between files.
    """
    mean = values[counted].mean()
    residuals = ((values - mean).where(counted, 0).sum(dim=2) / counted.sum()).cpu().numpy()
    by_file = np.bincount(np.unique(files, return_inverse=True)[1].ravel(), residuals.ravel())
    groups = residuals.sum(axis=1), by_file
    variance = sum((each**2).sum() * len(each) / max(1, len(each) - 1) for each in groups)
    return mean.item(), float(variance**0.5)


def rankme(features: Tensor) -> float:
    """Effective rank of [frames, dim]: e to the entropy of its singular values (Garrido 2023)."""
    singular = torch.linalg.eigvalsh((features.T @ features).double()).clamp(min=0).sqrt()
    return torch.special.entr(singular / singular.sum().clamp(min=1e-30)).sum().exp().item()  # type: ignore[no-any-return]


def discriminate(features: Tensor, labels: Tensor, others: Tensor) -> Tensor:
    """Classify `others` by linear discriminant analysis, which needs no optimiser."""
    classes, labels, counts = labels.unique(return_inverse=True, return_counts=True)
    centre = features.mean(dim=0)
    features = features - centre
    means = F.one_hot(labels).T.to(features.dtype) @ features / counts[:, None]
    residuals = features - means[labels]
    covariance = (residuals.T @ residuals).double() / len(residuals)
    covariance.diagonal().add_(1e-3 * covariance.diagonal().mean() + 1e-30)
    weights = torch.linalg.solve(covariance, means.T.double()).to(features.dtype)
    biases = counts.log() - (means * weights.T).sum(dim=1) / 2
    guesses: Tensor = classes[((others - centre) @ weights + biases).argmax(dim=1)]
    return guesses
