import math
from typing import get_args
from unittest.mock import patch

import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from cpc.contrast import LOSSES, Negatives, Objective, scoring
from cpc.errors import InputError
from cpc.models import PADDING
from tests.bounds import oracle
from tests.contrast import reference


def latents(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def assert_matches_reference(objective, c, z, segment):
    outcome = objective(c, z, segment)
    loss, accuracies = reference.loss_and_accuracies(objective, c, z, segment)
    leaves = [c, z, *objective.parameters()]
    torch.testing.assert_close(outcome.loss, loss)
    got, want = (torch.autograd.grad(each, leaves) for each in (outcome.loss, loss))
    torch.testing.assert_close(got, want)
    for index, accuracy in accuracies.items():
        assert outcome.step_accuracy[index].item() == pytest.approx(accuracy)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("negatives", get_args(Negatives))
@settings(max_examples=12)
@given(
    lengths=st.lists(st.integers(0, 6), min_size=4, max_size=4),
    dims=st.sampled_from([(2, 4), (4, 2)]),
    pool_size=st.sampled_from([None, 2]),
    alpha=st.sampled_from([0, 0.01, 0.5, 1]),
    tile=st.sampled_from([1, 50, 200, 10**6]),
)
def test_values_and_gradients_equal_the_plain_loop(
    loss, negatives, lengths, dims, pool_size, alpha, tile
):
    assume(min(lengths[:2]) > 1)
    alpha = alpha if loss == "i_alpha" else None
    options = {"loss": loss, "alpha": alpha, "negatives": negatives, "pool_size": pool_size}
    objective = reference.random_objective(*dims, steps=3, **options)
    segment = torch.where(torch.arange(6) < torch.tensor(lengths)[:, None], 0, PADDING)
    with patch.object(scoring, "CPU_TILE", tile):
        assert_matches_reference(objective, latents(4, 6, dims[1]), latents(4, 6, dims[0]), segment)


def test_the_plain_loop_equals_the_oracle():
    objective = reference.random_objective(3, 3, steps=2, loss="i_alpha", alpha=0.3)
    c, z, segment = latents(2, 4, 3), latents(2, 4, 3), torch.zeros(2, 4)
    for _, positive, negatives, log_q in reference.rows(objective, c, z, segment):
        statistics = positive.item(), negatives.logsumexp(0).item(), len(negatives), log_q.item()
        got = reference.nats(objective, positive, negatives, log_q).item()
        assert got == pytest.approx(oracle.alpha_from_stats(*statistics, 0.3))


@pytest.mark.parametrize("dims", [(2, 3), (3, 2)])
def test_a_grid_predicts_down_its_columns_and_can_skip_rows(dims):
    objective = reference.random_objective(*dims, steps=2, skip=1)
    c, z = latents(2, 5, 3, dims[1]), latents(2, 5, 3, dims[0])
    assert_matches_reference(objective, c, z, torch.zeros(2, 5, 3))


@pytest.mark.parametrize("loss", LOSSES)
@settings(max_examples=10)
@given(
    shape=st.sampled_from([(3, 3), (3, 5), (4, 3)]),
    directions=st.sampled_from([1, 2, 4]),
    target_dim=st.sampled_from([None, 2, 9]),
    skip=st.integers(0, 1),
    negatives=st.sampled_from(["batch", "other_sequences", "own_sequence"]),
)
def test_each_direction_of_a_grid_equals_the_plain_loop(
    loss, shape, directions, target_dim, skip, negatives
):
    options = {"directions": directions, "target_dim": target_dim, "negatives": negatives}
    options["temperature"] = 1 + skip
    objective = reference.random_objective(5, 8, steps=2 - skip, skip=skip, loss=loss, **options)
    c, z = latents(2, *shape, 8), latents(2, *shape, 5)
    assert_matches_reference(objective, c, z, torch.zeros(2, *shape))


def test_no_prediction_crosses_a_segment_boundary():
    objective = reference.random_objective(3, 3, steps=2)
    segment = torch.tensor([[0, 0, 0, 1, 1, 2], [0, 0, 0, 0, 0, 0]])
    c, z = latents(2, 6, 3), latents(2, 6, 3)
    assert objective(c, z, segment).step_predictions.tolist() == [3 + 5, 1 + 4]
    assert_matches_reference(objective, c, z, segment)


@pytest.mark.parametrize("loss", LOSSES)
def test_padding_changes_nothing_whatever_it_holds(loss):
    objective = reference.random_objective(3, 4, steps=2, loss=loss)
    c, z = latents(3, 5, 4), latents(3, 5, 3)
    padded = [torch.nn.functional.pad(each, (0, 0, 0, 3), value=math.nan) for each in (c, z)]
    segment = torch.where(torch.arange(8) < 5, 0, PADDING).expand(3, 8)
    torch.testing.assert_close(objective(*padded, segment), objective(c, z))


def test_each_step_has_its_own_head_and_its_own_accuracy():
    objective, z = Objective(6, 6, steps=2), torch.eye(6)[None]
    with torch.no_grad():
        objective.heads[:] = torch.eye(6).roll(1, dims=1)  # Right one step ahead, and wrong at two.
    assert objective(z, z).step_accuracy.tolist() == [1, 0]


@pytest.mark.parametrize("loss", LOSSES)
def test_training_starts_from_zero_nats_and_no_accuracy(loss):
    outcome = Objective(4, 4, steps=2, loss=loss)(100 * torch.randn(2, 5, 4), torch.randn(2, 5, 4))
    assert outcome.loss.item() == pytest.approx(0, abs=1e-6)
    assert not outcome.step_accuracy.any()


@pytest.mark.parametrize("loss", LOSSES)
def test_huge_scores_stay_finite(loss):
    objective = reference.random_objective(4, 4, steps=2, loss=loss).float()
    c = (1e4 * torch.randn(2, 5, 4)).requires_grad_()
    outcome = objective(c, torch.randn(2, 5, 4))
    outcome.loss.backward()
    assert outcome.loss.isfinite() and c.grad.isfinite().all()


@pytest.mark.parametrize("loss", LOSSES)
def test_bfloat16_stays_close_to_float64(loss):
    objective = reference.random_objective(8, 16, steps=3, loss=loss)
    c, z = 0.3 * latents(4, 20, 16), latents(4, 20, 8)
    want = torch.autograd.grad(objective(c, z).loss, objective.heads)[0]
    with torch.autocast("cpu", torch.bfloat16):
        outcome = objective.float()(c.float(), z.float())
    got = torch.autograd.grad(outcome.loss, objective.heads)[0]
    assert outcome.loss.dtype == torch.float32
    assert (got - want).norm() < 0.02 * want.norm()


def test_the_score_matrix_is_never_whole():
    objective, c, z = Objective(4, 4, steps=2), torch.randn(16, 256, 4), torch.randn(16, 256, 4)
    with torch.profiler.profile(profile_memory=True) as profile:
        objective(c, z).loss.backward()
    largest = max(event.self_cpu_memory_usage for event in profile.events())
    assert 0 < largest <= 4 * scoring.CPU_TILE < (16 * 256) ** 2


def test_too_short_a_window_is_refused():
    with pytest.raises(InputError, match="cannot predict 4 ahead in 4 positions"):
        Objective(2, 2, steps=4)(torch.zeros(1, 4, 2), torch.zeros(1, 4, 2))


@pytest.mark.parametrize("loss", ["infonce", "i_alpha"])
@pytest.mark.parametrize("context_dim", [8, 24])
def test_bfloat16_keeps_the_gradient_of_latents_that_are_nearly_alike(loss, context_dim):
    """As on noise. What the latents share cancels in the true gradient, and must after rounding."""
    objective = Objective(
        16, context_dim, loss=loss, alpha=1 if loss == "i_alpha" else None, steps=2
    )
    c = (torch.randn(context_dim) + 0.1 * torch.randn(2, 60, context_dim)).bfloat16()
    z = (torch.randn(16) + 0.1 * torch.randn(2, 60, 16)).bfloat16()
    gradients = []
    for is_mixed in True, False:
        with torch.autocast("cpu", torch.bfloat16, enabled=is_mixed):
            outcome = objective(*((c, z) if is_mixed else (c.float(), z.float())))
        gradients += torch.autograd.grad(outcome.loss, objective.heads)
    assert (gradients[0] - gradients[1]).norm() < 0.1 * gradients[1].norm()
