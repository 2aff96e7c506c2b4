"""Sentences with a class each: the paper's five sets as they are distributed, or a user's table."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

from cpc.data.files.folders import find_files
from cpc.data.files.tables import (
    LABEL_TITLES,
    MISSING,
    class_names,
    label_column,
    read_rows,
    titled,
)
from cpc.data.files.text import read_text
from cpc.errors import InputError

# Each set's two files, under each name that they go by.
FILES = {
    "MR": [("rt-polarity.neg", "rt-polarity.pos")],
    "CR": [("custrev.neg", "custrev.pos")],
    "Subj": [("subj.objective", "subj.subjective"), ("plot.tok.gt9.5000", "quote.tok.gt9.5000")],
    "MPQA": [("mpqa.neg", "mpqa.pos")],
    "TREC": [("TREC.train", "TREC.test"), ("train_5500.label", "TREC_10.label")],
}
TEXT_TITLES = ("text", "sentence", "review", "question", "utterance")
MAX_SENTENCES = 1_000_000


class SentenceSet(NamedTuple):
    name: str  # Empty for a user's table.
    sentences: list[str]
    labels: list[str]
    fixed_test: int = 0  # How many at the end are a test split.


def read_sets(
    path: Path, *, text_title: str | None = None, label_title: str | None = None
) -> list[SentenceSet]:
    """The table at `path`, or whichever of the five are in that folder, at any depth."""
    if not path.is_dir():
        return [_read_table(path, text_title, label_title)]
    found: dict[str, list[Path]] = {}
    for name in find_files(path, ("",)):
        found.setdefault(Path(name).name, []).append(path / name)
    sets = []
    for name, pairs in FILES.items():
        for pair in [each for each in pairs if found.keys() & each][:1]:
            if odd := [each for each in pair if len(found.get(each, [])) != 1]:
                raise InputError(f"{name} needs exactly one {odd[0]} in {path}; put it there once.")
            sets.append(_read_pair(name, [found[each][0] for each in pair]))
    return sets


def _read_pair(name: str, paths: list[Path]) -> SentenceSet:
    first, second = ([e.strip() for e in read_text(p).split("\n") if e.strip()] for p in paths)
    for path in (path for path, lines in zip(paths, (first, second), strict=True) if not lines):
        raise InputError(f"{path} is empty; copy it again.")
    if name != "TREC":
        classes = ("objective", "subjective") if name == "Subj" else ("negative", "positive")
        labels = [classes[0]] * len(first) + [classes[1]] * len(second)
        return SentenceSet(name, first + second, labels)
    parts = [line.partition(" ") for line in first + second]
    for tag in (tag for tag, _, _ in parts if ":" not in tag):
        raise InputError(
            f"a line of {paths[0]} or its twin starts {tag!r}; use the original files."
        )
    labels = [tag.partition(":")[0] for tag, _, _ in parts]
    return SentenceSet(name, [text for _, _, text in parts], labels, len(second))


def _read_table(path: Path, text_title: str | None, label_title: str | None) -> SentenceSet:
    rows = read_rows(path)
    header, columns = rows[0].cells, range(len(rows[0].cells))
    texts = titled(header, [text_title] if text_title else TEXT_TITLES)
    if len(texts) > 1 or (text_title and not texts):
        listed = ", ".join(map(repr, header))
        raise InputError(f"{path} has the columns {listed}; choose one with --text_column.")
    labelled = titled(header, [label_title] if label_title else LABEL_TITLES)
    text = max(
        texts or [each for each in columns if [each] != labelled],
        key=lambda n: sum(len(row.cells[n]) for row in rows),
    )
    label = label_column(path, rows, example=text, title=label_title)
    # A first row whose label no other row has is a header, whatever it says.
    is_titled = bool(texts or label_title) or header[label].casefold() in LABEL_TITLES
    has_header = is_titled or all(row.cells[label] != header[label] for row in rows[1:])
    pairs = [
        (cells[text], "" if cells[label] in MISSING else cells[label])
        for _, cells in rows[has_header:]
    ]
    names = [repr(header[each]) if has_header else each + 1 for each in (text, label)]
    print(f"{path}: the text is in column {names[0]}, and the label in column {names[1]}")
    if lacking := sum(not all(pair) for pair in pairs):
        print(f"{path}: {lacking:,} rows lack a text or a label, and are left out")
    pairs = [pair for pair in pairs if all(pair)]
    classes = class_names(path, (each for _, each in pairs))
    if not 2 <= len(classes) <= len(pairs) / 5 or not 20 <= len(pairs) <= MAX_SENTENCES:
        raise InputError(
            f"{path} has {len(pairs):,} sentences in {len(classes):,} classes; a probe needs 20 to "
            f"{MAX_SENTENCES:,}, two classes or more, and about five sentences of each."
        )
    for lone in (name for name, count in Counter(e for _, e in pairs).items() if count == 1):
        raise InputError(f"{path} has the label {lone!r} only once; remove that row, or add more.")
    return SentenceSet("", [each for each, _ in pairs], [each for _, each in pairs])
