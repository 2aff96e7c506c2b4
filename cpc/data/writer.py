"""Writes samples as WebDataset shards, so that an interruption leaves nothing that looks whole."""

import io
import json
import os
import tarfile
import zlib
from array import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, groupby
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from cpc.data.manifest import INDEX, MANIFEST, SPLITS, Manifest
from cpc.errors import InputError

SHARD_BYTES = 2**29
PARTIAL = ".partial"


class Sample(NamedTuple):
    name: str
    split: str
    group: int  # The class of the speaker or of the image, or NO_LABEL.
    length: int  # In the modality's own unit; for audio, samples.
    members: dict[str, bytes]  # By file extension.


class ShardWriter:
    """A context manager: call `write`, then `finish`. Until then every file ends in .partial."""

    def __init__(self, folder: Path, extensions: Sequence[str]) -> None:
        if folder.exists() and any(path.suffix != PARTIAL for path in folder.iterdir()):
            raise InputError(f"{folder} is not empty; remove it, or choose a new folder.")
        self._folder, self._extensions = folder, ("json", *extensions)
        self._shards: list[dict[str, str | int]] = []
        self._rows = array("q")  # The index, flat.
        self._samples = self._checksum = 0

    def __enter__(self) -> "ShardWriter":
        self._folder.mkdir(parents=True, exist_ok=True)
        self._remove_partial_files()
        return self

    def __exit__(self, *_: object) -> None:
        self._remove_partial_files()

    def write(self, samples: Iterable[Sample], *, shard_bytes: int = SHARD_BYTES) -> None:
        """Append `samples`. A shard holds one split, so pass them sorted by split."""
        for split, run in groupby(samples, key=lambda sample: sample.split):
            for first in run:
                name = f"{split}-{len(self._shards):06d}.tar"
                self._write_shard(name, chain([first], run), shard_bytes)  # noqa: B031

    def finish(
        self, modality: str, classes: dict[str, list[str]], left_out: dict[str, str]
    ) -> None:
        columns = ["shard", "split", "group", "length"]
        columns += [f"{each}_{part}" for each in self._extensions for part in ("offset", "size")]
        index = io.BytesIO()
        np.save(index, np.array(self._rows, "<i8").view([(column, "<i8") for column in columns]))
        manifest = Manifest(
            modality, self._shards, classes, left_out, zlib.crc32(index.getvalue()), self._checksum
        )
        for name, content in (INDEX, index.getvalue()), (MANIFEST, manifest.dumps().encode()):
            with self._create(name) as file:
                file.write(content)
        for name in *(str(shard["name"]) for shard in self._shards), INDEX, MANIFEST:
            (self._folder / (name + PARTIAL)).replace(self._folder / name)

    def _write_shard(self, name: str, samples: Iterator[Sample], shard_bytes: int) -> None:
        first = self._samples
        with self._create(name) as file, tarfile.open(fileobj=file, mode="w") as tar:
            for sample in samples:
                self._write_sample(tar, sample)
                if file.tell() >= shard_bytes:
                    break
        size = (self._folder / (name + PARTIAL)).stat().st_size
        self._shards.append({"name": name, "bytes": size, "samples": self._samples - first})

    def _write_sample(self, tar: tarfile.TarFile, sample: Sample) -> None:
        about = json.dumps({"name": sample.name, "group": sample.group}).encode()
        members, spans = {"json": about, **sample.members}, {}
        self._checksum = zlib.crc32(sample.split.encode(), self._checksum)
        for extension, content in members.items():
            # Keys are numbers, as WebDataset would merge names that are equal up to a dot.
            member = tarfile.TarInfo(f"{self._samples:09d}.{extension}")
            member.size = len(content)
            spans[extension] = tar.offset + tarfile.BLOCKSIZE, len(content)
            tar.addfile(member, io.BytesIO(content))
            self._checksum = zlib.crc32(content, self._checksum)
        split = SPLITS.index(sample.split)
        self._rows.extend([len(self._shards), split, sample.group, sample.length])
        self._rows.extend(chain(*(spans.get(each, (0, 0)) for each in self._extensions)))
        self._samples += 1

    @contextmanager
    def _create(self, name: str) -> Iterator[BinaryIO]:
        with (self._folder / (name + PARTIAL)).open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())

    def _remove_partial_files(self) -> None:
        for path in self._folder.glob("*" + PARTIAL):
            path.unlink()
