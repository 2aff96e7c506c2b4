"""The files of a source folder: finding them, processing them, and listing them in messages."""

import os
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path, PurePosixPath

from tqdm import tqdm

from cpc.data.files.titles import split_named_in
from cpc.hardware import usable_cores

HIDDEN = (".", "@eaDir", "$RECYCLE.BIN", "__MACOSX")  # Systems make such folders for themselves.
OWN_OUTPUT = (  # These files mark a folder of shards, a run and a report.
    {"manifest.json", "index.npy"},
    {"run.json", "config.yaml"},
    {"index.html", "table.csv"},
)
MAX_REASONS = 20  # A summary gives this many reasons for leaving files out. The manifest has all.


def find_files(source: Path, suffixes: tuple[str, ...]) -> list[str]:
    """Return the sorted paths, relative to `source`, that end in one of `suffixes` in any case.

    Links are followed. Hidden files and folders, and folders that cpc wrote, are skipped.
    """

    def refuse(error: OSError) -> None:
        raise error

    names = []
    visited = set()
    root = source.resolve()
    for folder, subfolders, files in os.walk(source, onerror=refuse, followlinks=True):
        target = Path(folder).resolve()
        parts = Path(folder).relative_to(source).parts
        # A link must not put a file in twice, though a split may be made of links to the rest.
        splits = frozenset(filter(None, map(split_named_in, parts)))
        is_output = any(marks.issubset(files) for marks in OWN_OUTPUT)
        leads_back = root.is_relative_to(target)
        if (target, splits) in visited or (parts and (is_output or leads_back)):
            subfolders.clear()
            continue
        visited.add((target, splits))
        subfolders[:] = sorted(name for name in subfolders if not name.startswith(HIDDEN))
        prefix = "".join(f"{part}/" for part in parts)
        for name in files:
            if name.lower().endswith(suffixes) and not name.startswith("."):
                names.append(prefix + name)
    return sorted(names)


def work_ahead[File, Done](
    work: Callable[[File], Done], files: Sequence[File], *, quiet: bool = False
) -> Iterator[tuple[File, "Future[Done]"]]:
    """Yield each file with the future of `work(file)`, in order, and show a progress bar.

    The work runs a few files ahead on all cores. Threads suffice, as decoders release the GIL.
    """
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
    """Print each file that was left out and why. Where many share a reason, name the first."""
    print(f"  left out: {len(left_out):,} files")
    by_reason: dict[str, list[str]] = {}
    for name, reason in left_out.items():
        by_reason.setdefault(reason, []).append(name)
    for reason, names in list(by_reason.items())[:MAX_REASONS]:
        if len(names) > 3:
            print(f"    {names[0]}, like {len(names) - 1:,} more, {reason}")
        else:
            for name in names:
                print(f"    {name} {reason}")
    if len(by_reason) > MAX_REASONS:
        print("    and more, which manifest.json names")


def describe_strays(names: Sequence[str]) -> str:
    """Count files that are not of the wanted kind, and list their most common suffixes."""
    counts = Counter(PurePosixPath(name).suffix.lower() or "none" for name in names)
    suffixes = [suffix for suffix, _ in counts.most_common()]
    noun = "file" if len(names) == 1 else "files"
    return f"{len(names):,} {noun} with other suffixes ({some_of(suffixes, limit=5)})"


def some_of(names: Sequence[str], *, limit: int = 8) -> str:
    """Join the first `limit` names with commas, and end in dots if there are more."""
    listed = ", ".join(names[:limit])
    return f"{listed}, ..." if len(names) > limit else listed
