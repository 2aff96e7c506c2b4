"""Labelled stretches of time, from TextGrids and CTM files."""

import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from praatio.utilities.textgrid_io import parseTextgridStr

from cpc.data.text_files import read_text
from cpc.errors import InputError

BLANK = "(blank)"  # The class of an interval with no text, which is how aligners mark silence.


class Interval(NamedTuple):
    start: float  # In seconds.
    end: float
    label: str


def read_textgrid(path: Path, wanted: Sequence[str]) -> list[Interval]:
    """Those of the tiers that `wanted` names or matches, or else of the one tier of phones."""
    text = read_text(path)
    try:
        grid = parseTextgridStr(text + "\n", includeEmptyIntervals=True)
        tiers = [
            (tier["name"], [Interval(float(a), float(b), _label(c)) for a, b, c in tier["entries"]])
            for tier in grid["tiers"]
            if tier["class"] == "IntervalTier"
        ]
    except Exception as error:
        raise InputError(f"{path} is no whole TextGrid; save it from Praat as text.") from error
    if wanted:
        chosen = [t for t in tiers if any(t[0] == w or fnmatchcase(t[0], w) for w in wanted)]
    else:
        chosen = [each for each in tiers if "phon" in each[0].lower()] or tiers
    if not chosen or (len(chosen) > 1 and not wanted):
        listed = ", ".join(repr(name) for name, _ in tiers) or "none"
        raise InputError(f"{path} has the interval tiers {listed}; choose with --tier.")
    found = [interval for _, intervals in chosen for interval in intervals]
    if found and (end := float(grid["xmax"])) > max(each.end for each in found):
        found.append(found[-1]._replace(start=end, end=end))  # Some tools leave the rest out.
    return found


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
