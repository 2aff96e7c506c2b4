"""Reads any WebDataset shard as raw bytes. Nothing is unpickled, and no early end is missed."""

import tarfile
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from threading import Event
from typing import Any

from webdataset.tariterators import group_by_keys

from cpc.data.sources import Source
from cpc.errors import InputError

MAX_MEMBER_BYTES = 2**30


class StrictHeader(tarfile.TarInfo):
    """tarfile takes a missing or garbled header for the end of the archive."""

    @classmethod
    def frombuf(cls, buf: bytes | bytearray, encoding: str, errors: str) -> "StrictHeader":
        try:
            return super().frombuf(buf, encoding, errors)
        except tarfile.HeaderError as error:
            if buf == bytes(tarfile.BLOCKSIZE):
                raise
            raise tarfile.ReadError(str(error)) from error


def read_samples(
    source: Source, suffixes: Sequence[str], closed: Event
) -> Iterator[dict[str, bytes]]:
    """For each sample in turn, the content by name of its members that end in `suffixes`."""
    try:
        for sample in group_by_keys(_members(source, tuple(suffixes), closed), lcase=False):
            key = sample["__key__"]
            yield {f"{key}.{end}": each for end, each in sample.items() if isinstance(each, bytes)}
    except InputError:
        raise
    except (tarfile.TarError, ValueError) as error:
        raise InputError(
            f"{source.name} is cut short, or no sound tar of shards ({error.args[0]}); "
            "copy it again."
        ) from error


def _members(source: Source, suffixes: tuple[str, ...], closed: Event) -> Iterator[dict[str, Any]]:
    is_usable, others = False, set()
    with (
        source.open(closed) as file,
        tarfile.open(fileobj=file, mode="r|*", bufsize=2**16, tarinfo=StrictHeader) as archive,  # type: ignore[call-overload]
    ):
        while not closed.is_set() and (member := archive.next()):
            archive.members.clear()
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
    if not is_usable:
        raise InputError(
            f"{source.name} holds no {' or '.join(suffixes[:2])} or similar file, but "
            f"{', '.join(sorted(others)[:5]) or 'nothing'}; give other shards, or another recipe."
        )
