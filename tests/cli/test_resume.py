import faulthandler
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import pytorch_lightning as pl
import torch

from cpc.cli import main
from cpc.data.audio.synthetic import write_corpus
from cpc.report.study import Study
from cpc.runs.checkpoint import Checkpoint
from cpc.runs.directory import read_record
from tests.cli.jobs import eventually, fault
from tests.cli.outputs import assert_same_run, metrics
from tests.data.recordings import prepare

RANDOM = ["--model.loss", "i_alpha", "--model.num_negatives", 9, "--trainer.max_steps", 10]


@pytest.fixture
def finished(run, tmp_path):
    return shutil.copytree(run, tmp_path / "copy")


@pytest.fixture
def unfinished(fit_arguments, tmp_path):
    """Stopped at step 5 of 6, with step 4 in previous.ckpt."""
    options = ["--checkpoint_every", 2, *fault("SIGTERM", 5)]
    assert main(fit_arguments(tmp_path / "run", *options)) == 143
    return tmp_path / "run"


@pytest.mark.parametrize("accumulation", [1, 2])
def test_each_signal_saves_and_the_run_ends_as_an_unbroken_one(
    fit_arguments, tmp_path, accumulation
):
    options = [*RANDOM, "--trainer.accumulate_grad_batches", accumulation]
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    assert main(fit_arguments(whole, *options)) == 0
    for name, step in ("SIGTERM", 3), ("SIGUSR1", 4), ("SIGUSR1", 7):
        status = main(fit_arguments(broken, *options, *fault(name, step)))
        assert status == 128 + signal.Signals[name] and Checkpoint.read(broken).step == step
    assert main(fit_arguments(broken, *options, *fault("SIGTERM", 10))) == 0  # It is finished.
    assert_same_run(broken, whole)
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


class TakeSignal(pl.Callback):
    """Installs a handler behind Python's back, as Triton's compiler does."""

    def on_train_batch_start(self, trainer, *_):
        if trainer.global_step == 0:
            faulthandler.register(signal.SIGUSR1, sys.__stderr__)


def test_a_signal_stops_a_run_after_a_library_has_taken_it(fit_arguments, tmp_path, start):
    takes_it = f"--trainer.callbacks+={__name__}.TakeSignal"
    start(fit_arguments(tmp_path / "run", *fault("SIGUSR1", 3), takes_it)).ends_with(138)
    assert Checkpoint.read(tmp_path / "run").step == 3


def test_ctrl_c_saves_too(fit_arguments, tmp_path):
    assert main(fit_arguments(tmp_path, *fault("SIGINT", 3))) == 130
    assert Checkpoint.read(tmp_path).step == 3


def test_a_stuck_process_still_exits_after_a_signal(fit_arguments, tmp_path, start):
    impatient = "from cpc.runs import signals; signals.GRACE_SECONDS = 0.5"
    arguments = fit_arguments(tmp_path / "run", *fault("SIGTERM", 2, sleep=1000))
    assert "still busy" in start(arguments, before=impatient).ends_with(143)


def test_a_second_job_is_refused_until_the_first_is_killed(
    fit_arguments, run, tmp_path, start, refusal
):
    folder = tmp_path / "run"
    job = start(fit_arguments(folder, "--data.num_workers", 1, *fault("", 4, sleep=1000)))
    eventually(lambda: (folder / "metrics.csv").exists() and metrics(folder))
    before, identity = metrics(folder), read_record(folder)["id"]
    assert "another job is running" in refusal(*fit_arguments(folder))
    assert metrics(folder) == before
    job.process.kill()
    assert main(fit_arguments(folder)) == 0
    assert [row["step"] for row in metrics(folder)] == [2, 4, 6]
    assert read_record(folder)["id"] == identity  # Though no checkpoint had been written.
    eventually(lambda: not job.survivors())


