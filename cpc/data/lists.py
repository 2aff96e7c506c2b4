"""Text files that refer to recordings by name: split lists and phone alignments."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import charset_normalizer
import numpy as np
from numpy.typing import NDArray

from cpc.errors import InputError

AUDIO_SUFFIXES = (".flac", ".wav", ".mp3", ".ogg", ".opus", ".sph", ".aif", ".aiff")
UNREADABLE_SUFFIXES = (".m4a", ".aac", ".wma")
MAX_CLASSES = 10_000
_SEPARATORS = " \t\xa0,;\"'"


class Names:
    """Finds recordings by file name or by path, with or without the audio suffix."""

    def __init__(self, relative_paths: Iterable[str]) -> None:
        self._by_stem: dict[str, list[tuple[str, list[str]]]] = defaultdict(list)
        for path in relative_paths:
            parts = _parts(path)
            self._by_stem[parts[-1]].append((path, parts))

    def find(self, entry: str, where: str) -> str | None:
        wanted = _parts(entry)
        namesakes = self._by_stem.get(wanted[-1], [])
        found = [path for path, parts in namesakes if parts == wanted] or [
            path for path, parts in namesakes if parts[-len(wanted) :] == wanted[-len(parts) :]
        ]
        if len(found) > 1:
            raise InputError(
                f"{where}: {entry} could be {found[0]} or {found[1]}; name its folder too, "
                "or keep one of the files."
            )
        return found[0] if found else None


def _parts(path: str) -> list[str]:
    path = unicodedata.normalize("NFC", path).replace("\\", "/").removeprefix("./")
    stem, dot, suffix = path.rpartition(".")
    return (stem if dot + suffix.lower() in AUDIO_SUFFIXES else path).split("/")


def read_lines(path: Path) -> Iterator[tuple[str, str]]:
    """Yield where each line is, for messages, and the line."""
    if path.is_dir():
        raise InputError(f"{path} is a folder; give a text file.")
    text = charset_normalizer.from_path(path).best()
    if text is None:
        raise InputError(f"{path} is not text; save it as plain text.")
    for number, line in enumerate(str(text).splitlines(), start=1):
        if line := line.strip(_SEPARATORS):
            yield f"{path}, line {number}", line


def read_list(path: Path, names: Names) -> tuple[set[str], list[str]]:
    """The recordings that a file names, one a line, and its entries that name none."""
    found = {entry: names.find(entry, where) for where, entry in read_lines(path)}
    recordings = {recording for recording in found.values() if recording is not None}
    if not recordings:
        raise InputError(f"{path} names none of the audio files; give their list, a name a line.")
    return recordings, [entry for entry, recording in found.items() if recording is None]


def read_alignments(path: Path, names: Names) -> dict[str, NDArray[np.int16]]:
    """Read the CPC paper's format: a line holds a name, then a class number for each 10 ms."""
    alignments: dict[str, NDArray[np.int16]] = {}
    for where, line in read_lines(path):
        entry, *fields = re.findall(f"[^{_SEPARATORS}]+", line)
        if (recording := names.find(entry, where)) is None:
            continue
        try:
            labels = np.array(fields, dtype=np.int16)
        except (ValueError, OverflowError) as error:
            raise InputError(f"{where}: {error}; give whole class numbers.") from error
        if not ((labels >= 0) & (labels < MAX_CLASSES)).all():
            raise InputError(f"{where}: a label is out of range; use 0 to {MAX_CLASSES - 1}.")
        if not np.array_equal(alignments.setdefault(recording, labels), labels):
            raise InputError(f"{where}: {entry} has other labels above; keep one of the lines.")
    if not alignments:
        raise InputError(f"{path} names none of the audio files; start each line with a name.")
    return alignments
