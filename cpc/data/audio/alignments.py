"""Phone labels of recordings: from the CPC paper's file, or from files of intervals."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cpc.data.audio.intervals import BLANK, Interval, read_ctm, read_label_track, read_textgrid
from cpc.data.audio.phones import Framed, Timed
from cpc.data.files.catalogue import advice_on_names
from cpc.data.files.folders import find_files
from cpc.data.files.names import Names
from cpc.data.files.tables import Table
from cpc.data.files.text import SEPARATORS, read_lines
from cpc.data.shards.manifest import MAX_CLASSES
from cpc.errors import InputError

MOST_WORDS = 16  # In the name that starts a line.
MARKS = re.compile(r"(?<=[A-Z])[012]?(_[BEIS])?$|_[BEIS]$")  # ARPAbet's stress, Kaldi's position.


_Read = tuple[dict[int, str], dict[str, Framed | Timed]]  # With each number's label, as written.


class Alignments(NamedTuple):
    classes: list[str]
    of: dict[str, Framed | Timed]  # By recording.


def read_alignments(
    path: Path,
    names: Names,
    *,
    tiers: Sequence[str] = (),
    phone_names: Path | None = None,
    plain: bool = False,
) -> Alignments:
    """`phone_names` gives numbered phones their names, and `plain` takes MARKS off the names."""
    if path.is_dir() or re.search(r"(^|\.)(ctm|textgrid|phn)(\.txt)?$", path.name.lower()):
        written, found = _read_timed(path, names, tiers)
    else:
        written, found = _read_framed(path, names)
    if not written:
        raise InputError(f"{path} labels none of the audio files; {advice_on_names(path)}.")
    if phone_names:
        known = _read_phone_names(phone_names)
        if nameless := set(written.values()) - known.keys():
            raise InputError(f"{phone_names} has no name for phone {min(nameless)}; add its line.")
        written = {number: known[label] for number, label in written.items()}
    if plain:
        written = {number: MARKS.sub("", label) for number, label in written.items()}
    classes = sorted(set(written.values()), key=lambda name: (name.isdecimal() * len(name), name))
    renumbered = np.zeros(MAX_CLASSES, np.int16)
    renumbered[list(written)] = [classes.index(label) for label in written.values()]
    return Alignments(
        classes,
        {name: each._replace(labels=renumbered[each.labels]) for name, each in found.items()},
    )


def _read_framed(path: Path, names: Names) -> _Read:
    """The CPC paper's format: a line holds a name, then a class number for each 10 ms."""
    found: dict[str, Framed | Timed] = {}
    used: set[int] = set()
    for where, line in read_lines(path):
        if not (named := _split_name(line, where, names)):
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
        if not np.array_equal(found.setdefault(recording, Framed(labels)).labels, labels):
            raise InputError(f"{where}: {recording} has other labels above; keep one of the lines.")
        used.update(np.unique(labels).tolist())
    return {number: str(number) for number in used}, found


def _split_name(line: str, where: str, names: Names) -> tuple[str, str] | None:
    """The recording with whose name `line` starts, and the rest. A name may end in a number."""
    readings = {}
    for gap in islice(re.finditer(f"[{SEPARATORS}]+", line), MOST_WORDS):
        if recording := names.find(line[: gap.start()], where):
            readings[recording] = line[gap.end() :]
        if '"' in gap[0] or "\t" in gap[0]:
            break
    if len(readings) > 1:  # Only numbers can be labels.
        readings = {r: rest for r, rest in readings.items() if rest[0].isdecimal()} or readings
    if len(readings) > 1:
        raise InputError(f"{where} could be of {' or '.join(readings)}; give names their suffix.")
    return next(iter(readings.items()), None)


def _read_timed(path: Path, names: Names, tiers: Sequence[str]) -> _Read:
    numbers: dict[str, int] = {}
    found: dict[str, Framed | Timed] = {}
    sources: dict[str, Path] = {}
    for source, recording, intervals in _intervals(path, names, tiers):
        if (other := sources.setdefault(recording, source)) != source:
            raise InputError(f"{other} and {source} both label {recording}; keep one of them.")
        labels = [numbers.setdefault(each.label, len(numbers)) for each in intervals]
        if len(numbers) > MAX_CLASSES:
            raise InputError(f"{path} has over {MAX_CLASSES:,} classes; give phones, not words.")
        if labels:
            times, is_blank = [e[:2] for e in intervals], [e.label == BLANK for e in intervals]
            found[recording] = Timed(
                np.array(labels, np.int16),
                np.array(times),
                np.array(is_blank),
                re.search(r"\.textgrid|\.phn$", source.name.lower()) is not None,
            )
    return {number: label for label, number in numbers.items()}, found


def _intervals(
    path: Path, names: Names, tiers: Sequence[str]
) -> Iterator[tuple[Path, str, list[Interval]]]:
    """Each file of labels, with each recording that it labels."""
    folder = path if path.is_dir() else path.parent
    files = [path.name]
    if path.is_dir():  # Beside other labels, .txt files are transcripts.
        files = find_files(path, (".textgrid", ".ctm", ".phn")) or find_files(path, (".txt",))
    if not files:
        raise InputError(
            f"{path} holds no .TextGrid, .ctm, .PHN or Audacity's .txt file; give the file of "
            "labels itself."
        )
    for file in files:
        source = folder / file
        if re.search(r"(?i)(^|[./])ctm(\.txt)?$", file):
            yield from ((source, *labelled) for labelled in _by_recording(source, names))
            continue
        entry = re.sub(r"(?i)\.(textgrid(\.txt)?|phn|txt)$", "", file)
        if recording := names.find(entry, str(source)) or _nearly(entry, names):
            is_grid = ".textgrid" in file[len(entry) :].lower()
            intervals = read_textgrid(source, tiers) if is_grid else read_label_track(source)
            yield source, recording, intervals


def _by_recording(ctm: Path, names: Names) -> Iterator[tuple[str, list[Interval]]]:
    by_entry: dict[str, list[Interval]] = defaultdict(list)
    for entry, interval in read_ctm(ctm):
        by_entry[entry].append(interval)
    by_recording: dict[str | None, list[Interval]] = defaultdict(list)
    for entry, intervals in by_entry.items():
        by_recording[names.find(entry, str(ctm))] += intervals
    return ((name, intervals) for name, intervals in by_recording.items() if name)


def _nearly(entry: str, names: Names) -> str | None:
    """An aligner may keep fewer levels of folders, as in 19/19-198-0001 for 19/198/19-198-0001."""
    *folders, stem = entry.split("/")
    found = [each for each in names.candidates(stem) if {*folders} <= {*each.split("/")[:-1]}]
    return found[0] if len(found) == 1 else None


def _read_phone_names(path: Path) -> dict[str, str]:
    """Lines of a name and its number, as in Kaldi's phones.txt."""
    known = {BLANK: BLANK}
    table = Table(path, {})
    for row in table.rows:
        where, cells = table.where(row), [row.cells[column] for column in table.columns]
        numbers = [cell for cell in cells if cell.isdecimal()]
        if len(cells) == 2 and numbers:
            name = cells[1] if cells[0] == numbers[-1] else cells[0]
            if known.setdefault(numbers[-1], name) != name:
                raise InputError(f"{where}: {numbers[-1]} has another name above; keep one line.")
    return known
