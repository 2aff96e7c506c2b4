"""The probe protocol: fit on train, choose on dev, and only then read test."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import repeat
from tempfile import TemporaryFile
from typing import Any, Literal

import numpy as np
import pytorch_lightning as pl
import torch
from tqdm import tqdm

from cpc import ranks
from cpc.data.shards import Integers, Shards
from cpc.data.splits import hold_out
from cpc.errors import InputError, require_positive
from cpc.models import AudioEncoder, Backbone, Context, MFCCEncoder
from cpc.runs.checkpoint import Checkpoint
from cpc.runs.results import VERSION, Result
from cpc.tasks.probe.classifier import PENALTIES, Probe
from cpc.tasks.probe.frames import Alignment, Labelling, Task, extract
from cpc.tasks.probe.machine import Machine
from cpc.tasks.probe.store import BUFFER_FRAMES, FeatureStore, Labelled
from cpc.tasks.probe.supervised import Supervised, labelled_windows

DEV_SHARE = 0.1
BATCH_FRAMES, MIN_STEPS, MIN_PASSES = 2048, 1500, 3


@dataclass(frozen=True, kw_only=True)
class Protocol:
    """The choices that change a score. Results compare only where all of them agree."""

    task: Task
    features: Literal["c", "z"] = "c"
    alignment: Alignment = "centre"
    hidden: int | None = None
    seed: int = 0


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
        require_positive(hidden=protocol.hidden, supervised=supervised_steps)
        self.supervised_steps, self._trust = supervised_steps, trust
        self._baselines: dict[str, dict[str, Any]] = {}  # By network, as they hold for any weights.
        self.protocol, self.machine = protocol, machine or Machine()
        self.labelling = Labelling(shards, protocol.task, protocol.alignment)
        self.device = self.machine.trainer().strategy.root_device
        train, test = self.labelling.items("train"), self.labelling.items("test")
        speakers = shards.index["group"]
        is_dev = hold_out(speakers[train], share=DEV_SHARE, seed=protocol.seed)
        self.splits = {"train": train[~is_dev], "dev": train[is_dev], "test": test}
        if not len(test) or not is_dev.any():
            raise InputError(
                f"{shards.folder} has {len(train)} train and {len(test)} test files with "
                f"{protocol.task} labels; a probe needs a test file, and two train files of one "
                "speaker."
            )
        if protocol.task == "speaker" and (unseen := set(speakers[test]) - set(speakers[train])):
            name = shards.manifest.classes["speaker"][min(unseen)]
            raise InputError(
                f"{shards.folder} has speaker {name} in test but not in train, so no probe can "
                "name them; prepare it with lists that share their speakers."
            )

    @property
    def description(self) -> dict[str, Any]:
        return {
            **asdict(self.protocol),
            "unit": "frame",
            "classes": self.labelling.classes,
            "files": {split: len(items) for split, items in self.splits.items()},
            "data_crc32": self.labelling.shards.manifest.content_crc32,
        }

    def evaluate(self, checkpoint: Checkpoint) -> Result:
        """Probe a checkpoint and its baselines alike. docs/probes.md describes the result."""
        own = self.probe_backbone("cpc", checkpoint.backbone(trust=self._trust))
        network = {part: checkpoint.about[part] for part in ("encoder", "context")}
        if (key := json.dumps(network)) not in self._baselines:
            self._baselines[key] = self._probe_baselines(checkpoint)
        baselines, run, protocol = self._baselines[key], checkpoint.run, self.description
        is_same_data = run["data_crc32"] == protocol["data_crc32"] if run else None
        return {
            "version": VERSION,
            "accuracy": own["accuracy"],
            "dev_accuracy": own["dev_accuracy"],
            "baselines": {name: row["accuracy"] for name, row in baselines.items()},
            "protocol": protocol,
            "checkpoint": str(checkpoint.path),
            "run_id": run["id"] if run else None,
            "step": checkpoint.step,
            "network": network,
            "pretrained_on_these_shards": is_same_data,
            "details": {"cpc": own, **baselines},
        }

    def _probe_baselines(self, checkpoint: Checkpoint) -> dict[str, Any]:
        backbone = checkpoint.untrained(trust=self._trust, seed=self.protocol.seed)
        rows = {"random": self.probe_backbone("random", backbone)}
        earlier = next(iter(self._baselines.values()), None)
        rows["mfcc"] = earlier["mfcc"] if earlier else self.probe("mfcc", MFCCEncoder(), None)
        if steps := self.supervised_steps:
            self.train_on_labels(backbone, steps)
            rows["supervised"] = self.probe_backbone("supervised", backbone) | {"steps": steps}
        return rows

    def probe_backbone(self, name: str, backbone: Backbone) -> dict[str, Any]:
        context = backbone.context if self.protocol.features == "c" else None
        return self.probe(name, _audio_encoder(backbone), context)

    def probe(self, name: str, encoder: AudioEncoder, context: Context | None) -> dict[str, Any]:
        def features(split: str) -> Iterable[Labelled]:
            items = self._own(self.splits[split])
            pieces = extract(encoder, context, self.labelling, items, self.device)
            label = f"{name}: {split} features"
            quiet = True if ranks.rank() else None
            return tqdm(pieces, label, len(items), leave=False, unit="file", disable=quiet)

        for network in filter(None, (encoder, context)):
            network.eval().to(self.device)
        probe = self.fit(features("train"))
        dev, _ = probe.accuracies(features("dev"))
        best = dev.index(max(dev))
        test, frames = probe.accuracies(features("test"))
        return {
            "accuracy": test[best],
            "dev_accuracy": dev[best],
            "penalty": PENALTIES[best],
            "test_frames": frames,
        }

    def fit(self, pieces: Iterable[Labelled]) -> Probe:
        with TemporaryFile() as file:
            store = FeatureStore(file, pieces)
            generator = torch.manual_seed(self.protocol.seed)
            frames = sum(ranks.from_all(store.frames))
            share = store.frames / frames
            own = next(store.buffers(generator)).features if share else torch.empty(0)
            sample = torch.cat(ranks.from_all(own[: round(share * BUFFER_FRAMES)].contiguous()))
            options = {"hidden": self.protocol.hidden, "emphasis": share * ranks.count()}
            probe = Probe(sample, self.labelling.classes, **options)  # type: ignore[arg-type]
            batches: Iterator[Labelled] = store.batches(round(share * BATCH_FRAMES) or 1, generator)
            if not share:  # A rank with no file still takes each step, with no emphasis.
                batches = repeat(Labelled(sample[:1], torch.zeros(1, dtype=torch.int64)))
            self._train(probe, batches, max(MIN_STEPS, MIN_PASSES * frames // BATCH_FRAMES))
        return probe.to(self.device)

    def train_on_labels(self, backbone: Backbone, steps: int) -> None:
        items, seed = self.splits["train"], self.protocol.seed
        torch.manual_seed(seed)
        task = Supervised(backbone, self.labelling.classes, features=self.protocol.features)
        windows = labelled_windows(self.labelling, items, _audio_encoder(backbone), seed=seed)
        self._train(task, windows, steps)

    def _train(self, task: pl.LightningModule, batches: Iterator[Any], steps: int) -> None:
        self.machine.trainer(steps).fit(task, batches)

    def _own(self, items: Integers) -> Integers:
        """This rank's items. They are dealt by length, so that each rank has as much to do."""
        if ranks.count() == 1:
            return items
        by_length = items[np.argsort(self.labelling.shards.index["length"][items], kind="stable")]
        return by_length[ranks.rank() :: ranks.count()]


def _audio_encoder(backbone: Backbone) -> AudioEncoder:
    if not isinstance(backbone.encoder, AudioEncoder):
        name = type(backbone.encoder).__name__
        raise InputError(f"{name} states no frame times; derive it from cpc.models.AudioEncoder.")
    return backbone.encoder
