"""Rows that are no independent draws must not read as information."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

import cpc
from cpc.errors import InputError
from cpc.tasks.mi.estimator import training
from cpc.tasks.mi.estimator.scaling import rescaled
from cpc.tasks.mi.estimator.splitting import refuse_near_copies, split_rows


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(training, "MAX_STEPS", 500)


@pytest.fixture
def rng():
    return np.random.default_rng(1)  # Not 0, whose permutation would be that of the split.


def series(rng, correlation, *shape):
    """Stationary AR(1) series of unit variance, along the first axis."""
    shocks = rng.normal(size=shape)
    shocks[1:] *= np.sqrt(1 - correlation**2)
    return lfilter([1], [1, -correlation], shocks, axis=0)


def checked_split(x, y):
    x, y = (table.reshape(len(table), -1) for table in (x, y))
    split = split_rows(x, y, seed=0, keep_repeats=False, subject="x and y")
    refuse_near_copies((x, y), (rescaled(x, split.train), rescaled(y, split.train)), split, "")
    return split


def test_unrelated_series_share_nothing_and_related_ones_do(rng):
    x, y = series(rng, 0.98, 3000, 2, 8).swapaxes(0, 1)
    unrelated = cpc.estimate_mi(x, y)
    assert unrelated.nats < 0.15 and "split in order" in str(unrelated)
    order = rng.permutation(len(x))  # Without their order they pass for draws along one curve.
    assert cpc.estimate_mi(x[order], y[order]).nats > 0.3

    related = cpc.estimate_mi(x[:, :2], x[:, :2] + rng.normal(size=(3000, 2)))
    assert 0.3 < related.nats < np.log(2) + 3 * related.standard_error


@pytest.mark.parametrize(
    "make",
    [
        lambda rng: series(rng, 0.5, 1000, 3),
        lambda rng: series(rng, 0.99, 100, 10, 3).reshape(1000, 3),
        lambda rng: np.exp(2 * series(rng, 0.9, 1000, 3)) * rng.normal(size=(1000, 3)),
        lambda rng: rng.normal(size=(50, 3)).repeat(20, 0) + rng.normal(size=(1000, 3)),
        lambda rng: rng.normal(size=(50, 8)).repeat(20, 0),
    ],
    ids=["brief", "taking turns", "only in loudness", "by speaker", "runs of copies"],
)
def test_each_kind_of_series_is_split_in_order(rng, make):
    split = checked_split(make(rng), make(rng))
    assert split.train.max() + split.stretch < split.dev.min()
    assert split.dev.max() + split.stretch < split.test.min()


def test_a_series_with_few_independent_stretches_is_refused(rng):
    with pytest.raises(InputError, match="as in a time series"):
        cpc.estimate_mi(*rng.normal(size=(2, 2000, 4)).cumsum(axis=1))


@pytest.mark.parametrize(
    ("originals", "copies", "noise"), [(200, 5, 1e-3), (500, 2, 0.05), (50, 20, 0), (20, 150, 0.01)]
)
def test_shuffled_near_copies_are_refused_by_their_indices(rng, originals, copies, noise):
    sources = rng.permutation(originals * copies) // copies
    x, y = rng.normal(size=(2, originals, 8))[:, sources]
    x, y = (table + noise * rng.normal(size=table.shape) for table in (x, y))
    with pytest.raises(InputError, match="nearly repeat") as refusal:
        cpc.estimate_mi(x, y)
    row, original = str(refusal.value).partition("as index ")[2].split(",")[0].split(" does ")
    assert sources[int(row)] == sources[int(original)]


@given(
    seed=st.integers(0, 2**16),
    rows=st.integers(400, 1200),
    columns=st.sampled_from([1, 2, 20]),
    noise=st.sampled_from([1e-3, 1]),
    kind=st.sampled_from(["normal", "heavy tails", "sorted classes", "one-hot", "one is a series"]),
)
def test_independent_draws_are_left_alone(seed, rows, columns, noise, kind):
    rng = np.random.default_rng(seed)
    x, extra = rng.normal(size=(2, rows, columns))
    classes = np.sort(rng.integers(10, size=rows))
    x, y = {
        "normal": (x, x + noise * extra),
        "heavy tails": (x / extra, x / extra + noise * rng.normal(size=x.shape)),
        "sorted classes": (x + classes[:, None], classes),
        "one-hot": [np.eye(200)[rng.integers(200, size=rows)]] * 2,
        "one is a series": (x.cumsum(axis=0), extra),
    }[kind]
    assert checked_split(x, y).stretch == 1
