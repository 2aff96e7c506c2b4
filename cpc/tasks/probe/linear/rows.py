"""From a probe's trials, one for each fold, to the rows of its result."""

import statistics
from dataclasses import dataclass
from typing import Any, NamedTuple


class Trial(NamedTuple):
    """What came of one partition. The answers are in the form of the metric."""

    dev: Any
    test: Any
    penalty: float
    commonest: int  # The label of the most training rows.
    neighbour_accuracy: float | None


@dataclass(frozen=True)
class ResultRows:
    """Over several folds, the test figures are those of all their answers together."""

    metric: Any  # Accuracy or MeanAveragePrecision, each with its own form of answers.
    unit: str

    def of_features(self, trials: list[Trial]) -> dict[str, Any]:
        row = self._figures([trial.dev for trial in trials], [trial.test for trial in trials])
        neighbours = [each for trial in trials if (each := trial.neighbour_accuracy) is not None]
        if neighbours:
            sizes = [trial.test.counts.total() for trial in trials]
            row["neighbour_accuracy"] = statistics.fmean(neighbours, sizes)
        return row | {"penalty": statistics.mode(trial.penalty for trial in trials)}

    def of_majority(self, trials: list[Trial]) -> dict[str, Any]:
        devs = [self.metric.without_features(trial.dev, trial.commonest) for trial in trials]
        tests = [self.metric.without_features(trial.test, trial.commonest) for trial in trials]
        return self._figures(devs, tests)

    def _figures(self, devs: list[Any], tests: list[Any]) -> dict[str, Any]:
        row: dict[str, Any] = self.metric.figures(self.metric.joined(tests), self.unit)
        row["dev_accuracy"] = statistics.fmean(map(self.metric.score, devs))
        if len(tests) > 1:
            row["fold_accuracies"] = [self.metric.score(test) for test in tests]
        return row
