"""Turns a trained critic into a lower bound, against very many negatives.

The critic was trained with InfoNCE on small batches. Its scores can go into any bound, and I_alpha
has a higher ceiling than InfoNCE, but needs a baseline and has more variance.
"""

import math
from collections.abc import Callable, Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from sklearn.decomposition import PCA
from sklearn.linear_model import RidgeCV
from torch import Tensor

from cpc import bounds
from cpc.tasks.mi.estimator.scoring import (
    JACKKNIFE_GROUPS,
    EmbeddedPairs,
    ScoredPairs,
    score_pairs,
)

# These are the settings that `choose_readout` tries.
SCALES = (1.0, 0.93)
ALPHAS = (0.5, 0.1, 0.01)
OFFSETS = (0.0, 0.25, 0.5, 1.0)

MAX_BASELINE_COMPONENTS = 32
BaselineFunction = Callable[[ScoredPairs], Tensor]  # It returns each query's log baseline, [Q].


class Readout(NamedTuple):
    """One way to turn scores into nats. Each is a lower bound, if it was chosen on other data.

    Attributes:
        scale: The factor that multiplies the scores.
        alpha: The alpha of I_alpha, or None for InfoNCE.
        baseline: The function that gives I_alpha's log baseline.
        offset: A constant that is added to the log baseline.
    """

    scale: float
    alpha: float | None
    baseline: BaselineFunction
    offset: float = 0.0

    def nats(self, rows: bounds.Rows, log_baseline: Tensor) -> Tensor:
        """Return the nats of each row, [Q], given the result [Q] of `self.baseline`."""
        if self.alpha is None:
            return bounds.infonce_rows(rows)
        return bounds.i_alpha_rows(rows, log_baseline + self.offset, self.alpha)


def choose_readout(dev: EmbeddedPairs, reference_keys: Tensor) -> Readout:
    """Return the readout whose bound on the dev split is highest, after allowing for its noise.

    The first half of the queries fits the baseline, and the second half compares the readouts.
    """
    half = len(dev.queries) // 2
    rated: list[tuple[float, Readout]] = []
    for scale in SCALES:
        scored = score_pairs(dev, reference_keys, scale)
        baseline = _fit_baseline(scored, half)
        rows = scored.rows()
        log_baseline = baseline(scored)
        for readout in _readouts(scale, baseline):
            nats = readout.nats(rows, log_baseline)[half:]
            rated.append((_cautious_mean(nats, readout.alpha), readout))
    _, best = max(rated, key=lambda rating_and_readout: rating_and_readout[0])
    return best


def evaluate(readout: Readout, test: EmbeddedPairs, reference_keys: Tensor) -> tuple[float, float]:
    """Return the bound on the test split and its jackknife standard error, both in nats."""
    scored = score_pairs(test, reference_keys, readout.scale)
    log_baseline = readout.baseline(scored)
    nats = readout.nats(scored.rows(), log_baseline).mean().item()

    # Rows share their negatives, so the jackknife leaves a group out as rows and as negatives.
    query_groups = test.draws[: len(test.queries)] % JACKKNIFE_GROUPS
    num_groups = min(JACKKNIFE_GROUPS, int(test.draws.max()) + 1)  # A short series has few draws.
    replicates = []
    for group in range(num_groups):
        row_nats = readout.nats(scored.rows(without_group=group), log_baseline)
        replicates.append(row_nats[query_groups != group].mean())
    standard_error = torch.stack(replicates).std(correction=0).item() * math.sqrt(num_groups - 1)
    return nats, standard_error


def _readouts(scale: float, baseline: BaselineFunction) -> Iterator[Readout]:
    yield Readout(scale, alpha=None, baseline=baseline)
    for alpha, offset in product(ALPHAS, OFFSETS):
        yield Readout(scale, alpha, baseline, offset)


def _cautious_mean(nats: Tensor, alpha: float | None) -> float:
    """Return the mean of `nats` [rows], less two standard errors and the cost of one bad row."""
    two_standard_errors = 2 * nats.std() / len(nats) ** 0.5
    # A rare row costs up to 1 / alpha, and so small a sample may hold no such row.
    worst_row = 1 if alpha is None else 1 / alpha
    return float(nats.mean() - (two_standard_errors + worst_row / len(nats)))


def _fit_baseline(scored: ScoredPairs, num_rows: int) -> BaselineFunction:
    """Learn from the first `num_rows` queries to predict a query's log partition function.

    InfoNCE's training leaves that function free. Its mean over the reference keys is noisy, as a
    few keys dominate it. A quadratic of the query is smooth, and exact for Gaussians. Ridge
    regression weighs the two.
    """
    queries = scored.queries[:num_rows]
    if (queries == queries[0]).all():  # A constant critic leaves nothing to regress on.
        return lambda pairs: pairs.log_reference
    components = min(MAX_BASELINE_COMPONENTS, num_rows // 2)
    pca = PCA(components, svd_solver="covariance_eigh").fit(queries.double())
    largest_deviation = pca.explained_variance_[0] ** 0.5

    def features(pairs: ScoredPairs) -> np.ndarray:
        linear = pca.transform(pairs.queries.double()) / largest_deviation
        first, second = np.triu_indices(linear.shape[1])
        quadratic = linear[:, first] * linear[:, second]
        return np.column_stack([pairs.log_reference, linear, quadratic])

    residuals = (scored.rows().log_mean_negative - scored.log_reference).numpy()
    ridge = RidgeCV(np.logspace(-2, 5, 8)).fit(features(scored)[:num_rows], residuals[:num_rows])

    def baseline(pairs: ScoredPairs) -> Tensor:
        return pairs.log_reference + torch.from_numpy(ridge.predict(features(pairs)))

    return baseline
