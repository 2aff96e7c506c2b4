"""The matching of files to the names that lists and tables give them."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

from cpc.data.files.tables import Table
from cpc.errors import InputError

TOO_MANY_MATCHES = 100  # So many matches are not narrowed down by their exact spelling.


class Names:
    """An index of files by every name under which a list or table may refer to them.

    An *entry* of a table is a file's name or path, with or without one of the `suffixes`. It may
    have fewer or more folders than the file's relative path.
    """

    def __init__(self, relative_paths: Iterable[str], suffixes: tuple[str, ...]) -> None:
        self._suffixes = suffixes
        self._by_path: dict[str, list[str]] = defaultdict(list)
        self._by_ending: dict[str, list[str]] = defaultdict(list)
        for path in relative_paths:
            endings = self._endings(path)
            self._by_path[endings[0]].append(path)
            for ending in endings:
                self._by_ending[ending].append(path)

    def candidates(self, entry: str) -> list[str]:
        """Return the files that `entry` fits best."""
        found = self._loose_matches(entry)
        if 1 < len(found) < TOO_MANY_MATCHES:
            # Prefer the files that are spelt exactly alike, first with the suffix and then without.
            for spell in _normalise, self._stem:
                wanted = spell(entry)
                found = [path for path in found if _end_alike(spell(path), wanted)] or found
        return found

    def find(self, entry: str, where: str, folders: Iterable[str] = ()) -> str | None:
        """Return the one file that `entry` names, if any.

        If several fit, one in `folders` is chosen. Any other ambiguity is an error at `where`.
        """
        found = self.candidates(entry)
        if len(found) > 1:
            for folder in folders:
                found = self.candidates(f"{folder}/{_normalise(entry)}") or found
        if len(found) > 1:
            raise InputError(
                f"{where}: {entry} could be {found[0]} or {found[1]}; give its folder and suffix."
            )
        return found[0] if found else None

    def _loose_matches(self, entry: str) -> list[str]:
        """Try `entry` as a whole path, as the end of one, and then without its outer folders."""
        whole, *shorter = self._endings(entry)
        found = self._by_path.get(whole) or self._by_ending.get(whole)
        if found:
            return found
        for ending in shorter:
            if ending in self._by_path:
                return self._by_path[ending]
        return []

    def _stem(self, path: str) -> str:
        return without_suffix(_normalise(path), self._suffixes)

    def _endings(self, path: str) -> list[str]:
        """Return the keys of a path, longest first: a/b/1, b/1 and 1 for a/B/001.wav.

        Windows ignores case, and a spreadsheet drops leading zeros, so the keys have neither.
        """
        parts = self._stem(path).casefold().split("/")
        parts[-1] = re.sub(r"^0+(?=\d+$)", "", parts[-1])
        return ["/".join(parts[first:]) for first in range(len(parts))]


def without_suffix(path: str, suffixes: tuple[str, ...]) -> str:
    """Return `path` without its suffix, if that is one of `suffixes` in any case."""
    return path.rpartition(".")[0] if path.lower().endswith(suffixes) else path


def file_column(table: Table, names: Names, *, is_list: bool = False) -> int | None:
    """Return the column that names the files: by its title, or else the only one that names any.

    A list with no header may have a whole name on each line. `table` is then changed to have that
    one column.
    """
    if is_list and not table.has_header:
        lines = table.whole_lines()
        if any(names.candidates(row.cells[0]) for row in lines):
            table.rows = lines
            table.columns = [0]
    titled = table.titled("file")
    columns = titled
    # Numbers under a title such as id may be row numbers, which also fit 1.wav and so on.
    if all(table.is_numeric(column) for column in titled):
        columns = titled + table.titled(None)
    matches = {
        column: [names.candidates(cell)[:1] for cell in table.cells(column)] for column in columns
    }
    counts = {column: len({match[0] for match in matches[column] if match}) for column in columns}
    # Keep the columns that name over half as many files as the best. Prefer words, and then titles.
    found = [column for column in columns if 2 * counts[column] > max(counts.values())]
    found = [column for column in found if not table.is_numeric(column)] or found
    found = [column for column in found if column in titled] or found
    if any(matches[column] != matches[found[0]] for column in found):
        raise table.ambiguous("file", is_optional=False)
    return found[0] if found else None


def _end_alike(path: str, other: str) -> bool:
    """Return whether one path is the end of the other, in whole parts."""
    return f"/{path}".endswith(f"/{other}") or f"/{other}".endswith(f"/{path}")


def _normalise(path: str) -> str:
    path = unicodedata.normalize("NFC", path).replace("\xa0", " ")
    return path.replace("\\", "/").removeprefix("./")
