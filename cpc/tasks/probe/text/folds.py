"""Cross-validation in which no sentence influences the model that is scored on it."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cpc.data.files.splitting import link_speakers, stratified_folds
from cpc.data.sentence_sets import SentenceSet
from cpc.data.shards import Integers
from cpc.errors import InputError

NUM_FOLDS = 10
TEST_SPLIT_FOLD = NUM_FOLDS
"""The fold number of a set's own test split, which differs from those of the drawn folds."""
MAX_NESTED_SIZE = 200_000
"""The most sentences times classes for nested cross-validation. Beyond it, one split is enough."""

Masks = NDArray[np.bool_]
Solver = Callable[[Masks], Iterable[NDArray[Any]]]
"""A function that fits several models, given a mask [models, N] of the training rows of each.

For each penalty, from the strongest to the weakest, it gives the predicted classes [models, N], or
in a multi-label task the scores [models, N, tags]. A model's predictions for its own training rows
are never read.
"""


class FoldAssignment(NamedTuple):
    """How one set of sentences is cross-validated.

    Attributes:
        scheme: The name of the kind of cross-validation, which the protocol stores.
        folds: The fold [N] of each sentence.
        dev_folds: For each fold that is tested, the folds on which its penalty is chosen.
    """

    scheme: str
    folds: Integers
    dev_folds: dict[int, list[int]]

    @property
    def is_tested(self) -> Masks:
        """The mask [N] of the sentences that are in a tested fold."""
        return np.isin(self.folds, list(self.dev_folds))


class CrossValidationResult(NamedTuple):
    """What cross-validation gives for one kind of features.

    Attributes:
        dev_score: The mean over the tested folds of the dev score of the chosen penalty.
        predictions: The prediction for each tested sentence, in the order of the set.
    """

    dev_score: float
    predictions: NDArray[Any]


def assign_folds(data: SentenceSet, seed: int) -> FoldAssignment:
    """Assign each sentence to a fold, and decide which folds are tested.

    A set's own split comes first, and then its own folds. Otherwise folds are drawn with `seed`.
    """
    splits = np.array([item.split or "train" for item in data.items])
    if "test" not in splits:
        splits[splits == "dev"] = "test"
    has_test = "test" in splits
    # A large or multi-label set is slow to fit, so it gets a single dev fold for each test.
    size = len(data.items) * len(data.classes.names)
    is_large = size > MAX_NESTED_SIZE or bool(data.classes.label_sets)
    if not has_test:
        given = _given_folds(data, is_large=is_large)
        if given is not None:
            return given

    folds = np.full(len(data.items), TEST_SPLIT_FOLD)
    train_rows = np.flatnonzero(splits == "train")
    if "dev" in splits:
        folds[train_rows] = 0
        folds[splits == "dev"] = 1
        return FoldAssignment("own split", folds, {TEST_SPLIT_FOLD: [1]})

    folds[train_rows], num_folds = _draw_folds(data, train_rows, seed)
    drawn = list(range(num_folds))
    if has_test:
        # The paper's sets, which have names, choose on every fold whatever their size.
        dev_folds = [0] if is_large and not data.name else drawn
        return FoldAssignment("fixed test split", folds, {TEST_SPLIT_FOLD: dev_folds})
    if is_large:
        return FoldAssignment("one split", folds, {0: [1]})
    other_folds = {test: [fold for fold in drawn if fold != test] for test in drawn}
    return FoldAssignment("nested", folds, other_folds)


def normalise_sentence(sentence: str) -> str:
    """Remove differences of case and spacing, so that copies of a sentence are equal."""
    return " ".join(sentence.casefold().split())


def cross_validate(
    assignment: FoldAssignment, solver: Solver, score: Callable[[Integers, NDArray[Any]], float]
) -> CrossValidationResult:
    """Choose a penalty for each tested fold on its dev folds, and predict the fold with it.

    Args:
        assignment: The folds.
        solver: It fits all the models in one call.
        score: It takes the numbers of some sentences and their predictions. Higher is better.
    """
    folds = assignment.folds
    model_without = _number_models(assignment)
    train_masks = np.stack([~np.isin(folds, list(left_out)) for left_out in model_without])
    predictions = np.stack(list(solver(train_masks)))  # This is [penalties, models, N, ...].
    test_predictions = np.zeros_like(predictions[0, 0])
    best_dev_scores = []
    for test_fold, dev_folds in assignment.dev_folds.items():
        # Each dev sentence is predicted by the model that saw neither its fold nor the test fold.
        dev_rows = np.flatnonzero(np.isin(folds, dev_folds))
        models = [model_without[frozenset([test_fold, fold])] for fold in folds[dev_rows].tolist()]
        dev_scores = [score(dev_rows, predicted) for predicted in predictions[:, models, dev_rows]]
        best_dev_scores.append(max(dev_scores))

        is_test = folds == test_fold
        test_model = model_without[frozenset([test_fold])]
        test_predictions[is_test] = predictions[np.argmax(dev_scores), test_model, is_test]
    dev_score = float(np.mean(best_dev_scores))
    return CrossValidationResult(dev_score, test_predictions[assignment.is_tested])


def _number_models(assignment: FoldAssignment) -> dict[frozenset[int], int]:
    """Number the models that are needed, each by the one or two folds that it does not train on.

    The model without folds i and j serves twice: to choose for i on j, and for j on i.
    """
    numbers: dict[frozenset[int], int] = {}
    for test_fold, dev_folds in assignment.dev_folds.items():
        for fold in test_fold, *dev_folds:
            numbers.setdefault(frozenset([test_fold, fold]), len(numbers))
    return numbers


def _given_folds(data: SentenceSet, *, is_large: bool) -> FoldAssignment | None:
    """Return the folds that a table's own column gives, or None if it has fewer than two."""
    names, folds = np.unique([item.fold or "" for item in data.items], return_inverse=True)
    tested = np.flatnonzero(names != "").tolist()  # A sentence with no fold is only trained on.
    if len(tested) < 2:
        return None
    if len(tested) == 2:
        raise InputError("a probe of sentences needs three folds; give two as train and test.")
    dev_folds = {}
    for position, fold in enumerate(tested):
        following = tested[position + 1 :] + tested[:position]
        dev_folds[fold] = following[:1] if is_large else following
    return FoldAssignment("own folds", folds, dev_folds)


def _draw_folds(data: SentenceSet, rows: Integers, seed: int) -> tuple[Integers, int]:
    """Return a stratified fold for each of `rows`, and the number of folds.

    The sentences of one speaker or group share a fold. In a table, so do copies of a sentence.
    """
    is_table = not data.name
    texts = [normalise_sentence(text) if is_table else None for text in data.sentences]
    groups = [item.group for item in data.items]
    units = link_speakers(data.speakers, texts, groups)[rows]
    num_folds = min(NUM_FOLDS, len(np.unique(units)))
    if num_folds < 3:
        raise InputError(
            "the sentences fall into under three speakers or groups that share none; add more, or "
            "pass --speaker_column none."
        )
    return stratified_folds(data.classes.strata[rows], units, parts=num_folds, seed=seed), num_folds
