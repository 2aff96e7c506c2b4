"""Encoders of patches, their augmentation, and contexts over grids."""

from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torchvision
import torchvision.transforms.v2.functional as TF

from cpc import models
from cpc.errors import InputError
from cpc.models.augmentation import PATCH_NOISE, Augmentation
from cpc.models.convolution import Convolution2d

EVERYTHING = {"trim": 2, "zoom": 0.3, "rotate": 20, "jitter": 0.4, "hue": 0.2, "one_channel": 0.3}
GRID = {"patch": 8, "stride": 4, "flip": "patch", "grey": 0.2, **EVERYTHING}
ENCODERS = {
    "convnet": partial(models.ConvNetEncoder, channels=[4, 8], kernels=[3, 2], **GRID),
    "v2": partial(models.ResNetV2Encoder, blocks=[1, 2], width=2, greyscale=True, **GRID),
    "torchvision": partial(models.TorchvisionEncoder, name="resnet18", stages=1, **GRID),
}


def pixels(*shape):
    return torch.rand(shape, dtype=torch.float64)


def perturbed(module):
    for weight in module.double().parameters():  # Residual blocks start as the identity.
        weight.data += 0.2 * torch.randn_like(weight)
    return module


@pytest.mark.parametrize("context", [models.PixelCNNContext, models.RowGRUContext])
@pytest.mark.parametrize("encoder", ENCODERS)
def test_in_training_no_context_sees_a_pixel_of_its_targets_or_a_batch_mate(encoder, context):
    encoder = perturbed(ENCODERS[encoder]()).train()
    network = perturbed(context(encoder.dim, width=6, directions=4))
    images = pixels(2, 3, 24, 28)
    noise = torch.randn(2, encoder.noise_dim(images.requires_grad_()))
    c = network(encoder.training_views(images, noise)[1])[0]
    assert c.shape == (2, 5, 6, 24) and encoder.overlap == 1
    # The patch at row 2 and column 2 spans pixels 8 to 15. Its nearest targets start beyond them.
    below_right_above_left = np.s_[:, 16:], np.s_[:, :, 16:], np.s_[:, :8], np.s_[:, :, :8]
    for part, unseen in zip(c[0, 2, 2].chunk(4), below_right_above_left, strict=True):
        (reach,) = torch.autograd.grad(part @ pixels(6), images, retain_graph=True)
        assert not reach[0][unseen].any() and not reach[1].any()
        assert reach[0, :, 8:16, 8:16].any() and reach[0].any(dim=0).sum() > 2 * 64


@pytest.mark.parametrize("encoder", ENCODERS)
def test_a_latent_is_that_of_its_patch_alone_and_never_augmented(encoder):
    encoder = perturbed(ENCODERS[encoder]())
    images = torch.randint(256, (2, 3, 16, 20), dtype=torch.uint8)
    alone = encoder(images[1:, :, 4:12, 12:20].double() / 255)
    torch.testing.assert_close(encoder(images)[1, 1, 3], alone[0, 0, 0])


def test_the_papers_resnet_has_its_size_and_starts_with_outputs_of_a_moderate_scale():
    encoder = models.ResNetV2Encoder()
    stages = torch.nn.Sequential(*list(torchvision.models.resnet101().children())[:7])
    convolutions = [
        layer.weight for layer in stages.modules() if isinstance(layer, torch.nn.Conv2d)
    ]
    ours = [weight for weight in encoder.parameters() if weight.ndim == 4]
    assert sorted(map(torch.numel, ours)) == sorted(map(torch.numel, convolutions))
    assert not any("Norm" in type(layer).__name__ for layer in encoder.modules())
    z = encoder(torch.rand(2, 3, 64, 64))
    assert z.shape == (2, 1, 1, 1024) and 0.1 < z.std() < 10


def test_a_torchvision_encoder_has_no_batch_norm_and_keeps_torchvisions_names():
    encoder = models.TorchvisionEncoder(name="resnet18")
    theirs = dict(torchvision.models.resnet18().named_parameters())
    assert encoder.dim == 512 and not list(encoder.buffers())
    assert encoder.network.state_dict().keys() == theirs.keys() - {"fc.weight", "fc.bias"}
    with pytest.raises(InputError, match="choose from resnet101"):
        models.TorchvisionEncoder(name="vit_b_16")


