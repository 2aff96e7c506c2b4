"""The validation metrics of a run on shards, which have the same names whatever its loss."""

import math
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from cpc.bounds import NWJ_CAP
from cpc.contrast import Objective
from cpc.contrast.readout import BOUNDS, ceilings, read_out
from cpc.data.loading.held_out import Examples, HeldOut
from cpc.data.shards import Shards
from cpc.data.shards.manifest import NO_LABEL
from cpc.errors import DivergedError
from cpc.models import PADDING, Backbone
from cpc.models.modes import eval_mode
from cpc.tasks.modalities import Modality
from cpc.tasks.pretrain.statistics import discriminate, mean_and_error, rankme

REFERENCE_LATENTS = 4096  # This many latents of training files fix the offset of the scores.


class _Encoded(NamedTuple):
    z: Tensor
    c: Tensor
    targets: Tensor
    segment: Tensor


class ValidationMetrics:
    """Measures MI bounds, accuracy, effective rank and online probes on the held-out files.

    It changes no weight, and draws no random number.
    """

    def __init__(
        self,
        backbone: Backbone,
        objective: Objective,
        data: HeldOut,
        modality: Modality,
        shards: Shards | None,
    ) -> None:
        self._backbone = backbone
        self._objective = objective
        self._data = data
        self._seen_labels: dict[str, Tensor] = {}
        self._unseen_labels: dict[str, Tensor] = {}
        if shards:  # A stream has no labels.
            self._seen_labels = modality.online_labels(shards, backbone.encoder, data.seen)
            self._unseen_labels = modality.online_labels(shards, backbone.encoder, data.unseen)

    @torch.no_grad()
    def measure(self, precision: AbstractContextManager[Any], batch_size: int) -> dict[str, float]:
        """Return the metrics. The network runs under `precision`, on `batch_size` inputs."""
        with eval_mode(self._backbone), precision:
            seen = self._encode(self._data.seen, batch_size)
            unseen = self._encode(self._data.unseen, batch_size)

        for features in seen.z, seen.c, unseen.z, unseen.c:
            if not features.square().sum().isfinite():
                raise DivergedError(
                    "the validation features were not finite, so training stopped, and any "
                    "earlier checkpoint is kept; lower --model.learning_rate."
                )
        is_real = unseen.segment != PADDING
        metrics = self._critic_metrics(unseen, seen.targets[seen.segment != PADDING])
        metrics["rankme/c"] = rankme(unseen.c[is_real])
        metrics["rankme/z"] = rankme(unseen.z[is_real])
        for task in self._seen_labels:
            accuracy = self._online_probe(task, seen.c, unseen.c)
            if accuracy is not None:
                metrics[f"online_probe/{task}"] = accuracy
        return metrics

    def _encode(self, examples: Examples, batch_size: int) -> _Encoded:
        encoder = self._backbone.encoder
        heads = self._objective.heads
        batches = examples.inputs.split(batch_size)
        z = torch.cat([encoder(inputs.to(heads.device)) for inputs in batches])
        c = torch.cat([self._backbone.context(latents)[0] for latents in z.split(4 * batch_size)])
        segment = encoder.segment(z, examples.lengths.to(heads.device))
        device = "cpu" if heads.is_mps else heads.device  # Apple's GPUs have no float64.
        return _Encoded(
            z=z.to(device, heads.dtype),
            c=c.to(device, heads.dtype),
            targets=self._objective.targets(z).to(device, heads.dtype),
            segment=segment.to(device),
        )

    def _online_probe(self, task: str, seen_c: Tensor, unseen_c: Tensor) -> float | None:
        """Fit a classifier on training files, and return its accuracy on the held-out ones."""
        train_c = seen_c
        train_labels = self._seen_labels[task].to(seen_c.device)
        dev_labels = self._unseen_labels[task].to(seen_c.device)
        is_train = train_labels != NO_LABEL
        is_dev = dev_labels != NO_LABEL
        if not torch.isin(dev_labels[is_dev], train_labels[is_train]).any():
            # Whole classes, such as speakers, are held out. So half of their files must teach.
            file_numbers = np.unique(self._data.unseen.files, return_inverse=True)[1]
            teaches = torch.from_numpy(file_numbers % 2 == 0).to(seen_c.device)
            teaches = teaches.view(-1, *[1] * (is_dev.ndim - 1))
            train_c = unseen_c
            train_labels = dev_labels
            is_train = is_dev & teaches
            is_dev = is_dev & ~teaches
        if not is_train.any() or not is_dev.any():
            return None
        predicted = discriminate(train_c[is_train], train_labels[is_train], unseen_c[is_dev])
        return (predicted == dev_labels[is_dev]).float().mean().item()

    def _critic_metrics(self, unseen: _Encoded, seen_targets: Tensor) -> dict[str, float]:
        """Return each bound and the accuracy, for each step ahead and as a mean over them."""
        batch_size = self._data.batch_size
        c = unseen.c.unflatten(0, (-1, batch_size))
        targets = unseen.targets.unflatten(0, (-1, batch_size))
        segment = unseen.segment.unflatten(0, (-1, batch_size))
        files = self._data.unseen.files.reshape(-1, batch_size)
        reference = seen_targets[:: math.ceil(len(seen_targets) / REFERENCE_LATENTS)]
        metrics = {}
        scores_by_step = []
        for step in self._objective.steps:
            readout = read_out(self._objective, step, c, targets, segment, reference)
            if not readout.counted.any():
                continue
            accuracy = readout.hits[readout.counted].float().mean()
            metrics[f"held_out/accuracy/step_{step}"] = accuracy.item()
            for name in BOUNDS:
                mean, error = mean_and_error(readout.nats[name], readout.counted, files)
                metrics[f"mi/{name}/step_{step}"] = mean
                metrics[f"mi_error/{name}/step_{step}"] = error
            scores_by_step.append(readout.scores)
        if not scores_by_step:
            return {}
        for prefix in "held_out/accuracy", *(f"mi/{name}" for name in BOUNDS):
            values = [value for name, value in metrics.items() if name.startswith(f"{prefix}/step")]
            metrics[f"{prefix}/mean"] = sum(values) / len(values)
        scores = torch.cat(scores_by_step)
        return metrics | {
            **{f"mi_ceiling/{name}": value for name, value in ceilings(batch_size).items()},
            "mi_negatives": batch_size - 1,
            "scores/min": scores.min().item(),
            "scores/max": scores.max().item(),
            "scores/beyond_cap": (scores.abs() > NWJ_CAP).float().mean().item(),
        }
