"""The table of scores: a row for each variant and baseline, and a column for each protocol."""

import json
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby
from typing import Any, ClassVar, NamedTuple

from scipy import stats

from cpc.report import returns
from cpc.report.study import STOPPED, Run, Study, Variant
from cpc.runs.results import Result, tag
from cpc.tasks.probe.catalogue import title_of, unusual_settings
from cpc.tasks.probe.cautions import leak_cautions
from cpc.tasks.probe.names import NETWORK_ROWS, OTHER_SCORES, row_title


class Difference(NamedTuple):
    """From the column's reference, paired by seed, with half of a 95% t interval."""

    mean: float
    margin: float | None


class Cell(NamedTuple):
    mean: float
    deviation: float | None = None
    seeds: int | None = None  # A baseline has none.
    difference: Difference | None = None
    is_reference: bool = False  # The column's first variant with a score, if there are others.
    digits: int = 1  # After the point.
    cautions: tuple[str, ...] = ()  # Sentences that must go wherever the figure goes.


class Row(NamedTuple):
    label: str
    cells: list[Cell | None]
    failed: int = 0
    is_baseline: bool = False
    cautions: tuple[str, ...] = ()


@dataclass(frozen=True)
class Column:
    title: str
    protocol: dict[str, Any]
    score: str = "accuracy"
    unit: ClassVar[str] = ", %"

    def results(self, run: Run) -> dict[int, Result]:
        """By step."""
        own = [each for each in run.results if each["protocol"] == self.protocol]
        own = [each for each in own if self.score in each["details"]["cpc"]]
        return {each["step"]: each for each in sorted(own, key=lambda each: each["step"])}

    def finals(self, variant: Variant) -> dict[int, Result]:
        """The result of each run's final checkpoint, by seed."""
        finals = {run.seed: self.results(run).get(run.step) for run in variant.runs}
        return {seed: result for seed, result in finals.items() if result}

    def cells(self, variants: list[Variant]) -> list[Cell | None]:
        finals = [self.finals(variant) for variant in variants]
        cells = _cells([{seed: self.percent(own[seed]) for seed in own} for own in finals])
        for number, (cell, own) in enumerate(zip(cells, finals, strict=True)):
            seen = dict.fromkeys(note for result in own.values() for note in leak_cautions(result))
            cells[number] = cell and cell._replace(cautions=tuple(seen))
        return cells

    def percent(self, result: Result, row: str = "cpc") -> float:
        return float(100 * result["details"][row][self.score])


@dataclass(frozen=True)
class ReturnColumn:
    title: str
    measure: Callable[[Run], float | None]
    unit: ClassVar[str] = ""

    def scores(self, variant: Variant) -> dict[int, float]:
        values = {run.seed: self.measure(run) for run in variant.runs if run.environment}
        return {seed: value for seed, value in values.items() if value is not None}


RETURN_COLUMNS = (
    ReturnColumn("Mean return over training", returns.area),
    ReturnColumn("Return at the end", returns.final),
)


class Table(NamedTuple):
    columns: list[Column | ReturnColumn]
    rows: list[Row]
    notes: list[str]

    @property
    def footnotes(self) -> dict[str, int]:
        """Each caution with its number, in the order in which a reader meets them."""
        holders = [holder for row in self.rows for holder in (row, *row.cells) if holder]
        cautions = dict.fromkeys(caution for holder in holders for caution in holder.cautions)
        return {caution: number for number, caution in enumerate(cautions, start=1)}

    def mark(self, holder: Row | Cell | None) -> str:
        """What follows a label or a figure that has cautions, such as " (note 2)"."""
        if holder is None or not holder.cautions:
            return ""
        footnotes = self.footnotes
        return f" (note {', '.join(str(footnotes[caution]) for caution in holder.cautions)})"

    @property
    def probes(self) -> dict[int, Column]:
        """The first column of each protocol, by its number."""
        own = {n: each for n, each in enumerate(self.columns) if isinstance(each, Column)}
        return {number: each for number, each in own.items() if each.score == "accuracy"}


