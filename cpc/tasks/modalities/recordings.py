"""Frozen features of many recordings, in bounded memory. Probes and `cpc embed` share this."""

from collections.abc import Callable, Iterable, Iterator, Mapping

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from cpc.data.audio.waveforms import Waveform
from cpc.models import AudioEncoder, Context, State
from cpc.tasks.modalities.reader import Piece

BATCH_RECORDINGS = 32  # Recordings side by side keep a recurrent network busy.
PIECE_FRAMES = 400


@torch.no_grad()
def features_of_recordings[Key](
    encoder: AudioEncoder,
    context: Context | None,
    lengths: Mapping[Key, int],
    read: Callable[[Key], Iterable[Waveform]],
    device: torch.device,
) -> Iterator[Piece[Key]]:
    """Yield c, or z if there is no `context`, with each recording's pieces in order.

    `read` gives a recording's samples in blocks. `lengths` only serves to batch similar
    recordings, and need not be exact. The encoder sees one recording at a time, so that it wastes
    no work on padding.
    """
    for batch in _batches(lengths):
        unfinished = {row: _latents(encoder, read(key), device) for row, key in enumerate(batch)}
        state = None
        first = 0
        while unfinished:
            features = {row: next(latents) for row, latents in unfinished.items()}
            if context is not None:
                features, state = _contexts(context, features, len(batch), state)
            for row, frames in features.items():
                is_last = len(frames) < PIECE_FRAMES
                if is_last:
                    del unfinished[row]
                yield Piece(batch[row], first, frames.cpu(), is_last)
            first += PIECE_FRAMES


def _contexts(
    context: Context, z: dict[int, Tensor], batch_size: int, state: State | None
) -> tuple[dict[int, Tensor], State | None]:
    """Run `context` on the next latents [frames, Dz] of each row that has not finished."""
    if not any(len(latents) for latents in z.values()):
        return dict.fromkeys(z, torch.empty(0, context.dim)), state
    no_frames = next(iter(z.values()))[:0]
    padded = pad_sequence([z.get(row, no_frames) for row in range(batch_size)], batch_first=True)
    c, state = context(padded, None, state)
    c = c.cpu()
    return {row: c[row, : len(latents)] for row, latents in z.items()}, state


def _batches[Key](lengths: Mapping[Key, int]) -> Iterator[list[Key]]:
    """Batch the recordings from the longest down, with none beside one that is twice as long."""
    batch: list[Key] = []
    for key in sorted(lengths, key=lengths.__getitem__, reverse=True):
        if batch and (len(batch) == BATCH_RECORDINGS or 2 * lengths[key] <= lengths[batch[0]]):
            yield batch
            batch = []
        batch.append(key)
    if batch:
        yield batch


def _latents(
    encoder: AudioEncoder, blocks: Iterable[Waveform], device: torch.device
) -> Iterator[Tensor]:
    """Yield z in pieces [PIECE_FRAMES, Dz], and at the end one piece that is shorter."""
    waiting = torch.empty(0, encoder.dim, device=device)
    pending_samples = None
    upcoming = (torch.from_numpy(block).to(device) for block in blocks)
    block = next(upcoming, None)
    while block is not None:
        following = next(upcoming, None)
        z, pending_samples = encoder.stream(block[None], pending_samples, last=following is None)
        waiting = torch.cat([waiting, z[0]])
        while len(waiting) >= PIECE_FRAMES:
            yield waiting[:PIECE_FRAMES]
            waiting = waiting[PIECE_FRAMES:]
        block = following
    yield waiting
