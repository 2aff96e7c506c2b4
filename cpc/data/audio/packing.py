"""The packing of a recording, or of a segment of one, into the members of its sample."""

import wave
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO

from cpc.data.audio import decoding, phones, waveforms
from cpc.data.files.folders import work_ahead
from cpc.data.files.items import Item
from cpc.data.preparing import Content
from cpc.data.shards.manifest import NO_LABEL, PHONES, TRANSCRIPT
from cpc.data.shards.writer import PARTIAL, Member, fingerprint
from cpc.errors import InputError

MEMORY_BYTES = 2**22  # A longer recording is kept on disk until it is written.
OVERRUN_SECONDS = 0.5  # A segment may end this long after its recording, as Kaldi allows.


class RecordingPacker:
    """Turns recordings and segments into the content of samples.

    Call `decode_segmented` once, and then `pack` for each item, from any number of threads.

    Args:
        source: The folder that the items' files are relative to.
        out: The folder of the shards, which also takes the temporary files.
        alignments: The phone labels of the items that have them, by name.
        skip_bad: Whether a bad file is left out, instead of being an error.
    """

    def __init__(
        self, source: Path, out: Path, alignments: Mapping[str, phones.Alignment], *, skip_bad: bool
    ) -> None:
        self._source = source
        self._out = out
        self._alignments = alignments
        self._skip_bad = skip_bad
        self._decoded: dict[str, Path | InputError] = {}  # The recordings that have segments.

    def decode_segmented(self, items: Sequence[Item]) -> None:
        """Decode each recording that has segments once, since they are written in any order."""
        files = sorted({item.file for item in items if item.times})

        def decode(number: int) -> Path:
            path = self._out / f"recording{number}{PARTIAL}"  # The writer removes these.
            with path.open("wb") as file:
                waveforms.write(decoding.read_file(self._source / files[number]), file)
            return path

        for number, job in work_ahead(decode, range(len(files)), quiet=not files):
            try:
                self._decoded[files[number]] = job.result()
            except InputError as error:
                self._decoded[files[number]] = error

    def pack(self, item: Item) -> Content | str:
        """Return the content of `item`, or else the reason for leaving it out."""
        try:
            return self._pack(item)
        except _OverrunError as error:
            raise InputError(
                f"{self._source / item.file} {error}; correct its times, or if they are not about "
                "these files, pass --start_column none."
            ) from error
        except InputError as error:
            if not self._skip_bad:
                path = self._source / item.file
                raise InputError(f"{path} {error}, or pass --skip_bad.") from error
            return str(error)

    def _pack(self, item: Item) -> Content | str:
        sound = _SelfClosingFile(MEMORY_BYTES, dir=str(self._out))
        if item.times:
            samples = self._write_segment(item.file, item.times, sound)
        else:
            samples = self._write_recording(item.file, sound)
        if samples < phones.LABEL_WINDOW:
            return f"has {samples} samples, under one 25 ms frame"
        members: dict[str, Member] = {waveforms.AUDIO: sound}
        if item.name in self._alignments:
            labels = self._alignments[item.name].per_frame(samples)
            if (labels != NO_LABEL).any():
                members[PHONES] = phones.encode(labels)
        if item.text:
            members[TRANSCRIPT] = item.text.encode()
        return Content(samples, members, fingerprint(sound))

    def _write_recording(self, file: str, sound: IO[bytes]) -> int:
        path = self._source / file
        # A recording that is too long is refused by its header, before it is decoded.
        if path.is_file() and path.stat().st_size > MEMORY_BYTES:
            waveforms.require_storable(decoding.declared_samples(path))
        return waveforms.write(decoding.read_file(path), sound)

    def _write_segment(self, file: str, times: tuple[float, float], sound: IO[bytes]) -> int:
        decoded = self._decoded[file]
        if isinstance(decoded, InputError):
            raise InputError(str(decoded))
        start, end = times
        with wave.open(str(decoded)) as whole:
            seconds = whole.getnframes() / waveforms.SAMPLE_RATE
            if start >= seconds or end > seconds + OVERRUN_SECONDS:
                raise _OverrunError(
                    f"lasts {seconds:g} s, but has a segment from {start:g} to {end:g}"
                )
            first = round(start * waveforms.SAMPLE_RATE)
            last = round(end * waveforms.SAMPLE_RATE)
            whole.setpos(first)
            with wave.open(sound, "wb") as segment:
                segment.setparams(whole.getparams())
                for position in range(first, last, MEMORY_BYTES):
                    segment.writeframesraw(whole.readframes(min(MEMORY_BYTES, last - position)))
                return segment.getnframes()


class _OverrunError(Exception):
    """A segment lies beyond its recording's end.

    It is never skipped as a bad file, since it casts doubt on all the times in its table.
    """


class _SelfClosingFile(SpooledTemporaryFile[bytes]):
    """A temporary file that closes itself, since some are decoded ahead and never written."""

    def __del__(self) -> None:
        self.close()