def build_table(study: Study) -> Table:
    runs = [run for variant in study.variants for run in variant.runs]
    probes = _columns([result["protocol"] for run in runs for result in run.results])
    columns = [each for column in probes for each in _with_other_scores(column, runs)]
    cells = [column.cells(study.variants) for column in columns]
    earned = RETURN_COLUMNS if any(run.environment for run in runs) else ()
    cells += [_return_cells(study, column) for column in earned]
    rows = [
        Row(
            variant.label,
            [each[number] for each in cells],
            failed=len(variant.failed),
            cautions=tuple(caution for run in variant.runs for caution in run.cautions),
        )
        for number, variant in enumerate(study.variants)
    ]
    notes = []
    for run in runs:
        if STOPPED in run.settings:
            notes.append(f"{run.name} is unfinished; its `cpc fit` command continues it.")
        elif not run.environment and (
            missing := [e.title for e in probes if run.step not in e.results(run)]
        ):
            notes.append(f"{run.name} has no probe at step {run.step:,} for: {'; '.join(missing)}.")
        if STOPPED not in run.settings and 0 < (probed := _last_probed(run)) < run.step:
            notes.append(f"{run.name} was last probed at step {probed:,}; probe it again.")
        if run.environment and returns.area(run) is None:
            notes.append(f"{run.name} finished no episode; train it longer.")
    baselines = [
        r._replace(cells=r.cells + [None] * len(earned)) for r in _baselines(study, columns)
    ]
    return Table([*columns, *earned], rows + baselines, notes)


def _last_probed(run: Run) -> int:
    return max((result["step"] for result in run.results), default=0)


def _columns(protocols: list[dict[str, Any]]) -> list[Column]:
    distinct = list({json.dumps(each, sort_keys=True): each for each in protocols}.values())
    titles = []
    for protocol in distinct:
        unusual = [f"{name} {value}" for name, value in unusual_settings(protocol).items()]
        corpora = {each["data_crc32"] for each in distinct if title_of(each) == title_of(protocol)}
        unusual += [] if len(corpora) == 1 else [f"data {protocol['data_crc32']:08x}"]
        titles.append(", ".join([title_of(protocol), *unusual]))
    columns = [
        Column(own if titles.count(own) == 1 else f"{own}, {tag(protocol)}", protocol)
        for own, protocol in zip(titles, distinct, strict=True)
    ]
    return sorted(columns, key=lambda column: column.title)


def _with_other_scores(column: Column, runs: list[Run]) -> list[Column]:
    results = [result for run in runs for result in column.results(run).values()]
    scores = {score for result in results for score in result["details"]["cpc"]}
    if column.protocol["task"] != "label":  # Phones and speakers are compared by plain accuracy.
        scores.discard("balanced_accuracy")
    return [column] + [
        Column(f"{column.title}, {name}", column.protocol, score)
        for score, name in OTHER_SCORES.items()
        if score in scores
    ]


def _cells(scores: list[dict[int, float]]) -> list[Cell | None]:
    first = next((each for each in scores if each), {})
    cells: list[Cell | None] = []
    for own in scores:
        values = list(own.values())
        gaps = [own[seed] - first[seed] for seed in own if seed in first and own is not first]
        margin = stats.t.ppf(0.975, len(gaps) - 1) * stats.sem(gaps) if len(gaps) > 1 else None
        difference = Difference(statistics.fmean(gaps), margin) if gaps else None
        deviation = statistics.stdev(values) if len(values) > 1 else None
        is_reference = own is first and sum(map(bool, scores)) > 1
        cells.append(
            Cell(statistics.fmean(values), deviation, len(own), difference, is_reference)
            if own
            else None
        )
    return cells


def _return_cells(study: Study, column: ReturnColumn) -> list[Cell | None]:
    """Each environment has its own reference, and three digits of its own largest return."""
    cells: list[Cell | None] = []
    for _, variants in groupby(study.variants, lambda each: each.settings.get("data.env")):
        own = _cells([column.scores(each) for each in variants])
        largest = max((abs(each.mean) for each in own if each), default=0)
        digits = 3 if largest < 2 else 2 if largest < 20 else 1
        cells += [each and each._replace(digits=digits) for each in own]
    return cells


def _baselines(study: Study, columns: list[Column]) -> list[Row]:
    """Random weights and supervised training depend on the network, so each has its own rows."""
    found: dict[tuple[str, str], dict[int, float]] = {}
    networks: dict[str, str] = {}
    for variant in study.variants:
        for number, column in enumerate(columns):
            for result in (each for run in variant.runs for each in column.results(run).values()):
                owner = networks.setdefault(json.dumps(result["network"]), variant.label)
                for name in [
                    n for n in result["baselines"] if column.score in result["details"][n]
                ]:
                    steps = result["details"][name].get("steps")
                    title = row_title(name) + (f", {steps:,} steps" if steps else "")
                    key = title, owner if name in NETWORK_ROWS else ""
                    found.setdefault(key, {})[number] = column.percent(result, name)
    return [
        Row(
            f"{title} of {owner}" if owner and len(networks) > 1 else title,
            [Cell(values[n]) if n in values else None for n in range(len(columns))],
            is_baseline=True,
        )
        for (title, owner), values in found.items()
    ]
