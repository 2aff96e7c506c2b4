"""Fits a classifier to frozen features, with the solver that suits their number and labels."""

from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import chain, repeat

import pytorch_lightning as pl
import torch
from torch import Tensor

from cpc import ranks
from cpc.data.shards import Integers
from cpc.tasks.probe.linear import sgd
from cpc.tasks.probe.linear.adam import AdamClassifier
from cpc.tasks.probe.linear.classifier import Classifier
from cpc.tasks.probe.linear.conjugate import ConjugateGradientClassifier
from cpc.tasks.probe.linear.extractor import FeatureExtractor
from cpc.tasks.probe.linear.labelling import Labelling
from cpc.tasks.probe.linear.store import FeatureStore, LabelledFeatures
from cpc.tasks.training.devices import Devices

BATCH_ROWS = 2048
"""The rows of features in one step of Adam, over all ranks."""
MAX_FULL_BATCH_ROWS = 20_000
"""Up to this many rows, a solver that takes all of them at once is quicker than Adam."""


class ClassifierFitter:
    """Fits classifiers for one labelling, on one set of devices.

    With several processes, each rank's store holds its own share of the training features, and
    every rank gets the same classifier.

    Args:
        labelling: It gives the classes, the L2 penalties and the user's settings.
        devices: Where the classifiers are trained.
        min_steps: The fewest steps that Adam takes.

    Attributes:
        device: This rank's device, on which the classifiers are returned.
    """

    def __init__(self, labelling: Labelling, devices: Devices, *, min_steps: int) -> None:
        self._labelling = labelling
        self._settings = labelling.settings
        self._devices = devices
        self._min_steps = min_steps
        self.device = devices.trainer().strategy.root_device

    def fit(self, store: FeatureStore) -> Classifier:
        """Fit a classifier to the features in `store`, with a head for each penalty."""
        generator = torch.manual_seed(self._settings.seed)
        total_rows = sum(ranks.from_all(store.rows))
        is_linear_single_label = not self._labelling.label_sets and not self._settings.hidden
        is_small = self._labelling.allows_full_batch and total_rows <= MAX_FULL_BATCH_ROWS
        if is_linear_single_label and is_small:
            return self._fit_by_conjugate_gradients(store, total_rows)
        return self._fit_by_adam(store, total_rows, generator)

    def fit_by_sgd(
        self, store: FeatureStore, extractor: FeatureExtractor, items: Integers, *, steps: int
    ) -> Classifier:
        """Fit the paper's classifier to `items`, which are augmented and encoded at each step.

        The features in `store` only give the statistics for standardisation.
        """
        seed = self._settings.seed
        classifier = sgd.SGDClassifier(
            _draw_sample(store, torch.manual_seed(seed)), self._labelling.num_classes
        )
        batches = self._labelling.augmented_features(
            extractor, items, self.device, batch_size=sgd.BATCH_SIZE, seed=seed
        )
        self.train(classifier, batches, steps)
        return classifier.to(self.device)

    def train(self, module: pl.LightningModule, batches: Generator[object], steps: int) -> None:
        """Train `module` for `steps` steps on endless `batches`, and then close those."""
        # Left to the garbage collector, each loader worker would take five seconds to stop.
        with closing(batches):
            self._devices.trainer(steps).fit(module, batches)

    def _fit_by_conjugate_gradients(self, store: FeatureStore, total_rows: int) -> Classifier:
        """Gather all rows on every rank, which then solves the same problem."""
        pieces = list(chain.from_iterable(ranks.from_all(list(store.in_order(total_rows)))))
        features = torch.cat([piece.features for piece in pieces]).to(self.device)
        labels = torch.cat([piece.labels for piece in pieces]).to(self.device)
        return ConjugateGradientClassifier(
            features, labels, self._labelling.num_classes, self._labelling.penalties
        )

    def _fit_by_adam(
        self, store: FeatureStore, total_rows: int, generator: torch.Generator
    ) -> Classifier:
        labelling = self._labelling
        rank_share = store.rows / total_rows
        sample = _draw_sample(store, generator)
        classifier = AdamClassifier(
            sample,
            labelling.num_classes,
            labelling.penalties,
            hidden=self._settings.hidden,
            rank_weight=rank_share * ranks.count(),
            tags=labelling.tags,
        )
        batches: Iterator[LabelledFeatures]
        if store.rows:
            batches = store.batches(max(1, round(rank_share * BATCH_ROWS)), generator)
        else:
            # A rank with no file must still take each step. Its placeholder row has no weight.
            zero = torch.zeros(1, dtype=torch.int64)
            batches = repeat(LabelledFeatures(sample[:1].clone(), zero, zero))
        del sample  # It is as large as a shuffle buffer.
        steps = max(self._min_steps, labelling.min_epochs * total_rows // BATCH_ROWS)
        self._devices.trainer(steps).fit(classifier, batches)
        return classifier.to(self.device)


def _draw_sample(store: FeatureStore, generator: torch.Generator) -> Tensor:
    """Return about one shuffle buffer of features [rows, dim], drawn evenly from all ranks."""
    rank_share = store.rows / sum(ranks.from_all(store.rows))
    shuffled = next(store.buffers(generator)).features if store.rows else torch.empty(0)
    contribution = shuffled[: round(rank_share * store.buffer_rows)].contiguous()
    return torch.cat(ranks.from_all(contribution))
