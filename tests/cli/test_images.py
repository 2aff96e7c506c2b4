"""Images through `cpc fit` and `cpc compare`."""

import csv
import json
import shutil

import pytest
import torch

from cpc import models
from cpc.cli import main
from cpc.cli.fit.run import FitCLI
from cpc.report.neighbours import nearest
from cpc.tasks.pretrain import plan
from cpc.tasks.probe.linear import evaluation
from tests.cli.outputs import metrics, weights


class Leaky(models.ConvNetEncoder):
    def __init__(self, **options):
        super().__init__(**options)
        self.norm = torch.nn.BatchNorm2d(3)

    def encode(self, patches):
        return super().encode(self.norm(patches))


def test_the_recipes_have_their_stated_sizes(image_shards, tmp_path):
    def model(recipe):
        where = [f"--data.path={image_shards}", f"--run_dir={tmp_path}"]
        cli = FitCLI(["--config", recipe, *where, "--trainer.accelerator=cpu"])
        size, encoder = cli.datamodule.decoder.size, cli.model.backbone.encoder
        assert (size - encoder.patch) % encoder.stride == 0
        grid = encoder.cut(torch.zeros(1, 3, size, size)).shape[1:]
        objective = cli.model.objective
        return [*grid, encoder.dim], list(objective.steps), len(objective.directions)

    assert model("image-paper") == ([7, 7, 3, 64, 64, 1024], [2, 3, 4, 5, 6], 1)
    assert model("image-v2") == ([6, 6, 3, 80, 80, 2048], [3, 4, 5], 4)


@pytest.mark.parametrize("recipe", ["image-paper", "image-v2"])
def test_the_large_recipes_take_a_step(recipe, image_shards, tmp_path, start):
    options = [f"--data.path={image_shards}", f"--run_dir={tmp_path}", "--trainer.devices=1"]
    options += ["--data.batch_size=1", "--data.held_out=0", "--trainer.max_steps=1"]
    # In a process of its own, since the gigabytes that it keeps would slow every later fork.
    start(
        ["fit", "--config", recipe, *options, "--trainer.precision=32-true", "--keep_checkpoints=0"]
    ).ends_with(0)
    assert weights(tmp_path)["objective.heads"].any()


@pytest.mark.parametrize("loss", ["infonce", "nwj", "i_alpha"])
def test_each_loss_learns_and_is_measured_on_held_out_images(image_fit, tmp_path, loss):
    options = ["--model.loss", loss, "--model.learning_rate", 0.02, "--trainer.max_steps", 80]
    assert main(image_fit(tmp_path, *options, "--trainer.log_every_n_steps", 20)) == 0
    last = metrics(tmp_path)[-1]
    assert last["loss"] < -0.3 and 0.3 < last["mi/infonce/step_2"] < last["mi_ceiling/infonce"]


def test_a_resumed_run_has_the_bits_of_an_unbroken_one(image_fit, tmp_path):
    for name, steps in ("whole", 6), ("resumed", 3), ("resumed", 6):
        options = ["--model.decay_share", 0, "--trainer.max_steps", steps]
        assert main(image_fit(tmp_path / name, *options, "--model.encoder.zoom", 0.2)) == 0
    whole, resumed = weights(tmp_path / "whole"), weights(tmp_path / "resumed")
    torch.testing.assert_close(resumed, whole, atol=0, rtol=0)


def test_prepared_image_shards_also_stream(image_fit, image_shards, tmp_path):
    assert main(image_fit(tmp_path, "--data.path", image_shards / "train-*.tar")) == 0
    assert metrics(tmp_path)[-1]["step"] == 6


def test_activations_are_recomputed_where_memory_is_short(
    image_fit, image_run, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(plan, "total_memory", lambda _: 200_000)
    plans, make = [], plan.Plan
    monkeypatch.setattr(plan, "Plan", lambda *fields: plans.append(make(*fields)) or plans[-1])
    assert main(image_fit(tmp_path)) == 0
    assert 2 <= plans[0].pieces <= 8 and "recomputing" in caplog.text
    assert metrics(tmp_path)[-1]["loss"] == pytest.approx(metrics(image_run)[-1]["loss"], abs=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--model.skip", 0], "shares pixels"),
        (["--model.steps", 2], "cannot predict 3 ahead"),
        (["--model.negatives", "same_speaker"], "has no speakers"),
        (["--model.context", "cpc.models.GRUContext"], "reads sequences"),
        (["--data.decoder.size", 6], "sides of at least 8"),
        (["--model.encoder", f"{__name__}.Leaky"], "Leaky sees the other inputs of its batch"),
        (["--model.encoder.grey", 30], "grey=30"),
    ],
)
def test_settings_that_do_not_suit_images_are_refused(
    image_fit, tmp_path, refusal, options, message
):
    assert message in refusal(*image_fit(tmp_path, *options))


def test_the_report_has_every_score_and_the_patches(image_run, image_shards, tmp_path, monkeypatch):
    monkeypatch.setattr(evaluation, "MIN_STEPS", 20)
    run = shutil.copytree(image_run, tmp_path / "run")
    assert main(["probe", str(run), "--data", str(image_shards), "--task", "label"]) == 0
    assert main(["compare", str(run), "--out", str(tmp_path)]) == 0
    page = (tmp_path / "index.html").read_text()
    assert "Patches beside their nearest" in page and "speaker" not in page and "per image" in page
    details = json.loads(next((run / "probes").glob("*.json")).read_text())["details"]
    rows = csv.DictReader((tmp_path / "table.csv").read_text().splitlines())
    titles = {"": "accuracy", ", top-5": "top5_accuracy", ", neighbours": "neighbour_accuracy"}
    titles[", balanced"] = "balanced_accuracy"
    for row, want in zip(rows, details.values(), strict=True):
        for title, score in [pair for pair in titles.items() if pair[1] in want]:
            assert float(row[f"Labels{title}: mean"]) == pytest.approx(100 * want[score], abs=0.01)


def test_a_patchs_neighbours_are_the_closest_of_other_images():
    z = torch.randn(9, 5, 40)
    z[7, 1], z[3, 4], z[1, 0] = z[1, 2], z[1, 2] + 0.3 * torch.randn(40), z[1, 2]
    images, patches = nearest(z, 2, 2)
    assert (images[1].tolist(), patches[1].tolist()) == ([1, 7, 3], [2, 1, 4])
