"""Residual networks as encoders of patches."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from cpc.errors import InputError, require_positive
from cpc.models.convolution import Convolution2d
from cpc.models.patches import ImageEncoder

EXPANSION = 4  # From a bottleneck to its block's output.


class ResNetV2Encoder(ImageEncoder):
    """The paper's encoder: a pre-activation ResNet with no normalisation at all, mean-pooled.

    Fixup's initialisation (Zhang et al. 2019) keeps it stable at any depth: each block starts as
    the identity, and the more blocks there are, the less each can change in a step.

    Args:
        blocks: Bottleneck blocks in each stage. The default is ResNet-101's first three stages.
        width: Of the stem and the first stage's bottleneck. Each stage doubles it.
        small_stem: For small patches, start with a 5 by 5 convolution that keeps every pixel.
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
        kernel, stride = (5, 1) if small_stem else (7, 2)
        # With no norm, the stem alone sets the scale of everything after it.
        stem = Convolution2d(
            self.colours, width, kernel=kernel, stride=stride, padded=True, gain=0.25
        )
        layers: list[nn.Module] = [stem]
        layers += [] if small_stem else [nn.MaxPool2d(3, 2, padding=1)]
        inputs, gain = width, sum(blocks) ** -0.25
        for stage, count in enumerate(blocks):
            for number in range(count):
                stride = 2 if stage and not number else 1
                layers.append(_Bottleneck(inputs, width * 2**stage, stride=stride, gain=gain))
                inputs = EXPANSION * width * 2**stage
        self.layers = nn.Sequential(*layers)

    def encode(self, patches: Tensor) -> Tensor:
        return F.relu(self.layers(patches)).mean(dim=(2, 3))


class _Bottleneck(nn.Module):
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
        active = x.relu()
        change: Tensor = self.widen(self.mix(self.narrow(active).relu_()).relu_())
        return change.add_(x if self.shortcut is None else self.shortcut(active))


class TorchvisionEncoder(ImageEncoder):
    """Any of torchvision's ResNets, untrained and mean-pooled.

    Batch normalisation would let a patch see its targets. A layer norm over each patch's channels
    and positions takes its place, as in CPC v2.

    Args:
        name: Such as resnet18, resnet50, resnext50_32x4d or wide_resnet101_2.
        stages: How many of the four stages to keep.
    """

    def __init__(self, *, name: str = "resnet50", stages: int = 4, **options: Any) -> None:
        from torchvision import models  # Importing it takes a second.

        if name not in (names := models.list_models(models, include=["*resnet*", "resnext*"])):
            raise InputError(f"name={name!r} is no ResNet; choose from {', '.join(names)}.")
        if not 1 <= stages <= 4:
            raise InputError(f"stages={stages} must be from 1 to 4; change it.")
        norm = partial(nn.GroupNorm, 1)
        network = models.get_model(name, norm_layer=norm, zero_init_residual=True)
        super().__init__(dim=network.fc.in_features // 2 ** (4 - stages), **options)
        # torchvision's own names, so that the weights load into its models.
        self.network = nn.Sequential()
        for part, module in list(network.named_children())[: 4 + stages]:
            self.network.add_module(part, module)

    def encode(self, patches: Tensor) -> Tensor:
        features: Tensor = self.network(patches.expand(-1, 3, -1, -1))
        return features.mean(dim=(2, 3))
