"""The procedure of linear evaluation: fit on train, choose on dev, and only then read test."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile, gettempdir

import numpy as np
import torch
from tqdm import tqdm

from cpc import ranks
from cpc.data.shards import Integers
from cpc.errors import writing_to
from cpc.tasks.probe.linear.classifier import Classifier
from cpc.tasks.probe.linear.extractor import FeatureExtractor
from cpc.tasks.probe.linear.fitting import BATCH_ROWS, ClassifierFitter
from cpc.tasks.probe.linear.labelling import Labelling
from cpc.tasks.probe.linear.metrics import Metric
from cpc.tasks.probe.linear.neighbours import neighbour_accuracy
from cpc.tasks.probe.linear.partitions import Partition
from cpc.tasks.probe.linear.rows import FoldResult, features_row
from cpc.tasks.probe.linear.store import FeatureStore, LabelledFeatures
from cpc.tasks.probe.result import ResultRow

FeatureSource = Callable[[Integers, str], Iterable[LabelledFeatures]]
"""A function that gives the features of some items. The string names their split."""


@dataclass
class Procedure[Predictions]:
    """Scores any feature extractor in the same way, so that CPC and its baselines compare.

    With several processes, every rank must make the same calls, and gets the same results.

    Attributes:
        labelling: The labelled items, and the way to extract their features.
        partitions: The train, dev and test items of each fold.
        fitter: What fits a classifier to the training features.
        metric: What collects and scores the classifier's predictions.
    """

    labelling: Labelling
    partitions: list[Partition]
    fitter: ClassifierFitter
    metric: Metric[Predictions]

    def score(self, name: str, extractor: FeatureExtractor) -> ResultRow:
        """Return the scores of `extractor` over all folds. `name` labels the progress bars."""
        return features_row(self.metric, self.run(name, extractor, self.partitions))

    def run(
        self, name: str, extractor: FeatureExtractor, partitions: list[Partition]
    ) -> list[FoldResult[Predictions]]:
        """Fit and test a classifier on each of `partitions`, and return its predictions."""
        extractor.eval().to(self.fitter.device)
        extract = partial(self.extract, name, extractor)
        with writing_to(Path(gettempdir())), TemporaryFile() as file:
            if len(partitions) == 1:
                return [self._run_fold(partitions[0], extract, extractor)]

            # Every fold uses every item, so the features are extracted once for all of them.
            all_items = np.sort(np.concatenate(partitions[0]))
            store = FeatureStore(file, extract(all_items, "all"))

            def read_stored(items: Integers, split: str) -> Iterable[LabelledFeatures]:
                return store.of_items(torch.from_numpy(items))

            return [self._run_fold(partition, read_stored, extractor) for partition in partitions]

    def extract(
        self, name: str, extractor: FeatureExtractor, items: Integers, split: str
    ) -> Iterator[LabelledFeatures]:
        """Yield the features of this rank's share of `items`, and show the progress."""
        if ranks.count() > 1:
            # The items are dealt in order of length, so that every rank has as much to do.
            lengths = self.labelling.shards.index["length"][items]
            items = items[np.argsort(lengths, kind="stable")][ranks.rank() :: ranks.count()]
        with tqdm(
            desc=f"{name}: {split} features",
            total=len(items),
            leave=False,
            unit="file",
            disable=True if ranks.rank() else None,  # None shows the bar only on a terminal.
        ) as progress:
            for items_done, piece in self.labelling.extract(extractor, items, self.fitter.device):
                progress.update(items_done)
                yield piece

    def _run_fold(
        self, partition: Partition, features_of: FeatureSource, extractor: FeatureExtractor
    ) -> FoldResult[Predictions]:
        with ExitStack() as files:

            def store(items: Integers, split: str) -> FeatureStore:
                return FeatureStore(files.enter_context(TemporaryFile()), features_of(items, split))

            # The classifier has a head for each penalty, and the dev split chooses among them.
            train = store(partition.train, "train")
            classifier = self._fit(train, partition.train, extractor)
            dev_by_head = self.metric.predict(classifier, features_of(partition.dev, "dev"))
            best = int(np.argmax([self.metric.score(dev) for dev in dev_by_head]))

            # In cross-validation, a fold is tested after training on all the others.
            if len(self.partitions) > 1:
                train_and_dev = np.union1d(partition.train, partition.dev)
                train = store(train_and_dev, "train")
                classifier = self._fit(train, train_and_dev, extractor)

            # The test features are stored only if the k-NN score needs to read them too.
            test_pieces: Iterable[LabelledFeatures]
            knn_accuracy = None
            if self.labelling.reports_neighbours and not self.labelling.label_sets:
                test = store(partition.test, "test")
                test_pieces = test.in_order(BATCH_ROWS)
                knn_accuracy = neighbour_accuracy(
                    train, test, classifier.standardise, self.fitter.device
                )
            else:
                test_pieces = features_of(partition.test, "test")
            best_head = slice(best, best + 1)
            (test_predictions,) = self.metric.predict(classifier, test_pieces, best_head)

        return FoldResult(
            dev=dev_by_head[best],
            test=test_predictions,
            penalty=classifier.penalties[best],
            majority_label=_majority_label(train),
            neighbour_accuracy=knn_accuracy,
        )

    def _fit(self, train: FeatureStore, items: Integers, extractor: FeatureExtractor) -> Classifier:
        sgd_steps = self.labelling.settings.sgd
        if sgd_steps:
            return self.fitter.fit_by_sgd(train, extractor, items, steps=sgd_steps)
        return self.fitter.fit(train)


def _majority_label(store: FeatureStore) -> int:
    """Return the label with the most rows over all ranks. A tie goes to the lowest label."""
    counts = sum(ranks.from_all(store.label_counts), Counter[int]())
    return max(sorted(counts), key=counts.__getitem__)
