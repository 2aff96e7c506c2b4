"""The features that a checkpoint is compared with, each scored by the same procedure."""

import json
from functools import cached_property

import torch

from cpc.runs.checkpoint import Checkpoint
from cpc.tasks.probe.evaluator import ProbeRequest
from cpc.tasks.probe.linear.extractor import FeatureExtractor
from cpc.tasks.probe.linear.procedure import Procedure
from cpc.tasks.probe.linear.rows import features_row
from cpc.tasks.probe.linear.supervised import SupervisedTraining
from cpc.tasks.probe.result import ResultRow, network_of


class Baselines[Predictions]:
    """Scores random weights, the modality's fixed features, and on request supervised training.

    None of these depends on a checkpoint's weights, so they are computed once for each
    architecture. The majority class is not among them, as it needs no features.

    Args:
        procedure: The procedure that also scores the checkpoint.
        request: It gives the seed, the trusted modules and the steps of supervised training.
        features: Whether the contexts "c" or the latents "z" are probed.
    """

    def __init__(
        self, procedure: Procedure[Predictions], request: ProbeRequest, features: str
    ) -> None:
        self._procedure = procedure
        self._request = request
        self._features = features
        self._rows_by_architecture: dict[str, dict[str, ResultRow]] = {}

    def rows_for(self, checkpoint: Checkpoint) -> dict[str, ResultRow]:
        """Return the scores of each baseline of `checkpoint`, by the baseline's name."""
        architecture = json.dumps(network_of(checkpoint))
        if architecture not in self._rows_by_architecture:
            rows = {"random": self._procedure.score("random", self._untrained(checkpoint))}
            rows |= self._fixed_rows
            if self._request.supervised_steps:
                rows["supervised"] = self._supervised(checkpoint, self._request.supervised_steps)
            self._rows_by_architecture[architecture] = rows
        return self._rows_by_architecture[architecture]

    @cached_property
    def _fixed_rows(self) -> dict[str, ResultRow]:
        """The scores of the features that are not learned, which all architectures share."""
        labelling = self._procedure.labelling
        name = labelling.fixed_baseline
        if name is None:
            return {}
        return {name: self._procedure.score(name, labelling.fixed_extractor())}

    def _supervised(self, checkpoint: Checkpoint, steps: int) -> ResultRow:
        """Train a fresh network on the labels of each fold, and probe it on that fold."""
        procedure = self._procedure
        labelling = procedure.labelling
        seed = self._request.settings.seed
        folds = []
        for partition in procedure.partitions:
            extractor = self._untrained(checkpoint).to(procedure.fitter.device)
            torch.manual_seed(seed)
            batches = labelling.training_batches(extractor, partition.train, seed=seed)
            training = SupervisedTraining(extractor, labelling.num_classes)
            procedure.fitter.train(training, batches, steps)
            folds += procedure.run("supervised", extractor, [partition])
        return features_row(procedure.metric, folds) | {"steps": steps}

    def _untrained(self, checkpoint: Checkpoint) -> FeatureExtractor:
        backbone = checkpoint.untrained(trust=self._request.trust, seed=self._request.settings.seed)
        return FeatureExtractor.from_backbone(backbone, self._features, checkpoint.view)
