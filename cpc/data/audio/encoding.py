"""From a recording, or a segment of one, to the members of its sample."""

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

MEMORY_BYTES = 2**22  # A longer recording waits its turn on disk.
OVERRUN_SECONDS = 0.5  # A segment may end this long after its recording, as Kaldi allows.


class Encoder:
    """Turns items into content. What it needs on disk goes into the shards' folder, `out`."""

    def __init__(
        self,
        source: Path,
        out: Path,
        alignments: Mapping[str, phones.Framed | phones.Timed],
        *,
        skip_bad: bool,
    ) -> None:
        self._source = source
        self._out = out
        self._alignments = alignments
        self._skip_bad = skip_bad
        self._wholes: dict[str, Path | InputError] = {}

    def decode_segmented(self, items: Sequence[Item]) -> None:
        """Decode each recording that has segments once, since they are written in any order."""

        def decode(numbered: tuple[int, str]) -> Path:
            path = self._out / f"recording{numbered[0]}{PARTIAL}"  # The writer removes these.
            with path.open("wb") as file:
                waveforms.write(decoding.read_file(self._source / numbered[1]), file)
            return path

        files = sorted({item.file for item in items if item.times})
        for (_, name), job in work_ahead(decode, list(enumerate(files)), quiet=not files):
            try:
                self._wholes[name] = job.result()
            except InputError as error:
                self._wholes[name] = error

    def __call__(self, item: Item) -> Content | str:
        sound = _Decoded(MEMORY_BYTES, dir=str(self._out))
        try:
            samples = self._cut(item, sound) if item.times else self._decode(item, sound)
            if samples < phones.LABEL_WINDOW:
                return f"has {samples} samples, under one 25 ms frame"
            members: dict[str, Member] = {waveforms.AUDIO: sound}
            if alignment := self._alignments.get(item.name):
                frames = alignment.per_frame(samples)
                members |= {PHONES: phones.encode(frames)} if (frames != NO_LABEL).any() else {}
        except _Overrun as error:
            raise InputError(
                f"{self._source / item.file} {error}; correct its times, or if they are not about "
                "these files, pass --start_column none."
            ) from error
        except InputError as error:
            if not self._skip_bad:
                path = self._source / item.file
                raise InputError(f"{path} {error}, or pass --skip_bad.") from error
            return str(error)
        members |= {TRANSCRIPT: item.text.encode()} if item.text else {}
        return Content(samples, members, fingerprint(sound))

    def _decode(self, item: Item, sound: IO[bytes]) -> int:
        if (path := self._source / item.file).is_file() and path.stat().st_size > MEMORY_BYTES:
            waveforms.require_storable(decoding.declared_samples(path))
        return waveforms.write(decoding.read_file(path), sound)

    def _cut(self, item: Item, sound: IO[bytes]) -> int:
        assert item.times is not None
        if isinstance(path := self._wholes[item.file], InputError):
            raise InputError(str(path))
        with wave.open(str(path)) as whole:
            seconds, (start, end) = whole.getnframes() / waveforms.SAMPLE_RATE, item.times
            if start >= seconds or end > seconds + OVERRUN_SECONDS:
                raise _Overrun(f"lasts {seconds:g} s, but has a segment from {start:g} to {end:g}")
            first, last = (round(time * waveforms.SAMPLE_RATE) for time in item.times)
            whole.setpos(first)
            with wave.open(sound, "wb") as part:
                part.setparams(whole.getparams())
                for position in range(first, last, MEMORY_BYTES):
                    part.writeframesraw(whole.readframes(min(MEMORY_BYTES, last - position)))
                return part.getnframes()


class _Overrun(Exception):
    """Not a bad file to skip: one such segment casts doubt on all the times of its table."""


class _Decoded(SpooledTemporaryFile[bytes]):
    """A decoded recording. It closes itself, since some are decoded ahead and never written."""

    def __del__(self) -> None:
        self.close()
