"""Tables of labels and other facts, whose columns are recognised by their titles."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from cpc.data.files.parsing import (
    DELIMITERS,
    FILE_NAME,
    Row,
    count_regular_rows,
    parse_pairs,
    parse_rows,
)
from cpc.data.files.text import numbered_lines, read_text
from cpc.data.files.titles import plain_title, role_of
from cpc.errors import InputError

NO_COLUMN = "none"  # This value of an option such as --label_column means that there is none.
# "nan" is not among these, as it is the code of the language Min Nan.
MISSING = {"", "#N/A", "N/A", "n/a", "NA", "NaN", "NULL"}
HEADER_ROWS = 10  # The header may be this far down, since a title or a note may stand above it.
TITLE_LIMIT = 40  # A cell with this many characters is no title.


class Table:
    """A CSV, TSV or space-separated file. With no header, its columns are titled 1, 2 and so on.

    Args:
        path: The file to read.
        chosen: The titles that the user gave, by the role of their column.

    Attributes:
        has_header: Whether a header was recognised.
        titles: The title of every column.
        rows: The rows below the header, each with a cell for every title.
        columns: The positions of the columns that have both a title and some content.
    """

    def __init__(self, path: Path, chosen: Mapping[str, str]) -> None:
        self.path = path
        self._chosen = chosen
        self._chosen_roles = {plain_title(title): role for role, title in chosen.items()}
        self._text = read_text(path)
        rows = self._parse()
        header = self._find_header(rows)
        if not rows or header is rows[-1]:
            raise InputError(f"{path} has no rows; fill it in.")
        self.has_header = header is not None
        if header is not None:
            self.titles = header.cells
            self.rows = rows[rows.index(header) + 1 :]
        else:
            first = next((row for row in rows if all(row.cells[:2])), rows[0])
            self.titles = [str(column + 1) for column in range(len(first.cells))]
            self.rows = rows[rows.index(first) :]
        self._pad_rows()
        # A column with no title holds row numbers, and an empty one holds nothing.
        self.columns = [
            column for column, title in enumerate(self.titles) if title and any(self.cells(column))
        ]

    def whole_lines(self) -> list[Row]:
        """Return each line of the file as a row of one cell."""
        return [Row(number, [line]) for number, line in numbered_lines(self._text)]

    def where(self, row: Row) -> str:
        """Name the file and line of `row`, for a message."""
        return f"{self.path}, line {row.line}"

    def cells(self, column: int) -> list[str]:
        """Return the cell of every row in `column`."""
        return [row.cells[column] for row in self.rows]

    def titled(self, role: str | None) -> list[int]:
        """Return the columns whose titles give them `role`, or with None, no role."""
        return [column for column in self.columns if self._role(self.titles[column]) == role]

    def column(self, role: str) -> int | None:
        """Return the one column with `role`, if any. A title that is the role's own name wins.

        Columns that give the same labels in numbers and in words count once, as the one in words.
        """
        found = self.titled(role)
        found = [column for column in found if plain_title(self.titles[column]) == role] or found
        if len(found) > 1 and not (role == "label" and self._are_equivalent(found)):
            raise self.ambiguous(role)
        return min(found, key=self.is_numeric, default=None)

    def columns_of(self, roles: Iterable[str]) -> dict[str, int]:
        """Return the column of each of `roles` that has one."""
        columns = {role: self.column(role) for role in roles}
        return {role: column for role, column in columns.items() if column is not None}

    def describe(self, columns: Mapping[str, int]) -> str:
        """Say which column is used for which role, and which columns are not used."""
        used = [f"{role} from {self.titles[column]!r}" for role, column in columns.items()]
        unused = [
            repr(self.titles[column]) for column in self.columns if column not in columns.values()
        ]
        description = f"{self.path}: {', '.join(used)}"
        if unused:
            description += f"; not used: {', '.join(unused)}"
        return description

    def other_column(self, role: str, known: int) -> int | None:
        """Guess that `role` is in the column beside `known`, if the table has just those two.

        There is no guess if the user chose a title for `role`, or the column has another role.
        """
        if len(self.columns) != 2 or role in self._chosen:
            return None
        return next((column for column in self.titled(None) if column != known), None)

    def is_numeric(self, column: int) -> bool:
        """Return whether every cell of `column` is a number or empty."""
        return all(re.fullmatch(r"[\d.-]*", cell) for cell in self.cells(column))

    def ambiguous(self, role: str, *, is_optional: bool = True) -> InputError:
        """Return an error that lists the columns, and asks which of them has `role`."""
        listed = []
        for column in self.columns:
            example = "" if self.has_header else f" ({self.rows[0].cells[column][:20]})"
            listed.append(f"{self.titles[column]!r}{example}")
        alternative = f" (or {NO_COLUMN})" if is_optional else ""
        return InputError(
            f"{self.path} has the columns {', '.join(listed)}; name the one with the {role} as "
            f"--{role}_column TITLE{alternative}."
        )

    def _are_equivalent(self, columns: list[int]) -> bool:
        """Return whether the values of `columns` correspond one to one."""
        cells = [self.cells(column) for column in columns]
        combinations = len(set(zip(*cells, strict=True)))
        return all(len(set(values)) == combinations for values in cells)

    def _role(self, title: str) -> str | None:
        """Return the role of a title. A title that the user chose displaces the standard ones."""
        standard = role_of(title)
        if standard in self._chosen:
            standard = None
        return self._chosen_roles.get(plain_title(title), standard)

    def _parse(self) -> list[Row]:
        """Cut the text at the delimiter that gives the most regular rows, or else at spaces."""
        readings = (parse_rows(self._text, delimiter) for delimiter in DELIMITERS)
        rows = max(readings, key=count_regular_rows)
        regular = count_regular_rows(rows)
        if not regular and self._text.count('"') % 2:
            raise InputError(f"{self.path} has a quotation mark with no twin; close every quote.")
        if 2 * regular > len(rows) or self._find_header(rows):
            return rows
        return self._parse_at_spaces()

    def _parse_at_spaces(self) -> list[Row]:
        """Read a table like Kaldi's. If names or labels hold spaces too, it has two columns."""
        rows = parse_rows(self._text, " ")
        is_name_split = any(FILE_NAME.fullmatch(cell) for row in rows for cell in row.cells[1:-1])
        is_regular = count_regular_rows(rows) == len(rows) and not is_name_split
        if rows and (is_regular or self._find_header(rows)):
            return rows
        return parse_pairs(self._text)

    def _find_header(self, rows: list[Row]) -> Row | None:
        """Return the early row with the most known titles, if any row has one."""
        best = max(rows[:HEADER_ROWS], key=lambda row: self._count_titles(row, rows), default=None)
        return best if best and self._count_titles(best, rows) else None

    def _count_titles(self, row: Row, rows: list[Row]) -> int:
        """Count the cells of `row` that are known titles, and that their column does not repeat."""
        if any(FILE_NAME.fullmatch(cell) for cell in row.cells):
            return 0
        count = 0
        for column, cell in enumerate(row.cells):
            has_role = role_of(cell) or self._role(cell)
            if has_role and not cell.isdecimal() and len(cell) < TITLE_LIMIT:
                cells = [other.cells[column] for other in rows if column < len(other.cells)]
                if cells.count(cell) == 1:
                    count += 1
        return count

    def _pad_rows(self) -> None:
        """Fill short rows with empty cells, and refuse rows that are too long."""
        width = len(self.titles)
        for row in self.rows:
            if any(row.cells[width:]):
                raise InputError(
                    f"{self.where(row)} has {len(row.cells)} columns where the first row has "
                    f"{width}; put quotes around a cell that holds the separator."
                )
            row.cells.extend([""] * (width - len(row.cells)))
