"""Frozen features of many inputs, in bounded memory. Probes and `cpc embed` share this."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from cpc.data.audio.waveforms import Waveform
from cpc.errors import InputError
from cpc.models import AudioEncoder, Backbone, Context, SentenceEncoder

ROWS, RUN_FRAMES = 32, 400  # Recordings side by side keep a recurrent network busy.
CPU_PIXELS, GPU_PIXELS = 2**16, 2**22  # Of the images that are encoded together.
LETTERS = 2**15  # Of the sentences that are encoded together, padding included.


class Piece[Key](NamedTuple):
    recording: Key
    first: int  # The number of its first frame.
    features: Tensor  # [frames, dim] on the CPU. A last piece may have no frames.
    is_last: bool


def images_at_once(side: int, device: torch.device) -> int:
    return max(1, (CPU_PIXELS if device.type == "cpu" else GPU_PIXELS) // side**2)


def sentence_encoder(model: Backbone) -> SentenceEncoder:
    if not isinstance(model.encoder, SentenceEncoder):
        raise InputError("the checkpoint was not trained on text; give it its own kind of data.")
    return model.encoder


@torch.no_grad()
def latents_of_sentences(encoder: SentenceEncoder, sentences: Sequence[str]) -> Tensor:
    """z [sentences, Dz], on the encoder's device."""
    order = sorted(range(len(sentences)), key=lambda number: -len(sentences[number]))
    z, first = encoder.convolution.weight.new_empty(len(order), encoder.dim), 0
    while first < len(order):
        batch = order[first : first + 1 + LETTERS // (1 + len(sentences[order[first]]))]
        z[batch] = encoder(encoder.tokenise([sentences[each] for each in batch])[None])[0]
        first += len(batch)
    return z


@torch.no_grad()
def features_of_recordings[Key](
    encoder: AudioEncoder,
    context: Context | None,
    lengths: Mapping[Key, int],
    read: Callable[[Key], Iterable[Waveform]],
    device: torch.device,
) -> Iterator[Piece[Key]]:
    """Yield c, or z if there is no `context`, with each recording's pieces in order.

    `lengths` only puts like recordings together, and need not be exact. The encoder sees one
    recording at a time, so that it wastes no work on padding.
    """
    for batch in _batches(lengths):
        live = {row: _latents(encoder, read(key), device) for row, key in enumerate(batch)}
        state, first = None, 0
        while live:
            z = {row: next(runs) for row, runs in live.items()}
            features, nothing = z, next(iter(z.values()))[:0]
            if context is not None and any(map(len, z.values())):
                rows = pad_sequence([z.get(row, nothing) for row in range(len(batch))], True)
                c, state = context(rows, None, state)
                features = {
                    row: each[: len(z[row])] for row, each in enumerate(c.cpu()) if row in z
                }
            elif context is not None:
                features = dict.fromkeys(z, torch.empty(0, context.dim))
            for row, each in features.items():
                if is_last := len(each) < RUN_FRAMES:
                    del live[row]
                yield Piece(batch[row], first, each.cpu(), is_last)
            first += RUN_FRAMES


def _batches[Key](lengths: Mapping[Key, int]) -> Iterator[list[Key]]:
    """Longest first, and none beside one that is twice as long."""
    batch: list[Key] = []
    for key in sorted(lengths, key=lengths.__getitem__, reverse=True):
        if batch and (len(batch) == ROWS or not 2 * lengths[key] > lengths[batch[0]]):
            yield batch
            batch = []
        batch.append(key)
    yield from [batch] if batch else []


def _latents(
    encoder: AudioEncoder, blocks: Iterable[Waveform], device: torch.device
) -> Iterator[Tensor]:
    """z [RUN_FRAMES, Dz] again and again, and at the end one run that is shorter."""
    held, pending = torch.empty(0, encoder.dim, device=device), None
    upcoming = (torch.from_numpy(block).to(device) for block in blocks)
    block = next(upcoming, None)
    while block is not None:
        later = next(upcoming, None)
        z, pending = encoder.stream(block[None], pending, last=later is None)
        held, block = torch.cat([held, z[0]]), later
        while len(held) >= RUN_FRAMES:
            yield held[:RUN_FRAMES]
            held = held[RUN_FRAMES:]
    yield held
