import time
from typing import get_args
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch
import yaml

from cpc.cli import main
from cpc.cli.fit.run import FitCLI
from cpc.contrast import LOSSES, Negatives
from cpc.data.decoders import AudioWindows
from cpc.runs.checkpoint import Checkpoint
from cpc.runs.directory import read_record
from cpc.tasks.pretrain.step import TrainingStep
from tests.cli.outputs import metrics, weights


def test_a_run_writes_its_files_and_nothing_elsewhere(fit_arguments, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(fit_arguments("a", "--trainer.max_steps", 5, "--keep_checkpoints", 2)) == 0
    files = {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*") if path.is_file()}
    kept = {f"a/checkpoints/step-00000000{step}.ckpt" for step in (2, 5)}
    newest = {"a/checkpoints/last.ckpt", "a/checkpoints/previous.ckpt"}
    assert files - {"a/.lock"} == {"a/config.yaml", "a/metrics.csv", "a/run.json"} | kept | newest
    rows = metrics(tmp_path / "a")
    assert [row["step"] for row in rows] == [2, 4, 5] and Checkpoint.read("a").step == 5
    for name in "loss", "accuracy":
        steps = [rows[-1][f"{name}/step_{ahead}"] for ahead in (1, 2, 3)]
        assert rows[-1][name] == pytest.approx(sum(steps) / 3, rel=1e-4)


def test_the_saved_config_repeats_the_run_and_another_seed_does_not(run, tmp_path):
    command = ["fit", "--config", str(run / "config.yaml"), "--run_dir"]
    assert main([*command, str(tmp_path / "same")]) == 0
    assert main([*command, str(tmp_path / "other"), "--seed_everything", "1"]) == 0
    torch.testing.assert_close(weights(tmp_path / "same"), weights(run), rtol=0, atol=0)
    assert not torch.equal(
        *(weights(each)["objective.heads"] for each in (run, tmp_path / "other"))
    )


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
@pytest.mark.parametrize("loss", LOSSES)
def test_every_loss_learns_from_the_default_start(fit_arguments, tmp_path, loss, precision):
    options = ["--model.loss", loss, "--trainer.precision", precision, "--trainer.max_steps", 250]
    assert main(fit_arguments(tmp_path, *options, "--trainer.log_every_n_steps", 50)) == 0
    assert metrics(tmp_path)[-1]["loss"] < -0.3  # An untrained critic scores 0 or above.
    assert any("baseline" in name for name in weights(tmp_path)) == (loss == "i_alpha")


@pytest.mark.parametrize("negatives", get_args(Negatives))
def test_same_speaker_modes_get_pools_of_one_speaker(fit_arguments, tmp_path, negatives):
    cli = FitCLI(fit_arguments(tmp_path, "--model.negatives", negatives)[1:])
    cli.fit()
    batches, speakers = cli.datamodule.batches(), cli.datamodule.shards.index["group"]
    windows = np.concatenate([batches.crops(number)[0] for number in range(20)])
    pools = speakers[windows].reshape(-1, cli.model.objective.pool_size)
    assert (pools == pools[:, :1]).all() == negatives.startswith("same_speaker")


def test_the_start_says_what_a_step_is(fit_arguments, tmp_path, caplog):
    assert main(fit_arguments(tmp_path, "--trainer.accumulate_grad_batches", 3)) == 0
    for fact in "Global batch 12 windows of 30 frames", "720 samples", "59 negatives", "32-true":
        assert fact in caplog.text


def test_slow_data_shows_as_waiting(fit_arguments, tmp_path, monkeypatch):
    decode = AudioWindows.decode
    monkeypatch.setattr(AudioWindows, "decode", lambda *each: time.sleep(0.05) or decode(*each))
    assert main(fit_arguments(tmp_path)) == 0
    _, before, row = metrics(tmp_path)
    assert 0.1 <= row["data_wait_seconds"] < row["seconds"] - before["seconds"]


def test_an_option_beats_the_recipe_wherever_it_stands(fit_arguments, tmp_path):
    assert main(["fit", "--model.steps", "2", *fit_arguments(tmp_path)[1:]]) == 0
    assert yaml.safe_load((tmp_path / "config.yaml").read_text())["model"]["steps"] == 2


def test_the_paper_recipe_has_the_papers_sizes(shards, tmp_path):
    cli = FitCLI(["--config=speech-paper", f"--data.path={shards}", f"--run_dir={tmp_path}"])
    encoder, context = cli.model.backbone.encoder, cli.model.backbone.context
    convolutions = 512 * 10 + 512 * 512 * (8 + 4 + 4 + 4)
    assert sum(each.numel() for each in encoder.parameters()) == convolutions + 5 * 3 * 512
    assert sum(each.numel() for each in context.parameters()) == 3 * 256 * (512 + 256 + 2)
    assert (encoder.hop, encoder.receptive_field) == (160, 465)
    assert cli.model.objective.heads.shape == (12, 256, 512)
    candidates = cli.model.objective.candidates(torch.ones(8, 128, dtype=torch.bool))
    assert (candidates.num_negatives == 1023).all()
    assert (cli.datamodule.batch_size, cli.datamodule.decoder.window) == (8, 20480)
    assert (cli.model.learning_rate, cli.trainer.max_steps) == (2e-4, 300_000)


def test_the_text_and_agent_recipes_have_the_papers_sizes(text_shards, tmp_path):
    with torch.device("meta"):
        text = FitCLI(
            ["--config=text-paper", f"--data.path={text_shards}", f"--run_dir={tmp_path}"]
        )
    assert text.model.objective.heads.shape == (3, 2400, 2400) and text.datamodule.batch_size == 64
    agent = FitCLI(["--config=a2c-paper", "--data.env=CartPole-v1", f"--run_dir={tmp_path}"])
    assert (agent.model.unroll, agent.model.objective.steps) == (100, range(1, 31))
    assert agent.trainer.max_steps * agent.datamodule.batch_size * 100 == 10**9


@pytest.mark.parametrize("recipe", ["speech-paper", "speech-small", "speech-fast"])
def test_every_recipe_is_listed_and_runs(recipe, shards, tmp_path, capsys):
    assert main(["recipes"]) == 0 and recipe in capsys.readouterr().out
    options = [f"--data.path={shards}", f"--run_dir={tmp_path}", "--data.held_out=0"]
    assert main(["fit", "--config", recipe, *options, "--trainer.max_steps=1"]) == 0
    assert weights(tmp_path)["objective.heads"].any()


def test_divergence_stops_the_run_and_keeps_the_last_good_checkpoint(
    fit_arguments, tmp_path, refusal, monkeypatch
):
    forward, factors = TrainingStep.forward, iter([1, 1, 1, 1, torch.nan, 1])
    monkeypatch.setattr(TrainingStep, "forward", lambda s, x, *n: forward(s, x * next(factors), *n))
    options = ["--checkpoint_every", 1, "--trainer.log_every_n_steps", 100]
    assert "not finite by step 5" in refusal(*fit_arguments(tmp_path, *options))
    assert Checkpoint.read(tmp_path).step == 4
    assert "not finite" in read_record(tmp_path)["failure"]
    assert all(each.isfinite().all() for each in weights(tmp_path).values())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--model.los", "nwj"], "did you mean --model.loss?"),
        (["--model.loss", "nce"], "infonce"),
        (["--model.loss", "i_alpha", "--model.alpha", "2"], "is outside 0 to 1"),
        (["--model.alpha", "0.9"], "does nothing for infonce"),
        (["--trainer.overfit_batches", "1"], "does not apply"),
        (["--trainer.fast_dev_run", "true"], "does not apply"),
        (["--trainer.logger", "true"], "pass --wandb"),
        (["--trainer.strategy", "ddp_spawn"], "only DDP"),
        (["--checkpoint_minutes", "0"], "not positive"),
        (["--model.steps", "30"], "cannot predict 30 ahead"),
        (["--model.encoder", "nowhere.Encoder"], "nowhere"),
        (["--model.context.dim", "0"], "dim=0"),
        (["--data.path", "nowhere"], "nowhere does not exist"),
        (["--data.batch_size", "4000"], "lower --data.batch_size"),
        (["--config", "speech-fats"], "speech-fast"),
        (["--trainer.max_epochs", "3"], "max_steps"),
        (["--trainer.accelerator", "abacus"], "abacus"),
        (["--seed_everything", "-1"], "-1"),
    ],
)
def test_bad_settings_get_one_line(fit_arguments, tmp_path, refusal, options, message):
    assert message in refusal(*fit_arguments(tmp_path, *options))


