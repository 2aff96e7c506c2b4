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
from cpc.data.files.text import parse_number, read_text
from cpc.errors import InputError

BLANK = "(blank)"  # An interval with no text, which is how aligners mark silence, has this class.
# A TextGrid's content is its quoted texts and free-standing numbers. All else is comment, which
# makes its long and short forms the same.
PRAAT_TOKEN = re.compile(r'"((?:[^"]|"")*)"|!.*|\[[ \d]*\]|([^\s="]+)')
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?")


class Interval(NamedTuple):
    """A labelled stretch of a recording, with its start and end in seconds."""

    start: float
    end: float
    label: str


class _Tier(NamedTuple):
    name: str
    intervals: list[Interval]


def read_textgrid(path: Path, wanted: Sequence[str]) -> list[Interval]:
    """Read the tiers that `wanted` names or matches, or else the one tier of phones."""
    try:
        end, tiers = _parse_textgrid(read_text(path))
    except (IndexError, TypeError) as error:
        raise InputError(f"{path} is no whole TextGrid; save it from Praat as text.") from error
    if wanted:
        chosen = [
            tier
            for tier in tiers
            if tier.name in wanted or any(fnmatchcase(tier.name, pattern) for pattern in wanted)
        ]
    else:
        chosen = [tier for tier in tiers if "phon" in tier.name.lower()] or tiers
    if not chosen or (len(chosen) > 1 and not wanted):
        listed = ", ".join(repr(tier.name) for tier in tiers) or "none"
        raise InputError(f"{path} has the interval tiers {listed}; choose with --tier.")
    intervals = [interval for tier in chosen for interval in tier.intervals]
    # Some tools leave the last stretch out. An empty interval then records where the grid ends.
    if intervals and end > max(interval.end for interval in intervals):
        intervals.append(intervals[-1]._replace(start=end, end=end))
    return intervals


def read_label_track(path: Path) -> list[Interval]:
    """Read lines of a start, an end and a label: in samples in TIMIT's .PHN, or else in seconds."""
    is_timit = path.suffix.lower() == ".phn"
    rate = SAMPLE_RATE if is_timit else 1
    intervals = []
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        fields = line.split(maxsplit=2)
        if not fields or fields[0] == "\\":  # Audacity may add a line with the label's frequencies.
            continue
        try:
            start = parse_number(fields[0])
            end = parse_number(fields[1])
            if not -math.inf < start <= end < math.inf:
                raise ValueError
        except (IndexError, ValueError) as error:
            raise InputError(
                f"{path}, line {number} is no label; give a start and an end in "
                f"{'samples' if is_timit else 'seconds'}, and then the label."
            ) from error
        text = fields[2] if len(fields) > 2 else ""
        intervals.append(Interval(start / rate, end / rate, _label(text)))
    return intervals


def read_ctm(path: Path) -> Iterator[tuple[str, Interval]]:
    """Yield the recording and interval on each line of a CTM. A name with spaces needs quotes."""
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        fields = re.findall(r'^\s*"[^"]+"|\S+', line)
        if not fields or fields[0].startswith(";;"):
            continue
        try:
            name, _channel, start_field, duration_field, label = fields[:5]
            start = parse_number(start_field)
            end = start + parse_number(duration_field)
            if not 0 <= start <= end < math.inf:
                raise ValueError
        except ValueError as error:
            raise InputError(
                f"{path}, line {number} is not CTM; give a name, a channel, a start and a duration "
                "in seconds, and a label."
            ) from error
        yield name.strip('" \t'), Interval(start, end, _label(label))


class _PraatTokens:
    """The texts and numbers of a TextGrid, to be taken in order."""

    def __init__(self, content: str) -> None:
        self._tokens = deque[str | float]()
        for match in PRAAT_TOKEN.finditer(content):
            quoted, bare = match.groups()
            if quoted is not None:
                self._tokens.append(quoted.replace('""', '"'))
            elif bare and NUMBER.fullmatch(bare):
                self._tokens.append(float(bare))

    def __bool__(self) -> bool:
        return bool(self._tokens)

    def next_is(self, kind: type) -> bool:
        return bool(self._tokens) and isinstance(self._tokens[0], kind)

    def take[T](self, kind: type[T]) -> T:
        token = self._tokens.popleft()
        if not isinstance(token, kind):
            raise TypeError(f"{token!r} is no {kind.__name__}")
        return token


def _parse_textgrid(content: str) -> tuple[float, list[_Tier]]:
    """Return the grid's end and its interval tiers. There may be more of them than it declares."""
    tokens = _PraatTokens(content)
    while tokens.next_is(str):  # These name the format.
        tokens.take(str)
    _start = tokens.take(float)
    end = tokens.take(float)
    tiers_left = tokens.take(float)
    tiers = []
    while tokens or tiers_left > 0:
        has_intervals = tokens.take(str) == "IntervalTier"  # The other kind holds points.
        tier = _parse_tier(tokens, has_intervals=has_intervals)
        if has_intervals:
            tiers.append(tier)
        tiers_left -= 1
    return end, tiers


def _parse_tier(tokens: _PraatTokens, *, has_intervals: bool) -> _Tier:
    name = tokens.take(str)
    _start = tokens.take(float)
    _end = tokens.take(float)
    count = tokens.take(float)
    intervals: list[Interval] = []
    while len(intervals) < count or tokens.next_is(float):
        start = tokens.take(float)
        end = tokens.take(float) if has_intervals else start
        intervals.append(Interval(start, end, _label(tokens.take(str))))
    return _Tier(name, intervals)


def _label(text: str) -> str:
    return unicodedata.normalize("NFC", text).strip() or BLANK
