"""Cross-validation in which no sentence has a say in the model that is scored on it."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cpc.data.files.splitting import deal, link_speakers
from cpc.data.sentence_sets import SentenceSet
from cpc.data.shards import Integers
from cpc.errors import InputError

FOLDS = 10
MOST_NESTED = 200_000  # Sentences times classes. Beyond this, one split is both enough and quick.
Masks = NDArray[np.bool_]
# Takes each model's training rows [models, N]. For each penalty, strongest first, it gives their
# answers [models, N], which need be right only for the other rows. For tags, an answer is a vector.
Solver = Callable[[Masks], Iterable[NDArray[Any]]]


class Scheme(NamedTuple):
    name: str
    folds: Integers  # Of each sentence.
    trials: dict[int, list[int]]  # For each test fold, the folds that choose its penalty.

    @property
    def is_tested(self) -> Masks:
        return np.isin(self.folds, list(self.trials))


class Outcome(NamedTuple):
    dev_accuracy: float
    answers: NDArray[Any]  # For each sentence that was tested.


def plan(data: SentenceSet, seed: int) -> Scheme:
    """A set's own split or folds win. Ours keep speakers, groups and a table's copies together."""
    items, strata = data.items, data.classes.strata
    splits = np.array([item.split or "train" for item in items])
    if "test" not in splits:
        splits[splits == "dev"] = "test"
    is_large = len(items) * len(data.classes.names) > MOST_NESTED or bool(data.classes.label_sets)
    folds, rows = np.full(len(items), FOLDS), np.flatnonzero(splits == "train")
    names, own_folds = np.unique([item.fold or "" for item in items], return_inverse=True)
    tested = np.flatnonzero(names != "").tolist()
    if "test" not in splits and len(tested) > 2:
        devs = {n: tested[place + 1 :] + tested[:place] for place, n in enumerate(tested)}
        return Scheme(
            "own folds", own_folds, {n: d[:1] if is_large else d for n, d in devs.items()}
        )
    if "test" not in splits and len(tested) == 2:
        raise InputError("a probe of sentences needs three folds; give two as train and test.")
    if "dev" in splits:
        folds[rows], folds[splits == "dev"] = 0, 1
        return Scheme("own split", folds, {FOLDS: [1]})

    units = link_speakers(
        data.speakers,
        [None if data.name else plain_sentence(item.text or "") for item in items],
        [item.group for item in items],
    )[rows]
    if (count := min(FOLDS, len(np.unique(units)))) < 3:
        raise InputError(
            "the sentences fall into under three speakers or groups that share none; add more, or "
            "pass --speaker_column none."
        )
    folds[rows], every = deal(strata[rows], units, parts=count, seed=seed), list(range(count))
    if "test" in splits:
        return Scheme(
            "fixed test split", folds, {FOLDS: [0] if is_large and not data.name else every}
        )
    if is_large:
        return Scheme("one split", folds, {0: [1]})
    return Scheme("nested", folds, {test: [e for e in every if e != test] for test in every})


def plain_sentence(sentence: str) -> str:
    """What two copies of a sentence have in common."""
    return " ".join(sentence.casefold().split())


def cross_validate(
    scheme: Scheme, solve: Solver, score: Callable[[Integers, NDArray[Any]], float]
) -> Outcome:
    """`score` takes some rows and their answers.

    The model that lacks folds i and j serves twice: to choose for i on j, and for j on i.
    """
    wanted = [{test, dev} for test, devs in scheme.trials.items() for dev in (test, *devs)]
    number = {each: n for n, each in enumerate(dict.fromkeys(map(frozenset, wanted)))}
    masks = np.stack([~np.isin(scheme.folds, list(absent)) for absent in number])
    answers = np.stack(list(solve(masks)))
    chosen, dev_scores = np.zeros_like(answers[0, 0]), []
    for test, devs in scheme.trials.items():
        rows = np.flatnonzero(np.isin(scheme.folds, devs))
        models = [number[frozenset([test, fold])] for fold in scheme.folds[rows].tolist()]
        scores = [score(rows, own) for own in answers[:, models, rows]]
        is_test = scheme.folds == test
        chosen[is_test] = answers[np.argmax(scores), number[frozenset([test])], is_test]
        dev_scores.append(max(scores))
    return Outcome(float(np.mean(dev_scores)), chosen[scheme.is_tested])
