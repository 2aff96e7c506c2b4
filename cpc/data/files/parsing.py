"""The cutting of a table's text into rows of cells, whatever its delimiter and quoting."""

import csv
import io
import re
import unicodedata
from collections import Counter
from typing import NamedTuple

DELIMITERS = "\t;,|"
FILE_NAME = re.compile(r".*\S\.[A-Za-z]\w{1,3}")


class Row(NamedTuple):
    """A row of a table, with the number of its line for messages."""

    line: int
    cells: list[str]


def parse_rows(text: str, delimiter: str) -> list[Row]:
    """Return the rows that are not blank, or none if `text` is not valid with `delimiter`.

    In a TSV a quotation mark is text, unless each pair wraps a single cell, as Excel's do.
    """
    quotes = ['"', None] if delimiter in "\t|" else ['"']
    for quote in quotes:
        lines = io.StringIO(text)
        reader = csv.reader(
            lines, delimiter=delimiter, quotechar=quote, skipinitialspace=True, strict=True
        )
        try:
            rows = [Row(reader.line_num, list(map(_clean, cells))) for cells in reader]
        except csv.Error:
            continue
        if delimiter != "\t" or not any("\t" in cell for row in rows for cell in row.cells):
            return [row for row in rows if any(row.cells)]
    return []


def parse_pairs(text: str) -> list[Row]:
    """Cut each line in two: after a file name if it starts with one, or else after one word."""
    rows = []
    for number, line in enumerate(text.split("\n"), start=1):
        named = re.fullmatch(rf"({FILE_NAME.pattern})\s+(.*)", line[:1000])
        parts = named.groups() if named else line.split(maxsplit=1)
        cells = [_clean(part) for part in parts]
        if any(cells):
            rows.append(Row(number, cells if len(cells) == 2 else [cells[0], ""]))
    return rows


def count_regular_rows(rows: list[Row]) -> int:
    """Count the rows that have the most common number of cells, among those with two or more."""
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    return max(widths.values(), default=0)


def _clean(cell: str) -> str:
    return unicodedata.normalize("NFC", cell).replace("\u200b", "").replace("\xa0", " ").strip()
