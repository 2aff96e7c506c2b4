"""The probe table as Markdown, CSV and LaTeX. In each, a name stays text."""

import csv
import io
import re
from collections.abc import Callable

from cpc.report.table import Cell, Row, Table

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
    return f"{cell.mean:.1f}" + ("" if cell.deviation is None else f" ± {cell.deviation:.1f}")


def markdown(table: Table) -> str:
    head, *body = _texts(table, lambda text: re.sub(r"([\\`*_\[\]<>|&~$!#:@])", r"\\\1", text))
    rule = ["---", *["---:"] * len(table.columns)]
    return "".join(f"| {' | '.join(line)} |\n" for line in [head, rule, *body])


def latex(table: Table) -> str:
    """A tabular for the booktabs package."""
    texts = _texts(table, lambda text: text.translate(str.maketrans(LATEX)))
    # The braces keep a leading [ or * from being read as an argument of the line break before it.
    head, *body = (
        rf"{{{first}}}{''.join(f' & {each}' for each in rest)} \\" for first, *rest in texts
    )
    variants = sum(not row.is_baseline for row in table.rows)
    baselines = [r"\midrule", *body[variants:]] if body[variants:] else []
    lines = [r"\toprule", head, r"\midrule", *body[:variants], *baselines, r"\bottomrule"]
    return "\n".join(
        [rf"\begin{{tabular}}{{l{'r' * len(table.columns)}}}", *lines, "\\end{tabular}\n"]
    )


def spreadsheet(table: Table) -> str:
    def text(value: str) -> str:
        return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value

    figures = "mean", "sd", "seeds", "difference", "difference 95% margin"
    file = io.StringIO()
    writer = csv.writer(file, lineterminator="\n")
    titles = [text(f"{column.title}: {each}") for column in table.columns for each in figures]
    writer.writerow(["features", *titles, "failed runs"])
    for row in table.rows:
        numbers: list[float | None] = []
        for cell in row.cells:
            numbers += [*cell[:3], *(cell.difference or (None, None))] if cell else [None] * 5
        rounded = [None if each is None else round(each, 3) for each in numbers]
        writer.writerow([text(row.label), *rounded, None if row.is_baseline else row.failed])
    return file.getvalue()


def _texts(table: Table, escape: Callable[[str], str]) -> list[list[str]]:
    def line(row: Row) -> list[str]:
        scores = [
            score_text(cell) + (f" (n={cell.seeds})" if cell and cell.seeds else "")
            for cell in row.cells
        ]
        return [row.label + (f" ({row.failed} failed)" if row.failed else ""), *scores]

    head = ["Features", *(f"{column.title}, %" for column in table.columns)]
    return [[escape(text) for text in each] for each in [head, *map(line, table.rows)]]


def plain(table: Table) -> str:
    lines = _texts(table, str)
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("   ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
