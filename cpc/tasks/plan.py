"""The size of a run's step, and the fast path that suits it."""

from dataclasses import dataclass

import pytorch_lightning as pl
import torch
from torch import Tensor

from cpc import ranks
from cpc.contrast import Objective
from cpc.errors import InputError
from cpc.hardware import can_compile
from cpc.models import AudioEncoder, Backbone
from cpc.runs.checkpoint import is_bundled

# On an H100, compiling takes about half a minute, and this many scores earn that back.
SCORES_TO_EARN_COMPILATION = 10**12


@dataclass(frozen=True)
class Plan:
    compiled: bool
    graphed: bool
    summary: str


def make_plan(
    trainer: pl.Trainer,
    backbone: Backbone,
    objective: Objective,
    inputs: Tensor,
    *,
    compiled: bool | None,
    graphed: bool | None,
) -> Plan:
    """Settle whichever of `compiled` and `graphed` is None, for batches like `inputs`."""
    encoder, processes, pool = backbone.encoder, ranks.count(), objective.pool(len(inputs))
    with torch.no_grad():
        frames = encoder(inputs[:1])[..., 0].numel()
    full = torch.ones(pool, frames, dtype=torch.bool)
    negatives = int(objective.candidates(full).num_negatives.max())
    windows = len(inputs) * trainer.accumulate_grad_batches

    # Another network may draw random numbers in Python, which a graph would freeze.
    is_safe = inputs.is_cuda and is_bundled(encoder) and is_bundled(backbone.context)
    if compiled is None:
        scores = windows * frames * len(objective.steps) * negatives * trainer.max_steps
        is_worthwhile = is_safe and scores >= SCORES_TO_EARN_COMPILATION
        compiled = all(ranks.from_all(is_worthwhile and can_compile()))
    if compiled and inputs.is_cuda and not can_compile():
        raise InputError("this run is compiled; install a C compiler and Python's headers.")
    communicates = objective.gather and processes > 1
    if graphed and communicates:
        raise InputError("gathered negatives cannot be graphed; drop --model.cuda_graph.")
    graphed = is_safe if graphed is None else graphed and inputs.is_cuda
    # The graph's backward pass runs before float16's loss scaling could protect it.
    graphed &= trainer.precision != "16-mixed" and not communicates

    batch = f"Global batch {windows * processes:,} windows of {frames} frames"
    if isinstance(encoder, AudioEncoder):
        batch += f", each with a receptive field of {encoder.receptive_field} samples"
    contrast = f"{negatives:,} negatives for each prediction"
    if processes > 1:
        contrast += ", gathered across processes" if pool > len(inputs) else ", within its process"
    if communicates and pool <= len(inputs):
        contrast += f", as pools of {pool} windows leave nothing to gather"
    path = f"Running on {inputs.device.type} x {processes}, precision {trainer.precision}"
    path += f", {'compiled' if compiled else 'not compiled'}{', as a CUDA graph' * graphed}"
    return Plan(compiled, graphed, "\n".join([batch, contrast, path]))
