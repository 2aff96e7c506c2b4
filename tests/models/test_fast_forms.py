"""Each fast form against the standard torch or torchaudio module."""

import pytest
import torch
import torch.nn.functional as F
import torchaudio
from hypothesis import given
from hypothesis import strategies as st

from cpc import models
from cpc.models import transformer
from cpc.models.convolution import Convolution


def assert_same_function(got, want, leaves):
    torch.testing.assert_close(got, want)
    upstream = torch.randn_like(want)
    gradients = [
        torch.autograd.grad(output, leaves, upstream, retain_graph=True) for output in (got, want)
    ]
    torch.testing.assert_close(*gradients)


def plain_convolution(layer, x):
    return F.conv1d(x.mT, layer.weight.mT, layer.bias, layer.stride).mT


@given(st.integers(1, 4), st.integers(1, 3), st.integers(1, 9), st.integers(1, 3))
def test_both_convolution_forms_equal_conv1d(stride, taps, frames, batch_size):
    layer = Convolution(3, 5, kernel=taps * stride, stride=stride).double()
    torch.nn.init.normal_(layer.bias)
    x = torch.randn(batch_size, (frames + taps - 1) * stride, 3, dtype=torch.float64)
    leaves = [x.requires_grad_(), *layer.parameters()]
    for form in layer.as_image, layer.as_products:
        assert_same_function(form(x), plain_convolution(layer, x), leaves)


def test_the_waveform_encoder_equals_plain_layers():
    encoder = models.WaveformEncoder(channels=[6, 7, 8, 9, 10]).double()
    for weight in encoder.parameters():
        weight.data += 0.2 * torch.randn_like(weight)
    audio = 0.05 * torch.randn(2, 1000, dtype=torch.float64)
    x = encoder.gain * encoder.pad(audio)[..., None]
    for layer in encoder.layers:
        x = layer.norm(plain_convolution(layer.convolution, x)).relu()
    assert_same_function(encoder(audio), x, list(encoder.parameters()))


def test_mfccs_equal_torchaudios():
    encoder = models.MFCCEncoder()
    audio = torch.randn(2, 3200)
    options = {"n_fft": 400, "hop_length": 160, "n_mels": 40, "center": False}
    want = torchaudio.transforms.MFCC(log_mels=True, melkwargs=options)(encoder.pad(audio))
    torch.testing.assert_close(encoder(audio)[..., :40], want.mT[:, 4:-4], atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("kind", [models.GRUContext, models.LSTMContext])
def test_recurrent_contexts_equal_torchs_modules(kind):
    context = kind(3, dim=4, layers=2).double()
    z = x = torch.randn(2, 7, 3, dtype=torch.float64, requires_grad=True)
    for layer in context.layers:
        x, _ = layer(x)
    assert_same_function(context(z)[0], x, [z, *context.parameters()])


def test_the_transformer_equals_torchs_layer_with_a_banded_bias(monkeypatch):
    monkeypatch.setattr(transformer, "CHUNK", 4)
    context = models.TransformerContext(3, dim=8, heads=2, history=5).double()
    block = context.blocks[0]
    z = torch.randn(1, 11, 3, dtype=torch.float64, requires_grad=True)
    layer = torch.nn.TransformerEncoderLayer(8, 2, 16, 0, "gelu", batch_first=True, norm_first=True)
    layer.norm1, projection = block.project
    layer.self_attn.in_proj_weight, layer.self_attn.in_proj_bias = projection.parameters()
    layer.self_attn.out_proj = block.merge
    layer.norm2, layer.linear1, _, layer.linear2 = block.perceptron
    distance = torch.arange(11.0, dtype=torch.float64)[:, None] - torch.arange(11)
    bias = torch.stack([-distance, -distance / 16]).where(
        (distance >= 0) & (distance <= 5), -torch.inf
    )
    want = context.norm(layer(context.input(z), bias))
    assert_same_function(context(z)[0], want, [z, *context.parameters()])


@pytest.mark.parametrize("kind", [models.GRUContext, models.LSTMContext, models.TransformerContext])
@pytest.mark.parametrize("cut", [2, 3, 4])
def test_memory_is_cleared_where_the_segment_changes_also_between_calls(kind, cut):
    context = kind(3, dim=4, layers=2).double()
    z = torch.randn(2, 6, 3, dtype=torch.float64, requires_grad=True)
    segment = torch.tensor([[0, 0, 0, 1, 1, 1], [5, 5, 5, 5, 5, 5]])
    first, state = context(z[:, :cut], segment[:, :cut])
    second, _ = context(z[:, cut:], segment[:, cut:], state)
    restarted = torch.cat([context(z[:1, :3])[0], context(z[:1, 3:])[0]], dim=1)
    want = torch.cat([restarted, context(z[1:])[0]])
    assert_same_function(torch.cat([first, second], dim=1), want, [z, *context.parameters()])
