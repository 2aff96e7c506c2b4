"""Finds the files of a source folder, and works through them on all cores."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from tqdm import tqdm

from cpc.hardware import usable_cores

HIDDEN = (".", "@eaDir")  # The second holds a Synology server's thumbnails.
File = TypeVar("File")
Done = TypeVar("Done")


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


def work_ahead(
    work: Callable[[File], Done], files: Sequence[File]
) -> Iterator[tuple[File, "Future[Done]"]]:
    """Each file with its work, in order, behind a progress bar. Decoders release the GIL."""
    workers = usable_cores()
    bar = tqdm(files, "Preparing", leave=False, unit="file", disable=None)
    with ThreadPoolExecutor(workers) as pool, bar:
        pending: deque[tuple[File, Future[Done]]] = deque()
        for file in bar:
            pending.append((file, pool.submit(work, file)))
            if len(pending) > 2 * workers:
                yield pending.popleft()
        yield from pending
