import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from cpc import models
from cpc.tasks.training.causality import find_leak


class Framed(models.AudioEncoder):
    """Frames of 160 samples, and then `norm` on [B, channels, T]."""

    def __init__(self, norm: str = "none"):
        super().__init__(dim=8, hop=160, receptive_field=160)
        self.linear, self.gate = nn.Linear(160, 8), nn.Parameter(torch.zeros(8, 1))
        self.scale, self.logit = nn.Parameter(1e-6 * torch.rand(8, 1)), nn.Parameter(-torch.ones(1))
        self.norm = norm

    def encode(self, padded):
        x = self.linear(padded.unflatten(1, (-1, 160))).mT
        changes = {
            "none": lambda: x,
            "dropout": lambda: F.dropout(x, 0.5) * random.random(),
            "group": lambda: F.group_norm(x, 2),
            "instance": lambda: F.instance_norm(x),
            "batch": lambda: F.batch_norm(x, None, None, training=self.training),
            "detached": lambda: x / x.detach().abs().amax(dim=2, keepdim=True),
            "wider than stated": lambda: F.avg_pool1d(x, 3, 1, 1),
            "gated at zero": lambda: x + self.gate * x.mean(dim=2, keepdim=True),
            "scaled down": lambda: x + self.scale * x.roll(-1, 2),
            "behind a sigmoid": lambda: x + (20 * self.logit).sigmoid() * x.roll(-1, 2),
        }
        return changes[self.norm]().mT


class Peeking(models.Context):
    def __init__(self, latent_dim: int, axis: int = 1, directions: int = 1):
        super().__init__(dim=directions * latent_dim)
        self.axis, self.directions = axis, directions

    def forward(self, z, segment=None, state=None):
        """Only the last direction's part looks one position ahead along `axis`."""
        return torch.cat([*[z] * (self.directions - 1), z + z.roll(-1, self.axis)], dim=-1), ()


def audio():
    return 0.1 * torch.randn(4, 4800)


def images():
    return torch.randint(256, (2, 3, 20, 20), dtype=torch.uint8)


@pytest.mark.parametrize("inputs", [audio(), torch.zeros(1, 4800)], ids=["noise", "silence"])
@pytest.mark.parametrize(
    ("norm", "seen"),
    [
        ("none", None),
        ("dropout", None),
        ("group", "later positions"),
        ("instance", "later positions"),
        ("detached", "later positions"),
        ("wider than stated", "later positions"),
        ("gated at zero", "later positions"),
        ("scaled down", "later positions"),
        ("behind a sigmoid", "later positions"),
        ("batch", "the other inputs"),
    ],
)
def test_an_encoder_that_sees_too_much_is_found(inputs, norm, seen):
    backbone = models.Backbone(Framed(norm), models.GRUContext(8, dim=8))
    before = torch.get_rng_state(), random.getstate()
    leak = find_leak(backbone, inputs)
    assert leak is None if seen is None else f"Framed sees {seen}" in leak
    assert torch.get_rng_state().equal(before[0]) and random.getstate() == before[1]
    assert not backbone.encoder.gate.any()


def test_a_context_that_looks_one_step_ahead_is_found():
    assert "Peeking sees later" in find_leak(models.Backbone(Framed(), Peeking(8)), audio())


@pytest.mark.parametrize(("directions", "leaks"), [(1, False), (2, True)])
def test_each_direction_of_a_grid_is_measured(directions, leaks):
    encoder = models.ConvNetEncoder(channels=[4], kernels=[3], patch=4, stride=4)
    leak = find_leak(models.Backbone(encoder, Peeking(4, 2, directions)), images())
    assert bool(leak) == leaks  # Looking right is no leak for a context that predicts downwards.


@pytest.mark.parametrize(
    "context", [models.GRUContext, models.LSTMContext, models.TransformerContext]
)
def test_the_bundled_speech_networks_are_causal(context):
    for encoder in (
        models.WaveformEncoder(channels=[8] * 5, residual_blocks=1),
        models.LogMelEncoder(),
    ):
        assert find_leak(models.Backbone(encoder, context(encoder.dim, dim=8)), audio()) is None


@pytest.mark.parametrize("context", [models.PixelCNNContext, models.RowGRUContext])
def test_the_bundled_image_networks_are_causal(context):
    encoder = models.TorchvisionEncoder(name="resnet18", stages=1, patch=8, stride=4, zoom=0.3)
    backbone = models.Backbone(encoder, context(encoder.dim, width=8, directions=4))
    assert find_leak(backbone, images()) is None


def test_fit_refuses_a_leak_before_its_first_step(fit_arguments, tmp_path, refusal):
    options = ["--model.encoder", f"{__name__}.Framed", "--model.encoder.norm", "group"]
    assert "Framed sees later positions" in refusal(*fit_arguments(tmp_path, *options))
    assert not list(tmp_path.glob("checkpoints/*"))
