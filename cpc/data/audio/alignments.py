"""Phone labels of recordings: from the CPC paper's file, or from files of intervals."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cpc.data.audio.intervals import BLANK, Interval, read_ctm, read_label_track, read_textgrid
from cpc.data.audio.phones import Alignment, Framed, Timed
from cpc.data.files.catalogue import advice_on_names
from cpc.data.files.folders import find_files
from cpc.data.files.names import Names
from cpc.data.files.tables import Table
from cpc.data.files.text import SEPARATORS, read_lines
from cpc.data.shards.manifest import MAX_CLASSES
from cpc.errors import InputError

MAX_NAME_WORDS = 16  # The name that starts a line may have this many words.
# These marks give ARPAbet's stress, and Kaldi's position in a word.
MARKS = re.compile(r"(?<=[A-Z])[012]?(_[BEIS])?$|_[BEIS]$")


class Alignments(NamedTuple):
    """The names of the phone classes, and the alignment of each recording by its name."""

    classes: list[str]
    by_recording: dict[str, Alignment]


def read_alignments(
    path: Path,
    names: Names,
    *,
    tiers: Sequence[str] = (),
    phone_names: Path | None = None,
    plain: bool = False,
) -> Alignments:
    """Read the phone labels of the recordings in `names`, and number their sorted classes.

    Args:
        path: A file or folder of TextGrid, CTM, TIMIT or Audacity labels, or the CPC paper's file.
        names: The recordings. Labels of any others are skipped.
        tiers: The TextGrid tiers to read, by name or pattern. The default is the tier of phones.
        phone_names: A table that gives numbered phones their names.
        plain: Whether to remove marks of stress and position from the names.
    """
    if path.is_dir() or re.search(r"(^|\.)(ctm|textgrid|phn)(\.txt)?$", path.name.lower()):
        label_of, alignments = _read_timed(path, names, tiers)
    else:
        label_of, alignments = _read_framed(path, names)
    if not label_of:
        raise InputError(f"{path} labels none of the audio files; {advice_on_names(path)}.")
    if phone_names:
        known = _read_phone_names(phone_names)
        nameless = set(label_of.values()) - known.keys()
        if nameless:
            raise InputError(f"{phone_names} has no name for phone {min(nameless)}; add its line.")
        label_of = {number: known[label] for number, label in label_of.items()}
    if plain:
        label_of = {number: MARKS.sub("", label) for number, label in label_of.items()}
    # Names come first in alphabetical order, and then numbers in numerical order.
    classes = sorted(
        set(label_of.values()), key=lambda name: (len(name) if name.isdecimal() else 0, name)
    )
    class_of = np.zeros(MAX_CLASSES, np.int16)
    class_of[list(label_of)] = [classes.index(label) for label in label_of.values()]
    renumbered = {
        recording: alignment._replace(labels=class_of[alignment.labels])
        for recording, alignment in alignments.items()
    }
    return Alignments(classes, renumbered)


def _read_framed(path: Path, names: Names) -> tuple[dict[int, str], dict[str, Alignment]]:
    """Read the CPC paper's format, where a line holds a name and a class number for each 10 ms.

    Return the label that each number stands for, and the alignment of each recording.
    """
    alignments: dict[str, Alignment] = {}
    used: set[int] = set()
    for where, line in read_lines(path):
        named = _split_name(line, where, names)
        if named is None:
            continue
        recording, rest = named
        try:
            labels = np.array(re.findall(f"[^{SEPARATORS}]+", rest), dtype=np.int16)
        except (ValueError, OverflowError) as error:
            raise InputError(
                f"{where}: {error}; give whole class numbers, or if it is CTM, name it .ctm."
            ) from error
        if not ((labels >= 0) & (labels < MAX_CLASSES)).all():
            raise InputError(f"{where}: a label is out of range; use 0 to {MAX_CLASSES - 1}.")
        first = alignments.setdefault(recording, Framed(labels))
        if not np.array_equal(first.labels, labels):
            raise InputError(f"{where}: {recording} has other labels above; keep one of the lines.")
        used.update(np.unique(labels).tolist())
    return {number: str(number) for number in used}, alignments


def _split_name(line: str, where: str, names: Names) -> tuple[str, str] | None:
    """Return the recording whose name starts `line`, and the rest of the line.

    A name may hold spaces and end in a number, so each gap is tried as its end.
    """
    readings = {}
    for gap in islice(re.finditer(f"[{SEPARATORS}]+", line), MAX_NAME_WORDS):
        recording = names.find(line[: gap.start()], where)
        if recording:
            readings[recording] = line[gap.end() :]
        if '"' in gap[0] or "\t" in gap[0]:
            break
    if len(readings) > 1:  # Only numbers can be labels.
        numeric = {name: rest for name, rest in readings.items() if rest[0].isdecimal()}
        readings = numeric or readings
    if len(readings) > 1:
        raise InputError(f"{where} could be of {' or '.join(readings)}; give names their suffix.")
    return next(iter(readings.items()), None)


def _read_timed(
    path: Path, names: Names, tiers: Sequence[str]
) -> tuple[dict[int, str], dict[str, Alignment]]:
    """Read files of intervals, and return the same as `_read_framed`."""
    numbers: dict[str, int] = {}
    alignments: dict[str, Alignment] = {}
    sources: dict[str, Path] = {}
    for source, recording, intervals in _read_intervals(path, names, tiers):
        other = sources.setdefault(recording, source)
        if other != source:
            raise InputError(f"{other} and {source} both label {recording}; keep one of them.")
        labels = [numbers.setdefault(interval.label, len(numbers)) for interval in intervals]
        if len(numbers) > MAX_CLASSES:
            raise InputError(f"{path} has over {MAX_CLASSES:,} classes; give phones, not words.")
        if labels:
            alignments[recording] = Timed(
                labels=np.array(labels, np.int16),
                times=np.array([(interval.start, interval.end) for interval in intervals]),
                is_blank=np.array([interval.label == BLANK for interval in intervals]),
                is_whole=re.search(r"\.textgrid|\.phn$", source.name.lower()) is not None,
            )
    return {number: label for label, number in numbers.items()}, alignments


def _read_intervals(
    path: Path, names: Names, tiers: Sequence[str]
) -> Iterator[tuple[Path, str, list[Interval]]]:
    """Yield a file of labels, a recording that it labels, and that recording's intervals."""
    if path.is_dir():
        folder = path
        # Beside other labels, .txt files are transcripts.
        files = find_files(path, (".textgrid", ".ctm", ".phn")) or find_files(path, (".txt",))
    else:
        folder = path.parent
        files = [path.name]
    if not files:
        raise InputError(
            f"{path} holds no .TextGrid, .ctm, .PHN or Audacity's .txt file; give the file of "
            "labels itself."
        )
    for file in files:
        source = folder / file
        if re.search(r"(?i)(^|[./])ctm(\.txt)?$", file):
            for name, intervals in _read_ctm_by_recording(source, names).items():
                yield source, name, intervals
            continue
        entry = re.sub(r"(?i)\.(textgrid(\.txt)?|phn|txt)$", "", file)
        recording = names.find(entry, str(source)) or _find_with_fewer_folders(entry, names)
        if recording:
            is_grid = ".textgrid" in file.removeprefix(entry).lower()
            intervals = read_textgrid(source, tiers) if is_grid else read_label_track(source)
            yield source, recording, intervals


