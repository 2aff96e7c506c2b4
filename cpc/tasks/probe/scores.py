"""A probe's figures, each with a 95% interval over clusters such as speakers."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from cpc.data.shards import Integers

TAIL = 0.025
JACKKNIFE_GROUPS = 20
Counts = Counter[tuple[int, int, int]]  # Of test rows, by cluster, true class and chosen class.


class Ranking(NamedTuple):
    """A multi-label test, with a row for each item."""

    truth: NDArray[np.bool_]  # [rows, classes]
    scores: NDArray[np.floating[Any]]  # [rows, classes]
    clusters: Integers


def accuracy_figures(counts: Counts, names: Sequence[str]) -> dict[str, Any]:
    """The accuracy, its interval, its mean over the classes, and each class's own."""
    pairs: Counter[tuple[int, int]] = Counter()
    hits: Counter[int] = Counter()
    rows: Counter[int] = Counter()
    for (cluster, true, chosen), count in counts.items():
        pairs[true, chosen] += count
        hits[cluster] += count * (true == chosen)
        rows[cluster] += count
    per_class = by_class(pairs, names)
    return {
        "accuracy": float(hits.total() / rows.total()),
        "interval": accuracy_interval([hits[cluster] for cluster in rows], list(rows.values())),
        "balanced_accuracy": float(np.mean([own["accuracy"] for own in per_class.values()])),
        "per_class": per_class,
    }


def always_answering(counts: Counts, answer: int) -> Counts:
    """The counts of a classifier that gives every row the same `answer`."""
    constant: Counts = Counter()
    for (cluster, true, _), count in counts.items():
        constant[cluster, true, answer] += count
    return constant


def accuracy_interval(hits: Sequence[float], rows: Sequence[float]) -> list[float]:
    """Korn and Graubard's (1998) interval, from the hits and rows of each cluster.

    It is Clopper and Pearson's, for as many independent rows as would give the variance that the
    clusters show. A cluster counts as at least one row, and as just one if all are right or wrong.
    """
    clusters, total = len(rows), sum(rows)
    accuracy, effective = sum(hits) / total, float(clusters)
    if clusters > 1 and 0 < accuracy < 1:
        residuals = (np.array(hits) - accuracy * np.array(rows)) / total
        variance = (residuals**2).sum() * clusters / (clusters - 1)
        widening = (stats.t.ppf(TAIL, clusters - 1) / stats.t.ppf(TAIL, total - 1)) ** 2
        effective = min(total, accuracy * (1 - accuracy) / max(variance, 1e-30)) / widening
        effective = max(effective, clusters)
    right, wrong = accuracy * effective, (1 - accuracy) * effective
    low = stats.beta.ppf(TAIL, right, wrong + 1) if right else 0
    high = stats.beta.ppf(1 - TAIL, right + 1, wrong) if wrong else 1
    return [float(low), float(high)]


def mean_average_precision(truth: NDArray[np.bool_], scores: NDArray[Any]) -> float:
    """The mean is over the classes that some row has."""
    return float(np.mean(list(_average_precisions(truth, scores).values())))


def precision_figures(ranking: Ranking, names: Sequence[str]) -> dict[str, Any]:
    """The mean average precision, under the key `accuracy`, with a jackknife's interval."""
    truth, scores, clusters = ranking
    precisions = _average_precisions(truth, scores)
    mean, interval = float(np.mean(list(precisions.values()))), [0.0, 1.0]
    groups = np.unique(clusters, return_inverse=True)[1] % JACKKNIFE_GROUPS
    if (count := groups.max() + 1) > 1:
        others = [groups != group for group in range(count)]
        means = [mean_average_precision(truth[rows], scores[rows]) for rows in others]
        margin = stats.t.ppf(1 - TAIL, count - 1) * np.std(means) * np.sqrt(count - 1)
        interval = np.clip([mean - margin, mean + margin], 0, 1).tolist()
    per_class = {
        names[tag]: {"accuracy": precision, "count": int(truth[:, tag].sum())}
        for tag, precision in precisions.items()
    }
    return {"accuracy": mean, "interval": interval, "per_class": per_class}


def tag_matrix(label_sets: Sequence[Sequence[int]], classes: int) -> NDArray[np.bool_]:
    """Whether each combination of labels holds each class: [combinations, classes]."""
    matrix = np.zeros((len(label_sets), classes), bool)
    for row, tags in zip(matrix, label_sets, strict=True):
        row[list(tags)] = True
    return matrix


def _average_precisions(truth: NDArray[np.bool_], scores: NDArray[Any]) -> dict[int, float]:
    # Pretraining imports this package too, and should not wait for scikit-learn.
    from sklearn.metrics import average_precision_score

    present = np.flatnonzero(truth.any(axis=0)).tolist()
    return {tag: float(average_precision_score(truth[:, tag], scores[:, tag])) for tag in present}


def by_class(pairs: Counter[tuple[int, int]], names: Sequence[str]) -> dict[str, Any]:
    """The figures of each class that the test has, from counts of true and chosen classes."""
    chosen: dict[str, dict[str, int]] = {}
    for (true, guess), count in sorted(pairs.items()):
        chosen.setdefault(names[true], {})[names[guess]] = count
    totals = {name: sum(counts.values()) for name, counts in chosen.items()}
    return {
        name: {"accuracy": own.get(name, 0) / totals[name], "count": totals[name], "taken_for": own}
        for name, own in chosen.items()
    }
