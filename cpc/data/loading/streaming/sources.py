"""Finds the shards that a path names, when it is not a folder from `cpc prepare`."""

import glob
import math
import re
import zlib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from io import BufferedReader, FileIO
from pathlib import Path
from threading import Event

from braceexpand import braceexpand

from cpc.data.files.text import read_lines
from cpc.data.loading.streaming.download import Download
from cpc.data.loading.streaming.urls import is_url, without_secrets
from cpc.data.shards.manifest import MANIFEST
from cpc.errors import InputError
from cpc.files import exists

TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst")
MAX_SHARDS = 1_000_000
HEAD_BYTES = 2**16  # A shard is recognised by its size and the checksum of this many first bytes.
INSPECTING_THREADS = 16


@dataclass(frozen=True)
class Source:
    """One shard, which is a file or a URL, as it was when the job started."""

    location: str = field(repr=False)  # A URL may hold a signature, so messages use `name`.
    size: int  # In bytes. It is 0 if a server does not say.
    head_crc32: int  # The checksum of its first HEAD_BYTES.
    withheld: int = 0  # This many of its first samples are used for validation instead.

    @property
    def name(self) -> str:
        """The location without any password or signature, which is safe to show."""
        return without_secrets(self.location)

    def open(self, closed: Event) -> BufferedReader:
        """Open the shard, unless it has changed. Setting `closed` ends a download's retries."""
        file, size = _open(self.location, closed)
        if (size, _head_crc32(file)) != (self.size, self.head_crc32):
            file.close()
            raise InputError(f"{self.name} changed during the run; restore it, and run again.")
        return file


def find_locations(path: str) -> list[str] | None:
    """Return the files or URLs to stream, or None if `path` is to be read as a prepared folder.

    `path` is a file, a URL, a folder of shards, a brace or glob pattern, or a .txt file that lists
    files, URLs and patterns.
    """
    if Path(path).is_dir():
        locations = _in_folder(Path(path))
    elif path.lower().endswith(".txt") and not is_url(path):
        locations = _in_list(Path(path))
    elif re.search(r"[:{*?]", path) or Path(path).is_file() or path.endswith(TAR_SUFFIXES):
        locations = _expand(path, Path())
    else:
        return None
    if not locations:
        return None
    commonest, times = Counter(locations).most_common(1)[0]
    if times > 1:
        raise InputError(f"{without_secrets(commonest)} is named {times} times; name it once.")
    return locations


def inspect_shards(locations: list[str]) -> list[Source]:
    """Read the start of every shard, so that a missing one stops the job before it trains."""

    def inspect_one(location: str) -> Source:
        file, size = _open(location, None)
        with file:
            return Source(location, size, _head_crc32(file))

    with ThreadPoolExecutor(INSPECTING_THREADS) as pool:
        return list(pool.map(inspect_one, locations))


def _open(location: str, closed: Event | None) -> tuple[BufferedReader, int]:
    """Open a file or a URL, and return it with its size in bytes."""
    if is_url(location):
        download = Download(location, closed)
        return BufferedReader(download, HEAD_BYTES), download.size
    return BufferedReader(FileIO(location), HEAD_BYTES), Path(location).stat().st_size


def _head_crc32(file: BufferedReader) -> int:
    return zlib.crc32(file.peek()[:HEAD_BYTES])


def _in_folder(folder: Path) -> list[str]:
    """List the shards in `folder`. A folder from `cpc prepare` has none to stream."""
    if exists(folder / MANIFEST):
        return []
    names = sorted(path.name for path in folder.iterdir() if not path.name.startswith("."))
    names = [name for name in names if name.endswith(TAR_SUFFIXES)]
    series = sorted({re.sub(r"\d+", "*", name) for name in names})
    if len(series) > 1:  # One of them may be a test split.
        raise InputError(
            f"{folder} has no {MANIFEST}, and several series of shards ({', '.join(series[:4])}); "
            f"name those to train on, as in '{folder / series[-1]}'."
        )
    return [str(folder / name) for name in names]


def _in_list(path: Path) -> list[str]:
    """List the shards that the lines of a text file name. Paths are relative to that file."""
    locations = []
    for where, line in read_lines(path):
        if line.startswith("#"):
            continue
        try:
            locations += _expand(line, path.parent)
        except InputError as error:
            raise InputError(f"{where}: {error}") from error
    if not locations:
        raise InputError(f"{path} lists no shards; write one file or URL a line.")
    return locations


def _expand(pattern: str, base: Path) -> list[str]:
    """List the URLs, or the files relative to `base`, that `pattern` names."""
    if is_url(pattern):
        return _expand_braces(pattern)
    if re.match(r"pipe:|\w\w+://", pattern):
        raise InputError(
            f"{pattern.partition(':')[0]}: addresses are not opened; give files, or http(s) URLs "
            "such as an object store's signed ones."
        )
    files = []
    for name in _expand_braces(pattern):
        files += _matching_files(base / Path(name).expanduser())
    return files


def _expand_braces(pattern: str) -> list[str]:
    """Expand ranges such as {000..127}, and lists such as {a,b}."""
    shown = without_secrets(pattern)
    ranges = re.findall(r"\{(\d+)\.\.(\d+)", pattern)
    if math.prod(abs(int(last) - int(first)) + 1 for first, last in ranges) > MAX_SHARDS:
        raise InputError(f"{shown} names over {MAX_SHARDS:,} shards; narrow it.")
    try:
        return list(braceexpand(pattern, escape=False))
    except ValueError as error:
        raise InputError(f"{shown} has unbalanced braces; write them as {{000..127}}.") from error


def _matching_files(pattern: Path) -> list[str]:
    """Expand a glob, and refuse one that mixes test shards with others."""
    if pattern.is_file():
        return [str(pattern)]
    matches = sorted(glob.glob(str(pattern)))  # noqa: PTH207
    if not matches:
        raise InputError(f"{pattern} does not exist; correct the path.")
    tests = [match for match in matches if Path(match).name.startswith("test")]
    if 0 < len(tests) < len(matches):
        raise InputError(f"{pattern} also matches {tests[0]}; leave the test shards out of it.")
    return matches
