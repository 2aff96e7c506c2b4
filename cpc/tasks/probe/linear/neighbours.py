"""The nearest-neighbour score of Wu et al. (2018), in bounded memory and across ranks."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from cpc import ranks
from cpc.tasks.probe.linear.store import FeatureStore

NEIGHBOURS, TEMPERATURE = 20, 0.07
QUERIES, KEYS = 8192, 2048  # The sides of a tile of similarities.


@torch.no_grad()
def neighbour_accuracy(
    train: FeatureStore,
    test: FeatureStore,
    standardise: Callable[[Tensor], Tensor],
    device: torch.device,
) -> float:
    """Each test item's nearest training items by cosine vote, the closer with more weight.

    Every rank has its own part of both stores, and searches its part for all the test items.
    """

    def directions(features: Tensor) -> Tensor:
        return F.normalize(standardise(features.to(device)), dim=1)

    hits, pieces = 0, test.in_order(max(1, QUERIES // ranks.count()))
    while found := [each for each in ranks.from_all(next(pieces, None)) if each is not None]:
        queries = directions(torch.cat([each.features for each in found]))
        best = queries.new_empty(len(queries), 0), queries.new_empty(len(queries), 0).long()
        for features, labels, _ in train.in_order(KEYS):
            tile = queries @ directions(features).T, labels.to(device).expand(len(queries), -1)
            best = _closest(best, _closest(tile))
        similarities, labels = _closest(*ranks.from_all((best[0].cpu(), best[1].cpu())))
        votes = torch.zeros(len(queries), int(labels.max()) + 1)
        votes.scatter_add_(1, labels, (similarities / TEMPERATURE).exp())
        hits += int((votes.argmax(dim=1) == torch.cat([each.labels for each in found])).sum())
    return hits / sum(ranks.from_all(test.rows))


def _closest(*candidates: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    """The best NEIGHBOURS in each row, from pairs of similarities and labels."""
    similarities, labels = (
        each[0] if len(each) == 1 else torch.cat(each, dim=1)
        for each in zip(*candidates, strict=True)
    )
    top = similarities.topk(min(NEIGHBOURS, similarities.shape[1]), dim=1)
    return top.values, labels.gather(1, top.indices)
