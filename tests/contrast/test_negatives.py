from collections import Counter
from typing import get_args

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cpc.contrast import Negatives
from cpc.contrast.negatives import NEVER, choose_candidates
from cpc.errors import InputError
from tests.contrast import reference


def negatives_of_each_row(real, mode, pool_size=None, count=None):
    """The flat positions that each flat position is contrasted with."""
    chosen = choose_candidates(real, mode, pool_size=pool_size, num_negatives=count)
    columns = chosen.columns
    if columns is None:
        columns = torch.arange(real.numel()).view_as(chosen.column_ids)
    ids = chosen.column_ids[:, None]
    allowed = (ids != NEVER) & (ids != chosen.row_ids[..., None])
    is_real = real.view_as(chosen.row_ids)
    assert torch.equal(allowed.sum(dim=2)[is_real], chosen.num_negatives[is_real])
    return [
        group[row].tolist() for group, rows in zip(columns, allowed, strict=True) for row in rows
    ]


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("batch", [1, 2, 3, 4]),
        ("same_speaker", [1, 2, 3, 4]),
        ("other_sequences", [3, 4]),
        ("same_speaker_other_sequences", [3, 4]),
        ("own_sequence", [1, 2]),
    ],
)
def test_neither_the_positive_nor_padding_is_a_negative(mode, expected):
    real = torch.tensor([[True, True, True], [True, True, False]])
    assert negatives_of_each_row(real, mode)[0] == expected


@given(
    st.sampled_from(get_args(Negatives)),
    st.lists(st.integers(0, 5), min_size=4, max_size=4),
    st.sampled_from([None, 2]),
    st.integers(1, 22),
)
def test_a_draw_is_a_subset_of_exactly_the_size_asked(mode, lengths, pool_size, count):
    real = torch.arange(5) < torch.tensor(lengths)[:, None]
    pools = negatives_of_each_row(real, mode, pool_size)
    draws = negatives_of_each_row(real, mode, pool_size, count)
    for row in real.flatten().nonzero().flatten():
        assert set(draws[row]) <= set(pools[row])
        assert len(set(draws[row])) == len(draws[row]) == min(count, len(pools[row]))


def test_a_draw_is_uniform():
    real = torch.ones(2, 3, dtype=torch.bool)
    seen = Counter()
    for _ in range(1000):
        seen.update(negatives_of_each_row(real, "batch", count=2)[1])
    assert sorted(seen) == [0, 2, 3, 4, 5]
    assert all(abs(times - 400) < 60 for times in seen.values())


@pytest.mark.parametrize("dims", [(2, 3), (3, 2)])
def test_drawn_negatives_give_the_plain_loss_and_gradient(dims):
    objective = reference.random_objective(*dims, steps=1, num_negatives=4)
    latent_dim, context_dim = dims
    c = torch.randn(3, 4, context_dim, dtype=torch.float64, requires_grad=True)
    z = torch.randn(3, 4, latent_dim, dtype=torch.float64, requires_grad=True)
    torch.manual_seed(1)
    drawn = negatives_of_each_row(torch.ones(3, 4, dtype=torch.bool), "batch", count=4)
    scores = c.flatten(0, 1) @ objective.heads[0] @ z.flatten(0, 1).T
    targets = [position for position in range(12) if position % 4]  # The first have no context.
    rows = [(scores[target - 1, target], scores[target - 1, drawn[target]]) for target in targets]
    want = -torch.stack([reference.nats(objective, *row, None) for row in rows]).mean()
    torch.manual_seed(1)
    got = objective(c, z).loss
    torch.testing.assert_close(got, want)
    torch.testing.assert_close(torch.autograd.grad(got, [c, z]), torch.autograd.grad(want, [c, z]))


@pytest.mark.parametrize(
    ("batch_size", "mode", "pool_size"), [(6, "batch", 4), (1, "other_sequences", None)]
)
def test_impossible_pools_are_refused(batch_size, mode, pool_size):
    with pytest.raises(InputError, match="batch_size"):
        negatives_of_each_row(torch.ones(batch_size, 3, dtype=torch.bool), mode, pool_size)
