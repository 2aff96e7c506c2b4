"""The writer of WebDataset shards. An interruption leaves nothing that looks complete."""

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

SHARD_BYTES = 2**29
PIECE_BYTES = 2**20  # Members are hashed and copied this much at a time.
PARTIAL = ".partial"
# The index has these columns, and then an offset and a size for each extension.
COLUMNS = (
    "shard",
    "split",
    "group",
    "label",
    "length",
    "fingerprint",
    "fold",
    "origin",
    "speaker_split",
)

# A member that may be too large for memory can be given as an open file, which writing closes.
Member = bytes | IO[bytes]


class Sample(NamedTuple):
    """One recording, image, passage or other sequence, as it goes into a shard.

    Attributes:
        name: What messages and reports call the sample, usually its source file's relative path.
        split: "train", "dev" or "test".
        length: The length in the modality's own unit: audio samples, sentences, or 1 for an image.
            Training draws its windows from within this length.
        members: The content, by file extension, such as `{"wav": ...}`.
        fingerprint: The `fingerprint` of the content, by which copies are recognised.
        group: The number of its speaker or book, in the names that `ShardWriter.finish` is given.
        label: The number of its class, likewise. With label sets, it is a position among those.
        fold: The number of the fold in which it is tested, if probes cross-validate.
        origin: A number that it shares with related samples, such as other cuts of its recording.
        speaker_split: Its split in the speaker probe, if that differs from `split`.
    """

    name: str
    split: str
    length: int
    members: dict[str, Member]
    fingerprint: int
    group: int = NO_LABEL
    label: int = NO_LABEL
    fold: int = NO_FOLD
    origin: int = NO_LABEL
    speaker_split: str | None = None


def fingerprint(content: Member) -> int:
    """Return a hash of `content`: the first 8 bytes of its SHA-256, as a signed integer.

    Equal fingerprints show that two splits, or two folders of shards, hold the same sample.
    """
    digest = hashlib.sha256()
    for piece in _pieces(_as_file(content)):
        digest.update(piece)
    return int.from_bytes(digest.digest()[:8], "little", signed=True)


