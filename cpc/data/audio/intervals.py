"""Labelled stretches of time, from TextGrids, CTM, TIMIT's and Audacity's files."""

import math
import re
import unicodedata
from collections import deque
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from cpc.data.audio.waveforms import SAMPLE_RATE
from cpc.data.files.text import read_text
from cpc.errors import InputError

BLANK = "(blank)"  # The class of an interval with no text, which is how aligners mark silence.
# A TextGrid's content is its quoted texts and free-standing numbers. All else is comment, which
# makes its long and short forms the same.
PRAAT_TOKEN = re.compile(r'"((?:[^"]|"")*)"|!.*|\[[ \d]*\]|([^\s="]+)')
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?")


class Interval(NamedTuple):
    start: float  # In seconds.
    end: float
    label: str


def read_textgrid(path: Path, wanted: Sequence[str]) -> list[Interval]:
    """Those of the tiers that `wanted` names or matches, or else of the one tier of phones."""
    try:
        end, tiers = _parse_textgrid(read_text(path))
    except (IndexError, TypeError) as error:
        raise InputError(f"{path} is no whole TextGrid; save it from Praat as text.") from error
    if wanted:
        chosen = [t for t in tiers if any(t[0] == w or fnmatchcase(t[0], w) for w in wanted)]
    else:
        chosen = [each for each in tiers if "phon" in each[0].lower()] or tiers
    if not chosen or (len(chosen) > 1 and not wanted):
        listed = ", ".join(repr(name) for name, _ in tiers) or "none"
        raise InputError(f"{path} has the interval tiers {listed}; choose with --tier.")
    found = [interval for _, intervals in chosen for interval in intervals]
    if found and end > max(each.end for each in found):
        found.append(found[-1]._replace(start=end, end=end))  # Some tools leave the rest out.
    return found


def _parse_textgrid(content: str) -> tuple[float, list[tuple[str, list[Interval]]]]:
    """The grid's end, and each interval tier with its name."""
    tokens = deque[str | float]()
    for token in PRAAT_TOKEN.finditer(content):
        if token[1] is not None:
            tokens.append(token[1].replace('""', '"'))
        elif token[2] and NUMBER.fullmatch(token[2]):
            tokens.append(float(token[2]))

    def take[T](kind: type[T]) -> T:
        if not isinstance(token := tokens.popleft(), kind):
            raise TypeError(f"{token!r} is no {kind.__name__}")
        return token

    while tokens and isinstance(tokens[0], str):  # The names of the format.
        tokens.popleft()
    _start, end, tier_count = take(float), take(float), take(float)
    tiers = []
    while tokens or tier_count > 0:
        is_intervals, name = take(str) == "IntervalTier", take(str)
        _start, _end, count = take(float), take(float), take(float)
        entries: list[Interval] = []
        while len(entries) < count or (tokens and isinstance(tokens[0], float)):
            start = take(float)
            stop = take(float) if is_intervals else start
            entries.append(Interval(start, stop, _label(take(str))))
        if is_intervals:
            tiers.append((name, entries))
        tier_count -= 1
    return end, tiers


def read_label_track(path: Path) -> list[Interval]:
    """Lines of a start, an end and a label: in samples in TIMIT's .PHN, or else in seconds."""
    is_timit = path.suffix.lower() == ".phn"
    intervals = []
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        fields = line.split(maxsplit=2)
        if not fields or fields[0] == "\\":  # Audacity may add a line with the label's frequencies.
            continue
        try:
            start, end = (float(field.replace(",", ".")) for field in fields[:2])
            if not -math.inf < start <= end < math.inf:
                raise ValueError
        except ValueError as error:
            raise InputError(
                f"{path}, line {number} is no label; give a start and an end in "
                f"{'samples' if is_timit else 'seconds'}, and then the label."
            ) from error
        rate = SAMPLE_RATE if is_timit else 1
        intervals.append(Interval(start / rate, end / rate, _label("".join(fields[2:]))))
    return intervals


def read_ctm(path: Path) -> Iterator[tuple[str, Interval]]:
    """Each line's recording and interval. A name with spaces needs quotes."""
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        where, fields = f"{path}, line {number}", re.findall(r'^\s*"[^"]+"|\S+', line)
        if not fields or fields[0].startswith(";;"):
            continue
        try:
            name, _channel, *times, label = fields[:5]
            start, duration = (float(each.replace(",", ".")) for each in times)
            if not 0 <= start <= start + duration < math.inf:
                raise ValueError
        except ValueError as error:
            raise InputError(
                f"{where} is not CTM; give a name, a channel, a start and a duration in seconds, "
                "and a label."
            ) from error
        yield name.strip('" \t'), Interval(start, start + duration, _label(label))


def _label(text: str) -> str:
    return unicodedata.normalize("NFC", text).strip() or BLANK
