"""The probe table as Markdown, CSV and LaTeX. In each, a name stays text."""

import csv
import io
import re
from collections.abc import Callable
from typing import NamedTuple

from cpc.report.table import Cell, Row, Table

BASELINES = "Baselines"
LATEX = {each: rf"\{each}" for each in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
}


def score_text(cell: Cell | None) -> str:
    if cell is None:
        return ""
    figures = (each for each in (cell.mean, cell.deviation) if each is not None)
    return " ± ".join(f"{each:.{cell.digits}f}" for each in figures)


def difference_text(cell: Cell | None) -> str:
    if cell is None:
        return ""
    if cell.difference is None:
        return "reference" if cell.is_reference else ""
    (mean, margin), form = cell.difference, f"+.{cell.digits}f"
    interval = "" if margin is None else f" [{mean - margin:{form}}, {mean + margin:{form}}]"
    return f"{mean:{form}}{interval}"


def markdown(table: Table) -> str:
    def escape(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&~$!#:@])", r"\\\1", text)

    head, variants, baselines, footnotes = _texts(table, escape)
    rule = ["---", *["---:"] * (len(head) - 1)]
    lines = [head, rule, *variants]
    if baselines:
        lines += [[f"**{BASELINES}**", *[""] * (len(head) - 1)], *baselines]
    rows = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    return rows + "".join(f"\n{footnote}\n" for footnote in footnotes)


def latex(table: Table) -> str:
    """A tabular for the booktabs package."""

    def row(cells: list[str]) -> str:
        # The braces keep a leading [ or * from being read as an argument of the line break before.
        return " & ".join([f"{{{cells[0]}}}", *cells[1:]]) + r" \\"

    escapes = str.maketrans(LATEX)
    head, variants, baselines, footnotes = _texts(table, lambda text: text.translate(escapes))
    lines = [r"\toprule", row(head), r"\midrule", *map(row, variants)]
    if baselines:
        lines += [r"\midrule", *map(row, baselines)]
    lines.append(r"\bottomrule")
    lines += [rf"\multicolumn{{{len(head)}}}{{l}}{{\footnotesize {note}}} \\" for note in footnotes]
    return "\n".join(
        [rf"\begin{{tabular}}{{l{'r' * (len(head) - 1)}}}", *lines, "\\end{tabular}\n"]
    )


def plain(table: Table) -> str:
    head, variants, baselines, footnotes = _texts(table, str)
    widths = [max(map(len, column)) for column in zip(head, *variants, *baselines, strict=True)]
    rows = [head, *variants, *([[], [f"{BASELINES}:"], *baselines] if baselines else [])]
    lines = ["   ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n".join([*lines, *footnotes])


def spreadsheet(table: Table) -> str:
    def text(value: str) -> str:
        return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value

    figures = "mean", "sd", "seeds", "difference", "difference 95% margin"
    file = io.StringIO()
    writer = csv.writer(file, lineterminator="\n")
    titles = [text(f"{column.title}: {each}") for column in table.columns for each in figures]
    writer.writerow(["features", *titles, "failed runs", "kind", "cautions"])
    for row in table.rows:
        numbers: list[float | None] = []
        cautions = list(row.cautions)
        for column, cell in zip(table.columns, row.cells, strict=True):
            if cell is None:
                numbers += [None] * len(figures)
            else:  # The reference differs from itself by exactly 0.
                numbers += [*cell[:3], *(cell.difference or [0 if cell.is_reference else None] * 2)]
                cautions += [f"{column.title}: {caution}" for caution in cell.cautions]
        rounded = [None if each is None else round(each, 5) for each in numbers]
        kind = [None, "baseline"] if row.is_baseline else [row.failed, "variant"]
        writer.writerow([text(row.label), *rounded, *kind, text(" ".join(cautions))])
    return file.getvalue()


class _Texts(NamedTuple):
    head: list[str]
    variants: list[list[str]]
    baselines: list[list[str]]
    footnotes: list[str]


def _texts(table: Table, escape: Callable[[str], str]) -> _Texts:
    def label(row: Row) -> str:
        return row.label + (f" ({row.failed} failed)" if row.failed else "") + table.mark(row)

    def score(cell: Cell | None) -> str:
        seeds = f" (n={cell.seeds})" if cell and cell.seeds else ""
        return score_text(cell) + seeds + table.mark(cell)

    subject = "Features" if table.probes or not table.columns else "Agent"
    columns = [[subject, *map(label, table.rows)]]
    for number, column in enumerate(table.columns):
        cells = [row.cells[number] for row in table.rows]
        columns.append([column.title + column.unit, *map(score, cells)])
        if any(cell and cell.difference for cell in cells):
            columns.append(["Difference, 95% interval", *map(difference_text, cells)])
    head, *body = (list(map(escape, line)) for line in zip(*columns, strict=True))
    variants = sum(not row.is_baseline for row in table.rows)
    footnotes = [escape(f"Note {number}. {text}") for text, number in table.footnotes.items()]
    return _Texts(head, body[:variants], body[variants:], footnotes)
