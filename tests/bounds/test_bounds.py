import json
import math
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cpc import bounds
from cpc.errors import InputError
from tests.bounds import oracle


def pooled_i_alpha(scores, log_q, independent, *, alpha, mask):
    return bounds.i_alpha_rows(
        bounds.rows_of(scores, mask=mask).pooled(independent), log_q, alpha
    ).mean()


def mine_surrogate(scores, _, log_ema, mask):
    mine = bounds.MINE()
    mine.log_average.fill_(log_ema)
    return mine(scores, mask=mask)


GOLDEN = json.loads(Path(__file__).with_name("bounds_golden.json").read_text())
OURS = {
    "infonce": lambda scores, _, **options: bounds.infonce(scores, **options),
    "nwj": lambda scores, _, **options: bounds.nwj(scores, **options),
    "nwj_capped": lambda scores, _, **options: bounds.nwj(scores, **options),
    "tuba": bounds.tuba,
    "tuba_capped": bounds.tuba,
    "alpha_loo": bounds.i_alpha_loo,
    "uba_plugin": lambda scores, _, **options: bounds.uba(scores, **options),
    "mine_surrogate": mine_surrogate,
    "infonce_pooled": lambda scores, _, n_eff, mask: bounds.infonce_rows(
        bounds.rows_of(scores, mask=mask).pooled(n_eff)
    ).mean(),
    **{
        name: lambda scores, _, name=name, **options: getattr(bounds, name)(scores, **options)
        for name in ("js_objective", "js_readout", "dv", "smile")
    },
    "alpha_row": lambda scores, log_q, n_eff=None, **options: (
        pooled_i_alpha(scores, log_q, n_eff, **options)
        if n_eff
        else bounds.i_alpha(scores, log_q, **options)
    ),
}
VECTORS = [
    pytest.param(case, entry, dtype, id=f"{case['name']}-{entry['fn']}{entry['args']}-{dtype}")
    for case in GOLDEN["cases"]
    for entry in case["results"]
    for dtype in (torch.float64, torch.float32)
    if entry["value"] is not None
    if abs(entry["value"]) < torch.finfo(dtype).max
]


@pytest.mark.parametrize(("case", "entry", "dtype"), VECTORS)
def test_values_and_gradients_match_the_test_vectors(case, entry, dtype):
    scores = torch.tensor(case["scores"], dtype=dtype, requires_grad=True)
    log_q = torch.tensor(case["log_q"], dtype=dtype, requires_grad=True)
    mask = torch.tensor(case["mask"]) if "mask" in case else None
    value = OURS[entry["fn"]](scores, log_q, mask=mask, **entry["args"])
    gradients = torch.autograd.grad(value, [scores, log_q], materialize_grads=True)
    tolerance = 1e-9 if dtype == torch.float64 else 2e-3 if "1e4" in case["name"] else 2e-4
    for key, got in zip(["value", "grad_scores", "grad_log_q"], [value, *gradients], strict=True):
        if key in entry:
            want = torch.tensor(entry[key], dtype=torch.float64)
            assert ((got - want).abs() <= tolerance * want.abs().clamp(min=1)).all(), key


@given(st.integers(2, 9), st.floats(0.01, 0.99), st.floats(0.1, 8), st.integers(0, 1000))
def test_asymmetric_matrices_give_the_oracles_values(size, alpha, spread, seed):
    draws = torch.randn(size + 1, size, generator=torch.manual_seed(seed), dtype=torch.float64)
    scores, log_q = spread * draws[1:], draws[0]
    value = bounds.i_alpha(scores, log_q, alpha).item()
    assert value == pytest.approx(oracle.alpha_row(scores.tolist(), log_q.tolist(), alpha))
    loo = bounds.i_alpha_loo(scores, log_q, alpha).item()
    assert loo == pytest.approx(oracle.alpha_loo(scores.tolist(), log_q.tolist(), alpha))
    assert value - 1e-9 <= loo <= bounds.ceiling("i_alpha_loo", size, alpha=alpha)
    assert bounds.infonce(scores).item() == pytest.approx(oracle.infonce(scores.tolist()))
    assert bounds.nwj(scores).item() == pytest.approx(oracle.nwj(scores.tolist()))


@pytest.mark.parametrize("entry", GOLDEN["structured"]["results"], ids=lambda entry: entry["fn"])
def test_the_known_encoder_bounds_match_the_test_vectors(entry):
    inputs = {
        name: torch.tensor(values, dtype=torch.float64, requires_grad=True)
        for name, values in GOLDEN["structured"]["inputs"].items()
    }
    by_dimension = bounds.gaussian_log_densities(inputs["y"], inputs["mu"], inputs["log_sigma"])
    whole = by_dimension.sum(dim=0)
    value = {
        "ba_upper": bounds.ba_upper(whole.diagonal(), inputs["log_q"]),
        "eq12_lower": bounds.encoder_lower(whole),
        "eq13_upper": bounds.encoder_upper(whole),
        "eq14_lower": bounds.encoder_tuba(whole, inputs["log_q"]),
        "tc_upper": bounds.total_correlation(by_dimension),
    }[entry["fn"]]
    assert value.item() == pytest.approx(entry["value"], abs=1e-9)
    gradients = torch.autograd.grad(value, list(inputs.values()), materialize_grads=True)
    for name, got in zip(inputs, gradients, strict=True):
        want = torch.tensor(entry.get(f"grad_{name}", 0.0), dtype=torch.float64)
        assert (got - want).abs().max() < 1e-9


