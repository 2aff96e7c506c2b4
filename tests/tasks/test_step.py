"""What the GPU path needs of a step, as far as a CPU can show it."""

from functools import partial

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.utils._python_dispatch import TorchDispatchMode

from cpc import hardware, models
from cpc.contrast import Objective, scoring
from cpc.tasks.pretrain.step import TrainingStep
from tests.models.test_images import ENCODERS as IMAGE_ENCODERS

ENCODERS = [
    partial(models.WaveformEncoder, channels=[8] * 5),
    partial(models.LogMelEncoder, dim=8, band_mask=9, colouring=0.2),
]


class Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.seen.add(operator)
        return operator(*args, **(kwargs or {}))


def compiling_with(backend, compile=torch.compile):
    """torch.compile with another backend, which takes none of Inductor's options."""
    return lambda function, **options: compile(
        function, **(options | {"backend": backend, "fullgraph": True, "options": None})
    )


def parts(encoder, loss="nwj", **options):
    objective = Objective(8, 4, steps=3, loss=loss, **options)
    torch.nn.init.normal_(objective.heads)
    return models.Backbone(encoder(), models.GRUContext(8, dim=4)), objective


@pytest.mark.parametrize("encoder", ENCODERS)
def test_the_compiled_step_is_the_same_and_compiles_once_with_no_break(encoder, monkeypatch):
    counter = CompileCounterWithBackend("aot_eager")
    monkeypatch.setattr(torch, "compile", compiling_with(counter))
    torch.compiler.reset()
    scoring._maybe_compiled.cache_clear()
    backbone, objective = parts(encoder)
    for lengths in [1600, 1600], [1600, 700], [900, 1600]:
        audio, results = 0.1 * torch.randn(2, 1600), []
        for compiled in False, True:
            step = TrainingStep(backbone, objective, compiled=compiled)
            torch.manual_seed(lengths[1])
            loss = step(audio, torch.tensor(lengths), torch.randn(2, 6)).loss
            results.append(torch.autograd.grad(loss, list(step.parameters())))
        torch.testing.assert_close(*results, atol=1e-4, rtol=1e-3)
    scoring._maybe_compiled.cache_clear()
    assert counter.frame_count == 4  # The encoder, and the three functions of a tile.


@pytest.mark.parametrize("encoder", ENCODERS)
@pytest.mark.parametrize("options", [{}, {"loss": "i_alpha", "num_negatives": 5}])
def test_a_step_never_reads_a_value_back(encoder, options):
    step = TrainingStep(*parts(encoder, **options), compiled=False)
    with Operators() as operators:
        step(torch.randn(2, 1600), torch.tensor([1600, 700]), torch.randn(2, 6)).loss.backward()
    waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
    assert operators.seen and not [each for each in operators.seen if waits & set(each.tags)]


def image_step(encoder, **options):
    torch.manual_seed(0)
    encoder = IMAGE_ENCODERS[encoder]()
    backbone = models.Backbone(encoder, models.RowGRUContext(encoder.dim, width=4, directions=4))
    objective = Objective(encoder.dim, 16, steps=1, skip=1, directions=4, target_dim=3)
    torch.nn.init.normal_(objective.heads)
    images = torch.randint(256, (3, 3, 16, 16), dtype=torch.uint8)
    inputs = images, torch.ones(3), torch.randn(3, encoder.noise_dim(images))
    return TrainingStep(backbone, objective, **options), inputs


def gradients(step, inputs):
    return torch.autograd.grad(step(*inputs).loss, list(step.parameters()))


@pytest.mark.parametrize("encoder", IMAGE_ENCODERS)
def test_an_image_step_traces_whole_reads_nothing_back_and_may_recompute(encoder, monkeypatch):
    plain = image_step(encoder, compiled=False)
    with Operators() as operators:
        want = gradients(*plain)
    waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
    assert not [each for each in operators.seen if waits & set(each.tags)]
    monkeypatch.setattr(torch, "compile", compiling_with("eager"))
    torch.compiler.reset()
    for options in {"compiled": False, "pieces": 2}, {"compiled": True, "pieces": 3}:
        got = gradients(*image_step(encoder, **options))
        torch.testing.assert_close(got, want, atol=1e-4, rtol=1e-3)
    scoring._maybe_compiled.cache_clear()


def test_nothing_is_compiled_without_a_c_compiler(monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert not hardware.can_compile()