class ShardWriter:
    """Writes samples of any modality to a folder that `Shards` can read.

    Use it as a context manager: call `write`, and then `finish`. The folder is locked meanwhile.
    Until `finish`, every file ends in .partial, and such files are removed on the way out.

    Args:
        folder: A new or empty folder.
        extensions: Every extension that a sample's members may have. Only these can be read back.
            The extension "json" is reserved for the sample's name and labels.

    Example:
        Store 30 labelled time series, each of 100 steps and 3 channels, and read one back.

        ```python
        import tempfile
        from pathlib import Path

        import numpy as np

        from cpc.data.shards import Sample, Shards, ShardWriter, fingerprint

        rng = np.random.default_rng(0)
        samples = []
        for number, split in enumerate(["train"] * 20 + ["test"] * 10):
            content = rng.normal(size=(100, 3)).astype("<f4").tobytes()
            sample = Sample(
                name=f"series{number}",
                split=split,
                length=100,
                members={"f32": content},
                fingerprint=fingerprint(content),
                label=number % 2,
            )
            samples.append(sample)

        folder = Path(tempfile.mkdtemp())
        with ShardWriter(folder, extensions=["f32"]) as writer:
            writer.write(samples)
            writer.finish("series", classes={"label": ["walking", "running"]}, left_out={})

        shards = Shards(folder)
        item = shards.items("test")[0]
        series = np.frombuffer(shards.read(item, "f32"), "<f4").reshape(-1, 3)
        assert shards.name(item) == "series20" and series.shape == (100, 3)
        ```
    """

    def __init__(self, folder: Path, extensions: Sequence[str]) -> None:
        self._folder = folder
        self._extensions = ("json", *extensions)
        self._require_empty_folder()
        self._shards: list[dict[str, str | int]] = []
        self._index = array("q")  # The rows of the index, one after another.
        self._sample_count = 0
        self._checksum = 0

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
        """Append `samples`, and start a new shard whenever one reaches `shard_bytes`.

        A shard holds a single split, so pass the samples sorted by split. They may be a generator.
        """
        for split, run in groupby(samples, key=lambda sample: sample.split):
            # Each shard takes what it needs from `run`, so this loop turns once for each shard.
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
        """Write the index and the manifest, and give every file its final name.

        Args:
            modality: The name of the kind of data.
            classes: The names that the samples' numbers stand for. The key "label" names those of
                `Sample.label`, and "speaker" or "book" those of `Sample.group`. It may be empty.
            left_out: The reason for each source file that was not written. It may be empty.
            tokeniser: A SentencePiece model to store with text.
            split: How the data was split, in words.
            folds: The names of the folds that `Sample.fold` numbers.
            label_sets: Each combination of class numbers, if any sample has several classes.
        """
        index = self._index_bytes()
        content_crc32 = self._checksum
        if label_sets:
            content_crc32 = zlib.crc32(json.dumps(label_sets).encode(), content_crc32)
        manifest = Manifest(
            modality=modality,
            shards=self._shards,
            classes=classes,
            left_out=left_out,
            index_crc32=zlib.crc32(index),
            content_crc32=content_crc32,
            tokeniser_crc32=zlib.crc32(tokeniser) if tokeniser else None,
            split=split,
            folds=list(folds),
            label_sets=list(label_sets),
        )
        files = {INDEX: index}
        if tokeniser:
            files[TOKENISER] = tokeniser
        files[MANIFEST] = manifest.dumps().encode()  # It comes last, as it marks a finished folder.
        for name, content in files.items():
            with self._create(name) as file:
                file.write(content)
        shard_names = [str(shard["name"]) for shard in self._shards]
        for name in [*shard_names, *files]:
            self._partial_path(name).replace(self._folder / name)

    def _index_bytes(self) -> bytes:
        columns = list(COLUMNS)
        for extension in self._extensions:
            columns += [f"{extension}_offset", f"{extension}_size"]
        file = io.BytesIO()
        np.save(file, np.array(self._index, "<i8").view([(column, "<i8") for column in columns]))
        return file.getvalue()

    def _write_shard(self, name: str, samples: Iterator[Sample], shard_bytes: int) -> None:
        count_before = self._sample_count
        with (
            self._create(name) as file,
            tarfile.TarFile(fileobj=file, mode="w", copybufsize=PIECE_BYTES) as tar,
        ):
            for sample in samples:
                self._write_sample(tar, sample)
                if file.tell() >= shard_bytes:
                    break
        size = self._partial_path(name).stat().st_size
        count = self._sample_count - count_before
        self._shards.append({"name": name, "bytes": size, "samples": count})

    def _write_sample(self, tar: tarfile.TarFile, sample: Sample) -> None:
        self._checksum = zlib.crc32(sample.split.encode(), self._checksum)
        members = {"json": _json_member(sample), **sample.members}
        spans = {}
        for extension, content in members.items():
            spans[extension] = self._write_member(tar, extension, content)
        row = [  # These are in the order of COLUMNS.
            len(self._shards),
            SPLITS.index(sample.split),
            sample.group,
            sample.label,
            sample.length,
            sample.fingerprint,
            sample.fold,
            sample.origin,
            SPLITS.index(sample.speaker_split or sample.split),
        ]
        for extension in self._extensions:
            row += spans.get(extension, (0, 0))
        self._index.extend(row)
        self._sample_count += 1

    def _write_member(
        self, tar: tarfile.TarFile, extension: str, content: Member
    ) -> tuple[int, int]:
        """Add a member of the current sample, and return its offset and size in the shard."""
        # Keys are numbers, as WebDataset would merge names that are equal up to a dot.
        member = tarfile.TarInfo(f"{self._sample_count:09d}.{extension}")
        offset = tar.offset + tarfile.BLOCKSIZE  # The header takes one block.
        with _as_file(content) as file:
            for piece in _pieces(file):
                self._checksum = zlib.crc32(piece, self._checksum)
                member.size += len(piece)
            file.seek(0)
            tar.addfile(member, file)
        return offset, member.size

    def _partial_path(self, name: str) -> Path:
        return self._folder / (name + PARTIAL)

    @contextmanager
    def _create(self, name: str) -> Iterator[BinaryIO]:
        with writing_to(self._folder), self._partial_path(name).open("wb") as file:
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


def _json_member(sample: Sample) -> bytes:
    """Describe a sample for tools that read the shards without the index."""
    fields = {"name": sample.name, "group": sample.group, "label": sample.label}
    if sample.fold != NO_FOLD:
        fields["fold"] = sample.fold
    if sample.origin != NO_LABEL:
        fields["origin"] = sample.origin
    if sample.speaker_split and sample.speaker_split != sample.split:
        fields["speaker_split"] = sample.speaker_split
    return json.dumps(fields).encode()


def _as_file(content: Member) -> IO[bytes]:
    return io.BytesIO(content) if isinstance(content, bytes) else content


def _pieces(file: IO[bytes]) -> Iterator[bytes]:
    file.seek(0)
    return iter(lambda: file.read(PIECE_BYTES), b"")
