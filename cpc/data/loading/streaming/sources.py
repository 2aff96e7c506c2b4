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
MAX_SHARDS, HEAD_BYTES = 1_000_000, 2**16


@dataclass(frozen=True)
class Source:
    """One shard, as it was when the job started."""

    location: str = field(repr=False)  # A URL may hold a signature, so messages use `name`.
    size: int  # 0 if a server does not say.
    head_crc32: int
    withheld: int = 0  # Its first samples, which are held out of training.

    @property
    def name(self) -> str:
        return without_secrets(self.location)

    def open(self, closed: Event) -> BufferedReader:
        file, size = _open(self.location, closed)
        if (size, _head_crc32(file)) != (self.size, self.head_crc32):
            file.close()
            raise InputError(f"{self.name} changed during the run; restore it, and run again.")
        return file


def find_locations(path: str) -> list[str] | None:
    """The files or URLs to stream, or None if `path` is to be read as a prepared folder."""
    if Path(path).is_dir():
        locations = _in_folder(Path(path))
    elif path.lower().endswith(".txt") and not is_url(path):
        locations = _in_list(Path(path))
    elif re.search(r"[:{*?]", path) or Path(path).is_file() or path.endswith(TAR_SUFFIXES):
        locations = _expand(path, Path())
    else:
        return None
    for name, times in Counter(locations).most_common(1):
        if times > 1:
            raise InputError(f"{without_secrets(name)} is named {times} times; name it once.")
    return locations or None


def inspect(locations: list[str]) -> list[Source]:
    """Look at the start of every shard, so that a missing one stops the job now."""

    def look(location: str) -> Source:
        file, size = _open(location, None)
        with file:
            return Source(location, size, _head_crc32(file))

    with ThreadPoolExecutor(16) as pool:
        return list(pool.map(look, locations))


def _open(location: str, closed: Event | None) -> tuple[BufferedReader, int]:
    if is_url(location):
        download = Download(location, closed)
        return BufferedReader(download, HEAD_BYTES), download.size
    return BufferedReader(FileIO(location), HEAD_BYTES), Path(location).stat().st_size


def _head_crc32(file: BufferedReader) -> int:
    return zlib.crc32(file.peek()[:HEAD_BYTES])


def _in_folder(folder: Path) -> list[str]:
    if exists(folder / MANIFEST):
        return []
    names = sorted(each.name for each in folder.iterdir() if not each.name.startswith("."))
    names = [name for name in names if name.endswith(TAR_SUFFIXES)]
    if len(series := sorted({re.sub(r"\d+", "*", name) for name in names})) > 1:
        raise InputError(  # One of them may be a test split.
            f"{folder} has no {MANIFEST}, and several series of shards ({', '.join(series[:4])}); "
            f"name those to train on, as in '{folder / series[-1]}'."
        )
    return [str(folder / name) for name in names]


def _in_list(path: Path) -> list[str]:
    locations = []
    for where, line in read_lines(path):
        try:
            locations += [] if line.startswith("#") else _expand(line, path.parent)
        except InputError as error:
            raise InputError(f"{where}: {error}") from error
    if not locations:
        raise InputError(f"{path} lists no shards; write one file or URL a line.")
    return locations


def _expand(pattern: str, base: Path) -> list[str]:
    shown = without_secrets(pattern)
    if not is_url(pattern) and re.match(r"pipe:|\w\w+://", pattern):
        raise InputError(
            f"{pattern.partition(':')[0]}: addresses are not opened; give files, or http(s) URLs "
            "such as an object store's signed ones."
        )
    ranges = re.findall(r"\{(\d+)\.\.(\d+)", pattern)
    if math.prod(abs(int(last) - int(first)) + 1 for first, last in ranges) > MAX_SHARDS:
        raise InputError(f"{shown} names over {MAX_SHARDS:,} shards; narrow it.")
    try:
        names = list(braceexpand(pattern, escape=False))
    except ValueError as error:
        raise InputError(f"{shown} has unbalanced braces; write them as {{000..127}}.") from error
    if is_url(pattern):
        return names
    found = []
    for name in names:
        literal = base / Path(name).expanduser()
        matches = [str(literal)] if literal.is_file() else sorted(glob.glob(str(literal)))  # noqa: PTH207
        if not matches:
            raise InputError(f"{literal} does not exist; correct the path.")
        tests = [each for each in matches if Path(each).name.startswith("test")]
        if 0 < len(tests) < len(matches):
            raise InputError(f"{literal} also matches {tests[0]}; leave the test shards out of it.")
        found += matches
    return found
