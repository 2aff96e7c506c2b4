"""Where each item of a catalogue goes: by the data set's own split, or else by a seeded draw."""

from collections.abc import Container
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cpc.data.files.catalogue import Catalogue
from cpc.data.files.classes import Classes, number_classes
from cpc.data.files.copies import content_digests
from cpc.data.files.items import Item
from cpc.data.files.options import wants_draw
from cpc.data.files.splitting import (
    FAIR_UNITS,
    can_separate_speakers,
    link,
    link_speakers,
    split_files,
    split_speakers,
)
from cpc.data.files.tables import NO_COLUMN
from cpc.data.shards import Integers
from cpc.data.shards.manifest import NO_FOLD, NO_LABEL, SPLITS, TRAIN
from cpc.errors import InputError

BY_FILE = "drawn by file"


@dataclass
class Plan:
    """Each array has an entry for each of `items`."""

    items: list[Item]
    classes: Classes
    splits: Integers
    speaker_splits: Integers  # For the probe that names speakers, and so must share them.
    folds: Integers
    fold_names: list[str]
    is_drawn: bool = False
    method: str = "the data set's own"


def plan_splits(catalogue: Catalogue, aligned: Container[str] = ()) -> Plan:
    """`aligned` holds the names of the items that have labels in time."""
    options = catalogue.options
    if (options.seed or 0) < 0:
        raise InputError(f"--seed {options.seed} is negative; use 0 or more.")
    items = _settle_own_split(catalogue)
    # Only a table's cells hold tags, unless the user says otherwise.
    separator = options.tag_separator or (NO_COLUMN if "label" in catalogue.in_paths else None)
    classes = number_classes([item.label for item in items], separator, options.source)
    splits = np.array([SPLITS.index(item.split or "train") for item in items])
    fold_names = sorted({item.fold for item in items if item.fold}, key=lambda n: (len(n), n))
    plan = Plan(items, classes, splits, splits.copy(), np.full(len(items), NO_FOLD), [])
    has_split = bool((splits != TRAIN).any())
    if (has_split or len(fold_names) > 1) and wants_draw(options):
        raise InputError("the data set fixes its split; drop --by_speaker, --by_file and --seed.")
    if has_split:
        plan.method += "; its folds are not used, as it has a test split" if fold_names else ""
        return plan
    if len(fold_names) > 1:
        numbers = {name: number for number, name in enumerate(fold_names)}
        plan.folds = np.array([numbers.get(item.fold or "", NO_FOLD) for item in items])
        plan.fold_names, plan.method = fold_names, f"the data set's own {len(fold_names)} folds"
    drawing = _Drawing(plan, catalogue, aligned)
    if not plan.fold_names:
        drawing.draw_splits()
    drawing.draw_speaker_splits()
    return plan


def _settle_own_split(catalogue: Catalogue) -> list[Item]:
    """Return the items that are used. Dev is tested on where test is absent or has no labels."""
    items, lists = catalogue.items, catalogue.lists
    classes = {item.label for item in items if item.split in ("train", None)} - {None}
    barred: dict[str | None, str] = {}
    if any(item.split == "train" for item in items):
        barred[None] = "is in no list" if lists else "is in no split"
    for split in "dev", "test":
        own = [item for item in items if item.split == split]
        strangers = [item for item in own if item.label and item.label not in classes]
        if "label" in catalogue.in_paths and classes and strangers:
            raise InputError(
                f"{strangers[0].name} has the label {strangers[0].label!r}, which is no class of "
                f"the training files; give it one such as {min(filter(None, classes))!r}."
            )
        if own and classes and not lists and not any(item.label for item in own):
            barred[split] = f"is in a {split} split that has no labels"
    catalogue.left_out |= {item.name: barred[item.split] for item in items if item.split in barred}
    items = [item for item in items if item.split not in barred]
    splits = {item.split for item in items}
    if not splits & {"train", None}:
        raise InputError(
            f"every file in {catalogue.options.source} is in a dev or test split; give a folder "
            "that also has training files, or give that split's own folder to split it afresh."
        )
    if "dev" in splits and "test" not in splits:
        print("The dev split is tested on, as there is no test split to score")
        for item in items:
            item.split = "test" if item.split == "dev" else item.split
    return items


class _Drawing:
    """Draws what the data set leaves open. Items that no probe can score stay in train."""

    def __init__(self, plan: Plan, catalogue: Catalogue, aligned: Container[str]) -> None:
        self._plan, self._options, items = plan, catalogue.options, plan.items
        self._seed, self._labels = self._options.seed or 0, plan.classes.strata
        self._names = [item.speaker for item in items]
        self._is_known = np.array([name is not None for name in self._names])
        self._is_known &= len(set(self._names) - {None}) > 1
        self._is_aligned = np.array([item.name in aligned for item in items])
        self._has_target = (self._labels != NO_LABEL) | self._is_aligned
        if not self._has_target.any():
            self._has_target = np.array([item.text is not None for item in items])
        self._groups = [item.origin for item in items]
        self._takes = list(map(catalogue.stem, items))  # One recording may come in two formats.

    def draw_splits(self) -> None:
        """Speakers stay whole, unless naming them is the only task or `--by_file` is given."""
        plan, options = self._plan, self._options
        if options.by_speaker and len(set(self._names) - {None}) < 3:
            raise InputError("--by_speaker needs three speakers; give each a folder, or a column.")
        by_speaker = options.by_speaker or (
            not options.by_file
            and self._has_target.any()
            and can_separate_speakers(self._labels.tolist(), self._names)
        )
        strata = 2 * self._labels + self._is_aligned
        units = link_speakers(self._names if by_speaker else None, self._groups, self._takes)
        rows = (
            np.isin(units, units[self._has_target])
            if self._has_target.any()
            else self._is_known.copy()
        )
        if by_speaker:  # A file of an unknown speaker could be anyone's, so it is never tested on.
            rows &= self._is_known
        plan.is_drawn = True
        by_group = any(self._groups) and self._has_target.any()
        if (by_speaker or by_group) and len(np.unique(units[rows])) > 1:
            least = 3 if options.by_speaker else FAIR_UNITS
            drawn = split_speakers(strata[rows], units[rows], self._seed, least=least)
            plan.splits[rows], plan.folds[rows] = drawn
            plan.fold_names = [str(number + 1) for number in range(plan.folds.max() + 1)]
            plan.method = "drawn by speaker" if by_speaker else "drawn by group"
            if plan.fold_names:
                plan.method = f"{len(plan.fold_names)} folds {plan.method}, too few for one split"
        elif (rows := self._has_target | self._is_known).any():
            of_speaker = (
                strata.max() + 1 + 2 * link(self._names) * self._is_known + self._is_aligned
            )
            strata = np.where(self._labels == NO_LABEL, of_speaker, strata)
            plan.splits[rows] = split_files(strata[rows], self._file_units[rows], self._seed)
            plan.method = BY_FILE
        else:
            plan.method = "none, as there are no labels"

    def draw_speaker_splits(self) -> None:
        """A split of each speaker's files, where the main one is not that already."""
        plan, rows = self._plan, self._is_known
        plan.speaker_splits = plan.splits.copy()
        if rows.any() and plan.method != BY_FILE and not self._options.by_speaker:
            speakers = link(self._names)[rows]
            plan.speaker_splits[rows] = split_files(speakers, self._file_units[rows], self._seed)

    @cached_property
    def _file_units(self) -> Integers:
        return link(
            content_digests(self._options.source, self._plan.items), self._groups, self._takes
        )
