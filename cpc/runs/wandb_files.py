"""Reads the files of offline W&B runs, for which wandb has no reader of its own.

After a 7-byte header, a file is in LevelDB's log format: blocks of 32 KiB hold fragments of
records, each behind a checksum, a size and a kind.
"""

import json
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

BLOCK, HEADER, FINAL_KINDS = 2**15, struct.Struct("<IHB"), (1, 4)


def offline_steps(run_dir: Path, run_id: str) -> Iterator[int]:
    """The steps of metrics.csv that the run's files hold."""
    from google.protobuf.message import DecodeError
    from wandb.proto.wandb_internal_pb2 import Record  # type: ignore[attr-defined]

    for path in run_dir.glob(f"wandb/offline-run-*/run-{run_id}.wandb"):
        with suppress(DecodeError):  # What follows a torn record is lost to `wandb sync` too.
            for record in _records(path.read_bytes()):
                for item in Record.FromString(record).history.item:
                    if (item.key or "/".join(item.nested_key)) == "step":
                        yield int(json.loads(item.value_json))


def _records(content: bytes) -> Iterator[bytes]:
    position, record = HEADER.size, b""
    while position + HEADER.size <= len(content):
        _, size, kind = HEADER.unpack_from(content, position)
        position += HEADER.size + size
        record += content[position - size : position]
        if kind in FINAL_KINDS and position <= len(content):
            yield record
            record = b""
        if -position % BLOCK < HEADER.size:
            position += -position % BLOCK
