"""Finds the files of a source folder, and works through them on all cores."""

import os
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path, PurePosixPath

from tqdm import tqdm

from cpc.data.files.titles import split_named_in
from cpc.hardware import usable_cores

HIDDEN = (".", "@eaDir", "$RECYCLE.BIN", "__MACOSX")  # Folders that a system makes for itself.
OWN_OUTPUT = (  # The files that mark shards, a run and a report.
    {"manifest.json", "index.npy"},
    {"run.json", "config.yaml"},
    {"index.html", "table.csv"},
)
MOST_NAMED = 20  # In a summary. The manifest names all.


def find_files(source: Path, suffixes: tuple[str, ...]) -> list[str]:
    """The sorted paths, within `source`, that end in `suffixes` in any case and are not hidden."""

    def refuse(error: OSError) -> None:
        raise error

    names, visited, root = [], set(), source.resolve()
    for folder, subfolders, files in os.walk(source, onerror=refuse, followlinks=True):
        real, parts = Path(folder).resolve(), Path(folder).relative_to(source).parts
        # A link must not put a file in twice, though a split may be made of links to the rest.
        splits = frozenset(filter(None, map(split_named_in, parts)))
        is_ours = any(marks <= {*files} for marks in OWN_OUTPUT)
        if (real, splits) in visited or (parts and (is_ours or root.is_relative_to(real))):
            subfolders.clear()
            continue
        visited.add((real, splits))
        subfolders[:] = sorted(name for name in subfolders if not name.startswith(HIDDEN))
        prefix = "".join(f"{part}/" for part in parts)
        names += [
            prefix + name for name in files if name.lower().endswith(suffixes) and name[0] != "."
        ]
    return sorted(names)


def work_ahead[File, Done](
    work: Callable[[File], Done], files: Sequence[File], *, quiet: bool = False
) -> Iterator[tuple[File, "Future[Done]"]]:
    """Each file with its work, in order, behind a progress bar. Decoders release the GIL."""
    workers = usable_cores()
    bar = tqdm(files, "Preparing", leave=False, unit="file", disable=quiet or None)
    with ThreadPoolExecutor(workers) as pool, bar:
        pending: deque[tuple[File, Future[Done]]] = deque()
        for file in bar:
            pending.append((file, pool.submit(work, file)))
            if len(pending) > 2 * workers:
                yield pending.popleft()
        yield from pending


def print_left_out(left_out: dict[str, str]) -> None:
    """Name the files, or where many share a reason, the first of them."""
    print(f"  left out: {len(left_out):,} files")
    by_reason: dict[str, list[str]] = {}
    for name, reason in left_out.items():
        by_reason.setdefault(reason, []).append(name)
    for reason, names in list(by_reason.items())[:MOST_NAMED]:
        for name in names if len(names) <= 3 else [f"{names[0]}, like {len(names) - 1:,} more,"]:
            print(f"    {name} {reason}")
    if len(by_reason) > MOST_NAMED:
        print("    and more, which manifest.json names")


def describe_strays(names: Sequence[str]) -> str:
    kinds = Counter(PurePosixPath(name).suffix.lower() or "none" for name in names)
    usual = ", ".join(kind for kind, _ in kinds.most_common(5))
    return f"{len(names):,} files with other suffixes ({usual}{', ...' * (len(kinds) > 5)})"


def some_of(names: Sequence[str]) -> str:
    return ", ".join(names[:8]) + ", ..." * (len(names) > 8)
