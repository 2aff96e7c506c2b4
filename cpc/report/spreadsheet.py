"""Writes the table of scores as CSV. Its column names are stored names, and must not change."""

import csv
import io

from cpc.report.summaries import ScoreSummary
from cpc.report.table import ScoreRow, ScoreTable

STATISTICS = ("mean", "sd", "seeds", "difference", "difference 95% margin")


def spreadsheet(table: ScoreTable) -> str:
    """Return the table as CSV, with a column for each statistic of each score."""
    file = io.StringIO()
    writer = csv.writer(file, lineterminator="\n")
    titles = [f"{column.title}: {name}" for column in table.columns for name in STATISTICS]
    writer.writerow(["features", *map(_as_text, titles), "failed runs", "kind", "cautions"])
    for row in table.rows:
        numbers = [number for cell in row.cells for number in _statistics(cell)]
        writer.writerow(
            [
                _as_text(row.label),
                *(None if number is None else round(number, 5) for number in numbers),
                None if row.is_baseline else row.failed,
                "baseline" if row.is_baseline else "variant",
                _as_text(" ".join(_cautions(table, row))),
            ]
        )
    return file.getvalue()


def _statistics(cell: ScoreSummary | None) -> list[float | None]:
    """Return the values of `STATISTICS` for one cell."""
    if cell is None:
        return [None] * len(STATISTICS)
    difference: tuple[float | None, float | None] = cell.difference or (None, None)
    if cell.is_reference:
        difference = (0, 0)  # The reference differs from itself by exactly 0.
    return [cell.mean, cell.deviation, cell.seeds, *difference]


def _cautions(table: ScoreTable, row: ScoreRow) -> list[str]:
    cautions = list(row.cautions)
    for column, cell in zip(table.columns, row.cells, strict=True):
        if cell:
            cautions += [f"{column.title}: {caution}" for caution in cell.cautions]
    return cautions


def _as_text(value: str) -> str:
    """Keep a spreadsheet program from running `value` as a formula."""
    return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value
