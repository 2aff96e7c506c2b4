"""Sentences with a class each: the paper's five sets as they are distributed, or a user's table."""

import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from cpc.data.files.classes import Classes, number_classes, require_one_spelling
from cpc.data.files.folders import find_files
from cpc.data.files.items import Item, facts_of
from cpc.data.files.splitting import can_separate_speakers
from cpc.data.files.tables import Table
from cpc.data.files.text import read_text
from cpc.data.files.titles import FACTS, split_named_in
from cpc.errors import InputError

# Each of the paper's sets has two files, which may go by several pairs of names.
FILES = {
    "MR": [("rt-polarity.neg", "rt-polarity.pos")],
    "CR": [("custrev.neg", "custrev.pos")],
    "Subj": [("subj.objective", "subj.subjective"), ("plot.tok.gt9.5000", "quote.tok.gt9.5000")],
    "MPQA": [("mpqa.neg", "mpqa.pos")],
    "TREC": [("TREC.train", "TREC.test"), ("train_5500.label", "TREC_10.label")],
}
MAX_SENTENCES = 1_000_000
TABLE_NAME = re.compile(r"(?i)[^/]*\.[ct]sv")


class SentenceSet(NamedTuple):
    """Labelled sentences for a classification probe.

    Attributes:
        name: The name of one of the paper's sets. It is empty for a user's table.
        items: The sentences, with their labels and any speakers, groups, splits and folds.
        classes: Their numbered classes.
    """

    name: str
    items: list[Item]
    classes: Classes

    @property
    def sentences(self) -> list[str]:
        """The sentences are the items' texts."""
        return [item.text or "" for item in self.items]

    @property
    def speakers(self) -> list[str | None] | None:
        """Each sentence's speaker is given only if a test can use other speakers than training."""
        names = [item.speaker for item in self.items]
        return names if can_separate_speakers(self.classes.strata.tolist(), names) else None

    @property
    def labels(self) -> list[str]:
        """Each sentence's label is given as it was written."""
        return [item.label or "" for item in self.items]


def read_sets(
    path: Path, titles: Mapping[str, str] | None = None, tag_separator: str | None = None
) -> list[SentenceSet]:
    """Read the sets of sentences at `path`. The result is empty if a folder holds none.

    Args:
        path: A table, or a folder with any of the paper's sets at any depth, or a folder with a
            table for each split.
        titles: The column titles that the user gave, by role.
        tag_separator: What stands between several labels in one cell.
    """
    if not path.is_dir():
        return [_read_tables(path, {path: None}, titles or {}, tag_separator)]
    sets = _read_paper_sets(path)
    if sets:
        if titles or tag_separator:
            raise InputError(f"{path} holds no table; drop --text_column and its like.")
        return sets
    splits = {}
    for file in sorted(path.glob("[!.]*")):
        split = split_named_in(file.stem)
        if split and TABLE_NAME.fullmatch(file.name):
            splits[file] = split
    if "train" not in splits.values():
        return []
    return [_read_tables(path, splits, titles or {}, tag_separator)]


def _read_paper_sets(folder: Path) -> list[SentenceSet]:
    by_file_name: dict[str, list[Path]] = {}
    for path in find_files(folder, ("",)):
        by_file_name.setdefault(Path(path).name, []).append(folder / path)
    sets = []
    for name, pairs in FILES.items():
        pair = next((pair for pair in pairs if by_file_name.keys() & pair), None)
        if pair is None:
            continue
        for file in pair:
            if len(by_file_name.get(file, [])) != 1:
                raise InputError(f"{name} needs exactly one {file} in {folder}; put it there once.")
        paths = [by_file_name[file][0] for file in pair]
        items = _read_trec(paths) if name == "TREC" else _read_two_classes(name, paths)
        classes = number_classes([item.label for item in items], None, name)
        sets.append(SentenceSet(name, items, classes))
    return sets


