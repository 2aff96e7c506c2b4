"""Whether an audio file is whole. FFmpeg reads most files that were cut short as shorter ones."""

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
STATE_LENGTH = {"aiff", "ape", "au", "flac", "matroska", "mov", "nistsphere", "wav", "wv"}
END_IN_A_SHORT_READ = {"caf", "w64"}  # If they are cut.
SLACK_SECONDS, SLACK_BYTES = 0.1, 256  # Some writers count padding or the header in.
LONGEST_OGG_PAGE = 65_307


def all_frames(container: "InputContainer") -> Iterator["AudioFrame"]:
    """The frames of the first sound track, and then an error if they fell short of its length."""
    stream, kind = container.streams.audio[0], container.format.name.split(",")[0]
    if (kind, stream.codec_context.name) == ("ogg", "vorbis"):
        yield from _vorbis_frames(container, stream)
        return
    seconds, last, has_met_junk = 0.0, None, False
    for packet in container.demux(stream):
        if packet.is_corrupt and kind in END_IN_A_SHORT_READ:
            raise _cut_short(f"{seconds:.2f} s")
        # Tags and padding may follow an MP3's frames, which all start with 0xFF.
        if kind == "mp3" and packet.size:
            if memoryview(packet)[0] != 0xFF:
                has_met_junk = True
                continue
            if has_met_junk:
                raise InputError(f"is damaged at {seconds:.2f} s; copy it again, or {CONVERT}")
        for last in stream.decode(packet):
            seconds += last.samples / last.rate
            yield last
    if last and last.time is not None:  # A browser may send no packets during silence.
        seconds = max(seconds, last.time + last.samples / last.rate)
    # An MP3 starts late only if it has the header that also holds its length.
    states_length = kind in STATE_LENGTH or (
        kind == "mp3" and stream.start_time and not has_met_junk
    )
    if states_length and seconds + SLACK_SECONDS < (stated := _stated_seconds(container, stream)):
        raise _cut_short(f"{seconds:.2f} of {stated:.2f} s")


def _stated_seconds(container: "InputContainer", stream: "AudioStream") -> float:
    """0 if the file does not say how long this track is."""
    seconds = (container.duration or 0) / 1e6 if len(container.streams) == 1 else 0.0
    if stream.duration and stream.time_base:
        seconds = float(stream.duration * stream.time_base)
    return 0.0 if _is_placeholder(seconds * (stream.codec_context.bit_rate or 0) / 8) else seconds


def _vorbis_frames(container: "InputContainer", stream: "AudioStream") -> Iterator["AudioFrame"]:
    """Trimmed here to the stream's start and end. FFmpeg can miss the end by a block either way."""
    stream.codec_context.options = {"flags2": "+skip_manual"}
    start, last = stream.start_time or 0, None
    for frame in container.decode(stream):
        if last:
            yield last
        last = frame if frame.pts is None or frame.pts >= start else None
    if last is None:
        return
    kept = start + (stream.duration or 0) - (last.pts or 0)
    if 0 < kept < last.samples:
        samples, rate = last.to_ndarray()[:, :kept].copy(), last.rate
        last = last.from_ndarray(samples, last.format.name, last.layout)
        last.rate = rate
    yield last


def require_whole_file(file: BinaryIO) -> None:
    """Check the two formats of which FFmpeg does not pass on what shows a cut."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    magic = file.read(12)[:4]
    if magic == b"RIFF":
        _require_whole_wav(file, size)
    elif magic == b"OggS":
        file.seek(max(0, size - LONGEST_OGG_PAGE))
        page = b"OggS" + file.read().rpartition(b"OggS")[2]
        if len(page) < 27 or len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]]):
            raise _cut_short(f"{size:,} bytes")


def _require_whole_wav(file: BinaryIO, size: int) -> None:
    """`file` stands at the first chunk."""
    while len(header := file.read(8)) == 8:
        name, stated = struct.unpack("<4sI", header)
        found = size - file.tell()
        file.seek(stated + stated % 2, os.SEEK_CUR)
        if name == b"data":
            break
    else:
        return
    if not stated or _is_placeholder(stated):
        return
    if found + SLACK_BYTES < stated:
        raise _cut_short(f"{found:,} of {stated:,} bytes")
    file.seek(size - found + stated)
    rest = file.read(2**16).lstrip(b"\0")
    # A recorder that was stopped leaves samples here, where only tags or padding belong.
    if len(rest) > SLACK_BYTES and not re.match(rb"[\w ]{4}...\0|ID3|APETAGEX", rest, re.DOTALL):
        raise InputError(
            f"goes on for {found - stated:,} bytes after its stated end; mend it with "
            "`ffmpeg -ignore_length 1 -i FILE NEW.flac`"
        )


def _is_placeholder(size: float) -> bool:
    """Whether `size` is what a program states when it writes to a pipe and cannot know."""
    return size == 2e9 or size >= 0x7F000000 - SLACK_BYTES


def _cut_short(where: str) -> InputError:
    return InputError(f"is cut short, at {where}; copy it again, or {CONVERT}")
