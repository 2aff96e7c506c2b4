"""Finds test rows that nearly repeat a training row, as augmented or re-encoded copies do."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cpc.tasks.mi.estimator.repeats import COMMON, Ids

SAMPLE, NEIGHBOURS, AT_ONCE = 256, 384, 2**14
MOST_COPIES = 2 / 3  # Of the neighbours. The others show how the rows are spread around a row.
CHANCE = 1e-5
# A copy is this many times closer than other rows. Many must be closer, as they may be a class.
CLOSER, CLOSER_IF_COMMON = 2.0, 30.0


def find_near_copies(
    own: Tensor, other: Tensor, test: Ids, train: Ids, *, count_equal: bool
) -> NDArray[np.int64]:
    """For each of up to SAMPLE `test` rows, a row of `train` that it nearly repeats, or -1.

    In `own`, a gap parts a row's copies from its other neighbours. They are close in `other` too.
    """
    test = test[:SAMPLE]
    distances, nearest = _neighbours(own[test], own, train)
    logs = distances.clamp(min=1e-30).log()
    copies = torch.arange(1, int(MOST_COPIES * logs.shape[1]) + 1)
    gaps = logs[:, copies] - logs[:, copies - 1]
    least = torch.where(copies <= COMMON * len(train), CLOSER, CLOSER_IF_COMMON)
    # Among independent rows of dimension d, a gap of g after k neighbours has a chance of e^(-gkd).
    spreads = (logs[:, -1:] - logs[:, copies]).clamp(min=1e-6)
    dimensions = (logs.shape[1] / (copies + 1)).log() / spreads
    is_apart = (gaps > least.log()) & (gaps * copies * dimensions > -math.log(CHANCE))

    usual = (other[test] - other[test].roll(1, 0)).norm(dim=1).mean()
    is_close = (other[test] - other[nearest]).norm(dim=1, keepdim=True) * least < usual
    is_copy = (is_apart & is_close).any(dim=1) & ((distances[:, 0] > 0) | count_equal)
    return nearest.where(is_copy, -1).numpy()


def _neighbours(queries: Tensor, table: Tensor, rows: Ids) -> tuple[Tensor, Tensor]:
    """Each query's rising distances to the nearest of `rows`, and the number of the nearest."""
    count = min(NEIGHBOURS, len(rows))
    distances, numbers = queries.new_empty(len(queries), 0), torch.empty(len(queries), 0).long()
    for piece in torch.from_numpy(rows).split(AT_ONCE):
        distances = torch.cat([distances, torch.cdist(queries, table[piece])], dim=1)
        distances, kept = distances.topk(count, largest=False)
        numbers = torch.cat([numbers, piece.expand(len(queries), -1)], dim=1).gather(1, kept)
    # cdist's products lose small distances to rounding.
    exact = [(table[own] - query).norm(dim=1) for query, own in zip(queries, numbers, strict=True)]
    distances, order = torch.stack(exact).sort(dim=1)
    return distances, numbers.gather(1, order)[:, 0]
