"""One set of sentences with its folds: scores any solver on it."""

from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cpc.data.files.splitting import link
from cpc.data.sentence_sets import SentenceSet
from cpc.data.shards import Integers
from cpc.tasks.probe.scores import (
    Ranking,
    accuracy_figures,
    mean_average_precision,
    precision_figures,
    tag_matrix,
)
from cpc.tasks.probe.text.folds import Masks, Solver, cross_validate, plain_sentence, plan


class SetProbe:
    def __init__(self, data: SentenceSet, seed: int) -> None:
        self.data, self.scheme = data, plan(data, seed)
        names, labels, label_sets = data.classes
        self.truth: NDArray[Any] = (
            tag_matrix(label_sets, len(names))[labels] if label_sets else labels
        )
        speakers = data.speakers
        self._speakers = link(speakers or [None] * len(labels))
        self.clusters = self._speakers[self.scheme.is_tested]
        self.interval_over = "speakers" if speakers else "sentences"

    def figures(self, solve: Solver) -> dict[str, Any]:
        dev_score, answers = cross_validate(self.scheme, solve, self._score)
        truth = self.truth[self.scheme.is_tested]
        names = [f"{self.data.name} {name}".strip() for name in self.data.classes.names]
        if self.truth.ndim == 2:
            row = precision_figures(Ranking(truth, answers, self.clusters), names)
        else:
            cells = zip(self.clusters.tolist(), truth.tolist(), answers.tolist(), strict=True)
            row = accuracy_figures(Counter(cells), names)
        return row | {"dev_accuracy": dev_score}

    def majority_answers(self, masks: Masks) -> NDArray[Any]:
        """A solver that sees no text. It answers the commonest class, or ranks no tag."""
        answers = np.zeros((1, len(masks), *self.truth.shape), np.int64)
        for own, is_train in zip(answers[0], masks, strict=True):
            own[:] = np.bincount(self.truth[is_train]).argmax() if self.truth.ndim == 1 else 0
        return answers

    def overlaps(self) -> tuple[int, int]:
        """How many test speakers, and how many test sentences, a model is also trained on."""
        texts = link(map(plain_sentence, self.data.sentences))
        speakers, shared_speakers, copies = self._speakers, set(), 0
        for fold in self.scheme.trials:
            is_test = self.scheme.folds == fold
            copies += int(np.isin(texts[is_test], texts[~is_test]).sum())
            shared_speakers.update(np.intersect1d(speakers[is_test], speakers[~is_test]).tolist())
        return len(shared_speakers), copies

    def _score(self, rows: Integers, answers: NDArray[Any]) -> float:
        if self.truth.ndim == 2:
            return mean_average_precision(self.truth[rows], answers)
        return float((self.truth[rows] == answers).mean())
