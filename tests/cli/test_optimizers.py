"""`cpc fit --optimizer` and `--lr_scheduler`, and the short help."""

import math
import re
import shlex

import pytest
import torch

from cpc.cli import main
from cpc.cli.fit.help import SHORT_HELP
from cpc.cli.fit.settings import SettingsCLI
from cpc.runs.checkpoint import Checkpoint
from cpc.runs.metrics import read_metrics

SGD = ["--optimizer", "SGD", "--optimizer.lr", "0.1", "--optimizer.momentum", "0.9"]
COSINE = ["--lr_scheduler", "CosineAnnealingLR", "--lr_scheduler.T_max", "6"]
EVERY_STEP = ["--trainer.log_every_n_steps", "1"]


def rates(run):
    return [row["learning_rate"] for row in read_metrics(run)]


def test_an_optimizer_keeps_the_recipes_warm_up_and_decay(fit_arguments, tmp_path):
    assert main(fit_arguments(tmp_path, *SGD, *EVERY_STEP)) == 0
    assert rates(tmp_path) == pytest.approx([0.05, 0.1, 0.1, 0.1, 0.2 / 3, 0.1 / 3], rel=1e-4)
    (optimizer,) = Checkpoint.read(tmp_path).content["optimizer_states"]
    assert "momentum_buffer" in optimizer["state"][0]


def test_a_scheduler_alone_advances_at_every_step(fit_arguments, tmp_path):
    assert main(fit_arguments(tmp_path, *COSINE, *EVERY_STEP)) == 0
    want = [0.002 * (1 + math.cos(math.pi * step / 6)) for step in range(6)]
    assert rates(tmp_path) == pytest.approx(want, rel=1e-4)


PLATEAU = [
    "--lr_scheduler=pytorch_lightning.cli.ReduceLROnPlateau",
    "--lr_scheduler.monitor=mi_negatives",  # It never improves.
    "--lr_scheduler.patience=0",
    "--model.evaluate_every=2",
]


def test_a_plateau_lowers_the_rate_after_a_validation(fit_arguments, tmp_path):
    assert main(fit_arguments(tmp_path, *SGD, *PLATEAU, *EVERY_STEP)) == 0
    assert rates(tmp_path) == pytest.approx([0.1] * 4 + [0.01] * 2)


@pytest.mark.parametrize("scheduler", [COSINE, PLATEAU])
def test_both_resume_exactly_and_cannot_change(scheduler, fit_arguments, tmp_path, refusal):
    whole, parts = tmp_path / "whole", tmp_path / "parts"
    assert main(fit_arguments(whole, *SGD, *scheduler)) == 0
    assert main(fit_arguments(parts, *SGD, *scheduler, "--trainer.max_steps", 4)) == 0
    assert "optimizer was" in refusal(*fit_arguments(parts, *scheduler))
    assert main(["fit", f"--config={parts / 'config.yaml'}", "--trainer.max_steps=6"]) == 0
    got, want = (Checkpoint.read(run).content["state_dict"] for run in (parts, whole))
    torch.testing.assert_close(got, want, rtol=0, atol=0)


def test_compare_keeps_optimizers_apart(run, fit_arguments, tmp_path):
    assert main(fit_arguments(tmp_path / "sgd", *SGD)) == 0
    assert main(["compare", str(run), str(tmp_path / "sgd"), f"--out={tmp_path / 'out'}"]) == 0
    page = (tmp_path / "out/index.html").read_text()
    assert "2 variants" in page and "extended after" not in page


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([*SGD, "--model.learning_rate=1"], "--model.learning_rate does nothing"),
        ([*COSINE, "--model.decay_share", "1"], "--model.decay_share does nothing"),
        (["--optimizer=Nothing"], "Nothing"),
        (["--optimizer=SGD", "--optimizer.lr=-1"], "learning rate"),
        (["--lr_scheduler=CosineAnnealingLR"], "T_max"),
        ([*PLATEAU, "--lr_scheduler.monitor=val/loss"], "ReduceLROnPlateau monitors val/loss"),
        (["--model.loss=infonce2"], "choose from infonce, i_alpha, nwj"),
        (["--trust=no_such_module"], "set PYTHONPATH"),
    ],
)
def test_refusals(options, message, fit_arguments, tmp_path, refusal):
    assert message in refusal(*fit_arguments(tmp_path, *options))


def test_the_short_help_is_true(capsys):
    assert main(["fit", "--config=speech-fast", "--help"]) == 0
    assert len(capsys.readouterr().out.splitlines()) < 50
    for example in re.findall(r"^  cpc fit (.*)", SHORT_HELP.replace("\\\n", ""), re.MULTILINE):
        assert SettingsCLI(shlex.split(example)).settings()["run_dir"].startswith("runs/")
    with pytest.raises(SystemExit):
        main(["fit", "--help_all"])
    everything = capsys.readouterr().out
    listed = set(re.findall(r"^  (--[\w.]+)", SHORT_HELP, re.MULTILINE)) - {"--help_all"}
    assert len(listed) > 20 and listed <= set(re.findall(r"--[\w.]+", everything))
