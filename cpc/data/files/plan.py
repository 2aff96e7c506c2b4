"""The assignment of a catalogue's items to splits: the data set's own, or else a seeded draw."""

from collections.abc import Container
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from cpc.data.files.catalogue import Catalogue
from cpc.data.files.classes import Classes, number_classes
from cpc.data.files.copies import content_digests
from cpc.data.files.items import Item
from cpc.data.files.names import without_suffix
from cpc.data.files.options import wants_draw
from cpc.data.files.splitting import (
    FAIR_UNITS,
    can_separate_speakers,
    connected_groups,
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
    """The class, split and fold of each of N items.

    Attributes:
        items: The items that are used.
        classes: Their numbered classes.
        splits: Each item's split [N], as a position in SPLITS.
        speaker_splits: Each item's split [N] in the speaker probe, whose splits share speakers.
        folds: Each item's fold [N], or NO_FOLD.
        fold_names: The names of the folds, if probes cross-validate.
        is_drawn: Whether the split was drawn, as opposed to given by the data set.
        method: How the split was made, in words, for the manifest and the summary.
    """

    items: list[Item]
    classes: Classes
    splits: Integers
    speaker_splits: Integers
    folds: Integers
    fold_names: list[str]
    is_drawn: bool = False
    method: str = "the data set's own"


def plan_splits(catalogue: Catalogue, aligned: Container[str] = ()) -> Plan:
    """Use the data set's own split, or else its own folds, or else draw a split.

    `aligned` holds the names of the items that have labels in time, such as phones.
    """
    options = catalogue.options
    if options.seed is not None and options.seed < 0:
        raise InputError(f"--seed {options.seed} is negative; use 0 or more.")
    items = _usable_items(catalogue)
    _test_on_dev_if_needed(items)
    # Only a table's cells hold tags, unless the user says otherwise.
    separator = options.tag_separator or (NO_COLUMN if "label" in catalogue.in_paths else None)
    splits = np.array([SPLITS.index(item.split or "train") for item in items])
    plan = Plan(
        items=items,
        classes=number_classes([item.label for item in items], separator, options.source),
        splits=splits,
        speaker_splits=splits.copy(),
        folds=np.full(len(items), NO_FOLD),
        fold_names=[],
    )
    # Sorting by length first puts fold 10 after fold 9.
    fold_names = sorted(
        {item.fold for item in items if item.fold}, key=lambda name: (len(name), name)
    )
    has_split = bool((splits != TRAIN).any())
    has_folds = len(fold_names) > 1
    if (has_split or has_folds) and wants_draw(options):
        raise InputError("the data set fixes its split; drop --by_speaker, --by_file and --seed.")
    if has_split:
        if fold_names:
            plan.method += "; its folds are not used, as it has a test split"
        return plan
    drawer = _SplitDrawer(plan, catalogue, aligned)
    if has_folds:
        numbers = {name: number for number, name in enumerate(fold_names)}
        plan.folds = np.array([numbers.get(item.fold or "", NO_FOLD) for item in items])
        plan.fold_names = fold_names
        plan.method = f"the data set's own {len(fold_names)} folds"
    else:
        drawer.draw_splits()
    drawer.draw_speaker_splits()
    return plan


def _usable_items(catalogue: Catalogue) -> list[Item]:
    """Leave out the items that the data set's split omits, and any dev or test without labels."""
    items = catalogue.items
    classes = {item.label for item in items if item.split in ("train", None)} - {None}
    reasons: dict[str | None, str] = {}  # The items of these splits are left out.
    if any(item.split == "train" for item in items):
        reasons[None] = "is in no list" if catalogue.lists else "is in no split"
    for split in "dev", "test":
        in_split = [item for item in items if item.split == split]
        unseen = [item for item in in_split if item.label and item.label not in classes]
        if "label" in catalogue.in_paths and classes and unseen:
            raise InputError(
                f"{unseen[0].name} has the label {unseen[0].label!r}, which is no class of "
                f"the training files; give it one such as {min(filter(None, classes))!r}."
            )
        if classes and not catalogue.lists and not any(item.label for item in in_split):
            reasons[split] = f"is in a {split} split that has no labels"
    catalogue.left_out |= {
        item.name: reasons[item.split] for item in items if item.split in reasons
    }
    usable = [item for item in items if item.split not in reasons]
    if not any(item.split in ("train", None) for item in usable):
        raise InputError(
            f"every file in {catalogue.options.source} is in a dev or test split; give a folder "
            "that also has training files, or give that split's own folder to split it afresh."
        )
    return usable


def _test_on_dev_if_needed(items: list[Item]) -> None:
    splits = {item.split for item in items}
    if "dev" in splits and "test" not in splits:
        print("The dev split is tested on, as there is no test split to score")
        for item in items:
            if item.split == "dev":
                item.split = "test"


class _SplitDrawer:
    """Fills in the splits that the data set leaves open. Items that no probe scores stay in train.

    An item has a *target* if it has a class or labels in time, or failing any such item, a text.
    """

    def __init__(self, plan: Plan, catalogue: Catalogue, aligned: Container[str]) -> None:
        items = plan.items
        self._plan = plan
        self._options = catalogue.options
        self._seed = self._options.seed or 0
        self._labels = plan.classes.strata
        self._speakers = [item.speaker for item in items]
        self._speaker_count = len(set(self._speakers) - {None})
        self._has_speaker = np.array([name is not None for name in self._speakers])
        self._has_speaker &= self._speaker_count > 1  # A single speaker distinguishes nothing.
        self._is_aligned = np.array([item.name in aligned for item in items])
        self._has_target = (self._labels != NO_LABEL) | self._is_aligned
        if not self._has_target.any():
            self._has_target = np.array([item.text is not None for item in items])
        self._origins = [item.origin for item in items]
        # One recording may come in two formats, which must stay together.
        self._stems = [without_suffix(item.name, catalogue.suffixes) for item in items]

    def draw_splits(self) -> None:
        """Split by speaker where possible, or else by group, or else by file."""
        self._plan.is_drawn = True
        by_speaker = self._should_split_by_speaker()
        has_targets = self._has_target.any()
        by_group = has_targets and any(self._origins)
        # Each class is divided in two strata, so that aligned items are kept in proportion too.
        strata = 2 * self._labels + self._is_aligned
        units = link_speakers(self._speakers if by_speaker else None, self._origins, self._stems)
        is_drawn = np.isin(units, units[self._has_target]) if has_targets else self._has_speaker
        if by_speaker:  # A file of an unknown speaker could be anyone's, so it is never tested on.
            is_drawn = is_drawn & self._has_speaker
        if (by_speaker or by_group) and len(np.unique(units[is_drawn])) > 1:
            self._draw_by_unit(strata, units, is_drawn, "speaker" if by_speaker else "group")
        elif has_targets or self._has_speaker.any():
            self._draw_by_file(strata)
        else:
            self._plan.method = "none, as there are no labels"

    def draw_speaker_splits(self) -> None:
        """Split each speaker's files for the speaker probe, unless the main split does so."""
        plan = self._plan
        plan.speaker_splits = plan.splits.copy()
        if self._has_speaker.any() and plan.method != BY_FILE and not self._options.by_speaker:
            speakers = connected_groups(self._speakers)[self._has_speaker]
            units = self._file_units[self._has_speaker]
            plan.speaker_splits[self._has_speaker] = split_files(speakers, units, self._seed)

    def _should_split_by_speaker(self) -> bool:
        """Speakers stay whole, unless identifying them is the only task or --by_file is given."""
        if self._options.by_speaker:
            if self._speaker_count < 3:
                raise InputError(
                    "--by_speaker needs three speakers; give each a folder, or a column."
                )
            return True
        if self._options.by_file or not self._has_target.any():
            return False
        return can_separate_speakers(self._labels.tolist(), self._speakers)

    def _draw_by_unit(
        self, strata: Integers, units: Integers, is_drawn: NDArray[np.bool_], unit_name: str
    ) -> None:
        plan = self._plan
        least = 3 if self._options.by_speaker else FAIR_UNITS
        splits, folds = split_speakers(strata[is_drawn], units[is_drawn], self._seed, least=least)
        plan.splits[is_drawn] = splits
        plan.folds[is_drawn] = folds
        plan.fold_names = [str(number + 1) for number in range(plan.folds.max() + 1)]
        plan.method = f"drawn by {unit_name}"
        if plan.fold_names:
            plan.method = f"{len(plan.fold_names)} folds {plan.method}, too few for one split"

    def _draw_by_file(self, strata: Integers) -> None:
        # Items with no class are stratified by speaker, with numbers above those of the classes.
        speakers = np.where(self._has_speaker, connected_groups(self._speakers), 0)
        speaker_strata = strata.max() + 1 + 2 * speakers + self._is_aligned
        strata = np.where(self._labels == NO_LABEL, speaker_strata, strata)
        is_drawn = self._has_target | self._has_speaker
        units = self._file_units[is_drawn]
        self._plan.splits[is_drawn] = split_files(strata[is_drawn], units, self._seed)
        self._plan.method = BY_FILE

    @cached_property
    def _file_units(self) -> Integers:
        """These units [N] join copies, items of one origin, and formats of one recording."""
        digests = content_digests(self._options.source, self._plan.items)
        return connected_groups(digests, self._origins, self._stems)