def _read_ctm_by_recording(path: Path, names: Names) -> dict[str, list[Interval]]:
    by_entry: dict[str, list[Interval]] = defaultdict(list)
    for entry, interval in read_ctm(path):
        by_entry[entry].append(interval)
    by_recording: dict[str, list[Interval]] = defaultdict(list)
    for entry, intervals in by_entry.items():
        recording = names.find(entry, str(path))
        if recording:
            by_recording[recording] += intervals
    return by_recording


def _find_with_fewer_folders(entry: str, names: Names) -> str | None:
    """An aligner may keep fewer levels of folders, as in 19/19-198-0001 for 19/198/19-198-0001."""
    *folders, stem = entry.split("/")
    found = [path for path in names.candidates(stem) if set(folders) <= set(path.split("/")[:-1])]
    return found[0] if len(found) == 1 else None


def _read_phone_names(path: Path) -> dict[str, str]:
    """Read lines of a name and its number in either order, as in Kaldi's phones.txt."""
    name_of = {BLANK: BLANK}
    table = Table(path, {})
    for row in table.rows:
        cells = [row.cells[column] for column in table.columns]
        numbers = [cell for cell in cells if cell.isdecimal()]
        if len(cells) == 2 and numbers:
            number = numbers[-1]
            name = cells[1] if cells[0] == number else cells[0]
            if name_of.setdefault(number, name) != name:
                raise InputError(
                    f"{table.where(row)}: {number} has another name above; keep one line."
                )
    return name_of
