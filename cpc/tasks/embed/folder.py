"""The output folder of `cpc embed`.

A folder holds the features of one checkpoint. It records the source file of each array, so that a
later command can skip what is done, and never overwrites a file that it did not write.
"""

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
METADATA_FILE = "features.json"
RECORDS_FILE = ".sources"
LINES_SUFFIX = ".lines.json"
# Arrays can share a folder only if these entries of their metadata are equal.
MUST_MATCH = ("version", "checkpoint_sha256", "features", "mean", "rows")


class SourceRecord(NamedTuple):
    """Where one array came from. Each record is a line of `RECORDS_FILE`, as a JSON list.

    Attributes:
        name: The array's path within the folder.
        source: The source file's path, relative to the folder.
        sha256: The start of the source file's checksum.
        size: The size of the array's file, in bytes.
    """

    name: str
    source: str
    sha256: str
    size: int


class FeatureFolder:
    """A folder of .npy files, each of which is either complete or absent.

    Call `claim` first, and then `begin` and `finish` for each array that it returns. An array's
    name is its path within the folder.

    Args:
        path: The folder.
        metadata: The entries of features.json, which describe the checkpoint and its features.
    """

    def __init__(self, path: Path, metadata: dict[str, Any]) -> None:
        self.path = path
        self.keeps_means: bool = metadata["mean"]
        self._metadata = {"version": VERSION, **metadata}
        self._records: dict[str, SourceRecord] = {}
        self._checksums: dict[str, str] = {}  # Of the sources whose arrays are being written.

    def claim(self, sources: Mapping[str, Path]) -> dict[str, Path]:
        """Return the `sources` that have no up-to-date array, and delete their outdated files.

        Raises:
            InputError: The folder holds features of another kind, or a file of the same name that
                came from elsewhere. Nothing has been changed.
        """
        metadata_path = self.path / METADATA_FILE
        is_new = not exists(metadata_path)
        if not is_new:
            self._require_same_features()
            self._read_records()
        pending = {name: path for name, path in sources.items() if not self._is_done(name, path)}
        if pending and is_new:
            (self.path / RECORDS_FILE).unlink(missing_ok=True)
            with replacing(metadata_path) as file:
                file.write(json.dumps(self._metadata, indent=1).encode() + b"\n")
        # If a changed source then fails, the features of its old content must not remain.
        for name in pending:
            self._lines_path(name).unlink(missing_ok=True)
            (self.path / name).unlink(missing_ok=True)
        return pending

    def begin(self, name: str, source: Path) -> ArrayWriter:
        """Return a writer for the array `name`, which will hold the features of `source`."""
        # The checksum is taken at the start, because a recorder may still be adding to the source.
        self._checksums[name] = _checksum(source)
        return ArrayWriter(self.path / name, mean=self.keeps_means)

    def finish(self, name: str, source: Path, array: ArrayWriter) -> None:
        """Complete `array`, and record its source before the file takes its final name."""
        record = SourceRecord(
            name=name,
            source=os.path.relpath(source.resolve(), self.path.resolve()),
            sha256=self._checksums.pop(name),
            size=array.finish(),
        )
        with (self.path / RECORDS_FILE).open("a") as file:
            # The line break comes first, because a kill may have cut the previous line short.
            file.write(f"\n{json.dumps(record)}")
        array.keep()

    def add_line_numbers(self, name: str, read_numbers: Callable[[], list[int] | None]) -> None:
        """Write the source's line number for each row of the array `name`, in a file beside it.

        Nothing is written if that file exists, or if `read_numbers` returns None.
        """
        path = self._lines_path(name)
        if exists(path):
            return
        numbers = read_numbers()
        if numbers is not None:
            with replacing(path) as file:
                file.write(json.dumps(numbers).encode() + b"\n")

    def _lines_path(self, name: str) -> Path:
        return (self.path / name).with_suffix(LINES_SUFFIX)

    def _require_same_features(self) -> None:
        path = self.path / METADATA_FILE
        try:
            stored = dict(json.loads(path.read_bytes()))
        except (ValueError, TypeError):
            stored = {}
        if "checkpoint_sha256" not in stored:
            raise InputError(f"{path} is not from `cpc embed`; choose another --out.")
        for key in MUST_MATCH:
            value = stored.get(key)
            if value != self._metadata.get(key):
                made_with = "another checkpoint" if key == "checkpoint_sha256" else f"{key}={value}"
                raise InputError(
                    f"{self.path} holds features made with {made_with}; choose another --out, or "
                    "delete that folder."
                )

    def _read_records(self) -> None:
        try:
            lines = (self.path / RECORDS_FILE).read_bytes().splitlines()
        except FileNotFoundError:
            return
        for line in lines:
            with suppress(ValueError, TypeError):  # A line may be empty, or cut short by a kill.
                record = SourceRecord(*json.loads(line))
                self._records[record.name] = record

    def _is_done(self, name: str, source: Path) -> bool:
        """Return whether the array `name` is up to date. Raise if it must not be overwritten."""
        path = self.path / name
        if not exists(path):
            return False
        record = self._records.get(name)
        if record is None:
            raise InputError(f"{path} is not known to be this model's; choose another --out.")
        if _checksum(source) == record.sha256:
            return path.stat().st_size == record.size
        # The content differs. Either the source was edited, or another file has the same name.
        recorded_source = (self.path / record.source).resolve()
        if exists(recorded_source) and recorded_source != source.resolve():
            raise InputError(
                f"{path} is from {recorded_source}; choose another --out for {source}."
            )
        return False


def _checksum(source: Path) -> str:
    """Return the first 16 digits of the SHA-256 of `source`, or "" if it cannot be read."""
    with suppress(OSError):  # The modality's reader will report what is wrong.
        if source.is_file():
            with source.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()[:16]
    return ""
