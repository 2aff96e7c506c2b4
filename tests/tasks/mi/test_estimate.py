import json
import math

import numpy as np
import pytest
import torch

import cpc
from cpc.cli import main
from cpc.tasks.mi.estimator import estimate, readout, scoring, training
from cpc.tasks.mi.estimator.repeats import find_draws
from cpc.tasks.mi.estimator.scaling import rescaled
from tests.bounds import oracle


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(training, "MAX_STEPS", 500)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def gaussians(rng, nats, rows=3000, dim=3):
    rho = math.sqrt(-math.expm1(-2 * nats / dim))
    x, noise = rng.normal(size=(2, rows, dim))
    return x, rho * x + math.sqrt(1 - rho**2) * noise


def test_units_mixing_tails_and_constant_columns_do_not_matter(rng):
    x, y = gaussians(rng, 1.5)
    awkward = np.column_stack([(x * [1e-3, 1, 1e3]) @ rng.normal(size=(3, 3)) + 50, 0 * x[:, 0]])
    for found in cpc.estimate_mi(torch.from_numpy(x), y), cpc.estimate_mi(awkward, np.exp(3 * y)):
        assert 1.25 < found.nats < 1.5 + 3 * found.standard_error < 1.75
        assert not found.is_limited_by_ceiling


def test_dependence_with_no_correlation_is_found(rng):
    x = rng.normal(size=(3000, 2))
    assert 0.5 < cpc.estimate_mi(x, x[:, 0] * x[:, 1] > 0).nats < math.log(2) + 0.03


def test_copies_of_independent_rows_show_nothing(rng):
    x, y = (np.tile(table, (8, 1)) for table in gaussians(rng, 0, rows=400, dim=10))
    found = cpc.estimate_mi(x, y)
    assert found.nats < 0.05 and found.rows["copies"] == 2800
    assert cpc.estimate_mi(x, y, keep_repeats=True).nats > 0.5


def test_a_constant_has_no_information(rng):
    assert abs(cpc.estimate_mi(np.ones(400), rng.normal(size=400)).nats) < 0.02


def test_too_much_information_is_said_to_meet_the_ceiling(rng):
    with torch.inference_mode():
        x = torch.randn(600, 6)
        found = cpc.estimate_mi(x, x)
    assert found.is_limited_by_ceiling and 4 < found.nats <= found.ceiling
    assert "ceiling limits" in str(found)


def test_test_rows_play_no_part_in_any_choice(rng, monkeypatch):
    x, y = gaussians(rng, 2, rows=800)
    calls = []

    def recording_choice(*arguments):
        calls.append(arguments)
        return readout.choose_readout(*arguments)

    monkeypatch.setattr(estimate, "choose_readout", recording_choice)
    honest = cpc.estimate_mi(x, y)
    y[np.random.default_rng(0).permutation(800) < 200] = 9 * rng.normal(size=(200, 3))
    assert cpc.estimate_mi(x, y).nats < 0 < honest.nats
    torch.testing.assert_close(*calls, atol=0, rtol=0)


def test_a_common_value_keeps_its_weight(rng):
    values, is_present = rng.normal(size=2000), rng.random(2000) < 0.3
    found = cpc.estimate_mi(values * is_present, values > 0)
    assert 0.1 < found.nats < 0.3 * math.log(2) + 3 * found.standard_error < 0.3


def test_a_rare_label_may_be_missing_from_a_split():
    labels = np.random.default_rng(1).random(400) < 0.01
    assert abs(cpc.estimate_mi(labels, labels).nats) < 0.15


def test_labels_recur_by_nature_and_detailed_rows_do_not(rng):
    labels = rng.integers(300, size=(2, 5000, 1))
    for x, y in labels, (labels[0], labels[0]), np.eye(300)[labels[..., 0]]:
        assert len(set(find_draws(x, y))) == 5000
    pictures = rng.normal(size=(200, 8)).round(1).repeat(25, axis=0)
    for y in pictures, labels[0], rng.normal(size=(5000, 2)):
        for draws in find_draws(pictures, y), find_draws(y, pictures):
            assert len(set(draws)) == 200 and (draws == draws[::25].repeat(25)).all()


