"""What a probe needs of a modality: labelled items, and their features under a network."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from cpc.data.shards import Integers, Shards
from cpc.errors import InputError
from cpc.models import Context, Encoder
from cpc.tasks.probe.linear.store import Labelled
from cpc.tasks.probe.settings import ProbeSettings

WIDE_PENALTIES = 1e-1, 1e-2, 1e-3, 1e-4, 1e-6  # A small set has more features than files.
ADVICE = {
    "phone": "prepare it with --alignments",
    "label": "prepare it with --labels, --pattern or class folders",
}


class Network(nn.Module):
    """Gives c, or z if there is no `context`: for each frame, or as the mean over a grid."""

    def __init__(self, encoder: Encoder, context: Context | None, view: dict[str, int]) -> None:
        super().__init__()
        self.encoder, self.context, self.view = encoder, context, view
        self.dim = (context or encoder).dim

    def forward(self, inputs: Tensor) -> Tensor:
        features: Tensor = self.encoder(inputs)
        if self.context is not None:
            features, _ = self.context(features)
        return features.mean(dim=(1, 2)) if features.ndim == 4 else features


@dataclass(frozen=True)
class Labelling(ABC):
    shards: Shards
    settings: ProbeSettings

    plain: ClassVar[str | None] = None  # The name of the baseline that learns no features.
    penalties: ClassVar[tuple[float, ...]] = WIDE_PENALTIES
    passes: ClassVar[int] = 20  # The fewest that the solver makes.
    most_dev_files: ClassVar[float] = 10_000

    def __post_init__(self) -> None:
        folder, tasks = self.shards.folder, self.shards.manifest.classes
        if self.task not in tasks:
            advice = [ADVICE.get(self.task), tasks and f"use --task {' or '.join(tasks)}"]
            kind = "class" if self.task == "label" else self.task
            raise InputError(
                f"{folder} has no {kind} labels; {', or '.join(map(str, filter(None, advice)))}."
            )
        if self.classes < 2:
            raise InputError(f"{folder} has a single {self.task}; a probe needs two.")

    @property
    def task(self) -> str:
        return self.settings.task

    @property
    def names(self) -> list[str]:
        return self.shards.manifest.classes[self.task]

    @property
    def classes(self) -> int:
        return len(self.names)

    @property
    def label_sets(self) -> list[list[int]]:
        """The classes that each label stands for, if an item may have several."""
        return self.shards.manifest.label_sets if self.task == "label" else []

    @cached_property
    def item_classes(self) -> Integers:
        return self.shards.classes_of(self.task)

    @cached_property
    def is_labelled(self) -> NDArray[np.bool_]:
        return self.shards.has_labels(self.task)

    def items(self, split: str) -> Integers:
        """The items of `split` that have labels."""
        items = self.shards.items(split, self.task)
        return items[self.is_labelled[items]]

    def plain_network(self) -> Network:
        """Return the baseline that `plain` names."""
        raise NotImplementedError

    @abstractmethod
    def extract(
        self, network: Network, items: Integers, device: torch.device
    ) -> Iterator[tuple[int, Labelled]]:
        """Frozen features on the CPU, in pieces, each with the number of items that it covers."""

    def training_batches(
        self, network: Network, items: Integers, *, seed: int
    ) -> Generator[tuple[Tensor, Tensor]]:
        """Random inputs of `items` with their labels, without end."""
        raise InputError(f"--supervised does not apply to --task {self.task} here; drop it.")

    def require_finite(self, features: Tensor, item: int) -> None:
        if not features.sum().isfinite():
            raise InputError(f"features of {self.shards.name(item)} are not finite; retrain.")


class ItemLabelling(Labelling):
    """One class for each item, whose features are the mean over its positions.

    A subclass needs only `read`. Items go through the network one at a time.
    """

    @abstractmethod
    def read(self, item: int) -> Tensor:
        """Return the whole of `item` as one input of the encoder, with no batch axis."""

    def extract(
        self, network: Network, items: Integers, device: torch.device
    ) -> Iterator[tuple[int, Labelled]]:
        """Yield one row of features for each item."""
        for item in items.tolist():
            with torch.no_grad():
                features = network(self.read(item)[None].to(device))
            mean = features.reshape(-1, network.dim).mean(dim=0, keepdim=True).cpu()
            self.require_finite(mean, item)
            yield 1, Labelled(mean, torch.tensor([self.item_classes[item]]), torch.tensor([item]))
