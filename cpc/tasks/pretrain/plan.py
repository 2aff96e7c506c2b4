"""Chooses the fast path that suits a run, from its first batch."""

import math
from dataclasses import dataclass

import pytorch_lightning as pl
import torch
from torch import Tensor

from cpc import ranks
from cpc.contrast import Objective
from cpc.errors import InputError
from cpc.hardware import can_compile, total_memory
from cpc.models import Backbone, Encoder
from cpc.runs.checkpoint import is_bundled
from cpc.tasks.training.schedule import planned_steps

# On an H100, compiling takes about half a minute, and a run of this many scores recoups that.
SCORES_TO_RECOUP_COMPILATION = 10**12
# A deep encoder takes minutes, and gains by the byte of activations. This one is an estimate.
BYTES_TO_RECOUP_COMPILATION = 10**14
MEMORY_SHARE = 0.5  # The encoder's activations may take this share of the device's memory.


@dataclass(frozen=True)
class Plan:
    """How a run computes its step, and the size of that step.

    Attributes:
        compiled: Whether the encoder and the scoring are compiled.
        graphed: Whether the step is replayed as a CUDA graph.
        pieces: Above 1, the encoder's activations are recomputed in this many pieces.
        positions: The shape *S of one input's latents.
        negatives: The most negatives that a prediction has.
    """

    compiled: bool
    graphed: bool
    pieces: int
    positions: torch.Size
    negatives: int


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
    pool = objective.pool(len(inputs))
    positions, activation_bytes = _measure_encoder(backbone.encoder, inputs)
    no_padding = torch.ones(pool, positions.numel(), dtype=torch.bool)
    negatives = int(objective.candidates(no_padding).num_negatives.max())

    if pieces is None:
        processes_on_device = trainer.num_devices if inputs.is_cpu else 1
        room = MEMORY_SHARE * total_memory(inputs.device)
        pieces = math.ceil(activation_bytes * processes_on_device / room)
    pieces = max(1, min(pieces, len(inputs)))

    # Another network may draw random numbers in Python, which a graph would freeze.
    is_safe = inputs.is_cuda and is_bundled(backbone.encoder) and is_bundled(backbone.context)
    if compiled is None:
        scores = len(inputs) * positions.numel() * len(objective.steps) * negatives
        is_worthwhile = is_safe and _recoups_compilation(trainer, scores, activation_bytes)
        compiled = all(ranks.from_all(is_worthwhile and can_compile()))
    if compiled and inputs.is_cuda and not can_compile():
        raise InputError("this run is compiled; install a C compiler and Python's headers.")

    communicates = objective.gather and ranks.count() > 1
    if graphed and (communicates or pieces > 1):
        obstacle = "gathered negatives" if communicates else "recomputed activations"
        raise InputError(f"{obstacle} cannot be graphed; drop --model.cuda_graph.")
    wants_graph = is_safe if graphed is None else graphed and inputs.is_cuda
    # The graph's backward pass runs before float16's loss scaling could protect it.
    can_graph = trainer.precision != "16-mixed" and not communicates and pieces == 1
    return Plan(compiled, wants_graph and can_graph, pieces, positions, negatives)


def _recoups_compilation(trainer: pl.Trainer, scores: int, activation_bytes: int) -> bool:
    """Say whether the run is long enough, given the scores and activations of one batch."""
    share = scores / SCORES_TO_RECOUP_COMPILATION + activation_bytes / BYTES_TO_RECOUP_COMPILATION
    return share * trainer.accumulate_grad_batches * planned_steps(trainer) >= 1


def _measure_encoder(encoder: Encoder, inputs: Tensor) -> tuple[torch.Size, int]:
    """Return the positions of one input, and about how many bytes of activations all need."""

    def encode(count: int) -> tuple[torch.Size, int]:
        sizes = {}

        def note_size(saved: Tensor) -> Tensor:
            sizes[saved.untyped_storage().data_ptr()] = saved.untyped_storage().nbytes()
            return saved.detach()

        with torch.autograd.graph.saved_tensors_hooks(note_size, lambda saved: saved):
            return encoder(inputs[[0] * count]).shape[1:-1], sum(sizes.values())

    positions, bytes_for_one = encode(1)
    _, bytes_for_two = encode(2)
    return positions, (bytes_for_two - bytes_for_one) * len(inputs)  # The weights cancel out.