def test_checkpoints_also_go_by_time(fit_arguments, tmp_path):
    options = ["--checkpoint_minutes", 0.02, *fault("", 2, sleep=1.3)]
    assert main(fit_arguments(tmp_path, *options, "--trainer.max_steps", 3)) == 0
    assert Checkpoint.read(tmp_path / "checkpoints/previous.ckpt").step == 2


def test_a_finished_run_is_left_alone(fit_arguments, run, finished):
    assert main(fit_arguments(finished)) == 0
    for name in "checkpoints/last.ckpt", "metrics.csv", "config.yaml":
        assert (finished / name).read_bytes() == (run / name).read_bytes()


@pytest.mark.parametrize("accumulation", [1, 3])
def test_an_extended_run_equals_the_longer_one(fit_arguments, tmp_path, accumulation):
    # The short run decays only after its last step, so it is the start of the long one.
    options = ["--model.decay_share", 0.1, "--trainer.accumulate_grad_batches", accumulation]
    for name, steps in ("long", 12), ("short", 6), ("short", 12):
        assert main(fit_arguments(tmp_path / name, *options, "--trainer.max_steps", steps)) == 0
    assert_same_run(tmp_path / "short", tmp_path / "long")


class StopWithinStep(pl.Callback):
    """As --trainer.max_time may."""

    def on_train_batch_end(self, trainer, task, outputs, batch, index):
        trainer.should_stop = batch.number == 9


def test_a_stop_between_accumulated_batches_resumes_exactly(fit_arguments, tmp_path):
    options = ["--trainer.accumulate_grad_batches", 3]
    stop = ["--trainer.callbacks", f"{__name__}.StopWithinStep"]
    for name, more in ("whole", []), ("broken", stop), ("broken", []):
        assert main(fit_arguments(tmp_path / name, *options, *more)) == 0
    states = [Checkpoint.read(tmp_path / each).content for each in ("whole", "broken")]
    assert states[0]["state_dict"]["objective.heads"].equal(
        states[1]["state_dict"]["objective.heads"]
    )


