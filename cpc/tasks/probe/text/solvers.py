"""Logistic regression for every fold and penalty of a cross-validation."""

import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from threadpoolctl import threadpool_limits
from torch import Tensor

from cpc.data.shards import Integers
from cpc.hardware import usable_cores
from cpc.tasks.probe.classifier import mean_and_scale
from cpc.tasks.probe.text.folds import Masks

PENALTIES = 1.0, 0.3, 0.1, 0.03, 0.01, 3e-3, 1e-3, 1e-4
TFIDF_PENALTIES = 1.0, 0.1, 0.01, 0.001  # scikit-learn's alpha
WORD = r"\w+|[^\w\s]"
MOST_ITERATIONS, TOLERANCE = 100, 1e-6  # The latter is about twice the loss that is left to gain.
CURVATURE = 0.15  # A usual p (1 - p), for the preconditioner.


def dense_answers(features: Tensor, truth: NDArray[Any], masks: Masks) -> NDArray[Any]:
    """Classes [penalties, models, N], or where `truth` is [N, tags], also a score for each tag."""
    components = _principal_components(features, torch.from_numpy(masks.any(axis=0)))

    def fitted(labels: Integers) -> Iterator[Tensor]:
        return fit_side_by_side(*components, torch.from_numpy(labels), torch.from_numpy(masks))

    if truth.ndim == 1:
        return np.stack([logits.max(dim=0).indices.cpu().numpy() for logits in fitted(truth)])
    tags = [[logits[1].cpu().numpy() for logits in fitted(tag)] for tag in truth.T.astype(np.int64)]
    return np.stack(tags, axis=-1)


@torch.no_grad()
def fit_side_by_side(
    x: Tensor, variances: Tensor, labels: Tensor, masks: Tensor
) -> Iterator[Tensor]:
    """For each penalty, logits [classes, models, N] of the models trained on `masks` [models, N].

    Each minimises cross-entropy + penalty / 2 * |weights|^2 on the principal components `x`, by
    conjugate gradients. All share two matrix products an iteration, and one preconditioner.
    """
    labels, masks = labels.to(x.device), masks.to(x.device)
    shares, truth = masks / masks.sum(dim=1, keepdim=True), F.one_hot(labels).T[:, None].to(x)
    weights = x.new_zeros(len(truth), len(masks), x.shape[1])
    logits = x.new_zeros(len(truth), *masks.shape)

    def dot(left: Tensor, right: Tensor) -> Tensor:
        return (left * right).sum(dim=(0, 2), keepdim=True)

    def times(left: Tensor, right: Tensor) -> Tensor:
        product = left[1:] @ right  # Over the classes all of these sum to zero.
        return torch.cat([-product.sum(dim=0, keepdim=True), product])

    for penalty in PENALTIES:
        decay = F.pad(x.new_full([x.shape[1] - 1], penalty), (0, 1))  # The bias goes free.
        direction, before, earlier = (
            torch.zeros_like(weights),
            torch.zeros_like(weights),
            x.new_ones(()),
        )
        for _ in range(MOST_ITERATIONS):
            chances = logits.softmax(dim=0)
            gradient = times((chances - truth) * shares, x) + decay * weights
            scaled = gradient / (CURVATURE * variances + decay)
            if (left := dot(gradient, scaled)).max() < TOLERANCE:
                break
            momentum = ((left - dot(gradient, before)) / earlier).clamp(0, 1)
            direction, before, earlier = momentum * direction - scaled, scaled, left + 1e-30
            change = times(direction, x.T)
            spread = dot(chances * shares, (change - (chances * change).sum(dim=0)).square_())
            curvature = spread + dot(direction, decay * direction)
            # Newton's step along the line, held back where the logits would move far.
            step = -dot(gradient, direction) / (curvature + 1e-30)
            step /= (step.abs() * spread.sqrt()).clamp(min=1)
            weights += step * direction
            logits += step * change
        yield logits.clone()


def _principal_components(features: Tensor, is_known: Tensor) -> tuple[Tensor, Tensor]:
    """Standardised features on their own axes, then a column of ones, and the variance of each."""
    is_known = is_known.to(features.device)
    mean, scale = mean_and_scale(features[is_known])
    standard = (features - mean).mul_(scale)
    known = standard[is_known]
    variances, axes = torch.linalg.eigh((known.T @ known).double() / len(known))
    x = F.pad(standard @ axes.to(standard), (0, 1), value=1)
    return x, F.pad(variances.clamp(min=0).to(x), (0, 1), value=1)


def tfidf_answers(sentences: Sequence[str], truth: NDArray[Any], masks: Masks) -> NDArray[Any]:
    """As `dense_answers`, from words and word pairs. Each model has its own vocabulary."""
    counts = CountVectorizer(token_pattern=WORD, ngram_range=(1, 2)).fit_transform(sentences)

    has_tags = truth.ndim == 2

    def answers(is_train: Masks) -> NDArray[Any]:
        own = counts[:, counts[is_train].getnnz(axis=0) > 0]
        weighting = TfidfTransformer(sublinear_tf=True).fit(own[is_train])
        train, others = weighting.transform(own[is_train]), weighting.transform(own[~is_train])
        found = np.zeros((len(TFIDF_PENALTIES), *truth.shape), np.float32 if has_tags else np.int64)
        for row, penalty in zip(found, TFIDF_PENALTIES, strict=True):
            # A looser tolerance changes up to an eighth of the predictions.
            model = OneVsRestClassifier(
                LogisticRegression(alpha=penalty, solver="newton-cg", tol=1e-6)
            )
            model.fit(train, truth[is_train])
            row[~is_train] = model.decision_function(others) if has_tags else model.predict(others)
        return found

    # The folds fill the cores already, and BLAS's own threads would only fight them.
    with (
        threadpool_limits(1, "blas"),
        ThreadPoolExecutor(usable_cores()) as pool,
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Label .* is present in all")  # A tag that a fold lacks.
        return np.stack(list(pool.map(answers, masks)), axis=1)