def test_rescaling_whitens_by_the_training_rows_alone(rng):
    table = rng.normal(size=(2000, 4)) @ rng.normal(size=(4, 4))
    table[1000:] *= 2
    torch.testing.assert_close(
        rescaled(table, np.arange(1000))[:1000].T.cov(), torch.eye(4), atol=2e-3, rtol=0
    )


@pytest.mark.parametrize("alpha", [None, 0.1])
@pytest.mark.parametrize("copies", [1, 3])
def test_the_tiled_readout_is_the_oracles(alpha, copies):
    queries, keys = torch.randn(2, 150, 3)
    rule = readout.Readout(0.9, alpha, lambda scored: scored.log_reference, 0.25)
    reference, draws = torch.randn(70, 3), torch.randperm(150) // copies
    mask, worth = (draws != draws[:, None]).tolist(), 150 // copies - 1
    nats, _ = readout.evaluate(rule, scoring.EmbeddedPairs(queries, keys, draws), reference)
    scores = (0.9 * queries @ keys.T).tolist()
    log_q = [oracle.log_mean_exp(row) + 0.25 for row in (0.9 * queries @ reference.T).tolist()]
    want = oracle.alpha_row(scores, log_q, alpha or 1, mask, worth)
    want = want if alpha else oracle.infonce_pooled(scores, worth, mask)
    assert nats == pytest.approx(want, abs=1e-5)


def test_the_standard_error_is_the_spread_over_fresh_samples(rng):
    rule, readings = readout.Readout(1.0, None, lambda scored: scored.log_reference), []
    for _ in range(60):
        x, y = (torch.from_numpy(table).float() for table in gaussians(rng, 1, rows=128))
        readings.append(readout.evaluate(rule, scoring.EmbeddedPairs(x, y, torch.arange(128)), y))
    nats, errors = np.transpose(readings)
    assert errors.mean() == pytest.approx(nats.std(), rel=0.25)


def test_the_command_writes_what_the_call_returns(rng, tmp_path, capsys):
    x, y = gaussians(rng, 1, rows=400)
    np.save(tmp_path / "x.npy", np.asfortranarray(x.astype(">f8")))
    np.save(tmp_path / "y.npy", y[..., None])
    paths = [str(tmp_path / name) for name in ("x.npy", "y.npy", "r.json")]
    assert main(["mi", "estimate", *paths[:2], "--out", paths[2]]) == 0
    result, want = json.loads((tmp_path / "r.json").read_text()), cpc.estimate_mi(x, y)
    for key in "nats", "standard_error", "ceiling":
        assert result[key] == pytest.approx(getattr(want, key), abs=1e-3)
    assert f"{result['nats']:.3f}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (np.zeros(399), "has 400 rows and"),
        (np.where(np.arange(400) == 7, np.nan, 0), "first at index 7"),
        (np.array(["a"] * 400), "give real numbers"),
        (np.array([{}] * 400), "not a complete .npy"),
        (np.zeros((400, 20_001), bool), "past 20,000 columns"),
        (np.zeros(400), "200 distinct rows"),
        (b"1,2,3", "not a complete .npy"),
        (b"", "not a complete .npy"),
    ],
)
def test_bad_arrays_are_refused(rng, tmp_path, refusal, y, message):
    np.save(tmp_path / "x.npy", rng.normal(size=200).repeat(2))
    if isinstance(y, bytes):
        (tmp_path / "y.npy").write_bytes(y)
    else:
        np.save(tmp_path / "y.npy", y)
    command = ["mi", "estimate", tmp_path / "x.npy", tmp_path / "y.npy"]
    assert message in refusal(*command)
    assert "is not an estimate" in refusal(*command, "--out", tmp_path / "x.npy")
