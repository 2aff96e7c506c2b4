"""Scores any solver on one set of labelled sentences."""

from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cpc.data.files.splitting import connected_groups
from cpc.data.sentence_sets import SentenceSet
from cpc.data.shards import Integers
from cpc.tasks.probe.result import ResultRow
from cpc.tasks.probe.scores import (
    TagPredictions,
    accuracy_scores,
    mean_average_precision,
    precision_scores,
    tag_matrix,
)
from cpc.tasks.probe.text.folds import (
    Masks,
    Solver,
    assign_folds,
    cross_validate,
    normalise_sentence,
)


class SetProbe:
    """One set of sentences with its folds, which CPC and all its baselines share.

    Attributes:
        data: The N sentences and their labels.
        targets: Each sentence's class [N], or in a multi-label task its tags [N, classes].
        cluster_kind: What the confidence interval treats as independent: speakers or sentences.
        test_clusters: The cluster of each sentence that is tested.
    """

    def __init__(self, data: SentenceSet, seed: int) -> None:
        self.data = data
        self._assignment = assign_folds(data, seed)
        classes = data.classes
        self._is_multi_label = bool(classes.label_sets)
        self.targets: NDArray[Any] = classes.labels
        if self._is_multi_label:
            self.targets = tag_matrix(classes.label_sets, len(classes.names))[classes.labels]

        # A sentence with no speaker gets a number of its own.
        speakers = data.speakers
        self._speakers = connected_groups(speakers or [None] * len(classes.labels))
        self.cluster_kind = "speakers" if speakers else "sentences"
        self.test_clusters = self._speakers[self._assignment.is_tested]

    def describe(self) -> dict[str, Any]:
        """Return the set's entry in the protocol: its size and its kind of cross-validation."""
        return {"sentences": len(self.targets), "scheme": self._assignment.scheme}

    def score(self, solver: Solver) -> ResultRow:
        """Cross-validate `solver`, and return its scores on the tested sentences."""
        dev_score, predictions = cross_validate(self._assignment, solver, self._dev_score)
        targets = self.targets[self._assignment.is_tested]
        # The set's name keeps its classes apart from those of other sets.
        names = [f"{self.data.name} {name}".strip() for name in self.data.classes.names]
        if self._is_multi_label:
            row = precision_scores(TagPredictions(targets, predictions, self.test_clusters), names)
        else:
            clusters = self.test_clusters.tolist()
            confusion = Counter(zip(clusters, targets.tolist(), predictions.tolist(), strict=True))
            row = accuracy_scores(confusion, names)
        return row | {"dev_accuracy": dev_score}

    def count_shared_speakers(self) -> int:
        """Count the test speakers who also have a sentence in their model's training data."""
        shared = set()
        for is_test in self._test_masks():
            shared.update(
                np.intersect1d(self._speakers[is_test], self._speakers[~is_test]).tolist()
            )
        return len(shared)

    def count_copies(self) -> int:
        """Count the test sentences that have a copy in their model's training data."""
        texts = connected_groups(map(normalise_sentence, self.data.sentences))
        return sum(
            int(np.isin(texts[is_test], texts[~is_test]).sum()) for is_test in self._test_masks()
        )

    def _test_masks(self) -> list[Masks]:
        return [self._assignment.folds == fold for fold in self._assignment.dev_folds]

    def _dev_score(self, rows: Integers, predictions: NDArray[Any]) -> float:
        if self._is_multi_label:
            return mean_average_precision(self.targets[rows], predictions)
        return float((self.targets[rows] == predictions).mean())
