"""Reads any WebDataset shard as raw bytes. Nothing is unpickled, and no early end is missed."""

import io
import tarfile
from collections.abc import Iterator, Sequence
from importlib import import_module
from pathlib import PurePosixPath
from threading import Event
from typing import IO, Any, Self

from webdataset.tariterators import group_by_keys

from cpc.data.loading.streaming.sources import Source
from cpc.errors import InputError

MAX_MEMBER_BYTES, READ_BYTES = 2**30, 2**16
# The module that opens each format, by its first bytes. tarfile's own decompression stops after the
# first of the several streams that parallel compressors write.
DECOMPRESSORS = {
    b"\x1f\x8b": "gzip",
    **{b"BZh%d1AY&SY" % level: "bz2" for level in range(1, 10)},
    b"\xfd7zXZ": "lzma",
    b"\x28\xb5\x2f\xfd": "compression.zstd",
    b"\x50\x2a\x4d\x18": "compression.zstd",  # pzstd begins with a skippable frame.
}


class StrictHeader(tarfile.TarInfo):
    """tarfile takes a missing or garbled header for the end of the archive."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(archive)
        except tarfile.EOFHeaderError:  # type: ignore[attr-defined]
            raise
        except tarfile.HeaderError as error:
            raise tarfile.ReadError(str(error)) from error


def read_samples(
    source: Source, suffixes: Sequence[str], closed: Event
) -> Iterator[dict[str, bytes]]:
    """For each sample in turn, the content by name of its members that end in `suffixes`."""
    try:
        for sample in group_by_keys(_members(source, tuple(suffixes), closed), lcase=False):
            key = sample["__key__"]
            yield {f"{key}.{end}": each for end, each in sample.items() if isinstance(each, bytes)}
    except (InputError, MemoryError):
        raise
    except Exception as error:  # Each decompressor has errors of its own.
        if isinstance(error, OSError) and error.errno:
            raise
        raise InputError(
            f"{source.name} is cut short, or no sound tar of shards ({error.args[0]}); "
            "copy it again."
        ) from error


def _decompressed(file: io.BufferedReader) -> IO[bytes]:
    for magic, module in DECOMPRESSORS.items():
        if file.peek().startswith(magic):
            content: IO[bytes] = import_module(module).open(file)
            return content
    return file


def _members(source: Source, suffixes: tuple[str, ...], closed: Event) -> Iterator[dict[str, Any]]:
    is_usable, others = False, set()
    with (
        source.open(closed) as file,
        _decompressed(file) as content,
        tarfile.open(None, "r|", content, READ_BYTES, tarinfo=StrictHeader, stream=True) as archive,  # type: ignore[call-overload]
    ):
        while not closed.is_set() and (member := archive.next()):
            path = PurePosixPath(member.name)
            if not member.isfile() or path.name.startswith("."):
                continue
            if not path.name.lower().endswith(suffixes):
                others.add(path.suffix)
                continue
            if member.size > MAX_MEMBER_BYTES:
                raise InputError(f"{path} in {source.name} is over 1 GiB; cut it into pieces.")
            is_usable = True
            yield {"fname": str(path), "data": archive.extractfile(member).read(), "__url__": ""}
        # Reading on to the end also has the decompressor verify its checksum.
        while not closed.is_set() and (rest := archive.fileobj.read(READ_BYTES)):
            if rest.strip(b"\0"):
                raise tarfile.ReadError("data follows its end, as when tars are joined")
    if not is_usable:
        raise InputError(
            f"{source.name} holds no {' or '.join(suffixes[:2])} or similar file, but "
            f"{', '.join(sorted(others)[:5]) or 'nothing'}; give other shards, or another recipe."
        )
