"""The facts that an item's path gives: its split, its fold, and its class or speaker."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import count
from typing import NamedTuple

from cpc.data.files.items import Item
from cpc.data.files.titles import FACTS, SPLIT_WORDS, split_named_in
from cpc.errors import InputError

UNLABELLED = ("unlabelled", "unlabeled")
MEDIA_FOLDERS = ("images", "imgs", "jpegimages", "audio", "wav", "wavs", "clips")
FOLD = re.compile(r"fold[ _-]?0*(\d+)", re.IGNORECASE)
Folder = tuple[str, ...]  # The parts of a folder's path within the source.


class _FolderFacts(NamedTuple):
    split: str | None
    fold: str | None
    other_parts: list[str]  # The parts of its path that name neither.


def read_folders(items: Sequence[Item]) -> list[str | None]:
    """Set the split and fold of each item from its folders, and return each item's class folder.

    The class folder is the first other folder that distinguishes the items, such as cat in
    pets/train/images/cat/1.jpg. The caller decides whether it names a class or a speaker.
    """
    folders = {name: tuple(name.split("/")) for name in {item.folder for item in items}}
    split_folders = _find_split_folders(folders.values())
    facts = {name: _read_folder(parts, split_folders) for name, parts in folders.items()}
    class_folders: dict[str, str | None] = {}
    for split in "train", None, "dev", "test":
        paths = {name: found.other_parts for name, found in facts.items() if found.split == split}
        class_folders |= _find_class_folders(paths, known=set(class_folders.values()))
    for item in items:
        found = facts[item.folder]
        item.split = found.split
        item.fold = found.fold
    return [class_folders[item.folder] for item in items]


def compile_pattern(pattern: str) -> re.Pattern[str]:
    """Turn a pattern such as {label}_{speaker}_* into an expression for the end of a path."""
    roles = re.findall(r"\{(.*?)\}", pattern)
    allowed = [role for role in FACTS if role not in ("split", "text")]
    if not roles or len(set(roles) & set(allowed)) < len(roles):
        fields = ", ".join("{" + role + "}" for role in allowed)
        raise InputError(f"--pattern {pattern} must name some of {fields}, once.")
    expression = re.escape(pattern).replace(r"\*", "[^/]*")
    expression = re.sub(r"\\\{(\w+)\\\}", r"(?P<\1>[^/]+)", expression)
    return re.compile(rf"(?:^|/){expression}$")


def _read_folder(parts: Folder, split_folders: dict[Folder, str | None]) -> _FolderFacts:
    """Read the path of one folder. The outermost split and the outermost fold count."""
    split_depth = next(
        (depth for depth in range(len(parts)) if parts[: depth + 1] in split_folders), None
    )
    split = None if split_depth is None else split_folders[parts[: split_depth + 1]]
    folds = [match[1] for match in map(FOLD.fullmatch, parts) if match]
    fold = folds[0] if folds else None
    if any(part.lower() in UNLABELLED for part in parts):
        if split is None and split_folders:
            split = "train"
        return _FolderFacts(split, fold, [])
    other_parts = [
        part
        for depth, part in enumerate(parts)
        if part and depth != split_depth and not FOLD.fullmatch(part)
    ]
    return _FolderFacts(split, fold, other_parts)


def _find_class_folders(
    paths: dict[str, list[str]], known: set[str | None]
) -> dict[str, str | None]:
    """Return the part of each path that lies at the first level with a choice of folders.

    A folder that only wraps the rest is skipped, unless it is a class `known` from training.
    """
    for depth in count():
        at_depth = {name: parts[depth] for name, parts in paths.items() if depth < len(parts)}
        level = set(at_depth.values())
        media = {part for part in level if part.lower() in MEDIA_FOLDERS}
        if media:
            # Their siblings, such as docs/ and annotations/, are neither classes nor speakers.
            paths = {
                name: parts if at_depth.get(name) in media else [] for name, parts in paths.items()
            }
        elif len(level) != 1 or level <= known:
            break
    # macOS may store the accents of a name apart from their letters.
    found = {name: unicodedata.normalize("NFC", part) for name, part in at_depth.items()}
    return {name: found.get(name) for name in paths}


def _find_split_folders(folders: Collection[Folder]) -> dict[Folder, str | None]:
    """Return the folders that are splits, each with its split."""
    children: dict[Folder, set[str]] = defaultdict(set)
    for parts in folders:
        for depth, part in enumerate(parts):
            if part:
                children[parts[:depth]].add(part)
    found: dict[Folder, str | None] = {}
    for parent in children:
        for name, split in _splits_among_children(parent, children).items():
            found[*parent, name] = split

    def is_in_a_split(parts: Folder) -> bool:
        return any(parts[:depth] in found for depth in range(len(parts) + 1))

    def has_other_branches(parts: Folder) -> bool:
        return any(len(children[parts[:depth]]) != 1 for depth in range(len(parts) - 1))

    splits = set(found.values())
    # As in DCASE, a development set is for training if nothing else is.
    if splits == {"dev", "test"} and all(is_in_a_split(parts) for parts in folders if parts[0]):
        return {folder: split if split == "test" else None for folder, split in found.items()}
    if splits == {"train"}:  # Beside other branches, a lone train/ is a class.
        return {folder: split for folder, split in found.items() if not has_other_branches(folder)}
    return found


def _splits_among_children(parent: Folder, children: dict[Folder, set[str]]) -> dict[str, str]:
    """Return the subfolders of `parent` that are splits, each with its split.

    The name alone does not decide, since a class may be called train, bullet_train or test_tube.
    """
    names = children[parent]
    named = {}
    for name in names:
        split = split_named_in(name)
        if split:
            named[name] = split
    exact = {name: split for name, split in named.items() if name.lower() in SPLIT_WORDS}
    are_all_splits = all(name in named or name.lower() in UNLABELLED for name in names)
    has_subfolders = any((*parent, name) in children for name in named)
    has_dev_or_test = any(split != "train" for split in exact.values())
    if not (are_all_splits or has_subfolders or has_dev_or_test):
        return {}
    if len(set(named.values())) < 2:
        return exact
    # A name such as dev-clean counts only if no folder has the bare word for its split.
    return exact | {name: split for name, split in named.items() if split not in exact.values()}