def test_barber_agakov_brackets_a_gaussian_and_is_tight_at_the_truth():
    x, noise = torch.randn(2, 200_000, dtype=torch.float64)
    y, normal, truth = 0.8 * x + 0.6 * noise, torch.distributions.Normal, -math.log(0.6)
    for error, margin in (1, 0), (1.5, 0.128):  # The KL divergence of so much too wide a Gaussian.
        lower = bounds.ba_lower(normal(0.8 * y, 0.6 * error).log_prob(x), normal(0, 1).entropy())
        upper = bounds.ba_upper(normal(0.8 * x, 0.6).log_prob(y), normal(0, error).log_prob(y))
        assert [lower, upper] == pytest.approx([truth - margin, truth + margin], abs=0.01)


def test_mine_uses_the_average_of_earlier_batches():
    mine, batches = bounds.MINE(decay=0.7), torch.randn(3, 5, 5, dtype=torch.float64)
    log_average = oracle.log_partition(batches[0])
    for scores in batches:
        assert mine(scores).item() == pytest.approx(oracle.mine_surrogate(scores, log_average))
        log_average = oracle.mine_next_log_ema(scores, log_average, 0.7)
    mine.eval()(batches[0])
    assert mine.log_average.item() == pytest.approx(log_average)


def test_one_row_may_overflow_where_the_mean_does_not():
    scores = torch.zeros(64, 64)
    scores[0] = 92
    assert bounds.nwj(scores).item() == pytest.approx(oracle.nwj(scores.tolist()), rel=1e-4)


@pytest.mark.parametrize(
    ("name", "arguments", "options"),
    [
        ("infonce", [], {}),
        ("i_alpha", [0.0], {"alpha": 0.1}),
        ("i_alpha_loo", [0.0], {"alpha": 1}),
        ("nwj", [], {"cap": 20}),
        ("tuba", [0.0], {"cap": 20}),
        ("js_objective", [], {}),
    ],
)
def test_a_perfect_critic_reaches_the_stated_ceiling(name, arguments, options):
    value = getattr(bounds, name)(600 * torch.eye(9) - 300, *arguments, **options)
    assert value.item() == pytest.approx(bounds.ceiling(name, 9, **options), abs=1e-4)
    assert all(hasattr(bounds, function) for function in bounds.KINDS)


def test_the_joint_critic_is_one_network_on_each_concatenated_pair():
    critic, contexts, candidates = bounds.JointCritic(3, 2), torch.randn(4, 3), torch.randn(4, 2)
    pair = torch.cat([contexts[1], candidates[3]])
    want = critic.last(critic.second(critic.first(pair).relu()).relu())
    torch.testing.assert_close(critic(contexts, candidates)[1, 3], want[0])


def test_half_precision_scores_are_reduced_in_float32():
    scores = (20 * torch.randn(64, 64)).bfloat16()
    assert bounds.infonce(scores).item() == pytest.approx(oracle.infonce(scores.tolist()), rel=1e-5)


def test_pooling_keeps_dependent_negatives_under_the_true_information():
    """Each of 8 sequences repeats one of 256 symbols for 128 frames, so the truth is log 256."""
    symbols = torch.randint(256, (20_000, 8))
    matches = (symbols[:, 1:] == symbols[:, :1]).sum(dim=1)
    log_ratio = torch.full((len(symbols),), math.log(256))
    rows = bounds.Rows(log_ratio, log_ratio + (128 * matches + 1e-20).log(), torch.tensor(896.0))
    for bound in bounds.infonce_rows, lambda rows: bounds.i_alpha_rows(rows, torch.zeros(()), 0.5):
        assert bound(rows.pooled(7)).mean() < math.log(256) < bound(rows).mean()


def test_pooling_matches_the_oracle():
    scores = torch.randn(6, 6, dtype=torch.float64)
    pooled = bounds.infonce_rows(bounds.rows_of(scores).pooled(2)).mean()
    assert pooled.item() == pytest.approx(oracle.infonce_pooled(scores.tolist(), 2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bounds.infonce(torch.zeros(2, 3)), "shape"),
        (lambda: bounds.nwj(torch.zeros(2, 2), mask=torch.eye(2, dtype=torch.bool)), "no negative"),
        (lambda: bounds.i_alpha(torch.zeros(2, 2), torch.zeros(2, 1), 0.5), "one per row"),
        (lambda: bounds.i_alpha(torch.zeros(2, 2), torch.zeros(2), 1.5), "alpha"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(InputError, match=message):
        call()
