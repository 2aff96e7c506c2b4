"""Residual networks as encoders of patches."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from cpc.errors import InputError, require_positive
from cpc.models.convolution import Convolution2d
from cpc.models.patches import ImageEncoder

EXPANSION = 4  # A block's output has this many times the channels of its bottleneck.
TORCHVISION_STEM_MODULES = 4  # A convolution, a norm, a ReLU and a max-pool precede the stages.


class ResNetV2Encoder(ImageEncoder):
    """The CPC paper's image encoder: a pre-activation ResNet with no normalisation, mean-pooled.

    It maps images [B, 3, H, W] to latents [B, rows, columns, Dz], where Dz is four times the width
    of the last stage. Fixup's initialisation (Zhang et al. 2019) keeps it stable at any depth: each
    block starts as the identity, and the more blocks there are, the less each can change in a step.
    Other keyword arguments are those of `ImageEncoder`, such as `patch` and `stride`.

    Args:
        blocks: The number of bottleneck blocks in each stage. The default is ResNet-101's first
            three stages.
        width: The channels of the stem and of the first stage's bottleneck. Each stage doubles it.
        small_stem: For small patches, start with a 5 by 5 convolution that keeps every pixel.

    Example:
        ```python
        import torch
        from cpc.models import ResNetV2Encoder

        encoder = ResNetV2Encoder(blocks=[2, 2], width=16, patch=32, stride=16)
        z = encoder(torch.rand(2, 3, 64, 64))
        assert z.shape == (2, 3, 3, 128)
        ```
    """

    def __init__(
        self,
        *,
        blocks: Sequence[int] = (3, 4, 23),
        width: int = 64,
        small_stem: bool = False,
        **options: Any,
    ) -> None:
        require_positive(blocks=min(blocks, default=0), width=width)
        super().__init__(dim=EXPANSION * width * 2 ** (len(blocks) - 1), **options)
        layers = _stem(self.colours, width, is_small=small_stem)
        fixup_gain = sum(blocks) ** -0.25
        inputs = width
        for stage, block_count in enumerate(blocks):
            stage_width = width * 2**stage
            for block in range(block_count):
                stride = 2 if stage > 0 and block == 0 else 1
                layers.append(_Bottleneck(inputs, stage_width, stride=stride, gain=fixup_gain))
                inputs = EXPANSION * stage_width
        self.layers = nn.Sequential(*layers)

    def encode(self, patches: Tensor) -> Tensor:
        """Map `patches` [N, colours, patch, patch] to latents [N, Dz]."""
        return F.relu(self.layers(patches)).mean(dim=(2, 3))


def _stem(colours: int, width: int, *, is_small: bool) -> list[nn.Module]:
    """Build the layers before the first block."""
    gain = 0.25  # With no norm, the stem alone sets the scale of everything after it.
    if is_small:
        return [Convolution2d(colours, width, kernel=5, padded=True, gain=gain)]
    return [
        Convolution2d(colours, width, kernel=7, stride=2, padded=True, gain=gain),
        nn.MaxPool2d(3, 2, padding=1),
    ]


class _Bottleneck(nn.Module):
    """A pre-activation bottleneck block, whose last convolution starts at zero."""

    def __init__(self, inputs: int, width: int, *, stride: int, gain: float) -> None:
        super().__init__()
        outputs = EXPANSION * width
        self.narrow = Convolution2d(inputs, width, kernel=1, gain=gain)
        self.mix = Convolution2d(width, width, kernel=3, stride=stride, padded=True, gain=gain)
        self.widen = Convolution2d(width, outputs, kernel=1, gain=0)
        self.shortcut = (
            None if inputs == outputs else Convolution2d(inputs, outputs, kernel=1, stride=stride)
        )

    def forward(self, x: Tensor) -> Tensor:
        activated = x.relu()
        narrowed = self.narrow(activated).relu_()
        residual: Tensor = self.widen(self.mix(narrowed).relu_())
        return residual.add_(x if self.shortcut is None else self.shortcut(activated))


class TorchvisionEncoder(ImageEncoder):
    """Any of torchvision's ResNets as an encoder of patches, untrained and mean-pooled.

    It maps images [B, 3, H, W] to latents [B, rows, columns, Dz], where Dz is the number of
    channels of the last stage that is kept. Batch normalisation would let a patch see its targets,
    so a layer norm over each patch's channels and positions takes its place, as in CPC v2.
    Other keyword arguments are those of `ImageEncoder`, such as `patch` and `stride`.

    Args:
        name: The model's name in torchvision, such as resnet18, resnet50, resnext50_32x4d or
            wide_resnet101_2.
        stages: How many of the four stages to keep.

    Example:
        ```python
        import torch
        from cpc.models import TorchvisionEncoder

        encoder = TorchvisionEncoder(name="resnet18", stages=3, patch=32, stride=16)
        z = encoder(torch.rand(2, 3, 64, 64))
        assert z.shape == (2, 3, 3, 256)
        ```
    """

    def __init__(self, *, name: str = "resnet50", stages: int = 4, **options: Any) -> None:
        from torchvision import models  # Importing it takes a second.

        names = models.list_models(models, include=["*resnet*", "resnext*"])
        if name not in names:
            raise InputError(f"name={name!r} is no ResNet; choose from {', '.join(names)}.")
        if not 1 <= stages <= 4:
            raise InputError(f"stages={stages} must be from 1 to 4; change it.")
        layer_norm = partial(nn.GroupNorm, 1)
        resnet = models.get_model(name, norm_layer=layer_norm, zero_init_residual=True)
        super().__init__(dim=resnet.fc.in_features // 2 ** (4 - stages), **options)
        # The modules keep torchvision's names, so that the weights load into its models.
        self.network = nn.Sequential()
        kept = list(resnet.named_children())[: TORCHVISION_STEM_MODULES + stages]
        for module_name, module in kept:
            self.network.add_module(module_name, module)

    def encode(self, patches: Tensor) -> Tensor:
        """Map `patches` [N, colours, patch, patch] to latents [N, Dz]."""
        features: Tensor = self.network(patches.expand(-1, 3, -1, -1))  # Grey fills all channels.
        return features.mean(dim=(2, 3))
