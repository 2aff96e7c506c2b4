"""The probe's procedure: fit on train, choose on dev, and only then read test."""

import json
import pkgutil
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from itertools import repeat
from pathlib import Path
from tempfile import TemporaryFile, gettempdir
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor
from tqdm import tqdm

from cpc import ranks
from cpc.data.shards import Integers, Shards
from cpc.errors import InputError, require_positive, writing_to
from cpc.models import Backbone
from cpc.runs.checkpoint import Checkpoint
from cpc.runs.results import Result
from cpc.tasks.probe.catalogue import ProbeTask
from cpc.tasks.probe.evaluator import Evaluator, ProbeRequest
from cpc.tasks.probe.linear.classifier import Classifier, Probe
from cpc.tasks.probe.linear.conjugate import SmallProbe
from cpc.tasks.probe.linear.images import ImageLabelling
from cpc.tasks.probe.linear.labelling import Labelling, Network
from cpc.tasks.probe.linear.metrics import Accuracy, MeanAveragePrecision
from cpc.tasks.probe.linear.neighbours import neighbour_accuracy
from cpc.tasks.probe.linear.partitions import Partition, clusters_of, partitions_of, shared_speakers
from cpc.tasks.probe.linear.rows import ResultRows, Trial
from cpc.tasks.probe.linear.sgd import BATCH_IMAGES, SGDProbe
from cpc.tasks.probe.linear.store import FeatureStore, Labelled
from cpc.tasks.probe.linear.supervised import Supervised
from cpc.tasks.probe.names import MAJORITY, MEAN_AVERAGE_PRECISION
from cpc.tasks.probe.result import network_of, result_of
from cpc.tasks.probe.scores import tag_matrix

BATCH_ROWS, MIN_STEPS = 2048, 1500
FEW_ROWS = 20_000  # Up to here, a solver that takes all rows at once is the quicker one.
Features = Callable[[Integers, str], Iterable[Labelled]]  # Of some items, which the string names.