def test_weights_that_are_finite_but_useless_have_diverged(fit_arguments, tmp_path, refusal):
    options = ["--model.learning_rate", 1e30, "--trainer.max_steps", 1]
    assert "validation features" in refusal(*fit_arguments(tmp_path, *options))


def test_a_run_that_ends_early_logs_and_saves_its_last_step(fit_arguments, tmp_path):
    options = ["--trainer.max_steps", 10**6, "--trainer.log_every_n_steps", 10**6]
    assert main(fit_arguments(tmp_path, *options, "--trainer.max_time", "00:00:00:01")) == 0
    assert [row["step"] for row in metrics(tmp_path)] == [Checkpoint.read(tmp_path).step]


def test_ctrl_c_has_its_own_status(fit_arguments, tmp_path, monkeypatch):
    monkeypatch.setattr(TrainingStep, "forward", MagicMock(side_effect=KeyboardInterrupt))
    monkeypatch.setattr("signal.signal", MagicMock())  # Lightning would leave SIGINT ignored.
    assert main(fit_arguments(tmp_path)) == 130


def test_a_users_own_config_file_is_never_overwritten(fit_arguments, tmp_path, refusal):
    (tmp_path / "config.yaml").write_text("mine")
    assert "choose a new --run_dir" in refusal(*fit_arguments(tmp_path))
    assert (tmp_path / "config.yaml").read_text() == "mine"


def test_a_run_that_ends_worse_than_chance_is_marked(
    fit_arguments, shards, tmp_path, caplog, capsys, monkeypatch
):
    monkeypatch.setattr("cpc.tasks.probe.linear.evaluation.MIN_STEPS", 10)
    options = ["--model.identity", 50, "--model.learning_rate", 1e-9]
    assert main(fit_arguments(tmp_path, *options)) == 0
    assert "Warning: this run is worse than chance" in caplog.text
    assert "worse than chance" in read_record(tmp_path)["warning"]
    assert main(["probe", str(tmp_path), f"--data={shards}", "--task=speaker"]) == 0
    assert "worse than chance" in capsys.readouterr().out
