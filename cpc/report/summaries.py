"""Summarises scores over seeds: their mean, their spread and paired differences."""

import statistics
from typing import Any, NamedTuple

from scipy import stats


class Difference(NamedTuple):
    """A variant's score minus the reference variant's, paired by seed.

    Attributes:
        mean: The mean difference, in the unit of the scores.
        margin: Half the width of its 95% confidence interval. One pair of runs gives none.
    """

    mean: float
    margin: float | None

    @property
    def is_significant(self) -> bool:
        """Whether the confidence interval excludes zero."""
        return self.margin is not None and abs(self.mean) > self.margin


class ScoreSummary(NamedTuple):
    """One score of one variant or baseline, which fills a cell of the table.

    Attributes:
        mean: The mean over seeds.
        deviation: The sample standard deviation, if there are several seeds.
        seeds: The number of seeds. A baseline has none.
        difference: The difference from the reference, if the two share a seed.
        is_reference: Whether the other variants are compared with this one.
        digits: How many digits to show after the point.
        cautions: The sentences that must go wherever this score goes.
    """

    mean: float
    deviation: float | None = None
    seeds: int | None = None
    difference: Difference | None = None
    is_reference: bool = False
    digits: int = 1
    cautions: tuple[str, ...] = ()


def summarise(variant_scores: list[dict[int, float]]) -> list[ScoreSummary | None]:
    """Summarise each variant's scores by seed. The first variant with any is the reference."""
    scored = [scores for scores in variant_scores if scores]
    summaries: list[ScoreSummary | None] = []
    for scores in variant_scores:
        if not scores:
            summaries.append(None)
            continue
        values = list(scores.values())
        is_first = scores is scored[0]
        summary = ScoreSummary(
            mean=statistics.fmean(values),
            deviation=statistics.stdev(values) if len(values) > 1 else None,
            seeds=len(values),
            difference=None if is_first else _paired_difference(scores, scored[0]),
            is_reference=is_first and len(scored) > 1,
        )
        summaries.append(summary)
    return summaries


def confidence_margin(samples: Any) -> Any:
    """Return half the 95% t interval of the mean of `samples` [seeds, ...], over their seeds."""
    return stats.t.ppf(0.975, len(samples) - 1) * stats.sem(samples)


def _paired_difference(scores: dict[int, float], reference: dict[int, float]) -> Difference | None:
    differences = [scores[seed] - reference[seed] for seed in scores if seed in reference]
    if not differences:
        return None
    margin = float(confidence_margin(differences)) if len(differences) > 1 else None
    return Difference(statistics.fmean(differences), margin)
