"""The numbering of classes, from the labels as they are written."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from cpc.data.files.tables import NO_COLUMN
from cpc.data.shards import Integers
from cpc.data.shards.manifest import MAX_CLASSES, NO_LABEL
from cpc.errors import InputError


class Classes(NamedTuple):
    """The classes of N items. An item may have several, which are then called its tags.

    Attributes:
        names: The sorted names of the classes.
        labels: Each item's class [N], or NO_LABEL. With `label_sets`, it is a position in those.
        label_sets: Each combination of classes that occurs, if any item has several.
    """

    names: list[str]
    labels: Integers
    label_sets: list[list[int]]

    @property
    def strata(self) -> Integers:
        """The strata [N], which a split keeps in proportion, are the classes or the rarest tags."""
        if not self.label_sets:
            return self.labels
        used = self.labels[self.labels != NO_LABEL]
        counts = Counter(tag for label in used for tag in self.label_sets[label])
        rarest = [min(tags, key=lambda tag: counts[tag]) for tags in self.label_sets]
        return np.array([*rarest, NO_LABEL])[self.labels]  # NO_LABEL, -1, picks the last entry.


def number_classes(cells: Sequence[str | None], separator: str | None, source: object) -> Classes:
    """Number the classes that `cells` name.

    Args:
        cells: Each item's label as it was written, or None.
        separator: What stands between the tags of a cell, or NO_COLUMN if cells have no tags. By
            default, cells are cut at commas, semicolons and bars only if they then share a tag.
        source: Where the labels come from, for messages.
    """
    tags_of = _cut_into_tags(cells, separator)
    names = sorted(set().union(*tags_of.values()))
    if len(names) > MAX_CLASSES:
        raise InputError(f"{source} has over {MAX_CLASSES:,} classes; choose other labels.")
    require_one_spelling(names, "labels", source)
    numbers = {name: number for number, name in enumerate(names)}
    set_of = {cell: tuple(sorted(numbers[tag] for tag in tags)) for cell, tags in tags_of.items()}
    label_sets = sorted(set(set_of.values()))
    positions = {label_set: position for position, label_set in enumerate(label_sets)}
    labels = np.array(
        [positions[set_of[cell]] if cell in set_of else NO_LABEL for cell in cells], np.int64
    )
    if all(len(label_set) == 1 for label_set in label_sets):
        return Classes(names, labels, [])
    return Classes(names, labels, [list(label_set) for label_set in label_sets])


def require_one_spelling(names: Iterable[str], kind: str, source: object) -> None:
    """Refuse names such as Dog and dog, which would count as two classes or two speakers."""
    spellings: dict[str, str] = {}
    for name in names:
        # A single letter's case may well mean something, as in a musical key or a phone.
        key = name if len(name) == 1 else re.sub(r"(?<=\d)\.0+$", "", name).casefold()
        other = spellings.setdefault(" ".join(key.split()), name)
        if other != name:
            raise InputError(
                f"{source} has the {kind} {other!r} and {name!r}; spell them alike, or rename one."
            )


def _cut_into_tags(cells: Sequence[str | None], separator: str | None) -> dict[str, set[str]]:
    """Return the tags of each distinct cell that has any."""
    uncut = {cell: {cell} for cell in cells if cell is not None}
    if separator == NO_COLUMN:
        return uncut
    pattern = re.escape(separator) if separator else "[,;|]"
    cut = {}
    for cell in uncut:
        tags = {tag.strip(" []'\"") for tag in re.split(pattern, cell)} - {""}
        if tags:
            cut[cell] = tags
    # Unless cells share a tag, a comma is part of a class's name, as in "tench, Tinca tinca".
    counts = Counter(tag for tags in cut.values() for tag in tags)
    is_any_shared = any(count > 1 for count in counts.values())
    return cut if separator or is_any_shared else uncut
