"""Picks the next sentence of a held-out book from among others of that book. Nothing is fitted."""

from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from torch import Tensor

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
from cpc.tasks.probe.result import ResultRow, result_of
from cpc.tasks.probe.scores import accuracy_interval
from cpc.tasks.probe.text.solvers import TOKEN_PATTERN

CANDIDATES = 64
"""The sentences among which a prediction chooses: the true one, and its negatives."""
MAX_BOOKS = 100
"""The most books that are read from each split."""
MAX_PASSAGES = 16
"""The most passages that are read from each book."""
# The baselines' context is the sum of the last HISTORY sentences, with exponential DECAY.
HISTORY = 16
DECAY = 0.8

Book = list[list[str]]
"""The sentences of each passage of a book."""
Scores = NDArray[np.floating[Any]]
"""For a book of N sentences, the score [N, N] of the context after each against every sentence."""
Scorer = Callable[[Book], Scores]


class NextSentenceProbe(Evaluator):
    """Measures how often the model's own prediction picks out the next sentence.

    The baselines have no trained prediction, so they pick the sentence that is most like the last
    few. One compares the latents of a network with random weights, and the other TF-IDF vectors.
    """

    def __init__(self, task: ProbeTask, request: ProbeRequest) -> None:
        super().__init__(task, request)
        if request.settings.features == "z":
            raise InputError("--task next predicts from c; drop --features.")
        self._shards = Shards(request.data)
        self._device = request.single_device()
        # For each split, this holds the items of each book. An item is a passage.
        self._books = {
            split: [book[:MAX_PASSAGES] for book in books[:MAX_BOOKS]]
            for split, books in passages.held_out_books(self._shards).items()
        }
        if not self._books:
            raise InputError(
                f"{self._shards.folder} needs a dev and a test book of "
                f"{passages.MIN_BOOK_SENTENCES} sentences; prepare more or longer books."
            )
        self._test_items = np.concatenate(self._books["test"])
        self.protocol = request.settings.resolved(task) | {
            "classes": CANDIDATES,
            "files": {split: sum(map(len, books)) for split, books in self._books.items()},
            "data_crc32": self._shards.manifest.content_crc32,
        }

    @classmethod
    def can_score(cls, task: ProbeTask, data: Path) -> bool:
        """Say whether the shards have a dev book and a test book that are long enough."""
        return bool(passages.held_out_books(Shards(data)))

    def evaluate(self, checkpoint: Checkpoint) -> Result:
        """Probe a checkpoint and its baselines alike. docs/probes.md describes the result."""
        trust = self.request.trust
        trained = checkpoint.backbone(trust=trust).to(self._device)
        untrained = checkpoint.untrained(trust=trust, seed=self.request.settings.seed)
        untrained.to(self._device)
        as_sentence_encoder(untrained.encoder).adopt(as_sentence_encoder(trained.encoder).tokeniser)
        objective = checkpoint.objective().to(self._device)
        if objective.steps[0] != 1:
            raise InputError(f"{checkpoint.path} skips the next sentence; use another --task.")
        rows = {
            "cpc": self._score(partial(_prediction_scores, trained, objective)),
            "random": self._score(partial(_latent_similarities, untrained)),
            "tfidf": self._tfidf_row,
        }
        test_fingerprints = self._shards.index["fingerprint"][self._test_items]
        result = result_of(checkpoint, self.protocol, rows, test_fingerprints)
        return result | {"interval_over": {"passages": len(self._test_items)}}

    @cached_property
    def _tfidf_row(self) -> ResultRow:
        """The scores of TF-IDF, which all checkpoints share."""
        return self._score(_tfidf_similarities)

    def _score(self, scorer: Scorer) -> ResultRow:
        dev_hits, _ = self._hits(scorer, "dev")
        test_hits, nearby_hits = self._hits(scorer, "test")
        # A passage's first sentence has no context, so it is not predicted.
        sizes = self._shards.index["length"][self._test_items] - 1
        passage_hits = np.add.reduceat(test_hits, np.cumsum(sizes) - sizes, dtype=np.int64)
        return {
            "accuracy": float(test_hits.mean()),
            "interval": accuracy_interval(passage_hits.tolist(), sizes.tolist()),
            "dev_accuracy": float(dev_hits.mean()),
            "nearby_accuracy": float(nearby_hits.mean()),
            "test_predictions": len(test_hits),
        }

    def _hits(self, scorer: Scorer, split: str) -> NDArray[np.bool_]:
        """Return the hits [2, predictions] in `split`. Every scorer meets the same negatives."""
        rng = np.random.default_rng(self.request.settings.seed)
        hits = []
        for items in self._books[split]:
            book = [passages.read_text(self._shards, item) for item in items]
            hits.append(next_sentence_hits(scorer(book), book, rng))
        return np.concatenate(hits, axis=1)


