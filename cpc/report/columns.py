"""The columns of the table: one for each score of each probe, and two for agents' returns.

Both kinds have a `title`, which table.csv stores, and a `metric`, a `unit` and a `description`,
which explain the column to a reader. Higher is better in every column.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby
from typing import Any, ClassVar

from cpc.report import returns
from cpc.report.probe_descriptions import MAIN_SCORE, describe_score
from cpc.report.run import Run
from cpc.report.study import Variant
from cpc.report.summaries import ScoreSummary, summarise
from cpc.runs.results import Result, tag
from cpc.tasks.probe.catalogue import title_of, unusual_settings
from cpc.tasks.probe.cautions import leak_cautions
from cpc.tasks.probe.names import OTHER_SCORES


@dataclass(frozen=True)
class ProbeColumn:
    """One score of the probe results that share a protocol, in percent.

    Attributes:
        title: The column's name, which is unique in its table.
        protocol: How the probe was run, and on which data.
        score: The score's key in a result's details.
    """

    title: str
    protocol: dict[str, Any]
    score: str = MAIN_SCORE
    unit: ClassVar[str] = "%"
    difference_unit: ClassVar[str] = "points"

    @property
    def metric(self) -> str:
        """The name of what is measured: accuracy, or mean average precision for tags."""
        return str(self.protocol.get("metric", "accuracy"))

    @property
    def description(self) -> str:
        """A few sentences on what the column measures."""
        return describe_score(self.protocol, self.score)

    def results(self, run: Run) -> dict[int, Result]:
        """Return the results of `run` that belong in this column, by step and in order."""
        by_step = {
            result["step"]: result
            for result in run.results
            if result["protocol"] == self.protocol and self.score in result["details"]["cpc"]
        }
        return {step: by_step[step] for step in sorted(by_step)}

    def percent(self, result: Result, features: str = "cpc") -> float:
        """Return this column's score in `result`, for CPC or for the baseline named `features`."""
        return float(100 * result["details"][features][self.score])

    def cells(self, variants: list[Variant]) -> list[ScoreSummary | None]:
        """Summarise the scores of each variant's final checkpoints."""
        finals = [self._final_results(variant) for variant in variants]
        scores = [{seed: self.percent(results[seed]) for seed in results} for results in finals]
        cells = []
        for cell, results in zip(summarise(scores), finals, strict=True):
            cautions = [caution for result in results.values() for caution in leak_cautions(result)]
            cells.append(cell._replace(cautions=tuple(dict.fromkeys(cautions))) if cell else None)
        return cells

    def _final_results(self, variant: Variant) -> dict[int, Result]:
        """Return the result of each run's final checkpoint, by seed."""
        finals = {run.seed: self.results(run).get(run.step) for run in variant.runs}
        return {seed: result for seed, result in finals.items() if result}


@dataclass(frozen=True)
class ReturnColumn:
    """One summary of agents' learning curves, in the units of the environment's reward.

    Attributes:
        title: The column's name.
        description: A sentence on what the column measures.
        measure: Gives a run's score, or None if it finished no episode.
    """

    title: str
    description: str
    measure: Callable[[Run], float | None]
    metric: ClassVar[str] = "return"
    unit: ClassVar[str] = "reward"
    difference_unit: ClassVar[str] = "reward"

    def cells(self, variants: list[Variant]) -> list[ScoreSummary | None]:
        """Summarise each variant's returns. Each environment has its own reference and digits."""
        cells: list[ScoreSummary | None] = []
        for _, group in groupby(variants, lambda variant: variant.settings.get("data.env")):
            summaries = summarise([self._scores(variant) for variant in group])
            digits = _digits_for(max((abs(cell.mean) for cell in summaries if cell), default=0))
            cells += [cell._replace(digits=digits) if cell else None for cell in summaries]
        return cells

    def _scores(self, variant: Variant) -> dict[int, float]:
        scores = {run.seed: self.measure(run) for run in variant.runs if run.environment}
        return {seed: score for seed, score in scores.items() if score is not None}


type ScoreColumn = ProbeColumn | ReturnColumn

RETURN_COLUMNS = (
    ReturnColumn(
        "Mean return over training",
        "The area under the learning curve, divided by its length. It rewards learning early.",
        returns.mean_return,
    ),
    ReturnColumn(
        "Return at the end",
        "The mean episode return over the last tenth of training.",
        returns.final_return,
    ),
)


def probe_columns(runs: list[Run]) -> list[ProbeColumn]:
    """Return a column for the main score of each protocol, each followed by its other scores."""
    distinct = {
        json.dumps(result["protocol"], sort_keys=True): result["protocol"]
        for run in runs
        for result in run.results
    }
    protocols = list(distinct.values())
    titles = [_title(protocol, protocols) for protocol in protocols]
    main_columns = []
    for title, protocol in zip(titles, protocols, strict=True):
        unique_title = title if titles.count(title) == 1 else f"{title}, {tag(protocol)}"
        main_columns.append(ProbeColumn(unique_title, protocol))

    columns = []
    for column in sorted(main_columns, key=lambda column: column.title):
        columns += [column, *_other_scores(column, runs)]
    return columns


def _title(protocol: dict[str, Any], protocols: list[dict[str, Any]]) -> str:
    """Name a protocol by its probe, its unusual settings, and its data if others' differs."""
    parts = [title_of(protocol)]
    parts += [f"{name} {value}" for name, value in unusual_settings(protocol).items()]
    checksums = {other["data_crc32"] for other in protocols if title_of(other) == parts[0]}
    if len(checksums) > 1:
        parts.append(f"data {protocol['data_crc32']:08x}")
    return ", ".join(parts)


def _other_scores(column: ProbeColumn, runs: list[Run]) -> list[ProbeColumn]:
    results = [result for run in runs for result in column.results(run).values()]
    scores = {score for result in results for score in result["details"]["cpc"]}
    if column.protocol["task"] != "label":  # Phones and speakers are compared by plain accuracy.
        scores.discard("balanced_accuracy")
    return [
        ProbeColumn(f"{column.title}, {name}", column.protocol, score)
        for score, name in OTHER_SCORES.items()
        if score in scores
    ]


def _digits_for(largest: float) -> int:
    """Return the digits after the point that show about three digits of the `largest` return."""
    if largest < 2:
        return 3
    if largest < 20:
        return 2
    return 1
