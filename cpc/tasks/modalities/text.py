"""Text: consecutive sentences of a book, each encoded as one latent."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from cpc.data import books, passages
from cpc.data.shards import Shards
from cpc.errors import InputError
from cpc.models import Backbone, Encoder, SentenceEncoder
from cpc.tasks.modalities.interface import Modality
from cpc.tasks.modalities.reader import FileReader, Piece, ReportFailure, describe_failure

BATCH_LETTERS = 2**15  # The sentences that are encoded together have this many, padding included.


class Text(Modality):
    """Books and other running text."""

    encoder_type = SentenceEncoder
    example_unit = "windows"
    position_unit = "sentences"

    def adapt_encoder(self, encoder: Encoder, shards: Shards) -> None:
        """Give the encoder the tokeniser of the shards, so that its checkpoints can read text."""
        if isinstance(encoder, SentenceEncoder):
            encoder.adopt(shards.tokeniser())

    def reader(self, model: Backbone, view: dict[str, int], device: torch.device) -> FileReader:
        """Return a reader of text files."""
        return SentenceReader(model, view, device)


class SentenceReader(FileReader):
    """Gives a row for each sentence of a file."""

    modality = "text"
    suffixes = books.SUFFIXES
    default_features = "z"

    def about(self) -> dict[str, Any]:
        """Say what a row stands for."""
        return {"rows": "sentences"}

    def rows(self, source: Path) -> list[str]:
        """Return the text of each row."""
        return books.read_sentences(source)

    def line_numbers(self, source: Path) -> list[int]:
        """Return the line on which each sentence starts."""
        return books.first_lines(source)

    def line_by_line(self) -> FileReader:
        """Return a reader that takes each line for a sentence."""
        return LineReader(self.model, self.view, self.device)

    def pieces(
        self, sources: Mapping[str, Path], features: str, fail: ReportFailure
    ) -> Iterator[Piece[str]]:
        """Yield the rows [rows, dim] of each file, a passage at a time."""
        encoder = as_sentence_encoder(self.model.encoder)
        for name, path in sources.items():
            try:
                rows = self.rows(path)
            except (InputError, OSError) as error:
                fail(name, describe_failure(path, error))
                continue
            if not rows:
                dim = self.model.context.dim if features == "c" else encoder.dim
                yield Piece(name, 0, torch.empty(0, dim), is_last=True)
            state = None
            for first in range(0, len(rows), passages.MAX_SENTENCES):
                end = first + passages.MAX_SENTENCES
                vectors = latents_of_sentences(encoder, rows[first:end])[None]
                if features == "c":
                    vectors, state = self.model.context(vectors, None, state)
                yield Piece(name, first, vectors[0].cpu(), is_last=end >= len(rows))


class LineReader(SentenceReader):
    """Gives a row for each line of a file."""

    def about(self) -> dict[str, Any]:
        """Say what a row stands for."""
        return {"rows": "lines"}

    def rows(self, source: Path) -> list[str]:
        """Return every line, blank ones included."""
        return books.read_each_line(source)

    def line_numbers(self, source: Path) -> list[int]:
        """Count the lines from 1."""
        return list(range(1, len(self.rows(source)) + 1))


def as_sentence_encoder(encoder: Encoder) -> SentenceEncoder:
    """Return `encoder`, or refuse it if it is not made for text."""
    if not isinstance(encoder, SentenceEncoder):
        raise InputError("the checkpoint was not trained on text; give it its own kind of data.")
    return encoder


@torch.no_grad()
def latents_of_sentences(encoder: SentenceEncoder, sentences: Sequence[str]) -> Tensor:
    """Return z [sentences, Dz], on the encoder's device. Similar lengths are batched together."""
    longest_first = sorted(range(len(sentences)), key=lambda number: -len(sentences[number]))
    z = encoder.convolution.weight.new_empty(len(sentences), encoder.dim)
    done = 0
    while done < len(sentences):
        longest = len(sentences[longest_first[done]])
        batch = longest_first[done : done + 1 + BATCH_LETTERS // (1 + longest)]
        tokens = encoder.tokenise([sentences[number] for number in batch])
        z[batch] = encoder(tokens[None])[0]
        done += len(batch)
    return z
