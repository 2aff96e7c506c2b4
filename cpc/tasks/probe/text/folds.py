"""Cross-validation in which no sentence has a say in the model that is scored on it."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cpc.data.sentence_sets import SentenceSet
from cpc.data.shards import Integers

FOLDS = 10
MOST_NESTED = 200_000  # Sentences times classes. Beyond this, one split is both enough and quick.
Masks = NDArray[np.bool_]
# Takes each model's training rows [models, N]. For each penalty, strongest first, it gives their
# answers [models, N], which need be right only for the other rows.
Solver = Callable[[Masks], Iterable[Integers]]


class Scheme(NamedTuple):
    name: str
    folds: Integers  # Of each sentence.
    trials: dict[int, list[int]]  # For each test fold, the folds that choose its penalty.


class Outcome(NamedTuple):
    dev_accuracy: float
    answers: Integers  # For each sentence that was tested, and -1 for the others.


def plan(data: SentenceSet, labels: Integers, seed: int) -> Scheme:
    """Folds share out each class evenly. In a user's table, copies of a sentence share a fold."""
    count = len(labels) - data.fixed_test
    keys = np.arange(count)
    if not data.name:
        firsts: dict[str, int] = {}
        texts = (" ".join(each.casefold().split()) for each in data.sentences)
        keys = np.array([firsts.setdefault(text, number) for number, text in enumerate(texts)])
    distinct = np.random.default_rng(seed).permutation(np.unique(keys))
    folds, every = np.full(len(labels), FOLDS), list(range(FOLDS))
    folds[distinct[labels[distinct].argsort(kind="stable")]] = np.arange(len(distinct)) % FOLDS
    folds[:count] = folds[keys]
    if data.fixed_test:
        return Scheme("fixed test split", folds, {FOLDS: every})
    if len(labels) * (labels.max() + 1) > MOST_NESTED:
        return Scheme("one split", folds, {0: [1]})
    return Scheme("nested", folds, {test: [e for e in every if e != test] for test in every})


def cross_validate(scheme: Scheme, labels: Integers, solve: Solver) -> Outcome:
    """The model that lacks folds i and j serves twice: to choose for i on j, and for j on i."""
    wanted = [{test, dev} for test, devs in scheme.trials.items() for dev in (test, *devs)]
    number = {each: n for n, each in enumerate(dict.fromkeys(map(frozenset, wanted)))}
    masks = np.stack([~np.isin(scheme.folds, list(absent)) for absent in number])
    answers = np.stack(list(solve(masks)))
    is_right, chosen, dev_accuracies = answers == labels, np.full(len(labels), -1), []
    for test, devs in scheme.trials.items():
        hits = [is_right[:, number[frozenset([test, e])], scheme.folds == e] for e in devs]
        accuracies, rows = np.concatenate(hits, axis=1).mean(axis=1), scheme.folds == test
        chosen[rows] = answers[accuracies.argmax(), number[frozenset([test])], rows]
        dev_accuracies.append(accuracies.max())
    return Outcome(float(np.mean(dev_accuracies)), chosen)
