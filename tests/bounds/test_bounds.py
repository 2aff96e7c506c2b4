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


GOLDEN = json.loads(Path(__file__).with_name("bounds_golden.json").read_text())
OURS = {
    "infonce": lambda scores, _, **options: bounds.infonce(scores, **options),
    "nwj": lambda scores, _, **options: bounds.nwj(scores, **options),
    "nwj_capped": lambda scores, _, **options: bounds.nwj(scores, **options),
    "tuba": lambda scores, log_q, **options: bounds.i_alpha(scores, log_q, 0, **options),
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
    if entry["fn"] in OURS and entry["value"] is not None
    if abs(entry["value"]) < torch.finfo(dtype).max / 1e3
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
    assert value <= oracle.alpha_loo(scores.tolist(), log_q.tolist(), alpha) + 1e-9
    assert bounds.infonce(scores).item() == pytest.approx(oracle.infonce(scores.tolist()))
    assert bounds.nwj(scores).item() == pytest.approx(oracle.nwj(scores.tolist()))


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