def test_a_convolution_that_covers_its_input_is_still_a_convolution():
    convolution = perturbed(Convolution2d(3, 5, kernel=4))
    x = pixels(2, 3, 4, 4)
    want = F.conv2d(x, convolution.weight.permute(0, 3, 1, 2), convolution.bias)
    torch.testing.assert_close(convolution(x), want)


def test_the_row_gru_is_a_gru_where_there_is_one_column():
    context = perturbed(models.RowGRUContext(3, width=4))
    gru = torch.nn.GRU(4, 4, batch_first=True)
    for ours, side in zip(context.networks[0].children(), ["ih", "hh"], strict=True):
        getattr(gru, f"weight_{side}_l0").data = ours.weight[:, 4:8]
        getattr(gru, f"bias_{side}_l0").data = ours.bias
    z = pixels(2, 5, 1, 3)
    torch.testing.assert_close(context(z)[0][:, :, 0], gru(context.input(z)[:, :, 0])[0])


def augmented(patch, count=400, **options):
    return Augmentation(**options)(patch.repeat(count, 1, 1, 1), pixels(count, PATCH_NOISE))


def test_the_papers_trim_takes_every_square_and_pads_it_back():
    patch = pixels(3, 8, 8)
    squares = patch.unfold(1, 4, 1).unfold(2, 4, 1).movedim(0, 2).flatten(0, 1)
    want = F.pad(squares, (2, 2, 2, 2), value=0.5)
    distances = torch.cdist(augmented(patch, trim=4).flatten(1), want.flatten(1))
    assert distances.amin(dim=0).max() < 1e-6 and distances.amin(dim=1).max() < 1e-6


@pytest.mark.parametrize(
    ("options", "change", "share"),
    [
        ({}, torch.clone, 1),
        ({"flip": "patch"}, TF.hflip, 0.5),
        ({"grey": 0.3}, partial(TF.rgb_to_grayscale, num_output_channels=3), 0.3),
        ({"one_channel": 0.6}, lambda patch: patch[[2, 2, 2]], 0.2),
    ],
)
def test_each_change_comes_with_its_chance(options, change, share):
    patch = pixels(3, 4, 4)
    matches = (augmented(patch, **options) - change(patch)).abs().amax(dim=(1, 2, 3)) < 1e-3
    assert matches.double().mean() == pytest.approx(share, abs=0.07)


def test_jitter_is_torchvisions_saturation_and_brightness_then_a_contrast():
    patch = 0.3 + 0.3 * pixels(1, 3, 4, 4)
    noise = pixels(1, PATCH_NOISE)
    brightness, contrast, saturation = (0.8 + 0.4 * noise[0, 6:9]).tolist()
    want = TF.adjust_brightness(TF.adjust_saturation(patch, saturation), brightness)
    want = want.mean() + contrast * (want - want.mean())
    torch.testing.assert_close(Augmentation(jitter=0.2)(patch, noise), want, atol=1e-4, rtol=0)


def test_a_turn_of_hue_changes_colours_but_not_their_lightness():
    patch = 0.4 + 0.2 * pixels(3, 4, 4)
    turned = augmented(patch, hue=0.5)
    assert (turned - patch).abs().mean() > 0.03
    assert (TF.rgb_to_grayscale(turned) - TF.rgb_to_grayscale(patch)).abs().max() < 1e-4


def test_a_flip_of_the_image_moves_whole_columns_of_patches():
    encoder = models.ConvNetEncoder(channels=[4], kernels=[3], patch=4, stride=2, flip="image")
    images = torch.rand(2, 3, 8, 8)
    noise = torch.tensor([[1.0], [-1.0]]).expand(2, encoder.noise_dim(images))
    want = encoder(torch.stack([images[0].flip(2), images[1]]))
    torch.testing.assert_close(encoder.training_views(images, noise)[0], want)


@pytest.mark.parametrize(
    "images",
    [torch.zeros(1, 16, 16, 3), torch.zeros(1, 3, 4, 16), torch.full((1, 3, 16, 16), 255.0)],
)
def test_images_of_the_wrong_form_are_refused(images):
    with pytest.raises(InputError, match="pass uint8"):
        models.Backbone(ENCODERS["convnet"](), models.PixelCNNContext(8, width=4))(images)
