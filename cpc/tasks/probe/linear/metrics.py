"""How a classifier's predictions are collected and scored: by accuracy or average precision."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from cpc import ranks
from cpc.data.shards import Integers
from cpc.tasks.probe.linear.classifier import Classifier
from cpc.tasks.probe.linear.store import LabelledFeatures
from cpc.tasks.probe.result import ResultRow
from cpc.tasks.probe.scores import (
    ConfusionCounts,
    TagPredictions,
    accuracy_scores,
    mean_average_precision,
    precision_scores,
)

ALL_HEADS = slice(None)


@dataclass(frozen=True)
class Metric[Predictions](ABC):
    """Collects a classifier's predictions in the form that it needs, and scores them.

    Attributes:
        class_names: The name of each class.
        clusters: The cluster [N] of each item of the shards, such as its speaker. The confidence
            interval treats the clusters as independent.
        unit: What a row is, such as "frame". The result counts the test rows under that name.
    """

    class_names: Sequence[str]
    clusters: Integers
    unit: str

    @abstractmethod
    def predict(
        self, classifier: Classifier, pieces: Iterable[LabelledFeatures], heads: slice = ALL_HEADS
    ) -> list[Predictions]:
        """Return the predictions of each of `heads`, for the `pieces` of all ranks together."""

    @abstractmethod
    def predict_majority(self, predictions: Predictions, majority_label: int) -> Predictions:
        """Return what a classifier that sees no features predicts for the same rows."""

    @abstractmethod
    def merge(self, parts: Sequence[Predictions]) -> Predictions:
        """Join the predictions for separate sets of rows, such as folds."""

    @abstractmethod
    def num_rows(self, predictions: Predictions) -> int:
        """Count the rows that were predicted."""

    @abstractmethod
    def score(self, predictions: Predictions) -> float:
        """Return the main score, from 0 to 1. Higher is better."""

    @abstractmethod
    def summarise(self, predictions: Predictions) -> ResultRow:
        """Return all scores of a test, under the keys that a result stores."""

    def _test_size(self, predictions: Predictions) -> ResultRow:
        return {f"test_{self.unit}s": self.num_rows(predictions)}


@dataclass(frozen=True)
class ClassPredictions:
    """The predictions of a single-label task. They are counts, so their size is bounded.

    Attributes:
        confusion: The number of rows for each cluster, true class and predicted class.
        top5_hits: The number of rows whose true class is among the five highest logits.
    """

    confusion: ConfusionCounts
    top5_hits: int = 0


@dataclass(frozen=True)
class Accuracy(Metric[ClassPredictions]):
    """The metric for one class in each row.

    Attributes:
        reports_top5: Whether the top-5 accuracy is reported, if there are more than five classes.
    """

    reports_top5: bool = False

    def predict(
        self, classifier: Classifier, pieces: Iterable[LabelledFeatures], heads: slice = ALL_HEADS
    ) -> list[ClassPredictions]:
        """Count the predictions of each of `heads`, for the `pieces` of all ranks together."""
        num_heads = len(classifier.penalties[heads])
        confusions: list[ConfusionCounts] = [Counter() for _ in range(num_heads)]
        top5_hits = np.zeros(num_heads, np.int64)
        for piece in pieces:
            logits = classifier.cpu_logits(piece.features)[heads]
            top5 = logits.topk(min(5, len(self.class_names)), dim=1).indices.numpy()
            labels = piece.labels.numpy()
            top5_hits += (top5 == labels).sum(axis=(1, 2))
            clusters = self.clusters[piece.items.numpy()]
            for confusion, predicted in zip(confusions, top5[:, 0], strict=True):
                self._count(confusion, clusters, labels, predicted)
        by_rank = ranks.from_all(list(map(ClassPredictions, confusions, top5_hits.tolist())))
        return [self.merge(of_head) for of_head in zip(*by_rank, strict=True)]

    def predict_majority(
        self, predictions: ClassPredictions, majority_label: int
    ) -> ClassPredictions:
        """Return the counts of a classifier that predicts `majority_label` for every row."""
        confusion: ConfusionCounts = Counter()
        for (cluster, true, _), count in predictions.confusion.items():
            confusion[cluster, true, majority_label] += count
        return ClassPredictions(confusion)

    def merge(self, parts: Sequence[ClassPredictions]) -> ClassPredictions:
        """Add up the counts of separate sets of rows."""
        confusion: ConfusionCounts = Counter()
        for part in parts:
            confusion.update(part.confusion)
        return ClassPredictions(confusion, sum(part.top5_hits for part in parts))

    def num_rows(self, predictions: ClassPredictions) -> int:
        """Count the rows that were predicted."""
        return predictions.confusion.total()

    def score(self, predictions: ClassPredictions) -> float:
        """Return the share of rows whose predicted class is the true one."""
        cells = predictions.confusion.items()
        hits = sum(count for (_, true, predicted), count in cells if true == predicted)
        return hits / self.num_rows(predictions)

    def summarise(self, predictions: ClassPredictions) -> ResultRow:
        """Return the accuracy with its interval, overall and for each class."""
        row = accuracy_scores(predictions.confusion, self.class_names)
        row |= self._test_size(predictions)
        # The majority baseline ranks no classes, so it has no top-5 hits to report.
        if self.reports_top5 and len(self.class_names) > 5 and predictions.top5_hits:
            row["top5_accuracy"] = predictions.top5_hits / self.num_rows(predictions)
        return row

    def _count(
        self, confusion: ConfusionCounts, clusters: Integers, labels: Integers, predicted: Integers
    ) -> None:
        """Add some rows to `confusion`. Each is coded as one integer, which NumPy counts fast."""
        base = len(self.class_names)
        codes, counts = np.unique((clusters * base + labels) * base + predicted, return_counts=True)
        for code, count in zip(codes.tolist(), counts.tolist(), strict=True):
            confusion[code // base**2, code // base % base, code % base] += count


@dataclass(frozen=True)
class MeanAveragePrecision(Metric[TagPredictions]):
    """The metric for any number of classes, or tags, in each row.

    Attributes:
        tags: Which classes each label stands for [labels, classes].
    """

    tags: Tensor

    def predict(
        self, classifier: Classifier, pieces: Iterable[LabelledFeatures], heads: slice = ALL_HEADS
    ) -> list[TagPredictions]:
        """Gather the logits of each of `heads`, for the `pieces` of all ranks together."""
        outputs = [
            (classifier.cpu_logits(piece.features)[heads], piece.labels, piece.items)
            for piece in pieces
        ]
        logits, labels, items = zip(*chain.from_iterable(ranks.from_all(outputs)), strict=True)
        targets = self.tags[torch.cat(labels)].numpy()
        clusters = self.clusters[torch.cat(items).numpy()]
        return [
            TagPredictions(targets, head_logits.T.numpy(), clusters)
            for head_logits in torch.cat(logits, dim=2)
        ]

    def predict_majority(self, predictions: TagPredictions, majority_label: int) -> TagPredictions:
        """Give all rows the same score, so that a tag's average precision is its frequency."""
        return predictions._replace(scores=np.zeros_like(predictions.scores))

    def merge(self, parts: Sequence[TagPredictions]) -> TagPredictions:
        """Concatenate separate sets of rows."""
        return TagPredictions(
            targets=np.concatenate([part.targets for part in parts]),
            scores=np.concatenate([part.scores for part in parts]),
            clusters=np.concatenate([part.clusters for part in parts]),
        )

    def num_rows(self, predictions: TagPredictions) -> int:
        """Count the rows that were predicted."""
        return len(predictions.targets)

    def score(self, predictions: TagPredictions) -> float:
        """Return the mean average precision over the tags that some row has."""
        return mean_average_precision(predictions.targets, predictions.scores)

    def summarise(self, predictions: TagPredictions) -> ResultRow:
        """Return the mean average precision with its interval, and each tag's own."""
        return precision_scores(predictions, self.class_names) | self._test_size(predictions)
