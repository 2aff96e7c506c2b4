"""Lightning's own callbacks and options under `cpc fit`."""

import json
from fractions import Fraction

import numpy as np
import pytest
import pytorch_lightning as pl
import torch

import cpc
from cpc import models
from cpc.cli import main
from cpc.report.study import Study
from cpc.runs.checkpoint import Checkpoint
from cpc.runs.directory import read_record
from tests.cli.jobs import fault
from tests.cli.outputs import assert_same_run, metrics, weights


def callback(name, **arguments):
    return ["--trainer.callbacks+", json.dumps({"class_path": name, "init_args": arguments})]


def evaluated_steps(folder):
    return [row["step"] for row in metrics(folder) if "mi/infonce/mean" in row]


@pytest.mark.parametrize(("accumulation", "steps"), [(1, [4, 6]), (4, [1, 2, 3, 4, 5, 6])])
def test_val_check_interval_counts_batches(fit_arguments, tmp_path, accumulation, steps):
    options = ["--trainer.val_check_interval", 4, "--trainer.accumulate_grad_batches", accumulation]
    assert main(fit_arguments(tmp_path, *options)) == 0
    assert evaluated_steps(tmp_path) == steps


def test_val_check_interval_may_be_a_duration(fit_arguments, tmp_path):
    options = ["--trainer.val_check_interval", "00:00:00:01", *fault("", 2, sleep=1.1)]
    assert main(fit_arguments(tmp_path, *options)) == 0
    assert evaluated_steps(tmp_path)[0] == 2


def test_early_stopping_ends_a_run_for_good(fit_arguments, tmp_path, caplog):
    never_better = callback("EarlyStopping", monitor="mi/infonce/mean", min_delta=99, patience=2)
    options = ["--trainer.max_steps", 50, "--trainer.val_check_interval", 2]
    arguments = fit_arguments(tmp_path / "a", *options)
    for _ in range(2):
        assert main([*arguments, *never_better]) == 0
        assert Checkpoint.read(tmp_path / "a").step == 6
    assert "where it stopped early" in caplog.text and "already finished" in caplog.text
    assert main(fit_arguments(tmp_path / "b", *options, *never_better, "--seed_everything", 1)) == 0
    (variant,) = Study.read([tmp_path]).variants
    assert len(variant.runs) == 2 and "unfinished" not in variant.label
    assert variant.runs[0].cautions == ["a stopped early, at step 6 of 50."]
    assert main([*arguments, "--trainer.val_check_interval=50"]) == 0
    assert Checkpoint.read(tmp_path / "a").step == 50
    assert "stopped_early_at" not in read_record(tmp_path / "a")


def test_early_stopping_watches_an_agents_return(tmp_path):
    enough = callback("EarlyStopping", monitor="episode_return", mode="max", stopping_threshold=1)
    options = ["--data.env=CartPole-v1", "--trainer.log_every_n_steps=1", f"--run_dir={tmp_path}"]
    assert main(["fit", "--config=a2c-fast", *options, *enough]) == 0
    assert sum("episode_return" in row for row in metrics(tmp_path)) == 1


def test_a_monitor_that_is_not_logged_is_named(fit_arguments, tmp_path, refusal):
    line = refusal(*fit_arguments(tmp_path, *callback("EarlyStopping", monitor="mi/infonce")))
    assert "monitors mi/infonce," in line and "mi/infonce/mean" in line


def test_model_checkpoint_keeps_the_best(fit_arguments, tmp_path):
    best = {"monitor": "loss", "mode": "max", "dirpath": str(tmp_path / "best"), "filename": "best"}
    options = ["--trainer.val_check_interval", 2, *callback("ModelCheckpoint", **best)]
    assert main(fit_arguments(tmp_path / "a", *options)) == 0
    step = max(metrics(tmp_path / "a"), key=lambda row: row["loss"])["step"]
    assert Checkpoint.read(tmp_path / "best/best.ckpt").step == step < 6


class LogStep(pl.Callback):
    def on_train_batch_end(self, trainer, task, *_):
        task.log("own_step", float(trainer.global_step))


def test_what_callbacks_log_joins_the_row_of_its_step(fit_arguments, run, tmp_path):
    options = [*callback("LearningRateMonitor"), *callback(f"{__name__}.LogStep")]
    assert main(fit_arguments(tmp_path, *options)) == 0
    assert_same_run(tmp_path, run)
    for row in metrics(tmp_path):
        assert row["lr-AdamW"] == pytest.approx(row["learning_rate"], rel=1e-5)
        assert row["own_step"] == row["step"]


def test_a_negative_clip_means_no_clipping(fit_arguments, tmp_path):
    for clip in -1, "null":
        assert main(fit_arguments(tmp_path / str(clip), "--trainer.gradient_clip_val", clip)) == 0
    torch.testing.assert_close(weights(tmp_path / "-1"), weights(tmp_path / "null"), atol=0, rtol=0)


class WithNumPy(models.AudioEncoder):
    def __init__(self, shape: tuple[int, int] = (2, 4), state: str = "number"):
        super().__init__(dim=np.prod(shape), hop=np.int64(160), receptive_field=160)
        self.linear, self.state = torch.nn.Linear(160, self.dim), state

    def encode(self, padded):
        return self.linear(padded.unflatten(1, (-1, 160)))

    def get_extra_state(self):
        return {"gain": np.float32(0.5) if self.state == "number" else Fraction(1, 2)}

    def set_extra_state(self, state):
        self.gain = state["gain"]


def test_numpy_numbers_in_a_users_module_leave_its_checkpoint_sound(fit_arguments, tmp_path):
    assert main(fit_arguments(tmp_path, "--model.encoder", f"{__name__}.WithNumPy")) == 0
    encoder = cpc.load(tmp_path, trust=[__name__]).encoder
    assert (encoder.dim, encoder.gain) == (8, 0.5)


def test_state_that_would_not_load_is_refused_when_saved(fit_arguments, tmp_path, refusal):
    options = ["--model.encoder", f"{__name__}.WithNumPy", "--model.encoder.state", "object"]
    assert "fractions.Fraction" in refusal(*fit_arguments(tmp_path, *options))
