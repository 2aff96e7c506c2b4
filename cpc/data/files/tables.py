"""Tables in which one column names or holds an example, and another gives its class."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from cpc.data.files.text import read_text
from cpc.data.shards.manifest import MAX_CLASSES
from cpc.errors import InputError

DELIMITERS = "\t;,|"
LABEL_TITLES = ("label", "labels", "class", "category", "target")
MISSING = ("", "#N/A", "N/A", "NA", "NaN", "nan")  # As Excel, R and pandas write no label.


class Row(NamedTuple):
    where: str
    cells: list[str]


def read_rows(path: Path) -> list[Row]:
    """All as wide as each other. Empty rows, empty columns and titles above the table are gone."""
    text = read_text(path)
    rows = max((_parse(path, text, each) for each in DELIMITERS), key=_regular)
    if 2 * _regular(rows) < len(rows) and "," not in text:  # Kaldi's tables have only spaces.
        rows = max(rows, _parse(path, text, " "), key=_regular)
    full = [number for number, row in enumerate(rows) if sum(map(bool, row.cells)) > 1]
    if not full or 2 * sum(len(row.cells) > 1 for row in rows) < len(rows) - full[0]:
        raise InputError(
            f"{path} is no table; give two or more columns, split by commas or tabs, and close "
            "every quote."
        )
    rows = rows[next((each for each in full[:10] if _is_header(rows, each)), full[0]) :]
    width = len(rows[0].cells)
    for row in rows:
        if any(row.cells[width:]):
            raise InputError(
                f"{row.where} has {len(row.cells)} columns where the first row has {width}; "
                "put quotes around a cell that holds the separator."
            )
        row.cells.extend([""] * (width - len(row.cells)))
    used = [column for column in range(width) if any(row.cells[column] for row in rows)]
    return [Row(row.where, [row.cells[column] for column in used]) for row in rows]


def _is_header(rows: list[Row], number: int) -> bool:
    """Whether it has a usual word for a label, which no other row has for its class."""
    cells = rows[number].cells
    return any(
        sum(row.cells[column : column + 1] == [cells[column]] for row in rows) == 1
        for column in titled(cells, LABEL_TITLES)
    )


def _parse(path: Path, text: str, delimiter: str) -> list[Row]:
    # Excel quotes a cell that holds a quote; most other writers of tab-separated text do not.
    for quoting in csv.QUOTE_MINIMAL, *[csv.QUOTE_NONE] * (delimiter == "\t"):
        options = {"skipinitialspace": True, "strict": True}
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, quoting=quoting, **options)  # type: ignore[arg-type]
        try:
            rows = [
                Row(f"{path}, line {reader.line_num}", [_clean(cell) for cell in cells])
                for cells in reader
            ]
        except csv.Error:
            continue
        return [row for row in rows if any(row.cells)]
    return []


def _clean(cell: str) -> str:
    return unicodedata.normalize("NFC", cell).replace("\u200b", "").replace("\xa0", " ").strip()


def _regular(rows: list[Row]) -> int:
    """How many rows have the most usual width of 2 or more."""
    return max(Counter(len(row.cells) for row in rows if len(row.cells) > 1).values(), default=0)


def titled(header: Sequence[str], titles: Iterable[str]) -> list[int]:
    wanted = {title.casefold() for title in titles}
    return [column for column, cell in enumerate(header) if cell.casefold() in wanted]


def label_column(path: Path, rows: list[Row], *, example: int, title: str | None) -> int:
    """The one called `title`, or a usual word for a label, or else the only other column."""
    others = [column for column in range(len(rows[0].cells)) if column != example]
    found = titled(rows[0].cells, [title] if title else LABEL_TITLES)
    if not found and not title:
        found = [each for each in others if len(others) == 1 or not _counts_rows(rows, each)]
    if len(found) != 1 or found == [example]:
        raise InputError(
            f"{path} starts with the columns {', '.join(map(repr, rows[0].cells))}; "
            "give the title of the one with the labels as --label_column."
        )
    return found[0]


def _counts_rows(rows: list[Row], column: int) -> bool:
    cells = [row.cells[column] for row in rows[1:]]
    return all(map(str.isdecimal, cells)) and len(set(cells)) == len(cells)


def class_names(path: Path, labels: Iterable[str]) -> list[str]:
    """The distinct `labels`, sorted."""
    names, spellings = sorted(set(labels)), dict[str, str]()
    if len(names) > MAX_CLASSES:
        raise InputError(f"{path} has over {MAX_CLASSES:,} classes; choose another --label_column.")
    for name in names:
        # A single letter's case may well mean something, as in a key or a phone.
        key = name if len(name) == 1 else re.sub(r"(?<=\d)\.0+$", "", name).casefold()
        if (other := spellings.setdefault(" ".join(key.split()), name)) != name:
            raise InputError(
                f"{path} has the labels {other!r} and {name!r}; spell them alike, or rename one."
            )
    return names
