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
from cpc.tasks.probe.result import ResultRow, network_of, result_of
from cpc.tasks.probe.text.folds import Solver
from cpc.tasks.probe.text.set_probe import SetProbe
from cpc.tasks.probe.text.solvers import dense_predictions, majority_predictions, tfidf_predictions

AVERAGED_SCORES = ("accuracy", "dev_accuracy", "balanced_accuracy")
CONTEXT_BATCH_SIZE = 1024


class SentenceProbe(Evaluator):
    """Cross-validates logistic regression on one or several sets of labelled sentences.

    The main scores are means over the sets. The baselines are random weights, TF-IDF and the
    majority class.
    """

    def __init__(self, task: ProbeTask, request: ProbeRequest) -> None:
        super().__init__(task, request)
        sets = read_sets(request.data, request.column_titles, request.tag_separator)
        if not sets:
            Manifest.read(request.data)  # Shards were meant, and this says what they lack.
        self._device = request.single_device()
        self._set_probes = [SetProbe(data, request.settings.seed) for data in sets]
        self.protocol = request.settings.resolved(task) | {
            "classes": sum(len(data.classes.names) for data in sets),
            "sets": {probe.data.name or "table": probe.describe() for probe in self._set_probes},
            "data_crc32": zlib.crc32(json.dumps([_identity(data) for data in sets]).encode()),
        }
        if sets[0].classes.label_sets:
            self.protocol["metric"] = MEAN_AVERAGE_PRECISION
        self._random_rows: dict[str, ResultRow] = {}

    @classmethod
    def can_score(cls, task: ProbeTask, data: Path) -> bool:
        """Say yes, since sentences that are given for probing come with their labels."""
        return True

    def evaluate(self, checkpoint: Checkpoint) -> Result:
        """Probe a checkpoint and its baselines alike. docs/probes.md describes the result."""
        trained = checkpoint.backbone(trust=self.request.trust)
        tokeniser = as_sentence_encoder(trained.encoder).tokeniser
        cpc_row = self._score("cpc", partial(self._dense_solver, trained))

        # Checkpoints share the random baseline if they share an architecture and a tokeniser.
        key = json.dumps([network_of(checkpoint), hash(tokeniser)])
        if key not in self._random_rows:
            seed = self.request.settings.seed
            untrained = checkpoint.untrained(trust=self.request.trust, seed=seed)
            as_sentence_encoder(untrained.encoder).adopt(tokeniser)
            self._random_rows[key] = self._score("random", partial(self._dense_solver, untrained))

        rows = {"cpc": cpc_row, "random": self._random_rows[key], **self._fixed_rows}
        return result_of(checkpoint, self.protocol, rows) | self._split_description

    @cached_property
    def _fixed_rows(self) -> dict[str, ResultRow]:
        """The scores of the baselines that use no network, which all checkpoints share."""

        def tfidf_solver(probe: SetProbe) -> Solver:
            return partial(tfidf_predictions, probe.data.sentences, probe.targets)

        def majority_solver(probe: SetProbe) -> Solver:
            return partial(majority_predictions, probe.targets)

        return {
            "tfidf": self._score("TF-IDF", tfidf_solver),
            MAJORITY: self._score(MAJORITY, majority_solver),
        }

    @cached_property
    def _split_description(self) -> dict[str, Any]:
        """The entries of the result that say how independent the test sentences are."""
        probes = self._set_probes
        num_clusters = sum(len(np.unique(probe.test_clusters)) for probe in probes)
        return {
            "interval_over": {probes[0].cluster_kind: num_clusters},
            "test_speakers_in_train": sum(probe.count_shared_speakers() for probe in probes),
            "test_files_copied_in_train": sum(probe.count_copies() for probe in probes),
        }

    def _dense_solver(self, backbone: Backbone, probe: SetProbe) -> Solver:
        """Encode the sentences of one set, and return the solver that classifies their features."""
        encoder = as_sentence_encoder(backbone.to(self._device).encoder)
        features = latents_of_sentences(encoder, probe.data.sentences)
        if self.protocol["features"] == "c":
            # Each sentence is a sequence of its own, with nothing before it.
            batches = features[:, None].split(CONTEXT_BATCH_SIZE)
            features = torch.cat([backbone.context(batch)[0][:, 0] for batch in batches])
        if not features.sum().isfinite():
            raise InputError("the features are not finite; retrain.")
        return partial(dense_predictions, features, probe.targets)

    def _score(self, name: str, solver_for: Callable[[SetProbe], Solver]) -> ResultRow:
        """Score one kind of features on every set. `name` labels the progress bar."""
        probes = tqdm(self._set_probes, name, leave=False, disable=None)
        return _mean_over_sets(
            {probe.data.name: probe.score(solver_for(probe)) for probe in probes}
        )


def _mean_over_sets(rows_by_set: dict[str, ResultRow]) -> ResultRow:
    """Average the sets' scores, and keep each named set's accuracy and all their classes."""
    rows = list(rows_by_set.values())
    mean: ResultRow = {
        key: fmean(row[key] for row in rows) for key in AVERAGED_SCORES if key in rows[0]
    }
    # The sets' errors are independent, so their margins add in squares.
    margins = np.array([np.subtract(row["interval"], row["accuracy"]) for row in rows])
    below, above = np.linalg.norm(margins, axis=0) / len(rows)
    mean["interval"] = [float(mean["accuracy"] - below), float(mean["accuracy"] + above)]
    mean |= {name: row["accuracy"] for name, row in rows_by_set.items() if name}
    mean["per_class"] = {name: scores for row in rows for name, scores in row["per_class"].items()}
    return mean


def _identity(data: SentenceSet) -> list[object]:
    """List all that can change a score. Results with the same checksum of this share a column."""
    num_test = sum(item.split == "test" for item in data.items)
    identity: list[object] = [data.name, data.sentences, data.labels, num_test]
    split_columns = [[item.speaker, item.group, item.split, item.fold] for item in data.items]
    is_table = not data.name
    if is_table and any(any(cells) for cells in split_columns):
        identity += split_columns
    if data.classes.label_sets:
        identity.append(data.classes.label_sets)
    return identity
