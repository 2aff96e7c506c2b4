import os
import signal
from pathlib import Path

import pytest
import threadpoolctl
import torch
from hypothesis import settings

from cpc.cli import main
from cpc.data.audio.synthetic import write_corpus
from tests.cli.jobs import Job, free_port
from tests.data.pictures import write_stripes
from tests.data.stories import write_books

os.environ |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "OMP_NUM_THREADS": "1"}
threadpoolctl.threadpool_limits(1)  # The tests run side by side, a process on each core.
torch.set_num_threads(1)
settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

TINY = """
model:
  encoder: {init_args: {hidden: 32, dim: 16, band_mask: 4, colouring: 0.05}}
  context: {init_args: {dim: 32}}
  steps: 3
  warmup_steps: 2
data:
  decoder: {init_args: {window: 4800}}
  batch_size: 4
trainer: {max_steps: 6, log_every_n_steps: 2, accelerator: cpu, precision: 32-true}
keep_checkpoints: 0
"""
TINY_IMAGES = """
model:
  encoder: {init_args: {channels: [8, 16], kernels: [3, 2], patch: 8, stride: 4}}
  context: {init_args: {width: 8}}
  target_dim: 8
  warmup_steps: 2
data:
  decoder: {init_args: {size: 16, resize: 20}}
  batch_size: 8
trainer: {max_steps: 6, log_every_n_steps: 2, accelerator: cpu, precision: 32-true}
keep_checkpoints: 0
"""
TINY_TEXT = """
model:
  encoder: {init_args: {vocabulary: 1000, embedding: 16, dim: 48, embedding_rate: 1}}
  context: {init_args: {dim: 48}}
  learning_rate: 0.02
  warmup_steps: 2
data:
  decoder: {init_args: {window: 8, tokens: 12}}
  batch_size: 8
trainer: {max_steps: 6, log_every_n_steps: 2, accelerator: cpu, precision: 32-true}
keep_checkpoints: 0
"""


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def shards(tmp_path_factory):
    """Three synthetic speakers, with phone labels."""
    root = tmp_path_factory.mktemp("corpus")
    alignments = write_corpus(root / "audio", speakers=3, utterances=8, seconds=2)
    arguments = [root / "audio", root / "shards", "--alignments", alignments, "--by_file"]
    assert main(["prepare", "audio", *map(str, arguments)]) == 0
    return root / "shards"


@pytest.fixture(scope="session")
def fit_arguments(shards, tmp_path_factory):
    """The command line of a run that takes a fraction of a second."""
    return _command("speech-fast", TINY, shards, tmp_path_factory)


@pytest.fixture(scope="session")
def image_shards(tmp_path_factory):
    """Six classes, by their stripes."""
    root = tmp_path_factory.mktemp("stripes")
    write_stripes(root / "source", classes=6, train=20, test=5)
    assert main(["prepare", "images", str(root / "source"), str(root / "shards")]) == 0
    return root / "shards"


@pytest.fixture(scope="session")
def image_fit(image_shards, tmp_path_factory):
    return _command("image-fast", TINY_IMAGES, image_shards, tmp_path_factory)


@pytest.fixture(scope="session")
def image_run(image_fit, tmp_path_factory):
    folder = tmp_path_factory.mktemp("image_run")
    assert main(image_fit(folder)) == 0
    return folder


@pytest.fixture(scope="session")
def text_shards(tmp_path_factory):
    root = tmp_path_factory.mktemp("text")
    write_books(root / "books", sentences=600)
    arguments = [root / "books", root / "shards", "--vocabulary", 1000]
    assert main(["prepare", "text", *map(str, arguments)]) == 0
    return root / "shards"


@pytest.fixture(scope="session")
def text_fit(text_shards, tmp_path_factory):
    return _command("text-fast", TINY_TEXT, text_shards, tmp_path_factory)


def _command(name, settings, shards, tmp_path_factory):
    overlay = tmp_path_factory.mktemp("config") / "tiny.yaml"
    overlay.write_text(settings)

    def arguments(run_dir, *options):
        recipe = ["--config", name, "--config", overlay]
        return list(
            map(str, ["fit", *recipe, "--data.path", shards, "--run_dir", run_dir, *options])
        )

    return arguments


@pytest.fixture(scope="session")
def run(fit_arguments, tmp_path_factory):
    """A finished run. Tests only read it."""
    folder = tmp_path_factory.mktemp("run")
    assert main(fit_arguments(folder)) == 0
    return folder


@pytest.fixture
def start(tmp_path):
    """Starts a command in its own process group, of which nothing outlives the test."""
    jobs = []

    def started(*arguments, **options):
        jobs.append(Job(tmp_path / f"job{len(jobs)}.log", *arguments, **options))
        return jobs[-1]

    yield started
    for job in jobs:
        job.signal_all(signal.SIGKILL)


@pytest.fixture
def start_ranks(start):
    """Starts each rank of a job on one node, as an outside launcher would."""

    def started(count, arguments, **options):
        options |= {"MASTER_PORT": free_port(), "WORLD_SIZE": count}
        return [start(arguments, LOCAL_RANK=rank, **options) for rank in range(count)]

    return started


@pytest.fixture
def refusal(capsys):
    """Runs a command that must fail with a single line, and returns that line."""

    def refused(*arguments):
        capsys.readouterr()
        assert main([str(each) for each in arguments]) == 1
        *progress, line = capsys.readouterr().err.splitlines()
        assert line.startswith("cpc: error: ")
        assert not any("Traceback" in each or "usage" in each for each in progress)
        return line

    return refused


@pytest.fixture(scope="session")
def real_data():
    if "CPC_TEST_DATA" not in os.environ:
        pytest.skip("CPC_TEST_DATA is not set")
    return Path(os.environ["CPC_TEST_DATA"])
