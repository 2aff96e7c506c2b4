"""The solvers that fit a classifier for every fold and penalty of a cross-validation.

In each, `targets` is the class [N] of each sentence, and `train_masks` [models, N] marks the
sentences that each model trains on. The result is the predicted classes [penalties, models, N].
In a multi-label task, `targets` is [N, tags], and the result is scores [penalties, models, N,
tags].
"""

import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from threadpoolctl import threadpool_limits
from torch import Tensor

from cpc.data.shards import Integers
from cpc.hardware import usable_cores
from cpc.tasks.probe.linear.conjugate import ConjugateGradientSolver
from cpc.tasks.probe.text.folds import Masks

PENALTIES = (1.0, 0.3, 0.1, 0.03, 0.01, 3e-3, 1e-3, 1e-4)
TFIDF_PENALTIES = (1.0, 0.1, 0.01, 0.001)
"""The L2 penalties for TF-IDF, as scikit-learn's `alpha`."""
TOKEN_PATTERN = r"\w+|[^\w\s]"
"""A token of TF-IDF is a word or a punctuation mark."""


def dense_predictions(features: Tensor, targets: NDArray[Any], train_masks: Masks) -> NDArray[Any]:
    """Predict by logistic regression on the `features` [N, dim] of a network."""
    is_ever_trained_on = torch.from_numpy(train_masks.any(axis=0))
    solver = ConjugateGradientSolver(features[is_ever_trained_on], PENALTIES)
    inputs = solver.project(features)
    masks = torch.from_numpy(train_masks)

    def logits_by_penalty(labels: Integers) -> Iterator[Tensor]:
        num_classes = max(2, int(labels.max()) + 1)
        for solution in solver.solve(inputs, torch.from_numpy(labels), masks, num_classes):
            yield solution.logits

    if targets.ndim == 1:
        return np.stack(
            [logits.max(dim=0).indices.cpu().numpy() for logits in logits_by_penalty(targets)]
        )
    # Each tag is a problem with two classes, and its score is the logit of the second.
    scores_by_tag = [
        [logits[1].cpu().numpy() for logits in logits_by_penalty(has_tag)]
        for has_tag in targets.T.astype(np.int64)
    ]
    return np.stack(scores_by_tag, axis=-1)


def tfidf_predictions(
    sentences: Sequence[str], targets: NDArray[Any], train_masks: Masks
) -> NDArray[Any]:
    """Predict by logistic regression on the TF-IDF of the sentences' words and word pairs."""
    vectoriser = CountVectorizer(token_pattern=TOKEN_PATTERN, ngram_range=(1, 2))
    fit_and_predict = partial(_fit_tfidf, vectoriser.fit_transform(sentences), targets)
    # The models fill the cores already, and BLAS's own threads would only compete with them.
    with (
        threadpool_limits(1, "blas"),
        ThreadPoolExecutor(usable_cores()) as pool,
        warnings.catch_warnings(),
    ):
        # scikit-learn warns of a tag that is the same in all of a model's training rows.
        warnings.filterwarnings("ignore", "Label .* is present in all")
        return np.stack(list(pool.map(fit_and_predict, train_masks)), axis=1)


def majority_predictions(targets: NDArray[Any], train_masks: Masks) -> NDArray[Any]:
    """Predict each model's most common training class, or give every tag the same score."""
    predictions = np.zeros((1, len(train_masks), *targets.shape), np.int64)
    if targets.ndim == 1:
        for model, is_train in enumerate(train_masks):
            predictions[0, model] = np.bincount(targets[is_train]).argmax()
    return predictions


def _fit_tfidf(counts: sparse.csr_matrix, targets: NDArray[Any], is_train: Masks) -> NDArray[Any]:
    """Return one model's predictions [penalties, N, ...], from the term `counts` [N, terms].

    The vocabulary and the document frequencies come from its training sentences alone.
    """
    counts = counts[:, counts[is_train].getnnz(axis=0) > 0]
    tfidf = TfidfTransformer(sublinear_tf=True).fit(counts[is_train])
    train = tfidf.transform(counts[is_train])
    held_out = tfidf.transform(counts[~is_train])
    is_multi_label = targets.ndim == 2
    dtype = np.float32 if is_multi_label else np.int64
    predictions = np.zeros((len(TFIDF_PENALTIES), *targets.shape), dtype)
    for number, penalty in enumerate(TFIDF_PENALTIES):
        # A looser tolerance changes up to an eighth of the predictions.
        model = OneVsRestClassifier(LogisticRegression(alpha=penalty, solver="newton-cg", tol=1e-6))
        model.fit(train, targets[is_train])
        predict = model.decision_function if is_multi_label else model.predict
        predictions[number, ~is_train] = predict(held_out)
    return predictions
