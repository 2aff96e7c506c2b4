"""The size of a run's step, and the fast path that suits it."""

import math
from dataclasses import dataclass

import pytorch_lightning as pl
import torch
from torch import Tensor

from cpc import ranks
from cpc.contrast import Objective
from cpc.errors import InputError
from cpc.hardware import can_compile, total_memory
from cpc.models import AudioEncoder, Backbone, Encoder, SentenceEncoder
from cpc.runs.checkpoint import is_bundled

# On an H100, compiling takes about half a minute, and this many scores earn that back.
SCORES_TO_EARN_COMPILATION = 10**12
# A deep encoder takes minutes, and gains by the byte of activations. This one is an estimate.
BYTES_TO_EARN_COMPILATION = 10**14
MEMORY_SHARE = 0.5  # For the encoder's activations.


@dataclass(frozen=True)
class Plan:
    compiled: bool
    graphed: bool
    pieces: int
    summary: str


def make_plan(
    trainer: pl.Trainer,
    backbone: Backbone,
    objective: Objective,
    inputs: Tensor,
    *,
    compiled: bool | None,
    graphed: bool | None,
    pieces: int | None,
) -> Plan:
    """Settle whichever of `compiled`, `graphed` and `pieces` is None, for batches like `inputs`."""
    encoder, processes, pool = backbone.encoder, ranks.count(), objective.pool(len(inputs))
    positions, held = _try_out(encoder, inputs)
    frames = positions.numel()
    if pieces is None:
        sharers = trainer.num_devices if inputs.is_cpu else 1
        pieces = math.ceil(held * sharers / (MEMORY_SHARE * total_memory(inputs.device)))
    pieces = max(1, min(pieces, len(inputs)))
    full = torch.ones(pool, frames, dtype=torch.bool)
    negatives = int(objective.candidates(full).num_negatives.max())
    windows = len(inputs) * trainer.accumulate_grad_batches

    # Another network may draw random numbers in Python, which a graph would freeze.
    is_safe = inputs.is_cuda and is_bundled(encoder) and is_bundled(backbone.context)
    if compiled is None:
        scores = windows * frames * len(objective.steps) * negatives * trainer.max_steps
        activations = held * trainer.accumulate_grad_batches * trainer.max_steps
        gain = scores / SCORES_TO_EARN_COMPILATION + activations / BYTES_TO_EARN_COMPILATION
        is_worthwhile = is_safe and gain >= 1
        compiled = all(ranks.from_all(is_worthwhile and can_compile()))
    if compiled and inputs.is_cuda and not can_compile():
        raise InputError("this run is compiled; install a C compiler and Python's headers.")
    communicates = objective.gather and processes > 1
    if graphed and (communicates or pieces > 1):
        obstacle = "gathered negatives" if communicates else "recomputed activations"
        raise InputError(f"{obstacle} cannot be graphed; drop --model.cuda_graph.")
    graphed = is_safe if graphed is None else graphed and inputs.is_cuda
    # The graph's backward pass runs before float16's loss scaling could protect it.
    graphed &= trainer.precision != "16-mixed" and not communicates and pieces == 1

    unit, parts = ("images", "patches") if len(positions) == 2 else ("windows", "frames")
    parts = "sentences" if isinstance(encoder, SentenceEncoder) else parts
    shape = " by ".join(map(str, positions))
    batch = f"Global batch {windows * processes:,} {unit} of {shape} {parts}"
    if isinstance(encoder, AudioEncoder):
        batch += f", each with a receptive field of {encoder.receptive_field} samples"
    contrast = f"{negatives:,} negatives for each prediction"
    if processes > 1:
        contrast += ", gathered across processes" if pool > len(inputs) else ", within its process"
    if communicates and pool <= len(inputs):
        contrast += f", as pools of {pool} {unit} leave nothing to gather"
    path = f"Running on {inputs.device.type} x {processes}, precision {trainer.precision}"
    path += f", {'compiled' if compiled else 'not compiled'}{', as a CUDA graph' * graphed}"
    path += f", recomputing activations in {pieces} pieces" * (pieces > 1)
    return Plan(compiled, graphed, pieces, "\n".join([batch, contrast, path]))


def _try_out(encoder: Encoder, inputs: Tensor) -> tuple[torch.Size, int]:
    """The positions of one input, and about how many bytes the backward pass of all would need."""

    def encode(count: int) -> tuple[torch.Size, int]:
        sizes = {}

        def note(saved: Tensor) -> Tensor:
            sizes[saved.untyped_storage().data_ptr()] = saved.untyped_storage().nbytes()
            return saved.detach()

        with torch.autograd.graph.saved_tensors_hooks(note, lambda saved: saved):
            return encoder(inputs[[0] * count]).shape[1:-1], sum(sizes.values())

    (positions, one), (_, two) = encode(1), encode(2)  # The difference leaves out the weights.
    return positions, (two - one) * len(inputs)
