"""A probe's scores, with 95% confidence intervals over clusters such as speakers.

Rows of one cluster tend to be right or wrong together, so only the clusters count as independent.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from cpc.data.shards import Integers
from cpc.tasks.probe.result import ResultRow

TAIL = 0.025
"""The probability on either side of a 95% interval."""
JACKKNIFE_GROUPS = 20
"""The most groups of clusters that the jackknife leaves out in turn."""

ConfusionCounts = Counter[tuple[int, int, int]]
"""The number of test rows for each cluster, true class and predicted class."""


class TagPredictions(NamedTuple):
    """The predictions of a multi-label task, with a row for each item.

    Attributes:
        targets: Whether each row has each tag [rows, classes].
        scores: How strongly each tag is predicted [rows, classes]. Only a column's order matters.
        clusters: The cluster [rows] of each row.
    """

    targets: NDArray[np.bool_]
    scores: NDArray[np.floating[Any]]
    clusters: Integers


def accuracy_scores(confusion: ConfusionCounts, class_names: Sequence[str]) -> ResultRow:
    """Return the accuracy with its interval, the balanced accuracy, and each class's accuracy."""
    class_confusion: Counter[tuple[int, int]] = Counter()
    cluster_hits: Counter[int] = Counter()
    cluster_sizes: Counter[int] = Counter()
    for (cluster, true, predicted), count in confusion.items():
        class_confusion[true, predicted] += count
        cluster_sizes[cluster] += count
        if true == predicted:
            cluster_hits[cluster] += count
    hits = [cluster_hits[cluster] for cluster in cluster_sizes]
    per_class = _per_class_scores(class_confusion, class_names)
    return {
        "accuracy": float(cluster_hits.total() / cluster_sizes.total()),
        "interval": accuracy_interval(hits, list(cluster_sizes.values())),
        "balanced_accuracy": float(np.mean([scores["accuracy"] for scores in per_class.values()])),
        "per_class": per_class,
    }


def accuracy_interval(hits: Sequence[float], sizes: Sequence[float]) -> list[float]:
    """Return Korn and Graubard's (1998) interval for an accuracy, as [low, high].

    It is the Clopper-Pearson interval for the effective sample size.

    Args:
        hits: The number of correct rows in each cluster.
        sizes: The number of rows in each cluster.
    """
    accuracy = sum(hits) / sum(sizes)
    effective_size = _effective_sample_size(hits, sizes, accuracy)
    right = accuracy * effective_size
    wrong = (1 - accuracy) * effective_size
    low = stats.beta.ppf(TAIL, right, wrong + 1) if right else 0
    high = stats.beta.ppf(1 - TAIL, right + 1, wrong) if wrong else 1
    return [float(low), float(high)]


def mean_average_precision(targets: NDArray[np.bool_], scores: NDArray[Any]) -> float:
    """Return the mean over the tags that some row has. Both arguments are [rows, classes]."""
    return float(np.mean(list(_average_precisions(targets, scores).values())))


def precision_scores(predictions: TagPredictions, class_names: Sequence[str]) -> ResultRow:
    """Return the mean average precision with its interval, and each tag's average precision.

    They are stored under the key "accuracy", so that all results have the same form.
    """
    targets = predictions.targets
    precisions = _average_precisions(targets, predictions.scores)
    mean = float(np.mean(list(precisions.values())))
    per_class = {
        class_names[tag]: {"accuracy": precision, "count": int(targets[:, tag].sum())}
        for tag, precision in precisions.items()
    }
    interval = _jackknife_interval(predictions, mean)
    return {"accuracy": mean, "interval": interval, "per_class": per_class}


def tag_matrix(label_sets: Sequence[Sequence[int]], num_classes: int) -> NDArray[np.bool_]:
    """Return whether each of the `label_sets` holds each class, as [labels, classes]."""
    matrix = np.zeros((len(label_sets), num_classes), bool)
    for row, tags in zip(matrix, label_sets, strict=True):
        row[list(tags)] = True
    return matrix


def _per_class_scores(
    confusion: Counter[tuple[int, int]], class_names: Sequence[str]
) -> dict[str, Any]:
    """Score each class of the test, from the counts for each true and predicted class."""
    predicted_as: dict[str, dict[str, int]] = {}
    for (true, predicted), count in sorted(confusion.items()):
        predicted_as.setdefault(class_names[true], {})[class_names[predicted]] = count
    per_class = {}
    for name, counts in predicted_as.items():
        total = sum(counts.values())
        accuracy = counts.get(name, 0) / total
        per_class[name] = {"accuracy": accuracy, "count": total, "taken_for": counts}
    return per_class


def _effective_sample_size(hits: Sequence[float], sizes: Sequence[float], accuracy: float) -> float:
    """Return how many independent rows would give the variance that the clusters show.

    A cluster counts as at least one row, and as just one if all rows are right or all are wrong.
    """
    num_clusters = len(sizes)
    num_rows = sum(sizes)
    if num_clusters == 1 or not 0 < accuracy < 1:
        return float(num_clusters)
    residuals = (np.array(hits) - accuracy * np.array(sizes)) / num_rows
    variance = (residuals**2).sum() * num_clusters / (num_clusters - 1)
    effective_size = min(num_rows, accuracy * (1 - accuracy) / max(variance, 1e-30))
    # The variance is estimated from few clusters, and this factor allows for that uncertainty.
    widening = (stats.t.ppf(TAIL, num_clusters - 1) / stats.t.ppf(TAIL, num_rows - 1)) ** 2
    return float(max(effective_size / widening, num_clusters))


def _jackknife_interval(predictions: TagPredictions, mean: float) -> list[float]:
    """Return an interval around the mean average precision, by leaving out groups of clusters."""
    targets, scores, clusters = predictions
    groups = np.unique(clusters, return_inverse=True)[1] % JACKKNIFE_GROUPS
    num_groups = groups.max() + 1
    if num_groups == 1:
        return [0.0, 1.0]
    estimates = []
    for left_out in range(num_groups):
        is_kept = groups != left_out
        estimates.append(mean_average_precision(targets[is_kept], scores[is_kept]))
    margin = stats.t.ppf(1 - TAIL, num_groups - 1) * np.std(estimates) * np.sqrt(num_groups - 1)
    interval: list[float] = np.clip([mean - margin, mean + margin], 0, 1).tolist()
    return interval


def _average_precisions(targets: NDArray[np.bool_], scores: NDArray[Any]) -> dict[int, float]:
    # scikit-learn is slow to import, and only multi-label tasks need it here.
    from sklearn.metrics import average_precision_score

    present = np.flatnonzero(targets.any(axis=0)).tolist()
    return {tag: float(average_precision_score(targets[:, tag], scores[:, tag])) for tag in present}
