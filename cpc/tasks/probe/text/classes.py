"""Classifies sentences by their frozen features."""

import json
import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from cpc.data.sentence_sets import SentenceSet
from cpc.data.shards import Integers
from cpc.errors import InputError
from cpc.models import Backbone
from cpc.runs.checkpoint import Checkpoint
from cpc.runs.results import Result, by_class
from cpc.tasks.extraction import latents_of_sentences, sentence_encoder
from cpc.tasks.probe.protocol import Protocol
from cpc.tasks.probe.result import network_of, result_of
from cpc.tasks.probe.text.folds import FOLDS, Solver, cross_validate, plan
from cpc.tasks.probe.text.solvers import dense_answers, tfidf_answers


class SentenceBench:
    """A row's accuracy is the mean over the sets."""

    supervised_steps = None

    def __init__(
        self,
        sets: list[SentenceSet],
        protocol: Protocol,
        device: torch.device,
        trust: Sequence[str],
    ) -> None:
        self._sets, self._device, self._trust, self._seed = sets, device, trust, protocol.seed
        self._classes = [np.unique(each.labels, return_inverse=True) for each in sets]
        self._schemes = [
            plan(data, labels, protocol.seed)
            for data, (_, labels) in zip(sets, self._classes, strict=True)
        ]
        if any(len(np.unique(each.folds)) < FOLDS for each in self._schemes):
            raise InputError(f"a set has under {FOLDS} different sentences; add more.")
        self.description = protocol.settled("sentence") | {
            "unit": "sentence",
            "classes": sum(len(names) for names, _ in self._classes),
            "sets": {
                data.name or "table": {"sentences": len(data.labels), "scheme": scheme.name}
                for data, scheme in zip(sets, self._schemes, strict=True)
            },
            "data_crc32": zlib.crc32(json.dumps(sets).encode()),
        }
        self._baselines: dict[str, dict[str, Any]] = {}

    def evaluate(self, checkpoint: Checkpoint) -> Result:
        trained = checkpoint.backbone(trust=self._trust)
        tokeniser = sentence_encoder(trained).tokeniser
        own = self._row("cpc", partial(self._dense, trained))
        if (key := json.dumps([network_of(checkpoint), hash(tokeniser)])) not in self._baselines:
            twin = checkpoint.untrained(trust=self._trust, seed=self._seed)
            sentence_encoder(twin).adopt(tokeniser)
            self._baselines[key] = self._row("random", partial(self._dense, twin))
        if "tfidf" not in self._baselines:
            self._baselines["tfidf"] = self._row(
                "TF-IDF", lambda sentences, labels: partial(tfidf_answers, sentences, labels)
            )
        rows = {"cpc": own, "random": self._baselines[key], "tfidf": self._baselines["tfidf"]}
        return result_of(checkpoint, self.description, rows)

    def _dense(self, model: Backbone, sentences: list[str], labels: Integers) -> Solver:
        features = latents_of_sentences(sentence_encoder(model.to(self._device)), sentences)
        if self.description["features"] == "c":  # Of a sentence with nothing before it.
            features = torch.cat([model.context(e[:, None])[0][:, 0] for e in features.split(1024)])
        if not features.sum().isfinite():
            raise InputError("the features are not finite; retrain.")
        return partial(dense_answers, features, labels)

    def _row(self, name: str, solver: Callable[[list[str], Integers], Solver]) -> dict[str, Any]:
        scores, devs, per_class = {}, [], dict[str, Any]()
        parts = zip(self._sets, self._classes, self._schemes, strict=True)
        for data, (names, labels), scheme in tqdm(list(parts), name, leave=False, disable=None):
            dev, answers = cross_validate(scheme, labels, solver(data.sentences, labels))
            truth, answers = labels[answers >= 0], answers[answers >= 0]
            scores[data.name] = float((truth == answers).mean())
            devs.append(dev)
            titles = [f"{data.name} {each}".strip() for each in names]
            per_class |= by_class(Counter(zip(truth, answers, strict=True)), titles)
        means = {"accuracy": np.mean([*scores.values()]), "dev_accuracy": np.mean(devs)}
        by_set = {name: score for name, score in scores.items() if name}
        return (
            {name: float(mean) for name, mean in means.items()} | by_set | {"per_class": per_class}
        )
