"""What an item's path says of it: its split, its fold, and its class or speaker."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import count

from cpc.data.files.items import Item
from cpc.data.files.titles import FACTS, SPLIT_WORDS, split_named_in
from cpc.errors import InputError

UNLABELLED = ("unlabelled", "unlabeled")
MEDIA_FOLDERS = ("images", "imgs", "jpegimages", "audio", "wav", "wavs", "clips")
FOLD = re.compile(r"fold[ _-]?0*(\d+)", re.IGNORECASE)
Folder = tuple[str, ...]


def read_folders(items: Sequence[Item]) -> list[str | None]:
    """Give `items` their splits and folds. Returns the first other folder that tells each apart."""
    folders = {name: tuple(name.split("/")) for name in {_parent(item) for item in items}}
    split_folders = _split_folders(folders.values())
    splits, folds, rests = {}, {}, dict[str, list[str]]()
    for name, parts in folders.items():
        depth = next((n for n in range(len(parts)) if parts[: n + 1] in split_folders), None)
        splits[name] = None if depth is None else split_folders[parts[: depth + 1]]
        folds[name] = next((match[1] for part in parts if (match := FOLD.fullmatch(part))), None)
        rests[name] = [p for n, p in enumerate(parts) if n != depth and p and not FOLD.fullmatch(p)]
        if any(part.lower() in UNLABELLED for part in parts):
            splits[name], rests[name] = splits[name] or ("train" if split_folders else None), []
    firsts: dict[str, str | None] = {}
    for split in "train", None, "dev", "test":
        own = {name: rest for name, rest in rests.items() if splits[name] == split}
        firsts |= _first_folders(own, known=set(firsts.values()))
    for item in items:
        item.split, item.fold = splits[_parent(item)], folds[_parent(item)]
    # macOS may store the accents of a name apart from their letters.
    firsts = {name: first and unicodedata.normalize("NFC", first) for name, first in firsts.items()}
    return [firsts[_parent(item)] for item in items]


def _first_folders(paths: dict[str, list[str]], known: set[str | None]) -> dict[str, str | None]:
    """Look through each folder that only wraps the rest, unless it is `known` from training."""
    for depth in count():
        level = {parts[depth] for parts in paths.values() if parts[depth:]}
        if wrappers := {name for name in level if name.lower() in MEDIA_FOLDERS}:
            # Its siblings, such as docs/ and annotations/, are neither classes nor speakers.
            paths = {
                name: p if wrappers & {*p[depth : depth + 1]} else [] for name, p in paths.items()
            }
        elif len(level) != 1 or level <= known:
            break
    return {name: parts[depth] if parts[depth:] else None for name, parts in paths.items()}


def _parent(item: Item) -> str:
    return item.name.rpartition("/")[0]


def _split_folders(folders: Collection[Folder]) -> dict[Folder, str | None]:
    """The folders that are splits. A class may also be called train, bullet_train or test_tube."""
    children: dict[Folder, set[str]] = defaultdict(set)
    for parts in folders:
        for depth, part in enumerate(parts):
            children[parts[:depth]] |= {part} - {""}
    found: dict[Folder, str | None] = {}
    for parent, names in children.items():
        named = {name: split for name in names if (split := split_named_in(name))}
        exact = {name: split for name, split in named.items() if name.lower() in SPLIT_WORDS}
        are_all_splits = all(name in named or name.lower() in UNLABELLED for name in names)
        has_subfolders = any((*parent, name) in children for name in named)
        if are_all_splits or has_subfolders or set(exact.values()) - {"train"}:
            loose = {name: split for name, split in named.items() if split not in exact.values()}
            chosen = exact | (loose if len(set(named.values())) > 1 else {})
            found |= {(*parent, name): split for name, split in chosen.items()}
    has_others = any(
        all(parts[:n] not in found for n in range(len(parts) + 1)) for parts in folders if parts[0]
    )
    # As in DCASE, a development set is for training if nothing else is.
    if set(found.values()) == {"dev", "test"} and not has_others:
        return {folder: split if split == "test" else None for folder, split in found.items()}
    if set(found.values()) == {"train"}:  # Beside other branches, a lone train/ is a class.
        return {
            folder: split
            for folder, split in found.items()
            if all(len(children[folder[:depth]]) == 1 for depth in range(len(folder) - 1))
        }
    return found


def compile_pattern(pattern: str) -> re.Pattern[str]:
    """From a pattern such as {label}_{speaker}_* to an expression for the end of a path."""
    roles = re.findall(r"\{(.*?)\}", pattern)
    allowed = [role for role in FACTS if role not in ("split", "text")]
    if not roles or len(set(roles) & set(allowed)) < len(roles):
        raise InputError(f"--pattern {pattern} must name some of {{{'}, {'.join(allowed)}}}, once.")
    expression = re.escape(pattern).replace(r"\*", "[^/]*")
    expression = re.sub(r"\\\{(\w+)\\\}", r"(?P<\1>[^/]+)", expression)
    return re.compile(rf"(?:^|/){expression}$")