@pytest.mark.parametrize(
    ("options", "difference"),
    [
        (["--model.loss", "nwj"], "model.loss was infonce, now nwj"),
        (["--model.learning_rate", "0.1"], "model.learning_rate was 0.004, now 0.1"),
        (["--model.context.dim", "8"], "model.context.dim was 32, now 8"),
        (["--model.compile", "true"], "model.compile was False, now True"),
        (["--data.batch_size", "2"], "data.batch_size was 4, now 2"),
        (["--trainer.max_steps", "5"], "trainer.max_steps was 6, now 5"),
        (["--trainer.precision", "bf16-mixed"], "was 32-true, now bf16-mixed"),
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
    assert "data is not the same" in refusal(*fit_arguments(finished, "--data.path", other))


@pytest.mark.parametrize("had_bf16", [False, True])
def test_other_hardware_keeps_the_first_choices(
    fit_arguments, tmp_path, monkeypatch, caplog, had_bf16
):
    arguments = fit_arguments(tmp_path, "--trainer.precision", "null")
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)
    monkeypatch.setattr("cpc.contrast.scoring._maybe_compiled", lambda function, _: function)
    monkeypatch.setattr("cpc.cli.fit.run.has_fast_bf16", lambda _: had_bf16)
    assert main([*arguments, "--model.compile", "true", *fault("SIGTERM", 2)]) == 143
    monkeypatch.setattr("cpc.cli.fit.run.has_fast_bf16", lambda _: not had_bf16)
    assert main(arguments) == 0
    precision = "bf16-mixed" if had_bf16 else "32-true"
    assert caplog.text.count(f"precision {precision}, compiled") == 2


@pytest.mark.parametrize("damage", ["cut", "flipped", "gone"])
def test_a_damaged_checkpoint_falls_back_and_says_so(
    fit_arguments, run, unfinished, caplog, damage
):
    last = unfinished / "checkpoints/last.ckpt"
    content = bytearray(last.read_bytes())
    content[len(content) // 2 : len(content) // 2 + 300] = b"x" * 300
    last.unlink() if damage == "gone" else last.write_bytes(
        content[: 999 if damage == "cut" else None]
    )
    assert main(fit_arguments(unfinished)) == 0
    assert "falling back to" in caplog.text and "previous.ckpt, step 4" in caplog.text
    assert Checkpoint.read(last.with_name("previous.ckpt")).step == 4
    assert_same_run(unfinished, run)


def test_a_kept_checkpoint_is_the_last_resort(fit_arguments, run, tmp_path):
    arguments = fit_arguments(tmp_path, "--keep_checkpoints", 2)
    assert main(arguments) == 0
    for name in "last", "previous":
        (tmp_path / f"checkpoints/{name}.ckpt").write_bytes(b"damaged")
    assert main(arguments) == 0
    assert_same_run(tmp_path, run)


def test_starting_over_is_a_new_run_to_which_no_old_result_belongs(fit_arguments, run, finished):
    shutil.rmtree(finished / "checkpoints")
    (finished / "probes").mkdir()
    assert main(fit_arguments(finished)) == 0
    assert read_record(finished)["id"] != read_record(run)["id"]
    assert [each.name for each in finished.glob("probes*")] == [f"probes-{read_record(run)['id']}"]


def test_with_no_sound_checkpoint_nothing_starts_over(fit_arguments, unfinished, refusal):
    for path in (unfinished / "checkpoints").iterdir():
        path.write_bytes(b"damaged")
    assert "is damaged" in refusal(*fit_arguments(unfinished))
    assert len(metrics(unfinished)) == 2


def test_a_torn_end_of_the_metrics_is_dropped(fit_arguments, run, unfinished):
    with (unfinished / "metrics.csv").open("ab") as file:
        file.write(b"6,0.\0\0\0\0\0\n\0")
    assert main(fit_arguments(unfinished)) == 0
    assert_same_run(unfinished, run)


def test_a_full_disk_is_loud_and_keeps_both_checkpoints(fit_arguments, unfinished, refusal):
    before = {path: path.read_bytes() for path in (unfinished / "checkpoints").iterdir()}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (min(map(len, before.values())) // 2, limits[1]))
    try:
        assert "last.ckpt: File too large" in refusal(*fit_arguments(unfinished))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert {path: path.read_bytes() for path in (unfinished / "checkpoints").iterdir()} == before


def test_an_unwritable_folder_stops_the_run_before_its_first_step(fit_arguments, tmp_path, refusal):
    (tmp_path / "checkpoints").write_text("a file in the way, which stops even root")
    assert "checkpoints" in refusal(*fit_arguments(tmp_path))
    assert not (tmp_path / "metrics.csv").exists()


def test_an_extension_changes_the_record_only_once_it_has_saved(
    fit_arguments, run, finished, start
):
    longer = fit_arguments(finished, "--trainer.max_steps", 1000)
    start([*longer, *fault("SIGKILL", 9)]).ends_with(-9)
    assert metrics(finished)[-1]["step"] == 8 and read_record(finished) == read_record(run)
    assert (finished / "config.yaml").read_text() == (run / "config.yaml").read_text()
    (variant,) = Study.read([finished]).variants
    assert (variant.label, variant.runs[0].step) == ("InfoNCE", 6)
    assert main(fit_arguments(finished)) == 0 and metrics(finished) == metrics(run)
    assert main([*longer, *fault("SIGTERM", 7)]) == 143
    assert read_record(finished)["config"]["trainer"]["max_steps"] == 1000


def test_a_signal_to_every_process_of_a_job_prints_no_warning(fit_arguments, tmp_path):
    arguments = fit_arguments(tmp_path, *fault("SIGUSR1", 3, group=True))
    job = subprocess.run(
        [sys.executable, "-m", "cpc", *arguments],
        cwd=Path(__file__).parents[2],
        start_new_session=True,
        capture_output=True,
        text=True,
    )
    assert job.returncode == 138 and "Warning" not in job.stderr
