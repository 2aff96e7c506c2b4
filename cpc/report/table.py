"""The probe table: a row for each variant and baseline, and a column for each protocol."""

import json
import statistics
from dataclasses import dataclass
from typing import Any, NamedTuple

from scipy import stats

from cpc.report.study import STOPPED, Run, Study, Variant
from cpc.runs.results import OTHER_SCORES, PLAIN_ROWS, ROW_NAMES, Result, overlap_note, tag, usual


class Difference(NamedTuple):
    """From the column's reference, paired by seed, with half of a 95% t interval."""

    mean: float
    margin: float | None


class Cell(NamedTuple):
    """In percent."""

    mean: float
    deviation: float | None = None
    seeds: int | None = None  # A baseline has none.
    difference: Difference | None = None
    is_reference: bool = False  # The column's first variant with a score, if there are others.


class Row(NamedTuple):
    label: str
    cells: list[Cell | None]
    failed: int = 0
    is_baseline: bool = False


@dataclass(frozen=True)
class Column:
    title: str
    protocol: dict[str, Any]
    score: str = "accuracy"

    def results(self, run: Run) -> dict[int, Result]:
        """By step."""
        own = [each for each in run.results if each["protocol"] == self.protocol]
        return {each["step"]: each for each in sorted(own, key=lambda each: each["step"])}

    def scores(self, variant: Variant) -> dict[int, float]:
        """The final accuracy by seed, in percent."""
        finals = {run.seed: self.results(run).get(run.step) for run in variant.runs}
        return {seed: self.percent(result) for seed, result in finals.items() if result}

    def percent(self, result: Result, row: str = "cpc") -> float:
        return float(100 * result["details"][row][self.score])


class Table(NamedTuple):
    columns: list[Column]
    rows: list[Row]
    notes: list[str]

    @property
    def probes(self) -> dict[int, Column]:
        """The first column of each protocol, by its number."""
        return {n: each for n, each in enumerate(self.columns) if each.score == "accuracy"}


def build_table(study: Study) -> Table:
    runs = [run for variant in study.variants for run in variant.runs]
    probes = _columns([result["protocol"] for run in runs for result in run.results])
    columns = [each for column in probes for each in _with_other_scores(column, runs)]
    cells = [_cells([column.scores(each) for each in study.variants]) for column in columns]
    rows = [
        Row(variant.label, [each[number] for each in cells], len(variant.failed))
        for number, variant in enumerate(study.variants)
    ]
    notes = []
    for run in runs:
        if STOPPED in run.settings:
            notes.append(f"{run.name} is unfinished; its `cpc fit` command continues it.")
        elif missing := [each.title for each in probes if run.step not in each.results(run)]:
            notes.append(f"{run.name} has no probe at step {run.step:,} for: {'; '.join(missing)}.")
        doubtful = [each for each in run.results if each["test_files_seen_in_pretraining"] != 0]
        notes += dict.fromkeys(f"{run.name}: {overlap_note(each)}" for each in doubtful)
    return Table(columns, rows + _baselines(study, columns), notes)


def _columns(protocols: list[dict[str, Any]]) -> list[Column]:
    distinct = list({json.dumps(each, sort_keys=True): each for each in protocols}.values())
    has_one_corpus = len({each["data_crc32"] for each in distinct}) == 1
    titles = []
    for protocol in distinct:
        defaults = usual(protocol["unit"]).items()
        unusual = [f"{key} {protocol[key]}" for key, value in defaults if protocol[key] != value]
        unusual += [] if has_one_corpus else [f"data {protocol['data_crc32']:08x}"]
        titles.append(", ".join([f"{protocol['task'].capitalize()}s", *unusual]))
    columns = [
        Column(title if titles.count(title) == 1 else f"{title}, {tag(protocol)}", protocol)
        for title, protocol in zip(titles, distinct, strict=True)
    ]
    return sorted(columns, key=lambda column: column.title)


def _with_other_scores(column: Column, runs: list[Run]) -> list[Column]:
    scores = next(each for run in runs for each in column.results(run).values())["details"]["cpc"]
    return [column] + [
        Column(f"{column.title}, {title}", column.protocol, score)
        for score, title in OTHER_SCORES.items()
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


def _baselines(study: Study, columns: list[Column]) -> list[Row]:
    """Random weights and supervised training depend on the network, so each has its own rows."""
    found: dict[tuple[str, str], dict[int, float]] = {}
    networks: dict[str, str] = {}
    for variant in study.variants:
        for number, column in enumerate(columns):
            for result in (each for run in variant.runs for each in column.results(run).values()):
                owner = networks.setdefault(json.dumps(result["network"]), variant.label)
                for name in result["baselines"]:
                    steps = result["details"][name].get("steps")
                    title = ROW_NAMES[name] + (f", {steps:,} steps" if steps else "")
                    key = title, "" if name in PLAIN_ROWS else owner
                    found.setdefault(key, {})[number] = column.percent(result, name)
    return [
        Row(
            f"{title} of {owner}" if owner and len(networks) > 1 else title,
            [Cell(values[n]) if n in values else None for n in range(len(columns))],
            is_baseline=True,
        )
        for (title, owner), values in found.items()
    ]
