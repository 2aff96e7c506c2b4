"""Writes a planned catalogue as shards, and sums them up. Audio and images share this."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from cpc.data.files.catalogue import Catalogue
from cpc.data.files.folders import describe_strays, print_left_out, some_of, work_ahead
from cpc.data.files.items import Item
from cpc.data.files.plan import BY_FILE, Plan
from cpc.data.shards import Integers, Shards
from cpc.data.shards.manifest import NO_LABEL, SPLITS, TRAIN, UNKNOWN_SPEAKER
from cpc.data.shards.writer import Member, Sample, ShardWriter
from cpc.errors import InputError

TABLE = re.compile(r"(?i).*(\.[ct]sv|(split|fold|train|test|label)[^/]*\.(txt|mat|jsonl?))")
TEXT_SUFFIXES = (".txt", ".csv", ".tsv", ".md", ".lab", ".phn", ".textgrid", ".ctm")


class Content(NamedTuple):
    length: int
    members: dict[str, Member]
    fingerprint: int


# Gives an item's content, or else the reason for leaving it out.
Encode = Callable[[Item], Content | str]


def write_shards(
    writer: ShardWriter,
    modality: str,
    catalogue: Catalogue,
    plan: Plan,
    encode: Encode,
    classes: dict[str, list[str]],
) -> None:
    """`classes` names those of any task that is particular to the modality."""
    speakers = sorted({item.speaker or UNKNOWN_SPEAKER for item in plan.items})
    if modality != "audio" and speakers == [UNKNOWN_SPEAKER]:
        speakers = []
    writer.write(_samples(plan, encode, speakers, catalogue.left_out))
    trained_on = [plan.items[number].name for number in np.flatnonzero(plan.splits == TRAIN)]
    if all(name in catalogue.left_out for name in trained_on):
        path, reason = catalogue.options.source / trained_on[0], catalogue.left_out[trained_on[0]]
        raise InputError(f"no file is left to train on: {path} {reason}.")
    classes = {"speaker": speakers, **classes, "label": plan.classes.names}
    writer.finish(
        modality,
        {task: names for task, names in classes.items() if names},
        dict(sorted(catalogue.left_out.items())),
        split=plan.method,
        folds=plan.fold_names,
        label_sets=plan.classes.label_sets,
    )


def _samples(
    plan: Plan, encode: Encode, speakers: list[str], left_out: dict[str, str]
) -> Iterator[Sample]:
    """Each split in a seeded random order, so that a stream of its shards mixes the speakers."""
    groups = {name: number for number, name in enumerate(speakers)}
    origins = sorted({item.origin for item in plan.items if item.origin})
    origin_numbers = {name: number for number, name in enumerate(origins)}
    firsts: dict[int, int] = {}  # The first item with each fingerprint.
    for split, split_name in enumerate(SPLITS):
        order = np.random.default_rng(0).permutation(np.flatnonzero(plan.splits == split)).tolist()
        for number, job in work_ahead(lambda number: encode(plan.items[number]), order):
            item, content = plan.items[number], job.result()
            if isinstance(content, str):
                left_out[item.name] = content
                continue
            first = firsts.setdefault(content.fingerprint, number) if plan.is_drawn else number
            sides = plan.splits, plan.folds, plan.speaker_splits
            if first != number and any(side[first] != side[number] for side in sides):
                left_out[item.name] = f"is a copy of {plan.items[first].name}, in another split"
                continue
            yield Sample(
                item.name,
                split_name,
                *content,
                group=groups.get(item.speaker or UNKNOWN_SPEAKER, NO_LABEL),
                label=int(plan.classes.labels[number]),
                fold=int(plan.folds[number]),
                origin=origin_numbers.get(item.origin or "", NO_LABEL),
                speaker_split=SPLITS[plan.speaker_splits[number]],
            )


def print_summary(
    shards: Shards,
    catalogue: Catalogue,
    plan: Plan,
    amount: Callable[[Integers], str],
    other_files: Sequence[str],
) -> None:
    """`amount` says how much data some items are."""
    print(f"Wrote {shards.folder}\n  split: {plan.method}")
    classes, speakers = shards.manifest.classes, shards.classes_of("speaker")
    tasks = [task for task in classes if len(set(classes[task]) - {UNKNOWN_SPEAKER}) > 1]
    for split in SPLITS:
        if len(items := shards.items(split)):
            figures = [amount(items)]
            if "speaker" in tasks:
                figures.append(f"{len({*speakers[items]} - {NO_LABEL}):,} speakers")
            for task in [task for task in classes if task != "speaker"]:
                figures.append(f"{shards.has_labels(task)[items].sum():,} with {task}s")
            print(f"  {split}: {', '.join(figures)}")
    for task, names in ((task, classes[task]) for task in tasks):
        kind = ", several to a file" if task == "label" and plan.classes.label_sets else ""
        print(f"  {task}s ({len(names):,}{kind}): {some_of(names)}")
    for task in tasks:
        for note in _notes_on(shards, task):
            print(f"  {task} probe: {note}")
    if plan.method == BY_FILE and "speaker" not in tasks and _has_subfolders(catalogue):
        print("  if the classes' subfolders are people, pass --pattern '{label}/{speaker}/*'")
    print_left_out(shards.manifest.left_out)
    tables = [name for name in other_files if TABLE.fullmatch(name)]
    source, read = catalogue.options.source, catalogue.tables_read
    if unread := [name for name in tables if (source / name).resolve() not in read]:
        print(f"  not read, as no --labels or --test_list names them: {some_of(unread)}")
    if strays := [name for name in other_files if not name.lower().endswith(TEXT_SUFFIXES)]:
        print(f"  skipped: {describe_strays(strays)}, such as {strays[0]}")


def _has_subfolders(catalogue: Catalogue) -> bool:
    """Whether the class folders divide their files further, with nothing said of how."""
    folders = {item.name.rpartition("/")[0] for item in catalogue.items}
    classes = set(catalogue.in_paths.get("label", ())) - {None}
    return 0 < 2 * len(classes) <= len(folders)


def _notes_on(shards: Shards, task: str) -> Iterator[str]:
    if not shards.trials(task):
        yield "not possible, as the test split has no such labels"
    elif unseen := shards.unseen_classes(task):
        yield f"not possible, as {unseen[0]} is in test but not in train"
    if len(copies := shards.shared_in_test(task, shards.index["fingerprint"])):
        first = shards.name(copies[0])
        yield f"{len(copies):,} test files are copies of training files, such as {first}"
    if related := len(shards.shared_in_test(task, shards.origins)):
        yield f"{related:,} test files share a group or a recording with training files"
    shared_speakers = shards.shared_speakers(task)
    if shared_speakers:
        yield f"{shared_speakers:,} test speakers are also in train"
