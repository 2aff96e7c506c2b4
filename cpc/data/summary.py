"""The summary that `cpc prepare` prints: what was written, and what could spoil a probe."""

import re
from collections.abc import Callable, Iterator, Sequence

from cpc.data.files.catalogue import Catalogue
from cpc.data.files.folders import describe_strays, print_left_out, some_of
from cpc.data.files.plan import BY_FILE, Plan
from cpc.data.shards import Integers, Shards
from cpc.data.shards.manifest import NO_LABEL, SPLITS, UNKNOWN_SPEAKER

TABLE = re.compile(r"(?i).*(\.[ct]sv|(split|fold|train|test|label)[^/]*\.(txt|mat|jsonl?))")
TEXT_SUFFIXES = (".txt", ".csv", ".tsv", ".md", ".lab", ".phn", ".textgrid", ".ctm")


def print_summary(
    shards: Shards,
    catalogue: Catalogue,
    plan: Plan,
    describe_amount: Callable[[Integers], str],
    other_files: Sequence[str],
) -> None:
    """Print the splits and classes of new shards, any warnings, and the files that were not used.

    `describe_amount` says how much data some items are, as in "80 files, 1.50 hours".
    `other_files` are the files of the source that are not of the modality.
    """
    print(f"Wrote {shards.folder}\n  split: {plan.method}")
    classes = shards.manifest.classes
    tasks = [task for task in classes if len(set(classes[task]) - {UNKNOWN_SPEAKER}) > 1]
    for split in SPLITS:
        items = shards.items(split)
        if len(items):
            counts = _label_counts(shards, items, count_speakers="speaker" in tasks)
            print(f"  {split}: {', '.join([describe_amount(items), *counts])}")
    for task in tasks:
        kind = ", several to a file" if task == "label" and plan.classes.label_sets else ""
        print(f"  {task}s ({len(classes[task]):,}{kind}): {some_of(classes[task])}")
    for task in tasks:
        for warning in _probe_warnings(shards, task):
            print(f"  {task} probe: {warning}")
    if plan.method == BY_FILE and "speaker" not in tasks and _has_subfolders(catalogue):
        print("  if the classes' subfolders are people, pass --pattern '{label}/{speaker}/*'")
    print_left_out(shards.manifest.left_out)
    _print_unused(catalogue, other_files)


def _label_counts(shards: Shards, items: Integers, *, count_speakers: bool) -> Iterator[str]:
    if count_speakers:
        speakers = set(shards.classes_of("speaker")[items]) - {NO_LABEL}
        yield f"{len(speakers):,} speakers"
    for task in shards.manifest.classes:
        if task != "speaker":
            yield f"{shards.has_labels(task)[items].sum():,} with {task}s"


def _probe_warnings(shards: Shards, task: str) -> Iterator[str]:
    unseen = shards.unseen_classes(task)
    if not shards.trials(task):
        yield "not possible, as the test split has no such labels"
    elif unseen:
        yield f"not possible, as {unseen[0]} is in test but not in train"
    copies = shards.shared_in_test(task, shards.index["fingerprint"])
    if len(copies):
        first = shards.name(copies[0])
        yield f"{len(copies):,} test files are copies of training files, such as {first}"
    related = shards.shared_in_test(task, shards.origins)
    if len(related):
        yield f"{len(related):,} test files share a group or a recording with training files"
    shared_speakers = shards.shared_speakers(task)
    if shared_speakers:
        yield f"{shared_speakers:,} test speakers are also in train"


def _has_subfolders(catalogue: Catalogue) -> bool:
    """Return whether the class folders divide their files further, into two or more on average."""
    folders = {item.folder for item in catalogue.items}
    classes = set(catalogue.in_paths.get("label", ())) - {None}
    return 0 < 2 * len(classes) <= len(folders)


def _print_unused(catalogue: Catalogue, other_files: Sequence[str]) -> None:
    source = catalogue.options.source
    tables = [name for name in other_files if TABLE.fullmatch(name)]
    unread = [name for name in tables if (source / name).resolve() not in catalogue.tables_read]
    if unread:
        print(f"  not read, as no --labels or --test_list names them: {some_of(unread)}")
    strays = [name for name in other_files if not name.lower().endswith(TEXT_SUFFIXES)]
    if strays:
        print(f"  skipped: {describe_strays(strays)}, such as {strays[0]}")
