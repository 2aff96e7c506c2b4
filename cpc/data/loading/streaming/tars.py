"""Reads any WebDataset shard as raw bytes. It unpickles nothing, and refuses a truncated shard."""

import io
import tarfile
from collections.abc import Iterator, Sequence
from importlib import import_module
from pathlib import PurePosixPath
from threading import Event
from typing import IO, Any

from webdataset.tariterators import group_by_keys

from cpc.data.files.tar_headers import MAX_MEMBER_BYTES, StrictHeader
from cpc.data.loading.streaming.sources import Source
from cpc.errors import InputError

READ_BYTES = 2**16
# This maps a file's first bytes to the module that decompresses it. tarfile's own decompression
# stops after the first of the several streams that parallel compressors write.
DECOMPRESSORS = {
    b"\x1f\x8b": "gzip",
    **{b"BZh%d1AY&SY" % level: "bz2" for level in range(1, 10)},
    b"\xfd7zXZ": "lzma",
    b"\x28\xb5\x2f\xfd": "compression.zstd",
    b"\x50\x2a\x4d\x18": "compression.zstd",  # pzstd begins with a skippable frame.
}


def read_samples(
    source: Source, suffixes: Sequence[str], closed: Event
) -> Iterator[dict[str, bytes]]:
    """Yield each sample of a shard, as a map from file names to their content.

    A WebDataset sample is a run of files whose names differ only in their extensions. Only the
    files that end in one of `suffixes` are read. Setting `closed` ends the reading early.
    """
    try:
        for sample in group_by_keys(_members(source, tuple(suffixes), closed), lcase=False):
            yield {
                f"{sample['__key__']}.{extension}": content
                for extension, content in sample.items()
                if isinstance(content, bytes)  # The rest is webdataset's own metadata.
            }
    except (InputError, MemoryError):
        raise
    except Exception as error:  # Each decompressor has errors of its own.
        if isinstance(error, OSError) and error.errno:  # The disk has failed, and not the format.
            raise
        raise InputError(
            f"{source.name} is cut short, or is not a valid tar file ({error.args[0]}); "
            "copy it again."
        ) from error


def _decompressed(file: io.BufferedReader) -> IO[bytes]:
    """Wrap `file` in the decompressor that its first bytes call for, if any."""
    for magic, module in DECOMPRESSORS.items():
        if file.peek().startswith(magic):
            content: IO[bytes] = import_module(module).open(file)
            return content
    return file


def _members(source: Source, suffixes: tuple[str, ...], closed: Event) -> Iterator[dict[str, Any]]:
    """Yield the shard's files that end in `suffixes`, in the form that `group_by_keys` takes."""
    has_usable_file = False
    other_suffixes = set()
    with (
        source.open(closed) as file,
        _decompressed(file) as content,
        tarfile.open(None, "r|", content, READ_BYTES, tarinfo=StrictHeader, stream=True) as archive,  # type: ignore[call-overload]
    ):
        while not closed.is_set():
            member = archive.next()
            if member is None:
                _require_only_padding(archive.fileobj, closed)
                break
            path = PurePosixPath(member.name)
            if not member.isfile() or path.name.startswith("."):
                continue
            if not path.name.lower().endswith(suffixes):
                other_suffixes.add(path.suffix)
                continue
            if member.size > MAX_MEMBER_BYTES:
                raise InputError(f"{path} in {source.name} is over 1 GiB; cut it into pieces.")
            has_usable_file = True
            yield {"fname": str(path), "data": archive.extractfile(member).read(), "__url__": ""}
    if not has_usable_file:
        found = ", ".join(sorted(other_suffixes)[:5]) or "nothing"
        raise InputError(
            f"{source.name} holds no {' or '.join(suffixes[:2])} or similar file, but "
            f"{found}; give other shards, or another recipe."
        )


def _require_only_padding(file: IO[bytes], closed: Event) -> None:
    """Refuse data after a tar's end marker. Reading it all also verifies any checksum."""
    while not closed.is_set():
        block = file.read(READ_BYTES)
        if not block:
            return
        if block.strip(b"\0"):
            raise tarfile.ReadError("data follows its end, as when tars are joined")
