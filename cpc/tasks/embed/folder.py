"""A folder of features: one checkpoint's, each from a known source, and each whole or absent."""

import hashlib
import json
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from cpc.errors import InputError
from cpc.files import exists, replacing
from cpc.tasks.embed.arrays import ArrayWriter

VERSION = 1
ABOUT, LEDGER, LINES = "features.json", ".sources", ".lines.json"


class Entry(NamedTuple):
    """A line of the ledger."""

    name: str
    source: str  # Relative to the folder.
    sha256: str  # Of the source.
    size: int  # Of the features.


class FeatureFolder:
    def __init__(self, path: Path, about: dict[str, Any]) -> None:
        self.path, self._about = path, {"version": VERSION, **about}
        self.keeps_means: bool = about["mean"]
        self._entries: dict[str, Entry] = {}
        self._digests: dict[str, str] = {}

    def claim(self, sources: Mapping[str, Path]) -> dict[str, Path]:
        """Refuse to mix or to overwrite anything else's files. Returns what is not yet done."""
        if exists(self.path / ABOUT):
            self._require_same_model()
            self._read_ledger()
        left = {name: path for name, path in sources.items() if not self._is_done(name, path)}
        if left and not exists(self.path / ABOUT):
            (self.path / LEDGER).unlink(missing_ok=True)
            with replacing(self.path / ABOUT) as file:
                file.write(json.dumps(self._about, indent=1).encode() + b"\n")
        for name in left:  # Features of what a source once held must not outlive a failure.
            (self.path / name).with_suffix(LINES).unlink(missing_ok=True)
            (self.path / name).unlink(missing_ok=True)
        return left

    def begin(self, name: str, source: Path) -> ArrayWriter:
        self._digests[name] = _digest(source)  # Now, as a recorder may still be adding to it.
        return ArrayWriter(self.path / name, mean=self.keeps_means)

    def finish(self, name: str, source: Path, array: ArrayWriter) -> None:
        digest, size = self._digests.pop(name), array.finish()
        entry = Entry(name, os.path.relpath(source.resolve(), self.path.resolve()), digest, size)
        with (self.path / LEDGER).open("a") as ledger:
            ledger.write(f"\n{json.dumps(entry)}")  # The break first, as a kill may cut a line.
        array.keep()

    def add_line_numbers(self, name: str, read: Callable[[], list[int] | None]) -> None:
        """Say beside an array which line each row is from, if that is not there yet."""
        path = (self.path / name).with_suffix(LINES)
        if not exists(path) and (numbers := read()) is not None:
            with replacing(path) as file:
                file.write(json.dumps(numbers).encode() + b"\n")

    def _require_same_model(self) -> None:
        try:
            earlier = dict(json.loads((self.path / ABOUT).read_bytes()))
        except (ValueError, TypeError):
            earlier = {}
        if "checkpoint_sha256" not in earlier:
            raise InputError(f"{self.path / ABOUT} is not from `cpc embed`; choose another --out.")
        for key in "version", "checkpoint_sha256", "features", "mean", "rows":
            if earlier.get(key) != self._about.get(key):
                other = "another checkpoint" if "sha" in key else f"{key}={earlier.get(key)}"
                raise InputError(
                    f"{self.path} holds features made with {other}; choose another --out, or "
                    "delete that folder."
                )

    def _read_ledger(self) -> None:
        with suppress(FileNotFoundError):
            for line in (self.path / LEDGER).read_bytes().splitlines():
                with suppress(ValueError, TypeError):
                    entry = Entry(*json.loads(line))
                    self._entries[entry.name] = entry

    def _is_done(self, name: str, source: Path) -> bool:
        if not exists(path := self.path / name):
            return False
        if not (entry := self._entries.get(name)):
            raise InputError(f"{path} is not known to be this model's; choose another --out.")
        if _digest(source) == entry.sha256:
            return path.stat().st_size == entry.size
        earlier = (self.path / entry.source).resolve()
        if exists(earlier) and earlier != source.resolve():
            raise InputError(f"{path} is from {earlier}; choose another --out for {source}.")
        return False


def _digest(source: Path) -> str:
    with suppress(OSError):  # Its reader will say what is wrong.
        if source.is_file():
            with source.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()[:16]
    return ""
