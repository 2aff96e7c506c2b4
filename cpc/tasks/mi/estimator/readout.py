"""A lower bound from a trained separable critic, against very many negatives."""

import math
from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from sklearn.decomposition import PCA
from sklearn.linear_model import RidgeCV
from torch import Tensor

from cpc import bounds

GROUPS = 32  # Of pairs, for the jackknife.
TILE_ROWS = 128
ALPHAS, OFFSETS, SHARPNESSES = (0.5, 0.1, 0.01), (0.0, 0.25, 0.5, 1.0), (1.0, 0.93)


class Embedded(NamedTuple):
    """The first keys are the positives of the queries. All the others are negatives."""

    queries: Tensor
    keys: Tensor
    draws: Tensor  # Numbers the keys from 0 up. Keys of one draw are no negatives of each other.


class Scored(NamedTuple):
    queries: Tensor
    positive: Tensor
    by_group: Tensor  # [rows, GROUPS]: the logsumexp over each group of negatives.
    log_reference: Tensor  # The log-mean-exp over the keys of other data.
    draws: Tensor

    def rows(self, *, without: int = GROUPS) -> bounds.Rows:
        """With the negatives of all groups but one, if it is given."""
        sizes = self.draws[self.draws % GROUPS != without].bincount(minlength=len(self.draws))
        count = sizes.sum() - sizes[self.draws[: len(self.queries)]]
        log_negatives = self.by_group[:, torch.arange(GROUPS) != without].logsumexp(dim=1)
        rows = bounds.Rows(self.positive, log_negatives, count.double())
        return rows.pooled(max(1, independent(sizes) - 1))


def independent(sizes: Tensor) -> int:
    """How many separate draws those of unequal `sizes` are worth (Kish's effective size)."""
    return int(sizes.sum() ** 2 // sizes.square().sum())


class Rule(NamedTuple):
    """How a critic is read. Each rule gives a lower bound, if it was chosen on other data."""

    sharpness: float  # Multiplies the scores.
    alpha: float | None  # None is InfoNCE.
    baseline: Callable[[Scored], Tensor]
    offset: float = 0.0

    def nats(self, rows: bounds.Rows, log_baseline: Tensor) -> Tensor:
        if self.alpha is None:
            return bounds.infonce_rows(rows)
        return bounds.i_alpha_rows(rows, log_baseline + self.offset, self.alpha)


def choose_rule(dev: Embedded, reference: Tensor) -> Rule:
    """Half of the rows fit the baseline, and on the others the surest rule wins."""
    options, half = [], len(dev.queries) // 2
    for sharpness in SHARPNESSES:
        scored = _score(dev, reference, sharpness)
        baseline = _fit_baseline(scored, half)
        rows, log_baseline = scored.rows(), baseline(scored)
        for alpha, offset in (None, 0.0), *product(ALPHAS, OFFSETS):
            rule = Rule(sharpness, alpha, baseline, offset)
            nats = rule.nats(rows, log_baseline)[half:]
            # A rare row costs up to 1 / alpha, and these few may hold none.
            doubt = 2 * nats.std() / len(nats) ** 0.5 + 1 / (alpha or 1) / len(nats)
            options.append((float(nats.mean() - doubt), rule))
    return max(options, key=lambda option: option[0])[1]


def read_out(rule: Rule, test: Embedded, reference: Tensor) -> tuple[float, float]:
    """The bound in nats, and its standard error."""
    scored = _score(test, reference, rule.sharpness)
    log_baseline, groups = rule.baseline(scored), test.draws[: len(test.queries)] % GROUPS
    # Rows share their negatives, so the jackknife leaves a group out as rows and as negatives.
    count = min(GROUPS, int(test.draws.max()) + 1)  # A short series has few draws.
    *partial, whole = (
        rule.nats(scored.rows(without=group), log_baseline)[groups != group].mean()
        for group in (*range(count), GROUPS)
    )
    return whole.item(), torch.stack(partial).std(correction=0).item() * math.sqrt(count - 1)


def _fit_baseline(scored: Scored, rows: int) -> Callable[[Scored], Tensor]:
    """Predict a context's log partition function, which InfoNCE's training left free.

    Its mean over the reference is noisy, as a few keys dominate it. A quadratic of the query is
    smooth, and exact for Gaussians. Ridge regression weighs the two.
    """
    if not (scored.queries[:rows] != scored.queries[0]).any():
        return lambda each: each.log_reference
    axes = PCA(min(32, rows // 2), svd_solver="covariance_eigh").fit(scored.queries[:rows].double())
    unit = axes.explained_variance_[0] ** 0.5

    def features(each: Scored) -> np.ndarray:
        linear = axes.transform(each.queries.double()) / unit
        first, second = np.triu_indices(linear.shape[1])
        return np.column_stack([each.log_reference, linear, linear[:, first] * linear[:, second]])

    errors = (scored.rows().log_mean_negative - scored.log_reference).numpy()
    ridge = RidgeCV(np.logspace(-2, 5, 8)).fit(features(scored)[:rows], errors[:rows])
    return lambda each: each.log_reference + torch.from_numpy(ridge.predict(features(each)))


def _score(pairs: Embedded, reference: Tensor, sharpness: float) -> Scored:
    queries, keys = sharpness * pairs.queries, pairs.keys
    return Scored(
        pairs.queries,
        (queries * keys[: len(queries)]).sum(dim=1).double(),
        _log_sums(queries, keys, pairs.draws),
        _log_sums(queries, reference).logsumexp(dim=1) - math.log(len(reference)),
        pairs.draws,
    )


def _log_sums(queries: Tensor, keys: Tensor, draws: Tensor | None = None) -> Tensor:
    """[rows, GROUPS]. With `draws`, each row leaves out the keys of its own."""
    sums = torch.full([len(queries), GROUPS], -torch.inf, dtype=torch.float64)
    groups = (torch.arange(len(keys)) if draws is None else draws) % GROUPS
    for group in groups.unique().tolist():
        is_member = groups == group
        members = keys[is_member].T.contiguous()
        member_draws = groups if draws is None else draws[is_member]
        for first in range(0, len(queries), TILE_ROWS):
            scores = queries[first : first + TILE_ROWS] @ members
            if draws is not None:
                own = is_member[first : first + len(scores)].nonzero()[:, 0]
                is_same = draws[first + own, None] == member_draws
                scores[own] = scores[own].masked_fill(is_same, -torch.inf)
            top = scores.amax(dim=1, keepdim=True).clamp_(min=-1e30)
            # The floor spares exp its slow path for subnormal results, and can only lower a bound.
            total = scores.sub_(top).clamp_(min=-80).exp_().sum(dim=1)
            sums[first : first + TILE_ROWS, group] = total.log() + top[:, 0]
    return sums
