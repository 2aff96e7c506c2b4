"""Turns the predictions of each fold into one row of a probe's result.

The test scores are those of all folds' predictions together. The dev score is the folds' mean.
"""

import statistics
from dataclasses import dataclass

from cpc.tasks.probe.linear.metrics import Metric
from cpc.tasks.probe.result import ResultRow


@dataclass(frozen=True, kw_only=True)
class FoldResult[Predictions]:
    """What the procedure gave on one partition of the items.

    Attributes:
        dev: The dev predictions of the chosen head, in the form that the metric uses.
        test: The test predictions of that head.
        penalty: The L2 penalty of that head.
        majority_label: The label with the most training rows.
        neighbour_accuracy: The k-nearest-neighbour accuracy on the test rows, if it was measured.
    """

    dev: Predictions
    test: Predictions
    penalty: float
    majority_label: int
    neighbour_accuracy: float | None


def features_row[P](metric: Metric[P], folds: list[FoldResult[P]]) -> ResultRow:
    """Return the scores of the classifiers, with the penalty that most folds chose."""
    row = _pooled_scores(metric, [fold.dev for fold in folds], [fold.test for fold in folds])
    knn_accuracies = [
        fold.neighbour_accuracy for fold in folds if fold.neighbour_accuracy is not None
    ]
    if knn_accuracies:
        test_sizes = [metric.num_rows(fold.test) for fold in folds]
        row["neighbour_accuracy"] = statistics.fmean(knn_accuracies, weights=test_sizes)
    row["penalty"] = statistics.mode(fold.penalty for fold in folds)
    return row


def majority_row[P](metric: Metric[P], folds: list[FoldResult[P]]) -> ResultRow:
    """Return the scores that always predicting the majority class gets on the same rows."""
    devs = [metric.predict_majority(fold.dev, fold.majority_label) for fold in folds]
    tests = [metric.predict_majority(fold.test, fold.majority_label) for fold in folds]
    return _pooled_scores(metric, devs, tests)


def _pooled_scores[P](metric: Metric[P], devs: list[P], tests: list[P]) -> ResultRow:
    row = metric.summarise(metric.merge(tests))
    row["dev_accuracy"] = statistics.fmean(metric.score(dev) for dev in devs)
    if len(tests) > 1:
        row["fold_accuracies"] = [metric.score(test) for test in tests]
    return row
