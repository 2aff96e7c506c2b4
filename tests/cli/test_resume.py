import os
import shutil
import signal

import pytest
import torch

from cpc.cli import main
from cpc.data.synthetic import write_corpus
from cpc.runs.checkpoint import Checkpoint
from cpc.tasks.pretrain import Pretrain
from tests.cli.outputs import metrics, weights
from tests.data.recordings import prepare


@pytest.fixture
def finished(run, tmp_path):
    return shutil.copytree(run, tmp_path / "copy")


@pytest.mark.parametrize("accumulation", [1, 2])
def test_a_stopped_run_ends_with_the_bits_of_an_unbroken_one(
    fit_arguments, tmp_path, monkeypatch, accumulation
):
    options = ["--model.loss", "i_alpha", "--model.num_negatives", 9, "--checkpoint_every", 4]
    options += ["--trainer.max_steps", 10, "--trainer.accumulate_grad_batches", accumulation]
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    assert main(fit_arguments(whole, *options)) == 0

    def terminate_late(task, *_):
        if task.global_step == 7:
            os.kill(os.getpid(), signal.SIGTERM)

    with monkeypatch.context() as patched, pytest.raises(SystemExit, match="143"):
        patched.setattr(Pretrain, "on_train_batch_end", terminate_late)
        main(fit_arguments(broken, *options))
    assert Checkpoint.read(broken).step == 4 and metrics(broken)[-1]["step"] == 6
    assert main(fit_arguments(broken, *options)) == 0
    torch.testing.assert_close(weights(broken), weights(whole), rtol=0, atol=0)
    histories = [[(row["step"], row["loss"]) for row in metrics(each)] for each in (broken, whole)]
    assert histories[0] == histories[1]


def test_a_finished_run_is_left_alone_and_more_steps_extend_it(fit_arguments, run, finished):
    assert main(fit_arguments(finished)) == 0
    for name in "checkpoints/last.ckpt", "metrics.csv", "config.yaml":
        assert (finished / name).read_bytes() == (run / name).read_bytes()
    assert main(fit_arguments(finished, "--trainer.max_steps", 8)) == 0
    assert [row["step"] for row in metrics(finished)] == [2, 4, 6, 8]


@pytest.mark.parametrize(
    ("options", "difference"),
    [
        (["--model.loss", "nwj"], "model.loss was infonce, now nwj"),
        (["--model.context.dim", "8"], "model.context.dim was 32, now 8"),
        (["--seed_everything", "3"], "seed_everything was 0, now 3"),
    ],
)
def test_other_settings_are_refused(fit_arguments, run, finished, refusal, options, difference):
    assert difference in refusal(*fit_arguments(finished, *options))
    assert (finished / "config.yaml").read_text() == (run / "config.yaml").read_text()


def test_moved_shards_are_fine_but_other_data_is_refused(fit_arguments, shards, finished, refusal):
    moved = shutil.copytree(shards, finished.parent / "moved")
    assert main(fit_arguments(finished, "--data.path", moved)) == 0
    write_corpus(finished.parent / "audio", speakers=2, utterances=2, seconds=2)
    other = prepare(finished.parent).folder
    assert "other data" in refusal(*fit_arguments(finished, "--data.path", other))
