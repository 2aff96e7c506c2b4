"""Checks that an audio file is whole, since FFmpeg reads most truncated files without an error."""

import os
import re
import struct
from collections.abc import Iterator
from typing import TYPE_CHECKING, BinaryIO

from cpc.errors import InputError

if TYPE_CHECKING:
    from av import AudioFrame, AudioStream
    from av.container import InputContainer

CONVERT = "convert it with `ffmpeg -i FILE NEW.flac`"
# FFmpeg gives the length in these formats' headers. For most others it guesses from the size.
STATED_LENGTH_FORMATS = {"aiff", "ape", "au", "flac", "matroska", "mov", "nistsphere", "wav", "wv"}
SHORT_READ_FORMATS = {"caf", "w64"}  # If these are truncated, their last packet is marked corrupt.
# A stated length may be off by this much, since some writers count padding or the header in.
SLACK_SECONDS = 0.1
SLACK_BYTES = 256
LONGEST_OGG_PAGE = 65_307
OGG_HEADER_BYTES = 27  # The last of these counts the segments, whose sizes follow.


def all_frames(container: "InputContainer") -> Iterator["AudioFrame"]:
    """Yield the frames of the first sound track, and raise if they fall short of its length."""
    stream = container.streams.audio[0]
    kind = container.format.name.split(",")[0]
    if kind == "ogg" and stream.codec_context.name == "vorbis":
        yield from _vorbis_frames(container, stream)
        return
    seconds = 0.0
    last = None
    has_met_junk = False
    for packet in container.demux(stream):
        if packet.is_corrupt and kind in SHORT_READ_FORMATS:
            raise _cut_short(f"{seconds:.2f} s")
        # Tags and padding may follow an MP3's frames, which all start with 0xFF.
        if kind == "mp3" and packet.size:
            if memoryview(packet)[0] != 0xFF:
                has_met_junk = True
                continue
            if has_met_junk:
                raise InputError(f"is damaged at {seconds:.2f} s; copy it again, or {CONVERT}")
        for frame in stream.decode(packet):
            seconds += frame.samples / frame.rate
            last = frame
            yield frame
    if last and last.time is not None:  # A browser may send no packets during silence.
        seconds = max(seconds, last.time + last.samples / last.rate)
    # An MP3 starts late only if it has the header that also holds its length.
    is_mp3_with_length = kind == "mp3" and stream.start_time and not has_met_junk
    if kind in STATED_LENGTH_FORMATS or is_mp3_with_length:
        stated = _stated_seconds(container, stream)
        if seconds + SLACK_SECONDS < stated:
            raise _cut_short(f"{seconds:.2f} of {stated:.2f} s")


def _stated_seconds(container: "InputContainer", stream: "AudioStream") -> float:
    """Return the track's length by the file's header, or 0 if the header does not give it."""
    seconds = (container.duration or 0) / 1e6 if len(container.streams) == 1 else 0.0
    if stream.duration and stream.time_base:
        seconds = float(stream.duration * stream.time_base)
    size = seconds * (stream.codec_context.bit_rate or 0) / 8
    return 0.0 if _is_placeholder(size) else seconds


def _vorbis_frames(container: "InputContainer", stream: "AudioStream") -> Iterator["AudioFrame"]:
    """Yield frames trimmed to the stream's start and end, which FFmpeg can miss by a block."""
    stream.codec_context.options = {"flags2": "+skip_manual"}
    start = stream.start_time or 0
    last = None  # Each frame is held back until the next arrives, so the last can be trimmed.
    for frame in container.decode(stream):
        if last:
            yield last
        last = frame if frame.pts is None or frame.pts >= start else None
    if last is None:
        return
    kept = start + (stream.duration or 0) - (last.pts or 0)
    if 0 < kept < last.samples:
        samples = last.to_ndarray()[:, :kept].copy()
        rate = last.rate
        last = last.from_ndarray(samples, last.format.name, last.layout)
        last.rate = rate
    yield last


def require_whole_file(file: BinaryIO) -> None:
    """Refuse a truncated WAV or Ogg file. FFmpeg hides the signs of that in these two formats."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    magic = file.read(12)[:4]
    if magic == b"RIFF":
        _require_whole_wav(file, size)
    elif magic == b"OggS":
        _require_whole_ogg(file, size)


def _require_whole_ogg(file: BinaryIO, size: int) -> None:
    """Check that the last page is as long as its header says."""
    file.seek(max(0, size - LONGEST_OGG_PAGE))
    page = b"OggS" + file.read().rpartition(b"OggS")[2]
    stated = OGG_HEADER_BYTES
    if len(page) >= OGG_HEADER_BYTES:
        segments = page[OGG_HEADER_BYTES - 1]
        stated += segments + sum(page[OGG_HEADER_BYTES : OGG_HEADER_BYTES + segments])
    if len(page) < stated:
        raise _cut_short(f"{size:,} bytes")


def _find_wav_data(file: BinaryIO) -> int | None:
    """Move from the first chunk to the start of the samples, and return their stated size."""
    while True:
        header = file.read(8)
        if len(header) < 8:
            return None
        name, stated = struct.unpack("<4sI", header)
        if name == b"data":
            return int(stated)
        file.seek(stated + stated % 2, os.SEEK_CUR)  # Chunks are padded to an even size.


def _require_whole_wav(file: BinaryIO, size: int) -> None:
    """Check that the samples are as long as stated. `file` must be at the first chunk."""
    stated = _find_wav_data(file)
    if not stated or _is_placeholder(stated):
        return
    found = size - file.tell()
    if found + SLACK_BYTES < stated:
        raise _cut_short(f"{found:,} of {stated:,} bytes")
    file.seek(stated, os.SEEK_CUR)
    rest = file.read(2**16).lstrip(b"\0")
    # A recorder that was stopped leaves samples here, where only tags or padding belong.
    if len(rest) > SLACK_BYTES and not re.match(rb"[\w ]{4}...\0|ID3|APETAGEX", rest, re.DOTALL):
        raise InputError(
            f"goes on for {found - stated:,} bytes after its stated end; mend it with "
            "`ffmpeg -ignore_length 1 -i FILE NEW.flac`"
        )


def _is_placeholder(size: float) -> bool:
    """Return whether `size` is what a program states when it writes to a pipe and cannot know."""
    return size == 2e9 or size >= 0x7F000000 - SLACK_BYTES


def _cut_short(where: str) -> InputError:
    return InputError(f"is cut short, at {where}; copy it again, or {CONVERT}")
