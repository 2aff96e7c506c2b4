"""`cpc fit` on shards from elsewhere."""

import io

import numpy as np
import pytest
import torch
from PIL import Image

from cpc import models
from cpc.cli import main
from cpc.runs.checkpoint import Checkpoint
from tests.cli.jobs import fault
from tests.cli.outputs import assert_same_run, metrics
from tests.data.elsewhere import flac, serving, write_tar

SMALL_BUFFER = ["--data.buffer_megabytes", 0.2, "--trainer.max_steps", 30]


@pytest.fixture
def folder(tmp_path):
    rng = np.random.default_rng(0)
    for shard, count in enumerate([6, 4, 1]):
        members = {f"{n}.flac": flac(rng.normal(0, 0.1, 20_000)) for n in range(count)}
        write_tar(tmp_path / f"data/{shard}.tar", members)
    return tmp_path / "data"


def test_a_run_over_a_bad_connection_resumes_to_the_bits_of_a_local_one(
    fit_arguments, folder, tmp_path, refusal, monkeypatch
):
    monkeypatch.setattr("cpc.data.loading.streaming.download.LATER_WAITS", [0] * 99)
    local, remote = tmp_path / "local", tmp_path / "remote"
    assert main(fit_arguments(local, *SMALL_BUFFER, "--data.path", folder)) == 0
    with serving(folder) as server:
        for status, more in (143, fault("SIGTERM", 5)), (0, ["--data.num_workers", 2]):
            server.signature = f"signature=SECRET{status}"  # Signed anew for each start.
            url = f"{server.url}/{{0..2}}.tar?{server.signature}"
            assert main(fit_arguments(remote, *SMALL_BUFFER, "--data.path", url, *more)) == status
    assert_same_run(remote, local)
    assert not any(b"SECRET" in each.read_bytes() for each in remote.rglob("*") if each.is_file())
    fewer = ["--data.path", folder / "{0..1}.tar"]
    assert "data is not the same" in refusal(*fit_arguments(remote, *SMALL_BUFFER, *fewer))


def test_two_ranks_with_workers_resume_uneven_shards(fit_arguments, folder, tmp_path, start_ranks):
    options = [*SMALL_BUFFER, "--data.path", folder, "--model.negatives", "own_sequence"]
    two = [*options, "--trainer.devices", 2, "--data.num_workers", 2, "--checkpoint_every", 9]
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    killed, other = start_ranks(2, fit_arguments(broken, *two, *fault("SIGKILL", 14, group=True)))
    killed.ends_with(-9)
    other.ends_with(1)
    for folder in whole, broken:
        for job in start_ranks(2, fit_arguments(folder, *two)):
            job.ends_with(0)
    assert_same_run(broken, whole)
    assert (
        main(fit_arguments(broken, *options, "--data.batch_size", 8, "--trainer.max_steps", 32))
        == 0
    )
    assert metrics(broken)[-1]["step"] == 32


def test_wandb_gets_no_signature(fit_arguments, folder, tmp_path, start):
    with serving(folder, signature="signature=SECRET") as server:
        options = ["--data.path", f"{server.url}/0.tar?signature=SECRET", "--wandb", "trial"]
        output = start(fit_arguments(tmp_path / "a", *options), HOME=tmp_path).ends_with(0)
    files = [each for each in (tmp_path / "a").rglob("*") if each.is_file()]
    assert "SECRET" not in output and not [each for each in files if b"SECRET" in each.read_bytes()]


def test_a_workers_error_is_one_line_and_ends_the_job(fit_arguments, folder, tmp_path, start):
    (folder / "0.tar").write_bytes((folder / "0.tar").read_bytes()[:100_000])
    job = start(fit_arguments(tmp_path / "a", "--data.path", folder, "--data.num_workers", 1))
    (line,) = job.ends_with(1).splitlines()
    assert line.startswith(f"cpc: error: {folder / '0.tar'} is cut short")


def test_an_unquoted_pattern_is_explained_without_its_secret(fit_arguments, tmp_path, refusal):
    urls = [f"http://me:SECRET@127.0.0.1/{number}.tar?signature=SECRET" for number in (0, 1)]
    line = refusal(*fit_arguments(tmp_path, "--data.path", *urls))
    assert "in quotes" in line and "SECRET" not in line


def test_same_speaker_negatives_need_prepared_shards(fit_arguments, folder, tmp_path, refusal):
    options = ["--data.path", folder, "--model.negatives", "same_speaker"]
    assert "run `cpc prepare`" in refusal(*fit_arguments(tmp_path / "a", *options))


class Rows(models.Encoder):
    def __init__(self, dim: int = 4):
        super().__init__(dim=dim)
        self.linear = torch.nn.Linear(3 * 8, dim)

    def forward(self, inputs):
        return self.linear(inputs.transpose(1, 2).flatten(2) / 255)


def test_jpeg_shards_train_an_encoder_of_images(fit_arguments, tmp_path):
    members, rng = {}, np.random.default_rng(0)
    for number in range(9):
        Image.new("RGB", (20, 12), tuple(rng.integers(255, size=3))).save(
            file := io.BytesIO(), "JPEG"
        )
        members |= {f"{number}.jpg": file.getvalue(), f"{number}.cls": b"1"}
    options = [
        "--data.path",
        write_tar(tmp_path / "a.tar", members),
        "--model.encoder",
        f"{__name__}.Rows",
    ]
    options += ["--data.decoder", "cpc.data.decoders.ImageCrops", "--data.decoder.size", 8]
    assert main(fit_arguments(tmp_path / "a", *options)) == 0
    assert Checkpoint.read(tmp_path / "a").step == 6 and metrics(tmp_path / "a")[-1]["loss"] < 0
