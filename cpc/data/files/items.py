"""What is known of one recording, image or sentence."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from cpc.data.files.tables import MISSING, Row, Table
from cpc.data.files.titles import FACTS, split_named_in
from cpc.data.shards.manifest import SPLITS
from cpc.errors import InputError

TRUTH = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}


@dataclass(slots=True)
class Item:
    name: str  # By which lists and tables know it: usually its path within the source.
    file: str = ""  # The path of the file on disk that holds it, from the source folder.
    member: tuple[int, int] | None = None  # Its offset and size, if that file is a tar.
    times: tuple[float, float] | None = None  # In seconds, if it is a part of a recording.
    label: str | None = None
    speaker: str | None = None
    group: str | None = None  # The items of a group, such as cuts of one recording, stay together.
    split: str | None = None
    fold: str | None = None
    text: str | None = None

    @property
    def origin(self) -> str | None:
        """What it shares with the items that should lie on its side: a group, or a recording."""
        return self.group or (self.file if self.times else None)

    def learn(self, facts: Mapping[str, str | None], where: object) -> None:
        """Take each fact that is not None. Two sources that disagree are an error."""
        for role, value in facts.items():
            known = getattr(self, role)
            if known is None:
                setattr(self, role, value)
            elif value is not None and value != known:
                raise InputError(
                    f"{where}: {self.name} has the {role} {value!r} here, but {known!r} by an "
                    "earlier line, list or folder; keep one of them."
                )

    def inherit(self, whole: "Item") -> None:
        """Give a segment its recording's file, split and fold, and any other fact that it lacks."""
        self.file = whole.file
        self.learn({"split": whole.split, "fold": whole.fold}, whole.name)
        for role in "label", "speaker", "group":
            setattr(self, role, getattr(self, role) or getattr(whole, role))


def parse_times(start: str, end: str, where: str) -> tuple[float, float]:
    try:
        times = float(start.replace(",", ".")), float(end.replace(",", "."))
    except ValueError:
        times = math.nan, math.nan
    if not 0 <= times[0] < times[1] < math.inf:
        raise InputError(f"{where}: {start!r} to {end!r} is no span of time; give it in seconds.")
    return times


def facts_of(
    table: Table, row: Row, columns: Mapping[str, int], codes: Sequence[str] = ()
) -> dict[str, str | None]:
    """What `row` says in the `columns` of each role. `codes` stand for train, dev and test."""
    cells = {role: row.cells[columns[role]] for role in FACTS if role in columns}
    facts = {role: None if cell in MISSING else cell for role, cell in cells.items()}
    if fold := facts.get("fold"):
        facts["fold"] = re.sub(r"(?i)^(?:fold[ _-]?)?0*(\d+)(\.0+)?$", r"\1", fold)
    if word := facts.get("split"):
        title = table.titles[columns["split"]]
        facts["split"] = dict(zip(codes, SPLITS, strict=False)).get(word) or split_named_in(word)
        if (titled := split_named_in(title)) and word.lower() in TRUTH:
            opposite = "test" if titled == "train" else "train"
            facts["split"] = titled if TRUTH[word.lower()] else opposite
        if facts["split"] is None:
            raise InputError(
                f"{table.where(row)}: {word!r} in the column {title!r} is not train, dev or test; "
                "say which is which with --split_codes."
            )
    return facts