def _read_two_classes(name: str, paths: list[Path]) -> list[Item]:
    """Read a set that has a file for each class, with a sentence on each line."""
    labels = ("objective", "subjective") if name == "Subj" else ("negative", "positive")
    items = []
    for path, label in zip(paths, labels, strict=True):
        items += [Item(name, text=line, label=label) for line in _read_lines(path)]
    return items


def _read_trec(paths: list[Path]) -> list[Item]:
    """Read TREC's training and test files, whose lines start with CLASS:subclass."""
    lines = {"train": _read_lines(paths[0]), "test": _read_lines(paths[1])}
    items = []
    for split in lines:
        for line in lines[split]:
            tag, _, text = line.partition(" ")
            if ":" not in tag:
                raise InputError(
                    f"a line of {paths[0]} or its twin starts {tag!r}; use the original files."
                )
            items.append(Item("TREC", text=text, label=tag.partition(":")[0], split=split))
    return items


def _read_lines(path: Path) -> list[str]:
    lines = [line.strip() for line in read_text(path).split("\n") if line.strip()]
    if not lines:
        raise InputError(f"{path} is empty; copy it again.")
    return lines


def _read_tables(
    source: Path,
    splits: Mapping[Path, str | None],
    titles: Mapping[str, str],
    separator: str | None,
) -> SentenceSet:
    """Read one set from several tables, each of which may be a split."""
    items = []
    for path, split in splits.items():
        items += _read_table(Table(path, titles), split)
    items = _without_hidden_test(items)
    require_one_spelling(sorted({item.speaker or "" for item in items}), "speakers", source)
    classes = number_classes([item.label for item in items], separator, source)
    _require_enough(source, items, classes)
    return SentenceSet("", items, classes)


def _read_table(table: Table, split: str | None) -> list[Item]:
    columns = table.columns_of(FACTS)
    # In a table of two columns, either title is enough to identify both.
    for role, known in ("text", "label"), ("label", "text"):
        if role not in columns and known in columns:
            column = table.other_column(role, columns[known])
            if column is not None:
                columns[role] = column
    if "text" in columns and "label" not in columns and split == "test":
        print(f"{table.path} has no labels, and is left out")
        return []
    for role in "text", "label":
        if role not in columns:
            raise table.ambiguous(role, is_optional=False)
    print(table.describe(columns))
    rows = table.rows
    labels = table.cells(columns["label"])
    if not table.has_header and labels.count(labels[0]) == 1:  # It is a header after all.
        rows = rows[1:]
    items = []
    for row in rows:
        item = Item("the row", split=split)
        item.learn(facts_of(table, row, columns), table.where(row))
        if item.text and item.label:
            items.append(item)
    lacking = len(rows) - len(items)
    if lacking:
        print(f"{table.path}: {lacking:,} rows lack a text or a label, and are left out")
    return items


def _require_enough(source: Path, items: list[Item], classes: Classes) -> None:
    if not 2 <= len(classes.names) <= len(items) / 5 or not 20 <= len(items) <= MAX_SENTENCES:
        raise InputError(
            f"{source} has {len(items):,} sentences in {len(classes.names):,} classes; a probe "
            f"needs 20 to {MAX_SENTENCES:,}, two classes or more, and about five sentences of each."
        )
    counts = Counter(item.label for item in items)
    singles = [label for label, count in counts.items() if count == 1]
    if singles and not classes.label_sets:
        raise InputError(
            f"{source} has the label {singles[0]!r} only once; remove that row, or add more."
        )


def _without_hidden_test(items: list[Item]) -> list[Item]:
    """Drop a test split whose labels are kept secret, and are all one placeholder such as -1."""
    test_labels = {item.label for item in items if item.split == "test"}
    others = [item for item in items if item.split != "test"]
    if len(test_labels) == 1 and not any(item.label in test_labels for item in others):
        print(f"The test split is left out, as its only label, {test_labels.pop()}, is no class")
        items = others
    splits = {item.split for item in items}
    if "dev" in splits and "test" not in splits:
        print("The dev split is tested on, as there is no test split to score")
    return items
