"""Writes the table of scores for people to read: as Markdown, LaTeX or plain text.

Each format has a caption below the table, and escapes names so that they stay text.
"""

import re
import textwrap
from collections.abc import Sequence
from itertools import batched
from typing import NamedTuple

from cpc.report.columns import ScoreColumn
from cpc.report.summaries import ScoreSummary
from cpc.report.table import ScoreRow, ScoreTable

BASELINES = "Baselines"
CAPTION_WIDTH = 100  # In characters.
PLAIN_SCORES_ACROSS = 2  # More than this would wrap in a terminal.
LATEX_ESCAPES = {character: rf"\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
}


def score_text(cell: ScoreSummary | None) -> str:
    """Return a cell's mean and standard deviation, such as "62.5 ± 2.8"."""
    if cell is None:
        return ""
    text = f"{cell.mean:.{cell.digits}f}"
    if cell.deviation is not None:
        text += f" ± {cell.deviation:.{cell.digits}f}"
    return text


def difference_text(cell: ScoreSummary | None) -> str:
    """Return a cell's difference from the reference, such as "-1.0 [-2.2, +0.2]"."""
    if cell is None:
        return ""
    if cell.difference is None:
        return "reference" if cell.is_reference else ""
    mean, margin = cell.difference
    signed = f"+.{cell.digits}f"
    text = f"{mean:{signed}}"
    if margin is not None:
        text += f" [{mean - margin:{signed}}, {mean + margin:{signed}}]"
    return text


def markdown(table: ScoreTable) -> str:
    """Return the table in GitHub's Markdown, with its caption and notes as paragraphs."""

    def line(texts: list[str]) -> str:
        return f"| {' | '.join(map(_escape_markdown, texts))} |"

    grid = _grid(table, table.columns)
    scores = len(grid.head) - 1
    lines = [line(grid.head), "| --- |" + " ---: |" * scores]
    lines += map(line, grid.variants)
    if grid.baselines:
        lines.append(f"| **{BASELINES}** |" + "  |" * scores)
        lines += map(line, grid.baselines)
    for paragraph in [*table.footnotes, *_caption(table)]:
        lines += ["", _escape_markdown(paragraph)]
    return "\n".join(lines) + "\n"


def latex(table: ScoreTable) -> str:
    """Return the table as a tabular for the booktabs package, with its caption as last rows."""

    def line(texts: list[str]) -> str:
        label, *scores = map(_escape_latex, texts)
        # The braces keep a leading [ or * from being read as an argument of the line break before.
        return " & ".join([f"{{{label}}}", *scores]) + r" \\"

    grid = _grid(table, table.columns)
    width = len(grid.head)
    lines = [rf"\begin{{tabular}}{{l{'r' * (width - 1)}}}", r"\toprule", line(grid.head)]
    lines += [r"\midrule", *map(line, grid.variants)]
    if grid.baselines:
        lines += [r"\midrule", *map(line, grid.baselines)]
    lines.append(r"\bottomrule")
    for text in [*table.footnotes, *_wrapped_caption(table)]:
        lines.append(rf"\multicolumn{{{width}}}{{l}}{{\footnotesize {_escape_latex(text)}}} \\")
    lines.append(r"\end{tabular}")
    return "\n".join(lines) + "\n"


def plain(table: ScoreTable) -> str:
    """Return the table for a terminal. One with many scores is cut into blocks."""
    blocks = list(batched(table.columns, PLAIN_SCORES_ACROSS)) or [()]
    paragraphs = [_aligned(_grid(table, columns)) for columns in blocks]
    paragraphs += ["\n".join(table.footnotes), "\n".join(_wrapped_caption(table))]
    return "\n\n".join(paragraph for paragraph in paragraphs if paragraph)


class _Grid(NamedTuple):
    """The texts of a table's head and rows, not yet escaped."""

    head: list[str]
    variants: list[list[str]]
    baselines: list[list[str]]


def _grid(table: ScoreTable, columns: Sequence[ScoreColumn]) -> _Grid:
    head = ["Features" if table.probes or not table.columns else "Agent"]
    lines = [[_row_label(table, row)] for row in table.rows]
    for column in columns:
        index = table.columns.index(column)
        cells = [row.cells[index] for row in table.rows]
        has_differences = any(cell and cell.difference for cell in cells)
        head.append(_heading(column))
        if has_differences:
            head.append("Difference [95% CI]")
        for line, cell in zip(lines, cells, strict=True):
            seeds = f" (n={cell.seeds})" if cell and cell.seeds else ""
            line.append(score_text(cell) + seeds + table.mark(cell))
            if has_differences:
                line.append(difference_text(cell))
    variants = len(table.variant_rows)
    baselines = [line for line in lines[variants:] if any(line[1:])]
    return _Grid(head, lines[:variants], baselines)


def _heading(column: ScoreColumn) -> str:
    """Return a column's title with its unit, and with its metric unless the title names it."""
    if column.metric in column.title.lower():
        return f"{column.title} ({column.unit})"
    return f"{column.title} ({column.metric}, {column.unit})"


def _row_label(table: ScoreTable, row: ScoreRow) -> str:
    failures = f" ({row.failed} failed)" if row.failed else ""
    return row.label + failures + table.mark(row)


def _caption(table: ScoreTable) -> list[str]:
    """Return a paragraph on how to read the table, then one on each column and baseline."""
    if not table.columns:
        return []
    reading = "Higher is better. A score is the mean ± standard deviation over n seeds."
    if any(cell and cell.difference for row in table.rows for cell in row.cells):
        reading += (
            " A difference is the score minus the reference's, in the same unit and paired by"
            " seed, with its 95% confidence interval (CI)."
        )
    descriptions = {column.title: column.description for column in table.columns}
    descriptions |= table.baseline_descriptions
    return [reading, *(f"{title}: {text}" for title, text in descriptions.items())]


def _wrapped_caption(table: ScoreTable) -> list[str]:
    return [
        line
        for paragraph in _caption(table)
        for line in textwrap.wrap(paragraph, CAPTION_WIDTH, subsequent_indent="  ")
    ]


def _aligned(grid: _Grid) -> str:
    rows = [grid.head, *grid.variants]
    widths = [max(map(len, texts)) for texts in zip(*rows, *grid.baselines, strict=True)]
    if grid.baselines:
        rows += [[], [f"{BASELINES}:"], *grid.baselines]
    return "\n".join("   ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$!#:@])", r"\\\1", text)


def _escape_latex(text: str) -> str:
    return text.translate(str.maketrans(LATEX_ESCAPES))
