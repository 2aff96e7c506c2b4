"""The k-nearest-neighbour accuracy of Wu et al. (2018), in bounded memory and across ranks."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from cpc import ranks
from cpc.tasks.probe.linear.store import FeatureStore

NEIGHBOURS = 20
TEMPERATURE = 0.07
# Similarities are computed in tiles of this many test rows by this many training rows.
QUERIES = 8192
KEYS = 2048


class _Candidates(NamedTuple):
    """Training rows that may be each query's neighbours. Both fields are [queries, candidates]."""

    similarities: Tensor
    labels: Tensor


@torch.no_grad()
def neighbour_accuracy(
    train: FeatureStore,
    test: FeatureStore,
    standardise: Callable[[Tensor], Tensor],
    device: torch.device,
) -> float:
    """Return the accuracy, from 0 to 1, of a vote among each test row's nearest training rows.

    Similarity is the cosine of the standardised features, and a vote has the weight
    exp(similarity / TEMPERATURE). Every rank has its own part of both stores, and searches its
    training rows for the test rows of all ranks.
    """

    def unit_vectors(features: Tensor) -> Tensor:
        return F.normalize(standardise(features.to(device)), dim=1)

    hits = 0
    for test_features, test_labels in _gathered(test):
        queries = unit_vectors(test_features)
        no_columns = queries.new_empty(len(queries), 0)
        nearest = _Candidates(no_columns, no_columns.long())
        for keys in train.in_order(KEYS):
            tile = _Candidates(
                similarities=queries @ unit_vectors(keys.features).T,
                labels=keys.labels.to(device).expand(len(queries), -1),
            )
            nearest = _nearest_of_all([nearest, _nearest(tile)])
        on_cpu = _Candidates(nearest.similarities.cpu(), nearest.labels.cpu())
        predicted = _vote(_nearest_of_all(ranks.from_all(on_cpu)))
        hits += int((predicted == test_labels).sum())
    return hits / sum(ranks.from_all(test.rows))


def _gathered(test: FeatureStore) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield the features and labels of all ranks' rows on every rank, about QUERIES at a time."""
    pieces = test.in_order(max(1, QUERIES // ranks.count()))
    while True:
        # A rank that has run out of rows still takes part, until all have.
        gathered = [piece for piece in ranks.from_all(next(pieces, None)) if piece is not None]
        if not gathered:
            return
        features = torch.cat([piece.features for piece in gathered])
        yield features, torch.cat([piece.labels for piece in gathered])


def _nearest(candidates: _Candidates) -> _Candidates:
    """Keep the NEIGHBOURS most similar candidates of each query."""
    similarities, labels = candidates
    top = similarities.topk(min(NEIGHBOURS, similarities.shape[1]), dim=1)
    return _Candidates(top.values, labels.gather(1, top.indices))


def _nearest_of_all(parts: Sequence[_Candidates]) -> _Candidates:
    similarities = torch.cat([part.similarities for part in parts], dim=1)
    labels = torch.cat([part.labels for part in parts], dim=1)
    return _nearest(_Candidates(similarities, labels))


def _vote(neighbours: _Candidates) -> Tensor:
    """Return the class [queries] with the most weight among each query's neighbours."""
    similarities, labels = neighbours
    votes = torch.zeros(len(labels), int(labels.max()) + 1)
    votes.scatter_add_(1, labels, (similarities / TEMPERATURE).exp())
    return votes.argmax(dim=1)
