"""Writes samples as WebDataset shards, so that an interruption leaves nothing that looks whole."""

import hashlib
import io
import json
import os
import tarfile
import zlib
from array import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain, groupby
from pathlib import Path
from typing import IO, BinaryIO, NamedTuple

import numpy as np

from cpc.data.shards.manifest import INDEX, MANIFEST, NO_FOLD, NO_LABEL, SPLITS, TOKENISER, Manifest
from cpc.errors import InputError, writing_to
from cpc.files import LOCK, exists, locked

SHARD_BYTES, PIECE_BYTES = 2**29, 2**20
PARTIAL = ".partial"


Member = bytes | IO[bytes]  # A file for what may be too large for memory. Writing closes it.


class Sample(NamedTuple):
    name: str
    split: str
    length: int  # In the modality's own unit; for audio, samples.
    members: dict[str, Member]  # By file extension.
    fingerprint: int
    group: int = NO_LABEL  # Its speaker, or its book.
    label: int = NO_LABEL
    fold: int = NO_FOLD
    origin: int = NO_LABEL  # The number of its group, or of the recording that it was cut from.
    speaker_split: str | None = None  # Its split in the speaker probe, if that differs.


def fingerprint(content: Member) -> int:
    """Tells whether two sets of shards hold the same recording, image or passage."""
    digest = hashlib.sha256()
    for piece in _pieces(_as_file(content)):
        digest.update(piece)
    return int.from_bytes(digest.digest()[:8], "little", signed=True)


def _as_file(content: Member) -> IO[bytes]:
    return io.BytesIO(content) if isinstance(content, bytes) else content


def _pieces(file: IO[bytes]) -> Iterator[bytes]:
    file.seek(0)
    return iter(lambda: file.read(PIECE_BYTES), b"")


class ShardWriter:
    """A context manager: call `write`, then `finish`. Until then every file ends in .partial."""

    def __init__(self, folder: Path, extensions: Sequence[str]) -> None:
        self._folder, self._extensions = folder, ("json", *extensions)
        self._require_empty_folder()
        self._shards: list[dict[str, str | int]] = []
        self._rows = array("q")  # The index, flat.
        self._samples = self._checksum = 0

    def __enter__(self) -> "ShardWriter":
        with ExitStack() as stack:
            stack.enter_context(locked(self._folder))
            self._require_empty_folder()  # Another job may have finished since the first look.
            self._remove_partial_files()
            self._lock = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._remove_partial_files()

    def write(self, samples: Iterable[Sample], *, shard_bytes: int = SHARD_BYTES) -> None:
        """Append `samples`. A shard holds one split, so pass them sorted by split."""
        for split, run in groupby(samples, key=lambda sample: sample.split):
            for first in run:
                name = f"{split}-{len(self._shards):06d}.tar"
                self._write_shard(name, chain([first], run), shard_bytes)  # noqa: B031

    def finish(
        self,
        modality: str,
        classes: dict[str, list[str]],
        left_out: dict[str, str],
        *,
        tokeniser: bytes | None = None,
        split: str | None = None,
        folds: Sequence[str] = (),
        label_sets: Sequence[list[int]] = (),
    ) -> None:
        columns = ["shard", "split", "group", "label", "length", "fingerprint"]
        columns += ["fold", "origin", "speaker_split"]
        columns += [f"{each}_{part}" for each in self._extensions for part in ("offset", "size")]
        index = io.BytesIO()
        np.save(index, np.array(self._rows, "<i8").view([(column, "<i8") for column in columns]))
        files = {INDEX: index.getvalue()} | ({TOKENISER: tokeniser} if tokeniser else {})
        checksums = (
            zlib.crc32(files[INDEX]),
            zlib.crc32(json.dumps(label_sets).encode() if label_sets else b"", self._checksum),
            zlib.crc32(tokeniser) if tokeniser else None,
        )
        manifest = Manifest(
            modality,
            self._shards,
            classes,
            left_out,
            *checksums,
            split,
            list(folds),
            list(label_sets),
        )
        files[MANIFEST] = manifest.dumps().encode()
        for name, content in files.items():
            with self._create(name) as file:
                file.write(content)
        for name in *(str(shard["name"]) for shard in self._shards), *files:
            (self._folder / (name + PARTIAL)).replace(self._folder / name)

    def _write_shard(self, name: str, samples: Iterator[Sample], shard_bytes: int) -> None:
        first = self._samples
        with (
            self._create(name) as file,
            tarfile.TarFile(fileobj=file, mode="w", copybufsize=PIECE_BYTES) as tar,
        ):
            for sample in samples:
                self._write_sample(tar, sample)
                if file.tell() >= shard_bytes:
                    break
        size = (self._folder / (name + PARTIAL)).stat().st_size
        self._shards.append({"name": name, "bytes": size, "samples": self._samples - first})

    def _write_sample(self, tar: tarfile.TarFile, sample: Sample) -> None:
        about = {"name": sample.name, "group": sample.group, "label": sample.label}
        speaker_split = sample.speaker_split or sample.split
        about |= {"fold": sample.fold} if sample.fold != NO_FOLD else {}
        about |= {"origin": sample.origin} if sample.origin != NO_LABEL else {}
        about |= {"speaker_split": speaker_split} if speaker_split != sample.split else {}
        members, spans = {"json": json.dumps(about).encode(), **sample.members}, {}
        self._checksum = zlib.crc32(sample.split.encode(), self._checksum)
        for extension, content in members.items():
            # Keys are numbers, as WebDataset would merge names that are equal up to a dot.
            member = tarfile.TarInfo(f"{self._samples:09d}.{extension}")
            with _as_file(content) as file:
                for piece in _pieces(file):
                    self._checksum = zlib.crc32(piece, self._checksum)
                    member.size += len(piece)
                spans[extension] = tar.offset + tarfile.BLOCKSIZE, member.size
                file.seek(0)
                tar.addfile(member, file)
        self._rows.extend([len(self._shards), SPLITS.index(sample.split)])
        self._rows.extend([sample.group, sample.label, sample.length, sample.fingerprint])
        self._rows.extend([sample.fold, sample.origin, SPLITS.index(speaker_split)])
        self._rows.extend(chain(*(spans.get(each, (0, 0)) for each in self._extensions)))
        self._samples += 1

    @contextmanager
    def _create(self, name: str) -> Iterator[BinaryIO]:
        with writing_to(self._folder), (self._folder / (name + PARTIAL)).open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())

    def _require_empty_folder(self) -> None:
        paths = self._folder.iterdir() if exists(self._folder) else []
        if any(path.suffix != PARTIAL and path.name != LOCK for path in paths):
            raise InputError(f"{self._folder} is not empty; remove it, or choose a new folder.")

    def _remove_partial_files(self) -> None:
        for path in self._folder.glob("*" + PARTIAL):
            path.unlink()
