"""From the labels as they are written to numbered classes."""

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
    names: list[str]
    labels: Integers  # Each item's class or NO_LABEL. With `label_sets`, it is a row of those.
    label_sets: list[list[int]]  # Each combination of classes, if any item has several.

    @property
    def strata(self) -> Integers:
        """What a split should keep in proportion: each item's class, or the rarest of its tags."""
        if not self.label_sets:
            return self.labels
        used = self.labels[self.labels != NO_LABEL]
        counts = Counter(tag for label in used for tag in self.label_sets[label])
        rarest = [min(tags, key=counts.__getitem__) for tags in self.label_sets]
        return np.array([*rarest, NO_LABEL])[self.labels]


def number_classes(cells: Sequence[str | None], separator: str | None, source: object) -> Classes:
    """A cell is cut into tags at `separator`. By default it is cut only if cells share a tag."""
    tags = {cell: {cell} for cell in cells if cell is not None}
    if separator != NO_COLUMN:
        pattern = re.escape(separator) if separator else "[,;|]"
        cut = {cell: {tag.strip(" []'\"") for tag in re.split(pattern, cell)} for cell in tags}
        counts = Counter(tag for own in cut.values() for tag in own - {""})
        if separator or max(counts.values(), default=0) > 1:  # A class may be "tench, Tinca tinca".
            tags = {cell: own - {""} for cell, own in cut.items() if own != {""}}
    names = sorted(set().union(*tags.values()))
    if len(names) > MAX_CLASSES:
        raise InputError(f"{source} has over {MAX_CLASSES:,} classes; choose other labels.")
    require_one_spelling(names, "labels", source)
    number = {name: position for position, name in enumerate(names)}
    sets = {cell: tuple(sorted(map(number.__getitem__, own))) for cell, own in tags.items()}
    rows = {own: row for row, own in enumerate(sorted(set(sets.values())))}
    labels = np.array([rows[sets[cell]] if cell in sets else NO_LABEL for cell in cells], np.int64)
    is_multi_label = any(len(own) > 1 for own in rows)
    return Classes(names, labels, list(map(list, rows)) if is_multi_label else [])


def require_one_spelling(names: Iterable[str], kind: str, source: object) -> None:
    """Refuse names such as Dog and dog, which would count as two classes or two speakers."""
    spellings: dict[str, str] = {}
    for name in names:
        # A single letter's case may well mean something, as in a key or a phone.
        key = name if len(name) == 1 else re.sub(r"(?<=\d)\.0+$", "", name).casefold()
        if (other := spellings.setdefault(" ".join(key.split()), name)) != name:
            raise InputError(
                f"{source} has the {kind} {other!r} and {name!r}; spell them alike, or rename one."
            )