class LinearProbe(Evaluator):
    """The splits and the procedure that a checkpoint and all its baselines share."""

    def __init__(self, task: ProbeTask, request: ProbeRequest) -> None:
        super().__init__(task, request)
        shards, supervised_steps = Shards(request.data), request.supervised_steps
        require_positive(supervised=supervised_steps)
        self.supervised_steps, self._trust = supervised_steps, request.trust
        self._baselines: dict[str, dict[str, Any]] = {}  # By network, as they hold for any weights.
        self.settings = protocol = request.settings
        self.machine = request.devices
        assert task.labelling is not None, "A linear probe's entry must name its labelling."
        self.labelling: Labelling = pkgutil.resolve_name(task.labelling)(shards, request.settings)
        choices = protocol.settled(task)
        self.device = self.machine.trainer().strategy.root_device
        self.partitions = partitions_of(self.labelling, protocol.seed)
        self.tested = np.concatenate([partition.test for partition in self.partitions])
        self._over, self._clusters = clusters_of(shards, protocol.task, self.tested)
        self._tags: Tensor | None = None
        self.metric: Any = Accuracy(self.labelling.names, self._clusters)
        self.protocol = choices | {
            "classes": self.labelling.classes,
            "files": {name: len(items) for name, items in self.partitions[0]._asdict().items()},
            "data_crc32": shards.manifest.content_crc32,
        }
        if len(self.partitions) > 1:
            self.protocol |= {"files": {"test": len(self.tested)}, "folds": len(self.partitions)}
        if label_sets := self.labelling.label_sets:
            if supervised_steps or protocol.sgd:
                raise InputError("--supervised and --sgd take one label for each file; drop them.")
            self._tags = torch.from_numpy(tag_matrix(label_sets, self.labelling.classes))
            self.metric = MeanAveragePrecision(self.labelling.names, self._clusters, self._tags)
            self.protocol["metric"] = MEAN_AVERAGE_PRECISION
        self._rows = ResultRows(self.metric, self.task.unit)

    @classmethod
    def can_score(cls, task: ProbeTask, data: Path) -> bool:
        """Say whether the shards have several classes, and a test split with no new one."""
        shards = Shards(data)
        if len(shards.manifest.classes.get(task.name, [])) < 2:
            return False
        return bool(shards.trials(task.name)) and not shards.unseen_classes(task.name)

    def evaluate(self, checkpoint: Checkpoint) -> Result:
        """Probe a checkpoint and its baselines alike. docs/probes.md describes the result."""
        network = self.network(checkpoint, checkpoint.backbone(trust=self._trust))
        trials = self._trials("cpc", network, self.partitions)
        if (key := json.dumps(network_of(checkpoint))) not in self._baselines:
            self._baselines[key] = self._probe_baselines(checkpoint)
        rows = {
            "cpc": self._rows.of_features(trials),
            **self._baselines[key],
            MAJORITY: self._rows.of_majority(trials),
        }
        shards, task = self.labelling.shards, self.labelling.task
        fingerprints = shards.index["fingerprint"]
        return result_of(checkpoint, self.protocol, rows, fingerprints[self.tested]) | {
            "interval_over": {self._over: len(np.unique(self._clusters[self.tested]))},
            "split": None if task == "speaker" else shards.manifest.split,
            "test_files_related_to_train": len(shards.shared_in_test(task, shards.origins)),
            "test_speakers_in_train": shared_speakers(shards, task),
            "test_files_copied_in_train": len(shards.shared_in_test(task, fingerprints)),
        }

    def network(self, checkpoint: Checkpoint, backbone: Backbone) -> Network:
        context = backbone.context if self.protocol["features"] == "c" else None
        return Network(backbone.encoder, context, checkpoint.view)

    def _probe_baselines(self, checkpoint: Checkpoint) -> dict[str, Any]:
        labelling, seed = self.labelling, self.settings.seed
        network = self.network(checkpoint, checkpoint.untrained(trust=self._trust, seed=seed))
        rows, plain = {"random": self.probe("random", network)}, labelling.plain
        earlier = next(iter(self._baselines.values()), None)
        if plain:
            rows[plain] = (
                earlier[plain] if earlier else self.probe(plain, labelling.plain_network())
            )
        if steps := self.supervised_steps:
            trials = []
            for partition in self.partitions:
                network = self.network(
                    checkpoint, checkpoint.untrained(trust=self._trust, seed=seed)
                )
                torch.manual_seed(seed)
                batches = labelling.training_batches(
                    network.to(self.device), partition.train, seed=seed
                )
                self._train(Supervised(network, labelling.classes), batches, steps)
                trials += self._trials("supervised", network, [partition])
            rows["supervised"] = self._rows.of_features(trials) | {"steps": steps}
        return rows

    def probe(self, name: str, network: Network) -> dict[str, Any]:
        """The figures of one network's features."""
        return self._rows.of_features(self._trials(name, network, self.partitions))

    def _trials(self, name: str, network: Network, partitions: list[Partition]) -> list[Trial]:
        features: Features = partial(self.features, name, network.eval().to(self.device))
        with writing_to(Path(gettempdir())), TemporaryFile() as file:
            if len(partitions) == 1:
                return [self._trial(partitions[0], features, network)]
            # The folds share their features.
            store = FeatureStore(file, features(np.sort(np.concatenate(partitions[0])), "all"))
            return [
                self._trial(own, lambda items, _: store.of_items(torch.from_numpy(items)), network)
                for own in partitions
            ]

    def _trial(self, partition: Partition, features: Features, network: Network) -> Trial:
        with ExitStack() as files:

            def stored(items: Integers, split: str) -> FeatureStore:
                return FeatureStore(files.enter_context(TemporaryFile()), features(items, split))

            def fitted(items: Integers) -> tuple[FeatureStore, Classifier]:
                store, by_sgd = stored(items, "train"), self.settings.sgd
                return store, self._fit_by_sgd(store, network, items) if by_sgd else self.fit(store)

            train, probe = fitted(partition.train)
            devs = self.metric.of_heads(probe, features(partition.dev, "dev"))
            best = int(np.argmax([self.metric.score(dev) for dev in devs]))
            if len(self.partitions) > 1:  # A fold is tested after training on all the others.
                train, probe = fitted(np.union1d(partition.train, partition.dev))
            pieces: Iterable[Labelled]
            if self.task.unit == "image" and self._tags is None:
                test = stored(partition.test, "test")
                pieces = test.in_order(BATCH_ROWS)
                neighbours = neighbour_accuracy(train, test, probe.standardise, self.device)
            else:
                pieces, neighbours = features(partition.test, "test"), None
            (answers,) = self.metric.of_heads(probe, pieces, slice(best, best + 1))
        counts = sum(ranks.from_all(train.label_counts), Counter[int]())
        commonest = max(sorted(counts), key=counts.__getitem__)
        return Trial(devs[best], answers, probe.penalties[best], commonest, neighbours)

    def features(
        self, name: str, network: Network, items: Integers, split: str
    ) -> Iterator[Labelled]:
        """Those of this rank's items. They are dealt by length, so that each has as much to do."""
        if ranks.count() > 1:
            lengths = self.labelling.shards.index["length"][items]
            items = items[np.argsort(lengths, kind="stable")][ranks.rank() :: ranks.count()]
        label, quiet = f"{name}: {split} features", True if ranks.rank() else None
        with tqdm(desc=label, total=len(items), leave=False, unit="file", disable=quiet) as bar:
            for files, piece in self.labelling.extract(network, items, self.device):
                bar.update(files)
                yield piece

    def fit(self, store: FeatureStore) -> Classifier:
        labelling, generator = self.labelling, torch.manual_seed(self.settings.seed)
        rows = sum(ranks.from_all(store.rows))
        is_plain = self._tags is None and not self.settings.hidden
        if is_plain and self.task.unit != "frame" and rows <= FEW_ROWS:
            pieces = [piece for own in ranks.from_all([*store.in_order(rows)]) for piece in own]
            features, labels, _ = (torch.cat(e).to(self.device) for e in zip(*pieces, strict=True))
            return SmallProbe(features, labels, labelling.classes, labelling.penalties)
        share, sample = store.rows / rows, _sample(store, generator)
        probe = Probe(
            sample,
            labelling.classes,
            labelling.penalties,
            hidden=self.settings.hidden,
            emphasis=share * ranks.count(),
            tags=self._tags,
        )
        batches: Iterator[Labelled] = store.batches(round(share * BATCH_ROWS) or 1, generator)
        if not share:  # A rank with no file still takes each step, with no emphasis.
            zero = torch.zeros(1, dtype=torch.int64)
            batches = repeat(Labelled(sample[:1].clone(), zero, zero))
        del sample
        steps = max(MIN_STEPS, labelling.passes * rows // BATCH_ROWS)
        self.machine.trainer(steps).fit(probe, batches)
        return probe.to(self.device)

    def _fit_by_sgd(self, store: FeatureStore, network: Network, items: Integers) -> Classifier:
        labelling, seed = self.labelling, self.settings.seed
        assert isinstance(labelling, ImageLabelling) and self.settings.sgd
        probe = SGDProbe(_sample(store, torch.manual_seed(seed)), labelling.classes)
        batches = labelling.fresh_features(
            network, items, self.device, size=BATCH_IMAGES, seed=seed
        )
        self._train(probe, batches, self.settings.sgd)
        return probe.to(self.device)

    def _train(self, module: pl.LightningModule, batches: Generator[object], steps: int) -> None:
        # Left to the garbage collector, each loader worker would take five seconds to stop.
        with closing(batches):
            self.machine.trainer(steps).fit(module, batches)


def _sample(store: FeatureStore, generator: torch.Generator) -> Tensor:
    """About a buffer of features, drawn evenly from all ranks."""
    share = store.rows / sum(ranks.from_all(store.rows))
    own = next(store.buffers(generator)).features if share else torch.empty(0)
    return torch.cat(ranks.from_all(own[: round(share * store.buffer_rows)].contiguous()))
