"""Checks of a machine's arithmetic, on small networks and random inputs."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from typing import NamedTuple

import torch
from torch import Tensor

from cpc import models, ranks
from cpc.contrast import Objective
from cpc.hardware import can_compile
from cpc.tasks.pretrain import agreement
from cpc.tasks.pretrain.cuda_graph import GraphedLoss
from cpc.tasks.pretrain.step import TrainingStep
from cpc.tasks.training.trial_weights import randomise_zeros

BATCH = 4
SAMPLES = 8000


class Verdict(NamedTuple):
    """The result of one check. `holds` is None if the check does not apply here."""

    subject: str
    holds: bool | None
    detail: str


def _speech_paper() -> models.Backbone:
    return models.Backbone(models.WaveformEncoder(channels=[64] * 5), models.GRUContext(64, dim=32))


def _speech_fast() -> models.Backbone:
    encoder = models.LogMelEncoder(band_mask=12, colouring=0.3)
    return models.Backbone(encoder, models.LSTMContext(encoder.dim, dim=64))


def _images() -> models.Backbone:
    encoder = models.ConvNetEncoder(channels=[16, 32, 64], patch=16, stride=8, jitter=0.4, zoom=0.3)
    return models.Backbone(encoder, models.PixelCNNContext(64, width=16, layers=1, directions=4))


CASES: dict[str, tuple[Callable[[], models.Backbone], str]] = {
    "waveforms, InfoNCE": (_speech_paper, "infonce"),
    "log-mel frames, I_alpha": (_speech_fast, "i_alpha"),
    "images, NWJ": (_images, "nwj"),
}


def check_tuned_steps(device: torch.device, *, use_bf16: bool) -> Iterator[Verdict]:
    """Compare the step that `cpc fit` takes on `device` with plain float32 on the CPU."""
    for number, (name, (network, loss)) in enumerate(CASES.items()):
        plain, inputs = _example(network, loss, BATCH)
        with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
            want = agreement.measure(plain, plain, *inputs)
        on_gpu = device.type == "cuda"
        compiled = on_gpu and number == 0 and can_compile()  # Each case would take half a minute.
        parts = deepcopy(plain.backbone), deepcopy(plain.objective)
        module = TrainingStep(*parts, compiled=compiled).to(device)
        inputs = [tensor.to(device) for tensor in inputs]
        with torch.autocast(device.type, torch.bfloat16, enabled=use_bf16):
            tuned: agreement.Step = GraphedLoss(module, *inputs) if on_gpu else module
            got = agreement.measure(tuned, module, *inputs)
            limit = agreement.tolerance(device.type)
        path = "compiled, " if compiled else ""
        yield _verdict(f"tuned step against float32 ({path}{name})", got, want, limit)


def check_gathered_gradients(device: torch.device) -> Verdict:
    """Compare ranks that gather their negatives with one process that has their whole batch."""
    subject = "gathered gradients against one large batch"
    count = ranks.count()
    if count == 1:
        return Verdict(subject, None, "there is one process")
    step, inputs = _example(_speech_fast, "infonce", 2 * count)
    step = step.to(device)
    inputs = [tensor.to(device) for tensor in inputs]
    want = agreement.measure(step, step, *inputs)
    step.objective.gather = True
    share = [tensor.chunk(count)[ranks.rank()] for tensor in inputs]
    local = agreement.measure(step, step, *share)

    def mean(tensor: Tensor) -> Tensor:  # As DDP takes it.
        return ranks.total(tensor.to(device)).cpu() / count

    gradients = {part: mean(gradient) for part, gradient in local.gradients.items()}
    got = agreement.Measurement(mean(torch.tensor(local.loss)).item(), gradients)
    return _verdict(subject, got, want, agreement.TOLERANCE_32_BIT)


def _example(
    network: Callable[[], models.Backbone], loss: str, batch_size: int
) -> tuple[TrainingStep, list[Tensor]]:
    """Build a step on the CPU, with its inputs, lengths and noise, the same on every rank."""
    torch.manual_seed(0)
    backbone = network()
    encoder = backbone.encoder
    context = backbone.context
    if isinstance(encoder, models.ImageEncoder):
        inputs = torch.randint(256, (batch_size, 3, 40, 40), dtype=torch.uint8)
    else:
        inputs = 0.05 * torch.randn(batch_size, SAMPLES)
    lengths = torch.tensor([SAMPLES // 2, *[SAMPLES] * (batch_size - 1)])  # One has padding.
    objective = Objective(
        encoder.dim,
        context.dim,
        loss=loss,
        steps=2,
        skip=encoder.overlap,
        directions=context.directions,
    )
    step = TrainingStep(backbone, objective, compiled=False)
    randomise_zeros(step)
    return step, [inputs, lengths, torch.randn(batch_size, encoder.noise_dim(inputs))]


def _verdict(
    subject: str, got: agreement.Measurement, want: agreement.Measurement, limit: float
) -> Verdict:
    errors = ranks.from_all(agreement.largest_error(got, want))
    error, where = max(errors)
    rank = f" on rank {errors.index((error, where))}" if len(set(errors)) > 1 else ""
    return Verdict(subject, error <= limit, f"{where} is off by {error:.1e}{rank}; limit {limit}")
