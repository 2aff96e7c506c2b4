"""Properties that every encoder must have with every context."""

from functools import partial

import pytest
import torch

from cpc import models
from cpc.errors import InputError

ENCODERS = {
    "waveform": partial(models.WaveformEncoder, channels=[8] * 5),
    "residual": partial(models.WaveformEncoder, channels=[8] * 5, residual_blocks=1),
    "log-mel": partial(models.LogMelEncoder, dim=8, hidden=8, band_mask=12, colouring=0.3),
    "mfcc": models.MFCCEncoder,
}


@pytest.fixture(params=ENCODERS)
def encoder(request):
    encoder = ENCODERS[request.param]().double()
    for weight in encoder.parameters():  # Residual blocks start as the identity.
        weight.data += 0.3 * torch.randn_like(weight)
    return encoder


@pytest.fixture(
    params=[models.GRUContext, models.LSTMContext, partial(models.TransformerContext, history=4)]
)
def backbone(request, encoder):
    return models.Backbone(encoder, request.param(encoder.dim, dim=8, layers=2).double())


def noise(*shape):
    return 0.05 * torch.randn(shape, dtype=torch.float64)


def test_a_frame_sees_exactly_its_stated_receptive_field(encoder):
    audio = noise(1, 8000).requires_grad_()
    z = encoder(audio)
    assert z.shape == (1, 50, encoder.dim)
    seen = torch.autograd.grad((z[0, 25] * torch.randn(encoder.dim)).sum(), audio)[0][0].nonzero()
    centre = 25 * encoder.hop + encoder.first_centre
    reach = (encoder.receptive_field - 1) / 2
    assert 0 <= seen.min() - (centre - reach) <= 1  # A Hann window's first weight is zero.
    assert seen.max() == centre + reach


def test_neither_the_future_nor_a_batch_mate_reaches_the_context_in_training(backbone):
    def contexts(audio):
        torch.manual_seed(1)
        _, sources = backbone.encoder.training_views(audio, torch.randn(len(audio), 6))
        return backbone.context(sources)[0]

    audio = noise(2, 4800)
    encoder = backbone.train().encoder
    unseen = encoder.samples_seen(10) - encoder.left_padding
    changed = audio.clone()
    changed[1] = noise(4800)
    changed[0, unseen:] = 10 * noise(4800 - unseen)
    before, after = contexts(audio), contexts(changed)
    torch.testing.assert_close(after[0, :10], before[0, :10], rtol=0, atol=1e-12)
    assert not torch.allclose(after[0, 10], before[0, 10], rtol=0, atol=1e-12)


@pytest.mark.parametrize("samples", [160, 464, 1599, 1600])
def test_alone_padded_and_chunked_give_the_same_features(backbone, samples):
    clip = noise(1, samples)
    batch = noise(3, 2400)
    batch[1, :samples] = clip
    batch[1, samples:] = 0
    alone = backbone(clip)
    padded = [features[1:2, : samples // 160] for features in backbone(batch)]
    torch.testing.assert_close(padded, list(alone))
    for cuts in [], [0, 1, 1, 161, 463, samples], range(7, samples, 301):
        chunks = clip.tensor_split(sorted(cuts), dim=1)
        state = None
        pieces = []
        for number, chunk in enumerate(chunks, start=1):
            features, state = backbone.stream(chunk, state, last=number == len(chunks))
            pieces.append(features)
        joined = [torch.cat(z_or_c, dim=1) for z_or_c in zip(*pieces, strict=True)]
        torch.testing.assert_close(joined, list(alone))


def test_a_stream_holds_back_no_frame_and_ends_once(backbone):
    needed = backbone.encoder.receptive_field - backbone.encoder.left_padding
    nothing, state = backbone.stream(noise(1, needed - 1))
    first, state = backbone.stream(noise(1, 1), state)
    assert (nothing.c.shape[1], first.c.shape[1]) == (0, 1)
    _, state = backbone.stream(noise(1, 0), state, last=True)
    with pytest.raises(InputError, match="last chunk"):
        backbone.stream(noise(1, 500), state)


def test_silence_gives_finite_features_and_gradients(backbone):
    c = backbone(torch.zeros(1, 1600, dtype=torch.float64)).c
    c.sum().backward()
    assert c.isfinite().all()
    assert all(weight.grad.isfinite().all() for weight in backbone.parameters())


def test_only_the_context_side_is_augmented():
    encoder = ENCODERS["log-mel"]()
    audio = torch.randn(2, 1600)
    targets, sources = encoder.training_views(audio, torch.randn(len(audio), 6))
    torch.testing.assert_close(targets, encoder(audio))
    assert not torch.allclose(sources, targets, atol=1e-3)


def test_frames_past_a_clips_end_are_padding(encoder):
    segment = encoder.segment(torch.zeros(2, 3, 1), torch.tensor([480, 479]))
    assert segment.tolist() == [[0, 0, 0], [0, 0, models.PADDING]]


@pytest.mark.parametrize(
    "audio", [torch.zeros(1600), torch.zeros(1, 100), torch.zeros(1, 1600, dtype=torch.int16)]
)
def test_audio_of_the_wrong_form_is_refused(audio):
    with pytest.raises(InputError, match="pass floats"):
        models.LogMelEncoder()(audio)


def test_audio_as_soundfile_reads_it_works_but_integer_scale_is_refused():
    model = models.Backbone(models.LogMelEncoder(), models.GRUContext(32, dim=4))
    audio = noise(1, 1600)
    torch.testing.assert_close(model(audio.numpy()), model(audio.float()))
    with pytest.raises(InputError, match="32768"):
        model(audio * 32768)
