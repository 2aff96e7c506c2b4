"""The one reader of tables, whose columns go by their titles."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from cpc.data.files.text import numbered_lines, read_text
from cpc.data.files.titles import plain_title, role_of
from cpc.errors import InputError

NO_COLUMN = "none"  # As the value of --label_column and its like.
MISSING = {"", "#N/A", "N/A", "n/a", "NA", "NaN", "NULL"}  # But nan is the code of Min Nan.
HEADER_ROWS = 10  # A title or a note may stand above the header.
FILE_NAME = re.compile(r".*\S\.[A-Za-z]\w{1,3}")


class Row(NamedTuple):
    line: int
    cells: list[str]


class Table:
    """A CSV, TSV or space-separated file. With no header, its columns are titled 1, 2 and so on.

    `chosen` holds the titles that the user gave, by the role of their column.
    """

    def __init__(self, path: Path, chosen: Mapping[str, str]) -> None:
        self.path, self._chosen = path, chosen
        self._chosen_roles = {plain_title(title): role for role, title in chosen.items()}
        text = self._text = read_text(path)
        rows = max((_parse(text, delimiter) for delimiter in "\t;,|"), key=_regular_rows)
        if not _regular_rows(rows) and text.count('"') % 2:
            raise InputError(f"{path} has a quotation mark with no twin; close every quote.")
        if 2 * _regular_rows(rows) <= len(rows) and not self._header(rows):
            rows = self._split_at_spaces(text)
        header = self._header(rows)
        self.has_header = header is not None
        first = header or next(
            (row for row in rows if all(row.cells[:2])), rows[0] if rows else None
        )
        if first is None or header is rows[-1]:
            raise InputError(f"{path} has no rows; fill it in.")
        width = len(first.cells)
        self.titles = first.cells if header else [str(number + 1) for number in range(width)]
        self.rows = rows[rows.index(first) + self.has_header :]
        for row in self.rows:
            if any(row.cells[width:]):
                raise InputError(
                    f"{self.where(row)} has {len(row.cells)} columns where the first row has "
                    f"{width}; put quotes around a cell that holds the separator."
                )
            row.cells.extend([""] * (width - len(row.cells)))
        # A column with no title holds row numbers, and an empty one holds nothing.
        self.columns = [n for n in range(width) if self.titles[n] and any(self.cells(n))]

    def whole_lines(self) -> list[Row]:
        """Each line as a row of one cell."""
        return [Row(number, [line]) for number, line in numbered_lines(self._text)]

    def where(self, row: Row) -> str:
        return f"{self.path}, line {row.line}"

    def cells(self, column: int) -> list[str]:
        return [row.cells[column] for row in self.rows]

    def titled(self, role: str | None) -> list[int]:
        """The columns whose titles give them `role`, or with None, no role."""
        return [column for column in self.columns if self._role(self.titles[column]) == role]

    def column(self, role: str) -> int | None:
        """The one column with `role`. Columns that say the same in numbers and words count once."""
        found = self.titled(role)
        found = [column for column in found if plain_title(self.titles[column]) == role] or found
        if len(found) > 1:
            values = [self.cells(column) for column in found]
            combinations = len(set(zip(*values, strict=True)))
            if role != "label" or any(len(set(own)) != combinations for own in values):
                raise self.ambiguous(role)
        return min(found, key=self.is_numeric, default=None)

    def columns_of(self, roles: Iterable[str]) -> dict[str, int]:
        return {role: column for role in roles if (column := self.column(role)) is not None}

    def describe(self, columns: Mapping[str, int]) -> str:
        """Say which column was taken for what, and which were not used."""
        used = ", ".join(f"{role} from {self.titles[n]!r}" for role, n in columns.items())
        others = [repr(self.titles[n]) for n in self.columns if n not in columns.values()]
        return f"{self.path}: {used}" + (f"; not used: {', '.join(others)}" if others else "")

    def other_column(self, role: str, known: int) -> int | None:
        """Of just two columns, the one beside `known`, unless its title gives it another role."""
        is_open = len(self.columns) == 2 and role not in self._chosen
        return next((n for n in self.titled(None) if n != known and is_open), None)

    def is_numeric(self, column: int) -> bool:
        return all(re.fullmatch(r"[\d.-]*", cell) for cell in self.cells(column))

    def ambiguous(self, role: str, *, is_optional: bool = True) -> InputError:
        samples = ["" if self.has_header else f" ({cell[:20]})" for cell in self.rows[0].cells]
        listed = ", ".join(f"{self.titles[column]!r}{samples[column]}" for column in self.columns)
        return InputError(
            f"{self.path} has the columns {listed}; name the one with the {role} as "
            f"--{role}_column TITLE{f' (or {NO_COLUMN})' if is_optional else ''}."
        )

    def _role(self, title: str) -> str | None:
        usual = role_of(title)
        return self._chosen_roles.get(plain_title(title), None if usual in self._chosen else usual)

    def _header(self, rows: list[Row]) -> Row | None:
        """The early row with the most known titles, which its columns do not repeat."""

        def titles_in(row: Row) -> int:
            known = [
                column
                for column, cell in enumerate(row.cells)
                if (role_of(cell) or self._role(cell)) and not cell.isdecimal() and len(cell) < 40
            ]
            if any(map(FILE_NAME.fullmatch, row.cells)):
                return 0
            return sum(
                sum(other.cells[column : column + 1] == [row.cells[column]] for other in rows) == 1
                for column in known
            )

        best = max(rows[:HEADER_ROWS], key=titles_in, default=None)
        return best if best and titles_in(best) else None

    def _split_at_spaces(self, text: str) -> list[Row]:
        """As in Kaldi's tables. Where names or labels hold spaces too, there are two columns."""
        rows = _parse(text, " ")
        is_name_split = any(FILE_NAME.fullmatch(cell) for row in rows for cell in row.cells[1:-1])
        if rows and (
            self._header(rows) or (_regular_rows(rows) == len(rows) and not is_name_split)
        ):
            return rows
        pairs = []
        for number, line in enumerate(text.split("\n"), start=1):
            named = re.fullmatch(rf"({FILE_NAME.pattern})\s+(.*)", line[:1000])
            cells = named.groups() if named else line.split(maxsplit=1)
            pairs.append(Row(number, [*map(_clean, cells), ""][:2]))
        return [row for row in pairs if any(row.cells)]


def _parse(text: str, delimiter: str) -> list[Row]:
    """In a TSV a quote is text, unless every one of them wraps a single cell, as Excel's do."""
    for quote in ['"', None] if delimiter in "\t|" else ['"']:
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


def _clean(cell: str) -> str:
    return unicodedata.normalize("NFC", cell).replace("\u200b", "").replace("\xa0", " ").strip()


def _regular_rows(rows: list[Row]) -> int:
    """How many rows have the most usual width of 2 or more."""
    return max(Counter(len(row.cells) for row in rows if len(row.cells) > 1).values(), default=0)
