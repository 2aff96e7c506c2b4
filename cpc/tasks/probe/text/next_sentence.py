"""Picks the next sentence of a held-out book from among others of that book. Nothing is fitted."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

from cpc.contrast import Objective
from cpc.data import passages
from cpc.data.shards import Shards
from cpc.errors import InputError
from cpc.models import Backbone
from cpc.runs.checkpoint import Checkpoint
from cpc.runs.results import Result
from cpc.tasks.modalities.text import as_sentence_encoder, latents_of_sentences
from cpc.tasks.probe.catalogue import ProbeTask
from cpc.tasks.probe.evaluator import Evaluator, ProbeRequest
from cpc.tasks.probe.result import result_of
from cpc.tasks.probe.scores import accuracy_interval
from cpc.tasks.probe.text.solvers import WORD

CANDIDATES = 64
MOST_BOOKS, MOST_PASSAGES = 100, 16  # Of a split, and of a book.
FADING, HISTORY = 0.8, 16  # The baselines' context is a fading sum of the sentences so far.
# Gives scores [N, N] of each sentence's context against every sentence of a book.
Scorer = Callable[[list[list[str]]], Any]


class NextSentenceProbe(Evaluator):
    def __init__(self, task: ProbeTask, request: ProbeRequest) -> None:
        super().__init__(task, request)
        if request.settings.features == "z":
            raise InputError("--task next predicts from c; drop --features.")
        self._shards = shards = Shards(request.data)
        self._device, self._trust = request.single_device(), request.trust
        self._seed = request.settings.seed
        self._books = {
            split: [book[:MOST_PASSAGES] for book in books[:MOST_BOOKS]]
            for split, books in passages.held_out_books(shards).items()
        }
        if not self._books:
            raise InputError(
                f"{shards.folder} needs a dev and a test book of {passages.LONG} sentences; "
                "prepare more or longer books."
            )
        self._tested = np.concatenate(self._books["test"])
        self.protocol = request.settings.settled(task) | {
            "classes": CANDIDATES,
            "files": {split: sum(map(len, each)) for split, each in self._books.items()},
            "data_crc32": shards.manifest.content_crc32,
        }

    @classmethod
    def can_score(cls, task: ProbeTask, data: Path) -> bool:
        """Say whether the shards have a dev book and a test book that are long enough."""
        return bool(passages.held_out_books(Shards(data)))

    def evaluate(self, checkpoint: Checkpoint) -> Result:
        model = checkpoint.backbone(trust=self._trust).to(self._device)
        twin = checkpoint.untrained(trust=self._trust, seed=self._seed).to(self._device)
        as_sentence_encoder(twin.encoder).adopt(as_sentence_encoder(model.encoder).tokeniser)
        if (objective := checkpoint.objective().to(self._device)).steps[0] != 1:
            raise InputError(f"{checkpoint.path} skips the next sentence; use another --task.")
        scorers: dict[str, Scorer] = {
            "cpc": partial(_predicted, model, objective),
            "random": partial(_alike_in_latents, twin),
            "tfidf": _alike_in_words,
        }
        rows = {name: self._row(scorer) for name, scorer in scorers.items()}
        fingerprints = self._shards.index["fingerprint"][self._tested]
        result = result_of(checkpoint, self.protocol, rows, fingerprints)
        return result | {"interval_over": {"passages": len(self._tested)}}

    def _row(self, scorer: Scorer) -> dict[str, Any]:
        means = {}
        for split, books in self._books.items():
            rng = np.random.default_rng(self._seed)
            texts = ([passages.read_text(self._shards, item) for item in book] for book in books)
            hits = np.concatenate([_hits(scorer(text), text, rng) for text in texts], axis=1)
            means[split] = hits.mean(axis=1).tolist()
        sizes = self._shards.index["length"][self._tested] - 1  # A passage's first has no context.
        by_passage = np.add.reduceat(hits[0], np.cumsum(sizes) - sizes, dtype=np.int64)
        return {
            "accuracy": means["test"][0],
            "interval": accuracy_interval(by_passage.tolist(), sizes.tolist()),
            "dev_accuracy": means["dev"][0],
            "nearby_accuracy": means["test"][1],
            "test_predictions": hits.shape[1],
        }


def _hits(scores: Any, text: list[list[str]], rng: np.random.Generator) -> Any:
    """[2, predictions]: against rivals from anywhere, and against the sentences that follow.

    No rival is among the HISTORY sentences just read. A tie is a miss, even with an equal sentence.
    """
    count, firsts = len(scores), np.cumsum([len(each) for each in text])
    targets = np.setdiff1d(np.arange(1, count), firsts)  # A passage's first has no context.
    anywhere = [rng.choice(count - HISTORY - 1, CANDIDATES - 1, replace=False) for _ in targets]
    offsets = 1 + np.stack([anywhere, np.arange(CANDIDATES - 1) + 0 * targets[:, None]])
    rivals = scores[targets[:, None] - 1, (targets[:, None] + offsets) % count]
    return scores[targets - 1, targets] > rivals.max(axis=2)


@torch.no_grad()
def _predicted(model: Backbone, objective: Objective, text: list[list[str]]) -> Any:
    z = [latents_of_sentences(as_sentence_encoder(model.encoder), each) for each in text]
    c = torch.cat([model.context(each[None])[0][0] for each in z])
    return (objective.predict(c, 1) @ objective.targets(torch.cat(z)).T).cpu().numpy()


def _alike_in_latents(model: Backbone, text: list[list[str]]) -> Any:
    z = torch.cat([latents_of_sentences(as_sentence_encoder(model.encoder), each) for each in text])
    directions = F.normalize(z - z.mean(dim=0), dim=1).cpu().numpy()
    return _faded(directions) @ directions.T


def _alike_in_words(text: list[list[str]]) -> Any:
    weighting = TfidfVectorizer(token_pattern=WORD, sublinear_tf=True, dtype=np.float32)
    vectors = weighting.fit_transform(sentence for each in text for sentence in each)
    return _faded((vectors @ vectors.T).toarray())


def _faded(rows: Any) -> Any:
    lags, shape = np.arange(HISTORY), (len(rows), len(rows))
    return sparse.diags(FADING**lags, -lags, shape, "csr", np.float32) @ rows
