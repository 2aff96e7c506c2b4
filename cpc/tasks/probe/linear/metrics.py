"""How a probe's answers are scored: by accuracy, or for several labels by average precision."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from cpc import ranks
from cpc.data.shards import Integers
from cpc.tasks.probe.linear.classifier import Classifier
from cpc.tasks.probe.linear.store import Labelled
from cpc.tasks.probe.scores import (
    Counts,
    Ranking,
    accuracy_figures,
    always_answering,
    mean_average_precision,
    precision_figures,
)


@dataclass(frozen=True)
class Tally:
    counts: Counts
    top5_hits: int = 0


@dataclass(frozen=True)
class Accuracy:
    """`clusters` gives each item's speaker, or whatever else the interval is over."""

    names: Sequence[str]
    clusters: Integers

    def of_heads(
        self, probe: Classifier, pieces: Iterable[Labelled], heads: slice = slice(None)
    ) -> list[Tally]:
        """The answers of each of `heads`, over the `pieces` of all ranks."""
        numbers = range(len(probe.penalties))[heads]
        counts: list[Counts] = [Counter() for _ in numbers]
        top5_hits, classes = np.zeros(len(numbers), np.int64), len(self.names)
        for piece in pieces:
            logits = probe.answer(piece.features)[heads]
            best, labels = logits.topk(min(5, classes), dim=1).indices.numpy(), piece.labels.numpy()
            top5_hits += (best == labels).sum(axis=(1, 2))
            cells = self.clusters[piece.items.numpy()] * classes + labels
            for own, chosen in zip(counts, best[:, 0], strict=True):
                keys, sizes = np.unique(cells * classes + chosen, return_counts=True)
                for key, size in zip(keys.tolist(), sizes.tolist(), strict=True):
                    own[key // classes**2, key // classes % classes, key % classes] += size
        tallies = map(Tally, counts, top5_hits.tolist())
        return [self.joined(own) for own in zip(*ranks.from_all(list(tallies)), strict=True)]

    def joined(self, tallies: Sequence[Tally]) -> Tally:
        counts: Counts = Counter()
        for tally in tallies:
            counts.update(tally.counts)
        return Tally(counts, sum(tally.top5_hits for tally in tallies))

    def score(self, tally: Tally) -> float:
        hits = sum(count for (_, true, chosen), count in tally.counts.items() if true == chosen)
        return hits / tally.counts.total()

    def without_features(self, tally: Tally, commonest: int) -> Tally:
        return Tally(always_answering(tally.counts, commonest))

    def figures(self, tally: Tally, unit: str) -> dict[str, Any]:
        rows = tally.counts.total()
        figures = accuracy_figures(tally.counts, self.names) | {f"test_{unit}s": rows}
        if unit == "image" and len(self.names) > 5 and tally.top5_hits:
            figures["top5_accuracy"] = tally.top5_hits / rows
        return figures


@dataclass(frozen=True)
class MeanAveragePrecision:
    """As `Accuracy`. A label is a row of `tags` [combinations, classes]."""

    names: Sequence[str]
    clusters: Integers
    tags: torch.Tensor

    def of_heads(
        self, probe: Classifier, pieces: Iterable[Labelled], heads: slice = slice(None)
    ) -> list[Ranking]:
        own = [piece._replace(features=probe.answer(piece.features)[heads]) for piece in pieces]
        logits, labels, items = zip(*(e for part in ranks.from_all(own) for e in part), strict=True)
        truth, clusters = self.tags[torch.cat(labels)], self.clusters[torch.cat(items).numpy()]
        return [Ranking(truth.numpy(), head.T.numpy(), clusters) for head in torch.cat(logits, 2)]

    def joined(self, rankings: Sequence[Ranking]) -> Ranking:
        return Ranking(*map(np.concatenate, zip(*rankings, strict=True)))

    def score(self, ranking: Ranking) -> float:
        return mean_average_precision(ranking.truth, ranking.scores)

    def without_features(self, ranking: Ranking, commonest: int) -> Ranking:
        return ranking._replace(scores=np.zeros_like(ranking.scores))

    def figures(self, ranking: Ranking, unit: str) -> dict[str, Any]:
        return precision_figures(ranking, self.names) | {f"test_{unit}s": len(ranking.truth)}
