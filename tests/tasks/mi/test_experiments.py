import csv
import math

import numpy as np
import pytest
import torch

from cpc.cli import main
from cpc.tasks.mi.paper import factor_scores, gaussians, optimal, sprites, staircase, traces

# Means at batch 64, from 20,000 batches of an independent implementation.
REFERENCE = {
    2: {"NWJ": 2.001, "InfoNCE": 1.813, "I_alpha 0.5": 1.926, "DV": 2.006, "Eq. 13": 2.161},
    10: {"InfoNCE": 4.122, "I_alpha 0.01": 8.346, "I_alpha 0.99": 4.742, "Eq. 13": 16.26},
}


def table(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.mark.parametrize("nats", REFERENCE)
def test_the_optimal_critic_gives_the_reference_values(nats):
    found = optimal.estimates(nats, 64, 500, seed=0)
    for name, want in REFERENCE[nats].items():
        assert abs(found[name].mean() - want) < 4 * found[name].std() / 500**0.5, name


def test_the_log_ratio_is_that_of_the_densities():
    pairs = gaussians.draw("gaussian", 0.7, (3,), torch.manual_seed(0))
    normal, (x, y) = torch.distributions.Normal, pairs
    want = normal(0.7 * x[2], 0.51**0.5).log_prob(y[1]) - normal(0, 1).log_prob(y[1])
    assert gaussians.log_ratio(pairs, 0.7)[1, 2].item() == pytest.approx(
        want.sum().item(), abs=1e-3
    )


def test_only_the_unsaturated_bound_has_an_unbiased_gradient():
    nwj, batch = (
        optimal.encoder_gradient_errors(2, 16, alpha, 3000, seed=0).mean() for alpha in (0, 1)
    )
    assert abs(nwj) < 0.03 and batch < -0.15


def test_dependent_negatives_pass_the_truth_unless_pooled():
    found = optimal.dependent_negatives(128, seed=0)
    assert found["InfoNCE"] == pytest.approx(6.667, abs=0.01)
    assert found["I_alpha 0.5"] == pytest.approx(6.84, abs=0.01)
    assert (
        found["InfoNCE, pooled"]
        < found["I_alpha 0.5, pooled"]
        < found["Truth"]
        == pytest.approx(math.log(256))
    )


@pytest.mark.parametrize("name", staircase.CRITIC_METHODS)
def test_each_method_follows_the_staircase(name):
    trace = staircase.StaircaseRun("gaussian", "separable", name, steps=30).train()
    assert abs(trace[0, 0]) < 0.5 and 1.5 < np.median(trace[-1]) < 10


def test_the_benchmark_writes_its_tables_and_keeps_its_traces(tmp_path, monkeypatch, refusal):
    monkeypatch.setattr(staircase, "QUICK_STEPS_PER_STAIR", 10)
    monkeypatch.setattr(traces, "usable_cores", lambda: 1)
    command = ["mi", "benchmark", "--quick", "--parts", "staircase", "dependent", "--tasks"]
    command += ["gaussian", "--bounds", "infonce", "smile", "eq12", "--out", str(tmp_path)]
    assert main([*command, "--wandb", "tests"]) == 0
    first = table(tmp_path / "table-3.csv")
    assert [row["Bound"] for row in first] == ["InfoNCE", "Eq. 12"]
    assert float(first[1]["MI 10"]) == pytest.approx(4.122, abs=0.15)
    assert {row["Estimate"] for row in table(tmp_path / "no-bounds.csv")} == {"SMILE"}
    assert len(list(tmp_path.glob("wandb/offline-run-*/files/media/**/*.png"))) == 2
    monkeypatch.setattr(staircase.StaircaseRun, "train", lambda _: pytest.fail("trained again"))
    assert main(command) == 0 and table(tmp_path / "table-3.csv") == first
    assert "holds other files" in refusal(*command[:-1], tmp_path.parent)
    assert "'dv' is unknown" in refusal(*command, "--bounds", "dv")


def test_rendered_sprites_follow_their_factors():
    rendered = sprites.RenderedSprites()
    items = torch.randint(len(rendered.classes), (500,))
    images, (_, scale, _, x, y) = rendered.images(items)[:, 0], rendered.classes[items].T
    area = images.sum(dim=(1, 2))
    for axis, position in (1, x), (2, y):
        centre = (images.sum(dim=axis) * torch.arange(64)).sum(dim=1) / area
        assert (centre - 16 - position).abs().max() < 2
    assert len(rendered.classes) == 737_280 and np.corrcoef(area.sqrt(), scale)[0, 1] > 0.9
    assert not images[:, [0, -1]].any() and not images[:, :, [0, -1]].any()


def test_a_factor_is_scored_on_held_out_rows():
    latents = np.random.default_rng(0).normal(size=(2000, 3))
    found = factor_scores.score_factor(latents, latents[:, 1] ** 2)
    assert found.best_latent == 1 and min(found.from_all, found.from_best) > 0.75
    assert (
        max(factor_scores.score_factor(latents, np.random.default_rng(1).normal(size=2000))[:2])
        < 0.02
    )


def test_infomax_finds_positions_in_a_file_of_the_official_form(tmp_path, refusal):
    rendered, items = sprites.RenderedSprites(), torch.randperm(737_280)[:1200]
    classes = np.pad(rendered.classes[items], [(0, 0), (1, 0)])
    images = rendered.images(items)[:, 0].to(torch.uint8)
    np.savez_compressed(tmp_path / "a.npz", imgs=images, latents_classes=classes, metadata={})
    assert (
        sprites.OfficialSprites(tmp_path / "a.npz")
        .images(torch.arange(9))
        .equal(rendered.images(items[:9]))
    )
    command = ["mi", "sprites", "--steps", "80", "--out", str(tmp_path / "out"), "--data"]
    assert main([*command, str(tmp_path / "a.npz")]) == 0
    found = {
        row["Factor"]: float(row["From all latents"]) for row in table(tmp_path / "out/sprites.csv")
    }
    assert min(found["x"], found["y"]) > 0.5 > found["rotation"]
    (tmp_path / "cut.npz").write_bytes((tmp_path / "a.npz").read_bytes()[:999])
    assert "not a complete dSprites" in refusal(*command, tmp_path / "cut.npz")
