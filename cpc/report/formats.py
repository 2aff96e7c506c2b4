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
    head, *body = _texts(table, lambda text: re.sub(r"([\\`*_\[\]<>|&~$!#:@])", r"\\\1", text))
    rule = ["---", *["---:"] * (len(head) - 1)]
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
        [rf"\begin{{tabular}}{{l{'r' * (len(texts[0]) - 1)}}}", *lines, "\\end{tabular}\n"]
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
            if cell is None:
                numbers += [None] * len(figures)
            else:  # The reference differs from itself by exactly 0.
                numbers += [*cell[:3], *(cell.difference or [0 if cell.is_reference else None] * 2)]
        rounded = [None if each is None else round(each, 5) for each in numbers]
        writer.writerow([text(row.label), *rounded, None if row.is_baseline else row.failed])
    return file.getvalue()


def _texts(table: Table, escape: Callable[[str], str]) -> list[list[str]]:
    columns = [
        [
            "Features" if table.probes or not table.columns else "Agent",
            *(_label(row) for row in table.rows),
        ]
    ]
    for number, column in enumerate(table.columns):
        cells = [row.cells[number] for row in table.rows]
        seeds = (f" (n={cell.seeds})" if cell and cell.seeds else "" for cell in cells)
        columns.append(
            [column.title + column.unit, *map(str.__add__, map(score_text, cells), seeds)]
        )
        if any(cell and cell.difference for cell in cells):
            columns.append(["Difference, 95% interval", *map(difference_text, cells)])
    return [list(map(escape, line)) for line in zip(*columns, strict=True)]


def _label(row: Row) -> str:
    return row.label + (f" ({row.failed} failed)" if row.failed else "")


def plain(table: Table) -> str:
    lines = _texts(table, str)
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("   ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
