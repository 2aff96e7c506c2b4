"""How each modality's files become features."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch

from cpc.data import books, passages
from cpc.data.audio import decoding
from cpc.data.audio.waveforms import SAMPLE_RATE, Waveform
from cpc.data.files.folders import work_ahead
from cpc.data.files.items import Item
from cpc.data.images import finding, pixels
from cpc.errors import InputError
from cpc.models import AudioEncoder, Backbone, SentenceEncoder
from cpc.tasks.extraction import (
    Piece,
    features_of_recordings,
    images_at_once,
    latents_of_sentences,
    sentence_encoder,
)

Fail = Callable[[str, str], None]  # Takes an output's name, and what is wrong with its source.


@dataclass(frozen=True)
class Reader(ABC):
    model: Backbone
    view: dict[str, int]
    device: torch.device

    modality: ClassVar[str]
    suffixes: ClassVar[tuple[str, ...]]
    usual_features: ClassVar[str]

    @abstractmethod
    def about(self) -> dict[str, Any]:
        """What a user must know to tell where in its source each vector lies."""

    @abstractmethod
    def pieces(
        self, sources: Mapping[str, Path], features: str, fail: Fail
    ) -> Iterator[Piece[str]]:
        """Each source's pieces in order. One that has failed needs no more."""

    def line_numbers(self, source: Path) -> list[int] | None:
        """The line of `source` that each row belongs to, if it has lines."""
        return None


class AudioReader(Reader):
    modality, suffixes, usual_features = "audio", decoding.SUFFIXES, "c"

    @property
    def encoder(self) -> AudioEncoder:
        assert isinstance(self.model.encoder, AudioEncoder)
        return self.model.encoder

    def about(self) -> dict[str, Any]:
        return {
            "frame_rate": SAMPLE_RATE / self.encoder.hop,
            "first_frame_seconds": (self.encoder.first_centre + 0.5) / SAMPLE_RATE,
        }

    def pieces(
        self, sources: Mapping[str, Path], features: str, fail: Fail
    ) -> Iterator[Piece[str]]:
        def read(name: str) -> Iterator[Waveform]:
            try:
                yield from decoding.read_file(sources[name])
            except InputError as error:
                fail(name, str(error))

        lengths = {name: decoding.declared_samples(path) for name, path in sources.items()}
        context = self.model.context if features == "c" else None
        return features_of_recordings(self.encoder, context, lengths, read, self.device)


class ImageReader(Reader):
    modality, suffixes, usual_features = "images", finding.SUFFIXES, "z"

    def about(self) -> dict[str, Any]:
        return {"central_crop": self.view}

    def pieces(
        self, sources: Mapping[str, Path], features: str, fail: Fail
    ) -> Iterator[Piece[str]]:
        decoded = self._centres(sources, fail)
        while batch := dict(islice(decoded, images_at_once(self.view["size"], self.device))):
            inputs = torch.from_numpy(np.stack([*batch.values()])).permute(0, 3, 1, 2)
            grids = self.model.encoder(inputs.to(self.device))
            grids = self.model.context(grids)[0] if features == "c" else grids
            yield from (Piece(n, 0, grid, True) for n, grid in zip(batch, grids.cpu(), strict=True))

    def _centres(
        self, sources: Mapping[str, Path], fail: Fail
    ) -> Iterator[tuple[str, pixels.Pixels]]:
        def centre(name: str) -> pixels.Pixels:
            content = finding.read_image(sources[name].parent, Item(name, sources[name].name))
            return pixels.crop(content, **self.view, place=(0.5, 0.5))

        for name, job in work_ahead(centre, list(sources), quiet=True):
            try:
                yield name, job.result()
            except InputError as error:
                fail(name, f"{error}; save it again as JPEG or PNG")
            except OSError as error:
                fail(name, f"cannot be read ({error.strerror}); mend that")


@dataclass(frozen=True)
class TextReader(Reader):
    by_line: bool

    modality, suffixes, usual_features = "text", books.SUFFIXES, "z"

    def about(self) -> dict[str, Any]:
        return {"rows": "lines" if self.by_line else "sentences"}

    def line_numbers(self, source: Path) -> list[int]:
        if self.by_line:
            return list(range(1, len(books.read_each_line(source)) + 1))
        return books.first_lines(source)

    def pieces(
        self, sources: Mapping[str, Path], features: str, fail: Fail
    ) -> Iterator[Piece[str]]:
        encoder, size = sentence_encoder(self.model), passages.SENTENCES
        for name, path in sources.items():
            try:
                rows = books.read_each_line(path) if self.by_line else books.read_sentences(path)
            except InputError as error:
                fail(name, str(error).removeprefix(f"{path} ").rstrip("."))
                continue
            except OSError as error:
                fail(name, f"cannot be read ({error.strerror}); mend that")
                continue
            state = None
            for first in range(0, max(1, len(rows)), size):
                vectors = latents_of_sentences(encoder, rows[first : first + size])[None]
                if features == "c" and rows:
                    vectors, state = self.model.context(vectors, None, state)
                elif features == "c":
                    vectors = torch.empty(1, 0, self.model.context.dim)
                yield Piece(name, first, vectors[0].cpu(), first + size >= len(rows))


def reader_for(
    model: Backbone, view: dict[str, int], device: torch.device, *, lines: bool
) -> Reader:
    if isinstance(model.encoder, SentenceEncoder):
        return TextReader(model, view, device, by_line=lines)
    if lines:
        raise InputError("--lines is for a checkpoint of text; drop it.")
    if isinstance(model.encoder, AudioEncoder):
        return AudioReader(model, view, device)
    if view.keys() == {"size", "resize"}:
        return ImageReader(model, view, device)
    raise InputError(
        f"{type(model.encoder).__name__} reads no audio, images or text; use it from Python."
    )
