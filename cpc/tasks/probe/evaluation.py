"""The probe's procedure: fit on train, choose on dev, and only then read test."""

import json
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing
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
from cpc.data.files.splitting import hold_out
from cpc.data.shards import Integers, Shards
from cpc.data.shards.manifest import SPLITS
from cpc.errors import InputError, require_positive, writing_to
from cpc.models import Backbone
from cpc.runs.checkpoint import Checkpoint
from cpc.runs.results import Result, by_class
from cpc.tasks.probe.audio import AudioLabelling, RecordingLabelling
from cpc.tasks.probe.classifier import Classifier, Probe
from cpc.tasks.probe.images import ImageLabelling
from cpc.tasks.probe.labelling import Labelling, Network
from cpc.tasks.probe.machine import Machine
from cpc.tasks.probe.neighbours import neighbour_accuracy
from cpc.tasks.probe.protocol import Protocol
from cpc.tasks.probe.result import network_of, result_of
from cpc.tasks.probe.sgd import BATCH_IMAGES, SGDProbe
from cpc.tasks.probe.store import FeatureStore, Labelled
from cpc.tasks.probe.supervised import Supervised

DEV_SHARE = 0.1
BATCH_ROWS, MIN_STEPS = 2048, 1500


class Bench:
    """The splits and the procedure that a checkpoint and all its baselines share."""

    def __init__(
        self,
        shards: Shards,
        protocol: Protocol,
        machine: Machine | None = None,
        *,
        supervised_steps: int | None = None,
        trust: Sequence[str] = (),
    ) -> None:
        require_positive(supervised=supervised_steps)
        self.supervised_steps, self._trust = supervised_steps, trust
        self._baselines: dict[str, dict[str, Any]] = {}  # By network, as they hold for any weights.
        self.protocol, self.machine = protocol, machine or Machine()
        self.labelling = _labelling(shards, protocol)
        choices = protocol.settled(self.labelling.unit)
        self.device = self.machine.trainer().strategy.root_device
        self.splits = _splits(self.labelling, protocol.seed)
        self.description = choices | {
            "unit": self.labelling.unit,
            "classes": self.labelling.classes,
            "files": {split: len(items) for split, items in self.splits.items()},
            "data_crc32": shards.manifest.content_crc32,
        }

    def evaluate(self, checkpoint: Checkpoint) -> Result:
        """Probe a checkpoint and its baselines alike. docs/probes.md describes the result."""
        own = self.probe("cpc", self.network(checkpoint, checkpoint.backbone(trust=self._trust)))
        if (key := json.dumps(network_of(checkpoint))) not in self._baselines:
            self._baselines[key] = self._probe_baselines(checkpoint)
        tested = self.labelling.shards.index["fingerprint"][self.splits["test"]]
        return result_of(checkpoint, self.description, {"cpc": own, **self._baselines[key]}, tested)

    def network(self, checkpoint: Checkpoint, backbone: Backbone) -> Network:
        context = backbone.context if self.description["features"] == "c" else None
        return Network(backbone.encoder, context, checkpoint.view)

    def _probe_baselines(self, checkpoint: Checkpoint) -> dict[str, Any]:
        labelling, seed = self.labelling, self.protocol.seed
        network = self.network(checkpoint, checkpoint.untrained(trust=self._trust, seed=seed))
        rows, plain = {"random": self.probe("random", network)}, labelling.plain
        earlier = next(iter(self._baselines.values()), None)
        rows[plain] = earlier[plain] if earlier else self.probe(plain, labelling.plain_network())
        if steps := self.supervised_steps:
            torch.manual_seed(seed)
            batches = labelling.training_batches(network, self.splits["train"], seed=seed)
            self._train(Supervised(network, labelling.classes), batches, steps)
            rows["supervised"] = self.probe("supervised", network) | {"steps": steps}
        return rows

    def probe(self, name: str, network: Network) -> dict[str, Any]:
        network.eval().to(self.device)
        with writing_to(Path(gettempdir())), ExitStack() as files:

            def stored(split: str) -> FeatureStore:
                file = files.enter_context(TemporaryFile())
                return FeatureStore(file, self.features(name, network, split))

            train = stored("train")
            probe = self._fit_by_sgd(train, network) if self.protocol.sgd else self.fit(train)
            dev = probe.accuracies(self.features(name, network, "dev")).top1
            best, is_image = dev.index(max(dev)), self.labelling.unit == "image"
            test = stored("test") if is_image else None  # The neighbours read it again.
            pieces = test.in_order(BATCH_ROWS) if test else self.features(name, network, "test")
            scores = probe.accuracies(pieces, detail=best)
            row: dict[str, Any] = {"accuracy": scores.top1[best], "dev_accuracy": dev[best]}
            if test:
                row |= {"top5_accuracy": scores.top5[best]} if self.labelling.classes > 5 else {}
                row["neighbour_accuracy"] = neighbour_accuracy(
                    train, test, probe.standardise, self.device
                )
        return row | {
            "penalty": probe.penalties[best],
            f"test_{self.labelling.unit}s": scores.rows,
            "per_class": by_class(scores.pairs, self.labelling.names),
        }

    def features(self, name: str, network: Network, split: str) -> Iterator[Labelled]:
        """Those of this rank's items. They are dealt by length, so that each has as much to do."""
        items = self.splits[split]
        if ranks.count() > 1:
            lengths = self.labelling.shards.index["length"][items]
            items = items[np.argsort(lengths, kind="stable")][ranks.rank() :: ranks.count()]
        label, quiet = f"{name}: {split} features", True if ranks.rank() else None
        with tqdm(desc=label, total=len(items), leave=False, unit="file", disable=quiet) as bar:
            for files, piece in self.labelling.extract(network, items, self.device):
                bar.update(files)
                yield piece

    def fit(self, store: FeatureStore) -> Classifier:
        labelling, generator = self.labelling, torch.manual_seed(self.protocol.seed)
        rows = sum(ranks.from_all(store.rows))
        share, sample = store.rows / rows, _sample(store, generator)
        probe = Probe(
            sample,
            labelling.classes,
            labelling.penalties,
            hidden=self.protocol.hidden,
            emphasis=share * ranks.count(),
        )
        batches: Iterator[Labelled] = store.batches(round(share * BATCH_ROWS) or 1, generator)
        if not share:  # A rank with no file still takes each step, with no emphasis.
            batches = repeat(Labelled(sample[:1].clone(), torch.zeros(1, dtype=torch.int64)))
        del sample
        steps = max(MIN_STEPS, labelling.passes * rows // BATCH_ROWS)
        self.machine.trainer(steps).fit(probe, batches)
        return probe.to(self.device)

    def _fit_by_sgd(self, store: FeatureStore, network: Network) -> Classifier:
        labelling, seed = self.labelling, self.protocol.seed
        assert isinstance(labelling, ImageLabelling) and self.protocol.sgd
        probe = SGDProbe(_sample(store, torch.manual_seed(seed)), labelling.classes)
        batches = labelling.fresh_features(
            network, self.splits["train"], self.device, size=BATCH_IMAGES, seed=seed
        )
        self._train(probe, batches, self.protocol.sgd)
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


def _labelling(shards: Shards, protocol: Protocol) -> Labelling:
    if shards.manifest.modality == "text":
        raise InputError(f"{shards.folder} holds books; use --task next, or --data of sentences.")
    if shards.manifest.modality == "images":
        return ImageLabelling(shards, protocol.task)
    if protocol.task == "label":
        return RecordingLabelling(shards, protocol.task)
    return AudioLabelling(shards, protocol.task, protocol.alignment or "centre")


def _splits(labelling: Labelling, seed: int) -> dict[str, Integers]:
    """Dev is the shards' own if they have one that a probe can use, or else is cut from train."""
    shards, task = labelling.shards, labelling.task
    (train, dev, test), kinds = map(labelling.items, SPLITS), shards.classes_of(task)
    if not len(dev := dev if task == "phone" else dev[np.isin(kinds[dev], kinds[train])]):
        share = min(DEV_SHARE, labelling.most_dev_files / max(1, len(train)))
        is_dev = hold_out(kinds[train], share=share, seed=seed)
        train, dev = train[~is_dev], train[is_dev]
    if not (len(train) and len(dev) and len(test)):
        kind, group = ("class", "class") if task == "label" else (task, "speaker")
        raise InputError(
            f"{shards.folder} has {len(train)} train and {len(test)} test files with {kind} "
            f"labels; a probe needs a test file, and two train files of one {group}."
        )
    if strangers := shards.strangers(task):
        raise InputError(
            f"{shards.folder} has {task} {strangers[0]} in test but not in train, so no probe can "
            f"name it; prepare splits that share their {task}s."
        )
    return {"train": train, "dev": dev, "test": test}
