"""The table of scores: a row for each variant and baseline, and a column for each score."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from cpc.report import returns
from cpc.report.baselines import Baseline, describe_baselines, find_baselines
from cpc.report.columns import RETURN_COLUMNS, ProbeColumn, ScoreColumn, probe_columns
from cpc.report.probe_descriptions import MAIN_SCORE
from cpc.report.run import Run
from cpc.report.settings import UNFINISHED
from cpc.report.study import Study
from cpc.report.summaries import ScoreSummary


class ScoreRow(NamedTuple):
    """The scores of one variant or baseline.

    Attributes:
        label: The name of the variant or baseline.
        cells: Its score in each column, or None where it has none.
        failed: The number of its runs that failed.
        is_baseline: Whether it is a baseline, which is not ranked with the variants.
        cautions: The sentences that must go with all of its scores.
    """

    label: str
    cells: list[ScoreSummary | None]
    failed: int = 0
    is_baseline: bool = False
    cautions: tuple[str, ...] = ()


@dataclass(frozen=True)
class ScoreTable:
    """The scores of a study, ready to be written in any format.

    Attributes:
        columns: The probes' columns, and then those of returns.
        rows: The variants in the study's order, and then the baselines.
        notes: A sentence on each score that is missing.
        baseline_descriptions: A line on each kind of baseline, by its title.
    """

    columns: list[ScoreColumn]
    rows: list[ScoreRow]
    notes: list[str]
    baseline_descriptions: dict[str, str]

    @property
    def variant_rows(self) -> list[ScoreRow]:
        """The rows of the variants. A row's index is its variant's number."""
        return [row for row in self.rows if not row.is_baseline]

    @property
    def baseline_rows(self) -> list[ScoreRow]:
        """The rows below the variants."""
        return [row for row in self.rows if row.is_baseline]

    @property
    def probes(self) -> list[ProbeColumn]:
        """The column of each probe's main score."""
        return _main_scores(self.columns)

    @property
    def footnotes(self) -> list[str]:
        """The cautions as numbered notes, such as "Note 2. Pretraining saw ..."."""
        return [f"Note {number}. {caution}" for caution, number in self._note_numbers.items()]

    def mark(self, marked: ScoreRow | ScoreSummary | None) -> str:
        """Return what follows a label or a score that has cautions, such as " (note 2)"."""
        if marked is None or not marked.cautions:
            return ""
        numbers = [str(self._note_numbers[caution]) for caution in marked.cautions]
        return f" (note {', '.join(numbers)})"

    def baselines_in(self, column: ScoreColumn) -> list[tuple[str, ScoreSummary]]:
        """Return the label and the score of each baseline that has a score in `column`."""
        index = self.columns.index(column)
        cells = [(row.label, row.cells[index]) for row in self.baseline_rows]
        return [(label, cell) for label, cell in cells if cell]

    @cached_property
    def _note_numbers(self) -> dict[str, int]:
        """The number of each caution, in the order in which a reader meets them."""
        cautions: list[str] = []
        for row in self.rows:
            cautions += row.cautions
            cautions += [caution for cell in row.cells if cell for caution in cell.cautions]
        return {caution: number for number, caution in enumerate(dict.fromkeys(cautions), start=1)}


def build_table(study: Study) -> ScoreTable:
    """Score the final checkpoints of each variant, and add the baselines."""
    runs = study.runs
    probes = probe_columns(runs)
    columns: list[ScoreColumn] = list(probes)
    if any(run.environment for run in runs):
        columns += RETURN_COLUMNS

    cells_by_column = [column.cells(study.variants) for column in columns]
    rows = [
        ScoreRow(
            variant.label,
            [cells[variant.number] for cells in cells_by_column],
            failed=len(variant.failed),
            cautions=tuple(caution for run in variant.runs for caution in run.cautions),
        )
        for variant in study.variants
    ]
    baselines = find_baselines(study, probes)
    rows += [_baseline_row(baseline, columns) for baseline in baselines]
    notes = [note for run in runs for note in _missing_scores(run, _main_scores(columns))]
    return ScoreTable(columns, rows, notes, describe_baselines(baselines))


def _main_scores(columns: list[ScoreColumn]) -> list[ProbeColumn]:
    probes = [column for column in columns if isinstance(column, ProbeColumn)]
    return [column for column in probes if column.score == MAIN_SCORE]


def _baseline_row(baseline: Baseline, columns: list[ScoreColumn]) -> ScoreRow:
    percents = [baseline.percents.get(column.title) for column in columns]
    cells = [None if percent is None else ScoreSummary(percent) for percent in percents]
    return ScoreRow(baseline.label, cells, is_baseline=True)


def _missing_scores(run: Run, probes: list[ProbeColumn]) -> list[str]:
    """Return sentences on why `run` lacks a score, and on how to get it."""
    notes = []
    if UNFINISHED in run.settings:
        notes.append(f"{run.name} is unfinished; its `cpc fit` command continues it.")
    else:
        missing = [column.title for column in probes if run.step not in column.results(run)]
        if missing and not run.environment:
            notes.append(f"{run.name} has no probe at step {run.step:,} for: {'; '.join(missing)}.")
        last_probed = max((result["step"] for result in run.results), default=0)
        if 0 < last_probed < run.step:
            notes.append(f"{run.name} was last probed at step {last_probed:,}; probe it again.")
    if run.environment and returns.learning_curve(run) is None:
        notes.append(f"{run.name} finished no episode; train it longer.")
    return notes
