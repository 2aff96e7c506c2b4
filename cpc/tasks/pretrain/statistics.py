"""The statistics behind the validation metrics."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cpc.data.shards import Integers


def mean_and_error(values: Tensor, counted: Tensor, files: Integers) -> tuple[float, float]:
    """Return the mean of `values` [N, B, P] where `counted`, and its standard error.

    Rows depend on each other within a batch, and within a file, which `files` [N, B] numbers. So
    the variance is that between batches plus that between files.
    """
    mean = values[counted].mean()
    residuals = ((values - mean).where(counted, 0).sum(dim=2) / counted.sum()).cpu().numpy()
    by_batch = residuals.sum(axis=1)
    by_file = np.bincount(np.unique(files, return_inverse=True)[1].ravel(), residuals.ravel())
    variance = sum(
        (sums**2).sum() * len(sums) / max(1, len(sums) - 1) for sums in (by_batch, by_file)
    )
    return mean.item(), float(variance**0.5)


def rankme(features: Tensor) -> float:
    """Return the effective rank of `features` [frames, dim] (Garrido et al. 2023).

    That is e to the entropy of their singular values. Features that have collapsed give 1.
    """
    singular = torch.linalg.eigvalsh((features.T @ features).double()).clamp(min=0).sqrt()
    entropy = torch.special.entr(singular / singular.sum().clamp(min=1e-30)).sum()
    return float(entropy.exp())


def discriminate(features: Tensor, labels: Tensor, others: Tensor) -> Tensor:
    """Classify `others` [M, dim], given `features` [N, dim] and their `labels` [N].

    This is linear discriminant analysis, which needs no optimiser.
    """
    classes, labels, counts = labels.unique(return_inverse=True, return_counts=True)
    centre = features.mean(dim=0)
    features = features - centre
    means = F.one_hot(labels).T.to(features.dtype) @ features / counts[:, None]
    residuals = features - means[labels]
    covariance = (residuals.T @ residuals).double() / len(residuals)
    covariance.diagonal().add_(1e-3 * covariance.diagonal().mean() + 1e-30)
    weights = torch.linalg.solve(covariance, means.T.double()).to(features.dtype)
    biases = counts.log() - (means * weights.T).sum(dim=1) / 2
    guesses: Tensor = classes[((others - centre) @ weights + biases).argmax(dim=1)]
    return guesses
