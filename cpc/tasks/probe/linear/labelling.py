"""What linear evaluation needs of a modality: labelled items, and their frozen features."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import torch
from torch import Tensor

from cpc.data.shards import Integers, Shards
from cpc.errors import InputError
from cpc.tasks.probe.linear.extractor import FeatureExtractor
from cpc.tasks.probe.linear.store import LabelledFeatures
from cpc.tasks.probe.scores import tag_matrix
from cpc.tasks.probe.settings import ProbeSettings

_HOW_TO_ADD_LABELS = {
    "phone": "prepare it with --alignments",
    "label": "prepare it with --labels, --pattern or class folders",
}


@dataclass(frozen=True)
class Labelling(ABC):
    """The labelled items of some shards, and the way to turn them into rows of features.

    A subclass must implement `extract`. If each item has one label, subclass `ItemLabelling`
    instead, which needs less. The class attributes adapt the procedure to the modality, and their
    defaults suit one row of features for each item.

    Attributes:
        shards: The prepared data.
        settings: The user's choices, which include the task.
        labels: Which of the shards' labels are predicted. The default is the task's name.
        fixed_baseline: The name of a baseline whose features are not learned, such as "mfcc".
            A subclass that sets it must implement `fixed_extractor`.
        penalties: The L2 penalties that the dev split chooses among. The default has strong ones,
            because a small data set has more features than items.
        min_epochs: The fewest passes that Adam makes over the training features.
        max_dev_items: The most items that are drawn from the train split to serve as dev.
        allows_full_batch: Whether few training rows are fitted by conjugate gradients, not Adam.
        reports_top5: Whether the top-5 accuracy is reported, if there are more than five classes.
        reports_neighbours: Whether the k-nearest-neighbour accuracy is reported.
    """

    shards: Shards
    settings: ProbeSettings
    labels: str | None = None

    fixed_baseline: ClassVar[str | None] = None
    penalties: ClassVar[tuple[float, ...]] = (1e-1, 1e-2, 1e-3, 1e-4, 1e-6)
    min_epochs: ClassVar[int] = 20
    max_dev_items: ClassVar[float] = 10_000
    allows_full_batch: ClassVar[bool] = True
    reports_top5: ClassVar[bool] = False
    reports_neighbours: ClassVar[bool] = False

    def __post_init__(self) -> None:
        folder = self.shards.folder
        stored_kinds = self.shards.manifest.classes
        if self.label_kind not in stored_kinds:
            fixes = []
            if self.label_kind in _HOW_TO_ADD_LABELS:
                fixes.append(_HOW_TO_ADD_LABELS[self.label_kind])
            if stored_kinds:
                fixes.append(f"use --task {' or '.join(stored_kinds)}")
            kind = "class" if self.label_kind == "label" else self.label_kind
            raise InputError(f"{folder} has no {kind} labels; {', or '.join(fixes)}.")
        if self.num_classes < 2:
            raise InputError(f"{folder} has a single {self.label_kind}; a probe needs two.")

    @property
    def label_kind(self) -> str:
        """The name under which the shards store the labels, such as "speaker"."""
        return self.labels or self.settings.task

    @property
    def class_names(self) -> list[str]:
        """The names of the classes, in the order of their numbers."""
        return self.shards.manifest.classes[self.label_kind]

    @property
    def num_classes(self) -> int:
        """The number of classes, which in a multi-label task is the number of tags."""
        return len(self.class_names)

    @property
    def label_sets(self) -> list[list[int]]:
        """The classes that each label stands for. It is empty unless the task is multi-label."""
        return self.shards.manifest.label_sets if self.label_kind == "label" else []

    @cached_property
    def tags(self) -> Tensor | None:
        """The `label_sets` as a boolean matrix [labels, classes], or None if there are none."""
        if not self.label_sets:
            return None
        return torch.from_numpy(tag_matrix(self.label_sets, self.num_classes))

    @cached_property
    def item_labels(self) -> Integers:
        """The label [N] of each item of the shards, or NO_LABEL."""
        return self.shards.classes_of(self.label_kind)

    def items(self, split: str) -> Integers:
        """Return the items of `split` that have labels."""
        items = self.shards.items(split, self.label_kind)
        return items[self.shards.has_labels(self.label_kind)[items]]

    @abstractmethod
    def extract(
        self, extractor: FeatureExtractor, items: Integers, device: torch.device
    ) -> Iterator[tuple[int, LabelledFeatures]]:
        """Yield the frozen features of `items` in pieces, on the CPU.

        `extractor` is on `device` already. Each piece comes after the number of items that it
        completes, which advances the progress bar.
        """

    def fixed_extractor(self) -> FeatureExtractor:
        """Return the extractor of the baseline that `fixed_baseline` names."""
        raise NotImplementedError

    def training_batches(
        self, extractor: FeatureExtractor, items: Integers, *, seed: int
    ) -> Generator[tuple[Tensor, Tensor]]:
        """Yield endless random batches of inputs and their labels, for `--supervised`.

        The labels have the shape of the extractor's output, without its last axis.
        """
        raise InputError(
            f"--supervised does not apply to --task {self.settings.task} here; drop it."
        )

    def augmented_features(
        self,
        extractor: FeatureExtractor,
        items: Integers,
        device: torch.device,
        *,
        batch_size: int,
        seed: int,
    ) -> Generator[LabelledFeatures]:
        """Yield endless batches of the features of newly augmented `items`, for `--sgd`.

        Each batch is this rank's share of at most `batch_size` items.
        """
        raise InputError(f"--sgd does not apply to --task {self.settings.task} here; drop it.")

    def require_finite(self, features: Tensor, item: int) -> None:
        """Refuse the `features` of `item` if they hold a NaN or an infinity."""
        if not features.sum().isfinite():
            raise InputError(f"features of {self.shards.name(item)} are not finite; retrain.")

    def labelled_item(self, features: Tensor, item: int) -> LabelledFeatures:
        """Pair the `features` [dim] of a whole item with its label, as a single row."""
        label = self.item_labels[item]
        return LabelledFeatures(features[None], torch.tensor([label]), torch.tensor([item]))


class ItemLabelling(Labelling):
    """One class for each item, whose features are the mean over its positions.

    A subclass needs only `read`. Items go through the network one at a time. The docstring of
    `ProbeTask` has an example.
    """

    @abstractmethod
    def read(self, item: int) -> Tensor:
        """Return the whole of `item` as one input of the encoder, with no batch axis."""

    def extract(
        self, extractor: FeatureExtractor, items: Integers, device: torch.device
    ) -> Iterator[tuple[int, LabelledFeatures]]:
        """Yield one row of features for each item."""
        for item in items.tolist():
            with torch.no_grad():
                features = extractor(self.read(item)[None].to(device))
            mean = features.reshape(-1, extractor.dim).mean(dim=0).cpu()
            self.require_finite(mean, item)
            yield 1, self.labelled_item(mean, item)
