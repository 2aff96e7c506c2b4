"""The facts about one recording, image or sentence, and how a table's row gives them."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from cpc.data.files.parsing import Row
from cpc.data.files.tables import MISSING, Table
from cpc.data.files.text import parse_number
from cpc.data.files.titles import FACTS, split_named_in
from cpc.data.shards.manifest import SPLITS
from cpc.errors import InputError

TRUTH = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}


@dataclass(slots=True)
class Item:
    """One recording, image or sentence, with the facts that are known about it so far.

    Attributes:
        name: What lists and tables call it, usually its path within the source.
        file: The path, from the source folder, of the file that holds it.
        member: Its offset and size in bytes, if that file is a tar.
        times: Its start and end in seconds, if it is a segment of a recording.
        label: Its class or tags, as written.
        speaker: The name of its speaker or subject.
        group: A name that it shares with items that must stay in one split.
        split: "train", "dev" or "test", if the data set says so.
        fold: The name of its fold, if the data set says so.
        text: Its transcript, or the sentence itself.
    """

    name: str
    file: str = ""
    member: tuple[int, int] | None = None
    times: tuple[float, float] | None = None
    label: str | None = None
    speaker: str | None = None
    group: str | None = None
    split: str | None = None
    fold: str | None = None
    text: str | None = None

    @property
    def folder(self) -> str:
        """The folder is the part of the name before its last slash, and may be empty."""
        return self.name.rpartition("/")[0]

    @property
    def origin(self) -> str | None:
        """The origin is its group or its uncut recording. Items of one origin share a split."""
        return self.group or (self.file if self.times else None)

    def learn(self, facts: Mapping[str, str | None], where: object) -> None:
        """Record `facts`, by role. One that contradicts a known fact is an error at `where`."""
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
        self.label = self.label or whole.label
        self.speaker = self.speaker or whole.speaker
        self.group = self.group or whole.group


def parse_times(start: str, end: str, where: str) -> tuple[float, float]:
    """Parse the start and end of a segment, in seconds, with a decimal point or comma."""
    try:
        times = parse_number(start), parse_number(end)
    except ValueError:
        times = math.nan, math.nan
    if not 0 <= times[0] < times[1] < math.inf:
        raise InputError(f"{where}: {start!r} to {end!r} is no span of time; give it in seconds.")
    return times


def facts_of(
    table: Table, row: Row, columns: Mapping[str, int], codes: Sequence[str] = ()
) -> dict[str, str | None]:
    """Return the facts in `row`, by role. `codes` are the user's words for train, dev and test."""
    cells = {role: row.cells[columns[role]] for role in FACTS if role in columns}
    facts = {role: None if cell in MISSING else cell for role, cell in cells.items()}
    fold = facts.get("fold")
    if fold:  # Fold_01, 01 and 1.0 all mean fold 1.
        facts["fold"] = re.sub(r"(?i)^(?:fold[ _-]?)?0*(\d+)(\.0+)?$", r"\1", fold)
    word = facts.get("split")
    if word:
        title = table.titles[columns["split"]]
        facts["split"] = _parse_split(word, title, codes)
        if facts["split"] is None:
            raise InputError(
                f"{table.where(row)}: {word!r} in the column {title!r} is not train, dev or test; "
                "say which is which with --split_codes."
            )
    return facts


def _parse_split(word: str, title: str, codes: Sequence[str]) -> str | None:
    """Return the split that `word` stands for in the column with `title`."""
    split_in_title = split_named_in(title)
    if split_in_title and word.lower() in TRUTH:  # The column is a flag, such as is_valid.
        if TRUTH[word.lower()]:
            return split_in_title
        return "test" if split_in_title == "train" else "train"
    return dict(zip(codes, SPLITS, strict=False)).get(word) or split_named_in(word)
