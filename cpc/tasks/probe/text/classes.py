"""Classifies sentences by their frozen features."""

import json
import zlib
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from cpc.data.sentence_sets import SentenceSet, read_sets
from cpc.data.shards.manifest import Manifest
from cpc.errors import InputError
from cpc.models import Backbone
from cpc.runs.checkpoint import Checkpoint
from cpc.runs.results import Result
from cpc.tasks.modalities.text import as_sentence_encoder, latents_of_sentences
from cpc.tasks.probe.catalogue import ProbeTask
from cpc.tasks.probe.evaluator import Evaluator, ProbeRequest
from cpc.tasks.probe.names import MAJORITY, MEAN_AVERAGE_PRECISION
from cpc.tasks.probe.result import network_of, result_of
from cpc.tasks.probe.text.folds import Solver
from cpc.tasks.probe.text.set_probe import SetProbe
from cpc.tasks.probe.text.solvers import dense_answers, tfidf_answers

MEANS = ("accuracy", "dev_accuracy", "balanced_accuracy")


class SentenceProbe(Evaluator):
    """A row's accuracy is the mean over the sets."""

    def __init__(self, task: ProbeTask, request: ProbeRequest) -> None:
        super().__init__(task, request)
        sets = read_sets(request.data, request.column_titles, request.tag_separator)
        if not sets:
            Manifest.read(request.data)  # Shards were meant, and this says what they lack.
        self._device, self._trust = request.single_device(), request.trust
        self._seed = request.settings.seed
        self._sets = [SetProbe(data, self._seed) for data in sets]
        self.protocol = request.settings.settled(task) | {
            "classes": sum(len(data.classes.names) for data in sets),
            "sets": {
                own.data.name or "table": {"sentences": len(own.truth), "scheme": own.scheme.name}
                for own in self._sets
            },
            "data_crc32": zlib.crc32(json.dumps(list(map(_identity, sets))).encode()),
        }
        if sets[0].classes.label_sets:
            self.protocol["metric"] = MEAN_AVERAGE_PRECISION
        self._baselines: dict[str, dict[str, Any]] = {}

    @classmethod
    def can_score(cls, task: ProbeTask, data: Path) -> bool:
        """Say yes, since sentences that are given for probing come with their labels."""
        return True

    def evaluate(self, checkpoint: Checkpoint) -> Result:
        trained = checkpoint.backbone(trust=self._trust)
        tokeniser = as_sentence_encoder(trained.encoder).tokeniser
        own = self._row("cpc", partial(self._dense, trained))
        if (key := json.dumps([network_of(checkpoint), hash(tokeniser)])) not in self._baselines:
            twin = checkpoint.untrained(trust=self._trust, seed=self._seed)
            as_sentence_encoder(twin.encoder).adopt(tokeniser)
            self._baselines[key] = self._row("random", partial(self._dense, twin))
        if "tfidf" not in self._baselines:
            self._baselines["tfidf"] = self._row(
                "TF-IDF", lambda own: partial(tfidf_answers, own.data.sentences, own.truth)
            )
            self._baselines[MAJORITY] = self._row(MAJORITY, lambda own: own.majority_answers)
        rows = {"cpc": own, "random": self._baselines[key]}
        rows |= {name: self._baselines[name] for name in ("tfidf", MAJORITY)}
        return result_of(checkpoint, self.protocol, rows) | self._about_splits

    @cached_property
    def _about_splits(self) -> dict[str, Any]:
        speakers, copies = map(sum, zip(*(own.overlaps() for own in self._sets), strict=True))
        clusters = sum(len(np.unique(own.clusters)) for own in self._sets)
        return {
            "interval_over": {self._sets[0].interval_over: clusters},
            "test_speakers_in_train": speakers,
            "test_files_copied_in_train": copies,
        }

    def _dense(self, model: Backbone, own: SetProbe) -> Solver:
        features = latents_of_sentences(
            as_sentence_encoder(model.to(self._device).encoder), own.data.sentences
        )
        if self.protocol["features"] == "c":  # Of a sentence with nothing before it.
            features = torch.cat([model.context(e[:, None])[0][:, 0] for e in features.split(1024)])
        if not features.sum().isfinite():
            raise InputError("the features are not finite; retrain.")
        return partial(dense_answers, features, own.truth)

    def _row(self, name: str, solver: Callable[[SetProbe], Solver]) -> dict[str, Any]:
        sets = tqdm(self._sets, name, leave=False, disable=None)
        rows = {own.data.name: own.figures(solver(own)) for own in sets}
        keys = [key for key in MEANS if key in next(iter(rows.values()))]
        means: dict[str, Any] = {key: fmean(row[key] for row in rows.values()) for key in keys}
        # The sets' errors are independent, so their margins add in squares.
        margins = np.array([np.subtract(row["interval"], row["accuracy"]) for row in rows.values()])
        below, above = np.linalg.norm(margins, axis=0) / len(rows)
        return means | {
            "interval": [float(means["accuracy"] - below), float(means["accuracy"] + above)],
            **{name: row["accuracy"] for name, row in rows.items() if name},
            "per_class": {k: v for row in rows.values() for k, v in row["per_class"].items()},
        }


def _identity(data: SentenceSet) -> list[object]:
    """All that can change a score. Results with the same checksum of this share a column."""
    tested = sum(item.split == "test" for item in data.items)
    others = [[item.speaker, item.group, item.split, item.fold] for item in data.items]
    is_plain = bool(data.name) or not any(map(any, others))
    tags = [data.classes.label_sets] if data.classes.label_sets else []
    return [data.name, data.sentences, data.labels, tested, *([] if is_plain else others), *tags]
