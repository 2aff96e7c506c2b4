"""Disks that fill up or fail, folders that two jobs want, and data that changes under a job."""

import errno
import os
import resource
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
import pytorch_lightning as pl

from cpc.cli import main
from cpc.files import locked
from tests.cli.outputs import metrics


@pytest.fixture
def commands(run, shards, fit_arguments, tmp_path, monkeypatch):
    """Each writes to the folder `out`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("cpc.files.LOCK_WAIT_SECONDS", 0.01)
    monkeypatch.setattr("cpc.tasks.probe.linear.evaluation.MIN_STEPS", 10)
    audio = str(shards.parent / "audio")
    return {
        "prepare": ["prepare", "audio", audio, "out"],
        "fit": fit_arguments("out"),
        "embed": ["embed", str(run), audio, "--out=out"],
        "probe": ["probe", str(run), f"--data={shards}", "--task=speaker", "--out=out/a.json"],
        "compare": ["compare", str(run), "--out=out"],
        "mi": ["mi", "benchmark", "--quick", "--parts=dependent", "--out=out"],
    }


@pytest.mark.parametrize("name", ["prepare", "embed", "mi"])
def test_a_second_job_on_a_folder_is_refused_and_harms_nothing(commands, refusal, name):
    with locked(Path("out")):
        if name != "mi":
            Path("out/train-000000.tar.partial").write_text("the first job's")
        before = sorted(Path("out").iterdir())
        assert "another job is running in out" in refusal(*commands[name])
        assert sorted(Path("out").iterdir()) == before
    assert main(commands[name]) == 0 and not Path("out/.lock").exists()


@contextmanager
def files_of_at_most(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("name", ["prepare", "fit", "embed", "probe", "compare"])
def test_a_write_that_fails_is_one_line_and_the_command_goes_on_later(commands, refusal, name):
    with files_of_at_most(10_000):
        line = refusal(*commands[name])
    assert "File too large" in line and "Errno" not in line  # So it names a file or folder.
    assert not list(Path().rglob("*.partial")) and main(commands[name]) == 0


def test_a_full_disk_says_what_to_do(commands, refusal):
    Path("out").mkdir()
    Path("out/a.json.partial").symlink_to("/dev/full")
    assert "out/a.json: No space left on device; free some space" in refusal(*commands["probe"])


@pytest.mark.parametrize("name", ["last.ckpt", "metrics.csv", "run.json"])
def test_a_stale_handle_never_makes_a_run_look_new(
    run, fit_arguments, tmp_path, refusal, monkeypatch, name
):
    folder, stat = shutil.copytree(run, tmp_path / "a"), os.stat

    def failing(path, **options):
        if str(path).endswith(name):
            raise OSError(errno.ESTALE, os.strerror(errno.ESTALE), str(path))
        return stat(path, **options)

    with monkeypatch.context() as patch:
        patch.setattr(os, "stat", failing)
        assert "Stale" in refusal(*fit_arguments(folder, "--trainer.max_steps", 8))
    assert metrics(folder) == metrics(run)


class Replace(pl.Callback):
    """Renames a file of the same size over each training shard, as rsync does."""

    def on_train_batch_end(self, trainer, *_):
        for path in trainer.datamodule.shards.folder.glob("train-*.tar"):
            path.with_name("new").write_bytes(bytes(path.stat().st_size))
            path.with_name("new").replace(path)


def test_shards_replaced_under_a_job_stop_it(fit_arguments, shards, tmp_path, refusal):
    options = ["--data.path", shutil.copytree(shards, tmp_path / "shards")]
    options += ["--trainer.callbacks", f"{__name__}.Replace"]
    assert "changed while this job" in refusal(*fit_arguments(tmp_path / "a", *options))
