"""Logistic regression for every fold and penalty of a cross-validation."""

import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from threadpoolctl import threadpool_limits
from torch import Tensor

from cpc.data.shards import Integers
from cpc.hardware import usable_cores
from cpc.tasks.probe.linear.conjugate import Components
from cpc.tasks.probe.text.folds import Masks

PENALTIES = 1.0, 0.3, 0.1, 0.03, 0.01, 3e-3, 1e-3, 1e-4
TFIDF_PENALTIES = 1.0, 0.1, 0.01, 0.001  # scikit-learn's alpha
WORD = r"\w+|[^\w\s]"


def dense_answers(features: Tensor, truth: NDArray[Any], masks: Masks) -> NDArray[Any]:
    """Classes [penalties, models, N], or where `truth` is [N, tags], also a score for each tag."""
    solver = Components(features[torch.from_numpy(masks.any(axis=0))], PENALTIES)
    x, rows = solver.project(features), torch.from_numpy(masks)

    def fitted(labels: Integers) -> Iterator[Tensor]:
        classes = max(2, int(labels.max()) + 1)
        return (fit.logits for fit in solver.fit(x, torch.from_numpy(labels), rows, classes))

    if truth.ndim == 1:
        return np.stack([logits.max(dim=0).indices.cpu().numpy() for logits in fitted(truth)])
    tags = [[logits[1].cpu().numpy() for logits in fitted(tag)] for tag in truth.T.astype(np.int64)]
    return np.stack(tags, axis=-1)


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
