"""Finds recordings by the names that lists and label files give them."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from cpc.data.audio.decoding import SUFFIXES
from cpc.data.files.text import read_lines
from cpc.errors import InputError


class Names:
    """An entry is a file's name or path, with or without the audio suffix."""

    def __init__(self, relative_paths: Iterable[str]) -> None:
        self._whole: dict[str, list[str]] = defaultdict(list)
        self._by_ending: dict[str, list[str]] = defaultdict(list)
        for path in relative_paths:
            endings = _endings(path)
            self._whole[endings[0]].append(path)
            for ending in endings:
                self._by_ending[ending].append(path)

    def candidates(self, entry: str) -> list[str]:
        """The files that `entry` fits best."""
        wanted, *shorter = _endings(entry)
        found = self._whole.get(wanted) or self._by_ending.get(wanted)
        found = found or next((self._whole[each] for each in shorter if each in self._whole), [])
        for spelling in (_plain, without_suffix) if 1 < len(found) < 100 else ():
            own = f"/{spelling(entry)}"
            pairs = ((path, f"/{spelling(path)}") for path in found)
            found = [p for p, other in pairs if own.endswith(other) or other.endswith(own)] or found
        return found

    def find(self, entry: str, where: str) -> str | None:
        if len(found := self.candidates(entry)) > 1:
            raise InputError(
                f"{where}: {entry} could be {found[0]} or {found[1]}; give its folder and suffix."
            )
        return found[0] if found else None


def without_suffix(path: str) -> str:
    stem, dot, suffix = (path := _plain(path)).rpartition(".")
    return stem if dot + suffix.lower() in SUFFIXES else path


def _plain(path: str) -> str:
    path = unicodedata.normalize("NFC", path).replace("\xa0", " ")
    return path.replace("\\", "/").removeprefix("./")


def _endings(path: str) -> list[str]:
    """Longest first. Windows ignores case, and a spreadsheet drops a number's leading zeros."""
    parts = without_suffix(path).casefold().split("/")
    parts[-1] = re.sub(r"^0+(?=\d+$)", "", parts[-1])
    return ["/".join(parts[first:]) for first in range(len(parts))]


def read_list(path: Path, names: Names) -> tuple[set[str], list[str]]:
    """The recordings that a file names, one a line, and its entries that name none."""
    found = {entry: names.find(entry, where) for where, entry in read_lines(path)}
    recordings = {recording for recording in found.values() if recording is not None}
    if not recordings:
        raise InputError(f"{path} names none of the audio files; give their list, a name a line.")
    return recordings, [entry for entry, recording in found.items() if recording is None]
