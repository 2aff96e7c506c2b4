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

# Each set's two files, under each name that they go by.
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
    name: str  # Empty for a user's table.
    items: list[Item]
    classes: Classes

    @property
    def sentences(self) -> list[str]:
        return [item.text or "" for item in self.items]

    @property
    def speakers(self) -> list[str | None] | None:
        """Each sentence's speaker, if a test can be of other speakers than training."""
        names = [item.speaker for item in self.items]
        return names if can_separate_speakers(self.classes.strata.tolist(), names) else None

    @property
    def labels(self) -> list[str]:
        return [item.label or "" for item in self.items]


def read_sets(
    path: Path, titles: Mapping[str, str] | None = None, tag_separator: str | None = None
) -> list[SentenceSet]:
    """The table at `path`. In a folder: any of the five at any depth, or a table for each split."""
    if not path.is_dir():
        return [_read_tables(path, {path: None}, titles or {}, tag_separator)]
    found: dict[str, list[Path]] = {}
    for name in find_files(path, ("",)):
        found.setdefault(Path(name).name, []).append(path / name)
    sets = []
    for name, pairs in FILES.items():
        for pair in [each for each in pairs if found.keys() & each][:1]:
            if odd := [each for each in pair if len(found.get(each, [])) != 1]:
                raise InputError(f"{name} needs exactly one {odd[0]} in {path}; put it there once.")
            sets.append(_read_pair(name, [found[each][0] for each in pair]))
    tables = {file: split_named_in(file.stem) for file in sorted(path.glob("[!.]*"))}
    tables = {
        file: split for file, split in tables.items() if TABLE_NAME.fullmatch(file.name) and split
    }
    if not sets and "train" in tables.values():
        return [_read_tables(path, tables, titles or {}, tag_separator)]
    if sets and (titles or tag_separator):
        raise InputError(f"{path} holds no table; drop --text_column and its like.")
    return sets


def _read_pair(name: str, paths: list[Path]) -> SentenceSet:
    first, second = ([e.strip() for e in read_text(p).split("\n") if e.strip()] for p in paths)
    for path in (path for path, lines in zip(paths, (first, second), strict=True) if not lines):
        raise InputError(f"{path} is empty; copy it again.")
    if name != "TREC":
        classes = ("objective", "subjective") if name == "Subj" else ("negative", "positive")
        labels = [classes[0]] * len(first) + [classes[1]] * len(second)
        items = [
            Item(name, text=t, label=label) for t, label in zip(first + second, labels, strict=True)
        ]
        return SentenceSet(name, items, number_classes(labels, None, name))
    parts = [line.partition(" ") for line in first + second]
    for tag in (tag for tag, _, _ in parts if ":" not in tag):
        raise InputError(
            f"a line of {paths[0]} or its twin starts {tag!r}; use the original files."
        )
    labels = [tag.partition(":")[0] for tag, _, _ in parts]
    splits = ["train"] * len(first) + ["test"] * len(second)
    items = [
        Item(name, text=text, label=label, split=split)
        for (_, _, text), label, split in zip(parts, labels, splits, strict=True)
    ]
    return SentenceSet(name, items, number_classes(labels, None, name))


def _read_tables(
    source: Path,
    splits: Mapping[Path, str | None],
    titles: Mapping[str, str],
    separator: str | None,
) -> SentenceSet:
    """One set from several tables, each of which may be a split."""
    items = []
    for path, split in splits.items():
        table = Table(path, titles)
        columns = table.columns_of(FACTS)
        for role, other in ("text", "label"), ("label", "text"):
            beside = table.other_column(role, columns[other]) if other in columns else None
            if role not in columns and beside is not None:
                columns[role] = beside
        if "text" in columns and "label" not in columns and split == "test":
            print(f"{path} has no labels, and is left out")
            continue
        for role in "text", "label":
            if role not in columns:
                raise table.ambiguous(role, is_optional=False)
        print(table.describe(columns))
        labels = table.cells(columns["label"])
        if not table.has_header and labels.count(labels[0]) == 1:  # It is a header after all.
            del table.rows[0]
        own = []
        for row in table.rows:
            own.append(item := Item("the row", split=split))
            item.learn(facts_of(table, row, columns), table.where(row))
        items += (whole := [item for item in own if item.text and item.label])
        if len(whole) < len(own):
            print(
                f"{path}: {len(own) - len(whole):,} rows lack a text or a label, and are left out"
            )
    items = _without_hidden_test(items)
    require_one_spelling(sorted({item.speaker or "" for item in items}), "speakers", source)
    classes = number_classes([item.label for item in items], separator, source)
    if not 2 <= len(classes.names) <= len(items) / 5 or not 20 <= len(items) <= MAX_SENTENCES:
        raise InputError(
            f"{source} has {len(items):,} sentences in {len(classes.names):,} classes; a probe "
            f"needs 20 to {MAX_SENTENCES:,}, two classes or more, and about five sentences of each."
        )
    counts = Counter(item.label for item in items)
    if not classes.label_sets and (lone := [name for name in counts if counts[name] == 1]):
        raise InputError(
            f"{source} has the label {lone[0]!r} only once; remove that row, or add more."
        )
    return SentenceSet("", items, classes)


def _without_hidden_test(items: list[Item]) -> list[Item]:
    """A test split whose labels are kept secret has a placeholder, such as -1, for each."""
    tested = {item.label for item in items if item.split == "test"}
    if len(tested) == 1 and not any(item.label in tested for item in items if item.split != "test"):
        print(
            f"The test split is left out, as its only label, {min(map(str, tested))}, is no class"
        )
        items = [item for item in items if item.split != "test"]
    splits = {item.split for item in items}
    if "dev" in splits and "test" not in splits:
        print("The dev split is tested on, as there is no test split to score")
    return items