def next_sentence_hits(scores: Scores, book: Book, rng: np.random.Generator) -> NDArray[np.bool_]:
    """Return whether each true next sentence outscores all its negatives, as [2, predictions].

    In the first row, the negatives are drawn from anywhere in the book. In the second, they are
    the sentences that follow the true one. No negative is among the HISTORY sentences just read.
    A tie is a miss, even with an equal sentence.
    """
    num_sentences = len(scores)
    passage_starts = np.cumsum([len(passage) for passage in book])
    # A passage's first sentence has no context, so it is not predicted.
    positives = np.setdiff1d(np.arange(1, num_sentences), passage_starts)
    contexts = positives - 1

    # A negative is given by how far it follows the positive, wrapping round at the book's end.
    max_offset = num_sentences - HISTORY - 1
    random_offsets = np.array(
        [1 + rng.choice(max_offset, CANDIDATES - 1, replace=False) for _ in positives]
    )
    nearby_offsets = np.broadcast_to(np.arange(1, CANDIDATES), random_offsets.shape)
    negatives = (positives[:, None] + np.stack([random_offsets, nearby_offsets])) % num_sentences
    best_negative = scores[contexts[:, None], negatives].max(axis=2)
    hits: NDArray[np.bool_] = scores[contexts, positives] > best_negative
    return hits


@torch.no_grad()
def _prediction_scores(backbone: Backbone, objective: Objective, book: Book) -> Scores:
    """Score with CPC's prediction of one step ahead. The context restarts at each passage."""
    latents = _latents_by_passage(backbone, book)
    contexts = torch.cat([backbone.context(passage[None])[0][0] for passage in latents])
    scores = objective.predict(contexts, 1) @ objective.targets(torch.cat(latents)).T
    return scores.cpu().numpy()


def _latent_similarities(backbone: Backbone, book: Book) -> Scores:
    """Score by the cosine of the centred latents with those of the last few sentences."""
    latents = torch.cat(_latents_by_passage(backbone, book))
    unit_vectors = F.normalize(latents - latents.mean(dim=0), dim=1).cpu().numpy()
    scores: Scores = _decayed_sum(unit_vectors) @ unit_vectors.T
    return scores


def _tfidf_similarities(book: Book) -> Scores:
    """Score by the cosine of the TF-IDF vectors with those of the last few sentences."""
    tfidf = TfidfVectorizer(token_pattern=TOKEN_PATTERN, sublinear_tf=True, dtype=np.float32)
    vectors = tfidf.fit_transform(sentence for passage in book for sentence in passage)
    return _decayed_sum((vectors @ vectors.T).toarray())


def _latents_by_passage(backbone: Backbone, book: Book) -> list[Tensor]:
    encoder = as_sentence_encoder(backbone.encoder)
    return [latents_of_sentences(encoder, passage) for passage in book]


def _decayed_sum(rows: NDArray[Any]) -> NDArray[Any]:
    """Replace each of `rows` [N, any] by a decaying sum of itself and the rows before it."""
    lags = np.arange(HISTORY)
    weights = sparse.diags(DECAY**lags, -lags, (len(rows), len(rows)), "csr", np.float32)
    sums: NDArray[Any] = weights @ rows
    return sums
