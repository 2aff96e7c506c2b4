"""The splitter never leaks, and keeps the classes in proportion."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from sklearn.model_selection import StratifiedGroupKFold

from cpc.data.files.plan import plan_splits
from cpc.data.files.splitting import connected_groups, hold_out, split_speakers, stratified_folds
from cpc.data.shards.manifest import NO_FOLD, TEST, TRAIN
from tests.data.catalogues import catalogue_of

SEEDS = st.integers(0, 9)


def sides_of(keys, *sides):
    """The most different places in which the items of one key lie."""
    places = {}
    for key, *place in zip(keys, *sides, strict=True):
        places.setdefault(key, set()).add(tuple(place))
    return max(len(parts) for key, parts in places.items() if key is not None)


@given(st.lists(st.tuples(st.integers(0, 9), st.none() | st.integers(0, 9)), min_size=1))
def test_units_are_the_connected_components(keys):
    pairs = [
        (i, j)
        for i, a in enumerate(keys)
        for j, b in enumerate(keys)
        if a[0] == b[0] or (a[1] is not None and a[1] == b[1])
    ]
    _, want = connected_components(coo_array((np.ones(len(pairs)), np.transpose(pairs))))
    units = connected_groups(*zip(*keys, strict=True))
    assert np.array_equal(units[:, None] == units, want[:, None] == want)


@given(st.lists(st.integers(0, 5), min_size=1, max_size=80), SEEDS)
def test_holding_out_is_seeded_and_leaves_every_stratum_a_member(strata, seed):
    strata, units = np.array(strata), np.arange(len(strata))
    is_held = hold_out(strata, units, share=0.1, seed=seed)
    assert np.array_equal(is_held, hold_out(strata, units, share=0.1, seed=seed))
    assert set(strata[~is_held]) == set(strata)
    assert is_held.sum() == min(len(strata) - len(set(strata)), max(1, round(0.1 * len(strata))))


@given(st.integers(2, 120), st.integers(1, 8), st.booleans(), SEEDS)
def test_no_speaker_or_group_of_a_table_lies_on_two_sides(
    tmp_path_factory, speakers, classes, has_groups, seed
):
    rng, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("set")
    who = np.arange(speakers).repeat(rng.integers(1, 9, speakers))
    labels = np.append(rng.integers(classes, size=len(who) - 1), 0)
    labels[0] = 0  # Two speakers share a class, so the task is not to name them.
    groups = np.where(has_groups, who * 10 + rng.integers(2, size=len(who)), range(len(who)))
    rows = [f"{n}.wav,c{labels[n]},p{who[n]},g{groups[n]}" for n in range(len(who))]
    (folder / "t.csv").write_text("\n".join(["file,label,speaker,group", *rows]))
    names = [f"{number}.wav" for number in range(len(who))]
    plan = plan_splits(catalogue_of(folder, names, "--labels", folder / "t.csv", "--seed", seed))
    assert sides_of(who, plan.splits, plan.folds) == 1 == sides_of(groups, plan.speaker_splits)
    assert (plan.splits == TEST).any() != bool(plan.fold_names)
    assert set(labels[plan.splits == TRAIN]) == set(labels)
    assert set(who[plan.speaker_splits == TRAIN]) == set(who)


@pytest.mark.parametrize("seed", range(20))
def test_a_split_of_speakers_with_a_class_each_tests_every_class(seed):
    speakers = np.arange(20).repeat(4)
    splits, folds = split_speakers(speakers % 2, speakers, seed)
    assert np.bincount(speakers[splits == TEST] % 2).tolist() == [8, 8] and set(folds) == {NO_FOLD}


@pytest.mark.parametrize(("speakers", "classes", "count"), [(2, 1, 2), (19, 2, 5), (30, 15, 5)])
def test_too_few_speakers_for_one_fair_split_are_cross_validated(speakers, classes, count):
    units = np.arange(speakers).repeat(3)
    splits, folds = split_speakers(units % classes, units, 0)
    assert set(splits) == {TRAIN} and set(folds) == set(range(count))


@pytest.mark.parametrize("seed", range(5))
def test_folds_are_as_even_as_those_of_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    units = np.arange(60).repeat(rng.integers(2, 40, 60))
    habits = rng.dirichlet([0.5, 0.3, 0.1], 60)
    strata = np.array([rng.choice(3, p=habits[unit]) for unit in units])
    theirs = np.empty_like(units)
    for fold, (_, rows) in enumerate(StratifiedGroupKFold(5).split(units, strata, units)):
        theirs[rows] = fold

    def worst(folds):
        shares = [np.bincount(folds[strata == kind], minlength=5) for kind in range(3)]
        return max(np.abs(counts / counts.sum() - 0.2).max() for counts in shares)

    assert worst(stratified_folds(strata, units, parts=5, seed=seed)) < worst(theirs) + 0.02


def plan_of_table(folder, header, rows):
    lines = [",".join(map(str, [number, *row])) for number, row in enumerate(rows)]
    (folder / "t.csv").write_text("\n".join([f"file,{header}", *lines]))
    names = [f"{number}.wav" for number in range(len(rows))]
    return plan_splits(catalogue_of(folder, names, "--labels", folder / "t.csv"))


@pytest.mark.parametrize("is_shared", [True, False])
def test_sessions_join_their_speakers_unless_they_are_mere_numbers(tmp_path, is_shared):
    rows = [("ab"[n % 2], who, who // 2 if is_shared else n) for who, n in np.ndindex(8, 4)]
    plan = plan_of_table(tmp_path, "label,speaker,session", rows)
    assert len(plan.fold_names) == (4 if is_shared else 5)
    assert sides_of([row[2 if is_shared else 1] for row in rows], plan.folds) == 1


def test_only_speakers_with_labels_count_towards_a_fair_split(tmp_path):
    rows = [("ab"[n] if who < 6 else "", who) for who, n in np.ndindex(120, 2)]
    plan = plan_of_table(tmp_path, "label,speaker", rows)
    assert set(plan.folds[:12]) == set(range(5)) and set(plan.folds[12:]) == {NO_FOLD}
