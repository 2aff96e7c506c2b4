"""The writing of a planned catalogue as shards, for any modality."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from cpc.data.files.catalogue import Catalogue
from cpc.data.files.folders import work_ahead
from cpc.data.files.items import Item
from cpc.data.files.plan import Plan
from cpc.data.shards.manifest import NO_LABEL, SPLITS, TRAIN, UNKNOWN_SPEAKER
from cpc.data.shards.writer import Member, Sample, ShardWriter
from cpc.errors import InputError


class Content(NamedTuple):
    """The part of a `Sample` that depends on the modality. `Sample` describes the fields."""

    length: int
    members: dict[str, Member]
    fingerprint: int


def write_shards(
    writer: ShardWriter,
    modality: str,
    catalogue: Catalogue,
    plan: Plan,
    pack: Callable[[Item], Content | str],
    *,
    other_classes: Mapping[str, list[str]] | None = None,
    always_has_speakers: bool = False,
) -> None:
    """Write the items of `plan`, and finish the folder.

    Args:
        writer: A writer that has been entered.
        modality: The name of the kind of data, for the manifest.
        catalogue: The catalogue that was planned. Its `left_out` gains the items not written.
        plan: The class, split and fold of each item.
        pack: Returns an item's content, or else the reason for leaving it out. Threads call it.
        other_classes: The class names of any task that is particular to the modality.
        always_has_speakers: Whether to record one unknown speaker if no item has a speaker.
    """
    speakers = sorted({item.speaker or UNKNOWN_SPEAKER for item in plan.items})
    if speakers == [UNKNOWN_SPEAKER] and not always_has_speakers:
        speakers = []
    left_out = catalogue.left_out
    writer.write(_samples(plan, pack, speakers, left_out))
    training = [plan.items[number].name for number in np.flatnonzero(plan.splits == TRAIN)]
    if all(name in left_out for name in training):
        path = catalogue.options.source / training[0]
        raise InputError(f"no file is left to train on: {path} {left_out[training[0]]}.")
    classes = {"speaker": speakers, **(other_classes or {}), "label": plan.classes.names}
    writer.finish(
        modality,
        {task: names for task, names in classes.items() if names},
        dict(sorted(left_out.items())),
        split=plan.method,
        folds=plan.fold_names,
        label_sets=plan.classes.label_sets,
    )


def _samples(
    plan: Plan, pack: Callable[[Item], Content | str], speakers: list[str], left_out: dict[str, str]
) -> Iterator[Sample]:
    """Yield each split in a seeded random order, so that a stream of its shards mixes speakers."""
    speaker_numbers = {name: number for number, name in enumerate(speakers)}
    origins = sorted({item.origin for item in plan.items if item.origin})
    origin_numbers = {name: number for number, name in enumerate(origins)}
    first_with_fingerprint: dict[int, int] = {}
    for split, split_name in enumerate(SPLITS):
        order = np.random.default_rng(0).permutation(np.flatnonzero(plan.splits == split)).tolist()
        for number, job in work_ahead(lambda number: pack(plan.items[number]), order):
            item = plan.items[number]
            content = job.result()
            if isinstance(content, str):
                left_out[item.name] = content
                continue
            if plan.is_drawn:  # A data set's own split is kept as it is, even with copies.
                first = first_with_fingerprint.setdefault(content.fingerprint, number)
                if first != number and _are_separated(plan, first, number):
                    original = plan.items[first].name
                    left_out[item.name] = f"is a copy of {original}, in another split"
                    continue
            yield Sample(
                name=item.name,
                split=split_name,
                length=content.length,
                members=content.members,
                fingerprint=content.fingerprint,
                group=speaker_numbers.get(item.speaker or UNKNOWN_SPEAKER, NO_LABEL),
                label=int(plan.classes.labels[number]),
                fold=int(plan.folds[number]),
                origin=origin_numbers.get(item.origin or "", NO_LABEL),
                speaker_split=SPLITS[plan.speaker_splits[number]],
            )


def _are_separated(plan: Plan, first: int, second: int) -> bool:
    """Return whether two items differ in their split, their fold or their speaker split."""
    assignments = plan.splits, plan.folds, plan.speaker_splits
    return any(values[first] != values[second] for values in assignments)
