"""Finds the files of a source folder, and works through them on all cores."""

import os
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path, PurePosixPath

from tqdm import tqdm

from cpc.hardware import usable_cores

HIDDEN = (".", "@eaDir", "$RECYCLE.BIN", "__MACOSX")  # Folders that a system makes for itself.
MOST_NAMED = 20  # In a summary. The manifest names all.


def find_files(source: Path, suffixes: tuple[str, ...]) -> list[str]:
    """The sorted paths, within `source`, that end in `suffixes` in any case and are not hidden."""

    def refuse(error: OSError) -> None:
        raise error

    names, visited = [], set()
    for folder, subfolders, files in os.walk(source, onerror=refuse, followlinks=True):
        if (real := Path(folder).resolve()) in visited:
            subfolders.clear()  # A link back into the tree must not put a file in twice.
            continue
        visited.add(real)
        subfolders[:] = sorted(name for name in subfolders if not name.startswith(HIDDEN))
        prefix = "".join(f"{part}/" for part in Path(folder).relative_to(source).parts)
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
    for name, reason in list(left_out.items())[:MOST_NAMED]:
        print(f"    {name} {reason}")
    if len(left_out) > MOST_NAMED:
        print(f"    and {len(left_out) - MOST_NAMED:,} more, which manifest.json names")


def describe_strays(names: Sequence[str]) -> str:
    kinds = Counter(PurePosixPath(name).suffix.lower() or "none" for name in names)
    usual = ", ".join(kind for kind, _ in kinds.most_common(5))
    return f"{len(names):,} files with other suffixes ({usual}{', ...' * (len(kinds) > 5)})"


def some_of(names: Sequence[str]) -> str:
    return ", ".join(names[:8]) + ", ..." * (len(names) > 8)
