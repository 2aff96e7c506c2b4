"""The evaluator that scores a checkpoint's frozen features with a linear classifier."""

import pkgutil
from pathlib import Path
from typing import Any

import numpy as np

from cpc.data.shards import Shards
from cpc.errors import InputError, require_positive
from cpc.runs.checkpoint import Checkpoint
from cpc.runs.results import Result
from cpc.tasks.probe.catalogue import ProbeTask
from cpc.tasks.probe.evaluator import Evaluator, ProbeRequest
from cpc.tasks.probe.linear.baselines import Baselines
from cpc.tasks.probe.linear.extractor import FeatureExtractor
from cpc.tasks.probe.linear.fitting import ClassifierFitter
from cpc.tasks.probe.linear.labelling import Labelling
from cpc.tasks.probe.linear.metrics import Accuracy, MeanAveragePrecision, Metric
from cpc.tasks.probe.linear.partitions import clusters_of, partitions_of
from cpc.tasks.probe.linear.procedure import Procedure
from cpc.tasks.probe.linear.rows import features_row, majority_row
from cpc.tasks.probe.names import MAJORITY, MEAN_AVERAGE_PRECISION
from cpc.tasks.probe.result import result_of

MIN_STEPS = 1500
"""The fewest steps that Adam takes to fit a classifier, however small the training set is."""


class LinearProbe(Evaluator):
    """Linear evaluation of checkpoints and their baselines, which all share the same splits.

    Attributes:
        labelling: The labelled items, and the way to extract their features.
        partitions: The train, dev and test items. There is one partition for each fold.
        procedure: The procedure that scores any feature extractor on those partitions.
    """

    def __init__(self, task: ProbeTask, request: ProbeRequest) -> None:
        super().__init__(task, request)
        settings = request.settings
        shards = Shards(request.data)
        require_positive(supervised=request.supervised_steps)
        assert task.labelling is not None, "A linear probe's entry must name its labelling."
        labelling_type: type[Labelling] = pkgutil.resolve_name(task.labelling)
        self.labelling = labelling_type(shards, settings, task.labels)
        resolved_settings = settings.resolved(task)
        fitter = ClassifierFitter(self.labelling, request.devices, min_steps=MIN_STEPS)

        self.partitions = partitions_of(self.labelling, settings.seed)
        self._test_items = np.concatenate([partition.test for partition in self.partitions])
        self._clusters = clusters_of(shards, task.label_kind, self._test_items)
        if self.labelling.label_sets and (request.supervised_steps or settings.sgd):
            raise InputError("--supervised and --sgd take one label for each file; drop them.")

        self.protocol = resolved_settings | self._describe_data()
        self.procedure = Procedure(self.labelling, self.partitions, fitter, self._make_metric())
        self._baselines = Baselines(self.procedure, request, self.protocol["features"])

    @classmethod
    def can_score(cls, task: ProbeTask, data: Path) -> bool:
        """Say whether the shards have several classes, and a test split with no new one."""
        shards = Shards(data)
        if len(shards.manifest.classes.get(task.label_kind, [])) < 2:
            return False
        return bool(shards.trials(task.label_kind)) and not shards.unseen_classes(task.label_kind)

    def evaluate(self, checkpoint: Checkpoint) -> Result:
        """Probe a checkpoint and its baselines alike. docs/probes.md describes the result."""
        folds = self.procedure.run("cpc", self.extractor_of(checkpoint), self.partitions)
        rows = {
            "cpc": features_row(self.procedure.metric, folds),
            **self._baselines.rows_for(checkpoint),
            MAJORITY: majority_row(self.procedure.metric, folds),
        }
        test_fingerprints = self.labelling.shards.index["fingerprint"][self._test_items]
        result = result_of(checkpoint, self.protocol, rows, test_fingerprints)
        return result | self._describe_splits()

    def extractor_of(self, checkpoint: Checkpoint) -> FeatureExtractor:
        """Return the checkpoint's trained network, up to the features that are probed."""
        backbone = checkpoint.backbone(trust=self.request.trust)
        return FeatureExtractor.from_backbone(backbone, self.protocol["features"], checkpoint.view)

    def _make_metric(self) -> Metric[Any]:
        labelling = self.labelling
        shared = (labelling.class_names, self._clusters.of_item, self.task.unit)
        if labelling.tags is not None:
            return MeanAveragePrecision(*shared, tags=labelling.tags)
        return Accuracy(*shared, reports_top5=labelling.reports_top5)

    def _describe_data(self) -> dict[str, Any]:
        """Return the entries of the protocol that depend on the data."""
        splits = self.partitions[0]._asdict()
        description: dict[str, Any] = {
            "classes": self.labelling.num_classes,
            "files": {split: len(items) for split, items in splits.items()},
            "data_crc32": self.labelling.shards.manifest.content_crc32,
        }
        if len(self.partitions) > 1:
            description["files"] = {"test": len(self._test_items)}
            description["folds"] = len(self.partitions)
        if self.labelling.label_sets:
            description["metric"] = MEAN_AVERAGE_PRECISION
        return description

    def _describe_splits(self) -> dict[str, Any]:
        """Return the entries of the result that say how independent the test items are."""
        shards = self.labelling.shards
        label_kind = self.task.label_kind
        num_clusters = len(np.unique(self._clusters.of_item[self._test_items]))
        copies = shards.shared_in_test(label_kind, shards.index["fingerprint"])
        return {
            "interval_over": {self._clusters.kind: num_clusters},
            "split": None if label_kind == "speaker" else shards.manifest.split,
            "test_files_related_to_train": len(shards.shared_in_test(label_kind, shards.origins)),
            "test_speakers_in_train": shards.shared_speakers(label_kind),
            "test_files_copied_in_train": len(copies),
        }
