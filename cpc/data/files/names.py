"""Finds files by the names that lists and tables give them."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

from cpc.data.files.tables import Table
from cpc.errors import InputError


class Names:
    """An entry is a file's name or path, with or without one of the `suffixes`."""

    def __init__(self, relative_paths: Iterable[str], suffixes: tuple[str, ...]) -> None:
        self._suffixes = suffixes
        self._whole: dict[str, list[str]] = defaultdict(list)
        self._by_ending: dict[str, list[str]] = defaultdict(list)
        for path in relative_paths:
            endings = self._endings(path)
            self._whole[endings[0]].append(path)
            for ending in endings:
                self._by_ending[ending].append(path)

    def candidates(self, entry: str) -> list[str]:
        """The files that `entry` fits best."""
        wanted, *shorter = self._endings(entry)
        found = self._whole.get(wanted) or self._by_ending.get(wanted)
        found = found or next((self._whole[each] for each in shorter if each in self._whole), [])
        for spelling in (_plain, self._stem) if 1 < len(found) < 100 else ():
            own = f"/{spelling(entry)}"
            pairs = ((path, f"/{spelling(path)}") for path in found)
            found = [p for p, other in pairs if own.endswith(other) or other.endswith(own)] or found
        return found

    def find(self, entry: str, where: str, folders: Iterable[str] = ()) -> str | None:
        """The one file that `entry` names. Of several, it is the one in one of `folders`."""
        found = self.candidates(entry)
        for folder in folders if len(found) > 1 else ():
            found = self.candidates(f"{folder}/{_plain(entry)}") or found
        if len(found) > 1:
            raise InputError(
                f"{where}: {entry} could be {found[0]} or {found[1]}; give its folder and suffix."
            )
        return found[0] if found else None

    def _stem(self, path: str) -> str:
        stem, dot, suffix = (path := _plain(path)).rpartition(".")
        return stem if dot + suffix.lower() in self._suffixes else path

    def _endings(self, path: str) -> list[str]:
        """Longest first. Windows ignores case, and a spreadsheet drops leading zeros."""
        parts = self._stem(path).casefold().split("/")
        parts[-1] = re.sub(r"^0+(?=\d+$)", "", parts[-1])
        return ["/".join(parts[first:]) for first in range(len(parts))]


def file_column(table: Table, names: Names, *, is_list: bool = False) -> int | None:
    """The column that names the files: by its title, or else the only one that names any.

    A list with no header may have a whole name on each line, and is then left with that one column.
    """
    lines = table.whole_lines() if is_list and not table.has_header else []
    if any(names.candidates(row.cells[0]) for row in lines):
        table.rows, table.columns = lines, [0]
    titled = table.titled("file")
    # Numbers under a title such as id may be row numbers, which also fit 1.wav and so on.
    is_sure = not all(map(table.is_numeric, titled))
    files = {
        column: [names.candidates(cell)[:1] for cell in table.cells(column)]
        for column in titled + ([] if is_sure else table.titled(None))
    }
    counts = {column: len({match[0] for match in own if match}) for column, own in files.items()}
    found = [column for column, count in counts.items() if 2 * count > max(counts.values())]
    found = [column for column in found if not table.is_numeric(column)] or found
    found = [column for column in found if column in titled] or found
    if any(files[column] != files[found[0]] for column in found):
        raise table.ambiguous("file", is_optional=False)
    return found[0] if found else None


def _plain(path: str) -> str:
    path = unicodedata.normalize("NFC", path).replace("\xa0", " ")
    return path.replace("\\", "/").removeprefix("./")
