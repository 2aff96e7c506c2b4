"""Checks that a run which is stopped by a signal and resumed ends like an uninterrupted run."""

import io
import logging
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pytorch_lightning as pl
from torch.nn.utils import parameters_to_vector

from cpc import ranks
from cpc.cli import prepare
from cpc.cli.fit.run import FitCLI
from cpc.data.audio.synthetic import write_corpus
from cpc.errors import Stopped, writing_to
from cpc.tasks.pretrain.self_check import Verdict

SUBJECT = "a signal, then a resume"
STEPS = 16
SIGNAL_STEP = 3
TINY_RUN = [
    "--config=speech-fast",
    "--model.encoder.hidden=32",
    "--model.context.dim=32",
    "--model.warmup_steps=2",
    "--data.decoder.window=2400",
    "--data.batch_size=2",
    "--data.held_out=0",
    f"--trainer.max_steps={STEPS}",
    "--trainer.enable_progress_bar=false",
]
# A GPU's kernels add in a different order in each run. On a CPU the weights must be bit-identical.
GPU_TOLERANCE = 0.01


class SendSignal(pl.Callback):
    """Interrupts a run in the middle of a step, as a cluster's scheduler would."""

    def on_before_backward(self, trainer: pl.Trainer, *_: Any, **__: Any) -> None:
        """Send SIGTERM to this process, if it is the last rank and this is step `SIGNAL_STEP`."""
        if trainer.global_step + 1 == SIGNAL_STEP and ranks.rank() == ranks.count() - 1:
            os.kill(os.getpid(), signal.SIGTERM)


def check_resume(trainer_options: list[str]) -> Verdict:
    """Train a tiny model with and without an interruption, and compare the final weights.

    Every rank must call this. Each writes the same data for itself, so they need no shared disk.

    Args:
        trainer_options: The options of `cpc fit` that choose the devices.
    """
    with TemporaryDirectory(prefix="cpc-check-") as scratch, _silenced():
        folder = Path(scratch)
        shards = _prepare_shards(folder)
        options = [*TINY_RUN, *trainer_options, f"--data.path={shards}"]
        uninterrupted = FitCLI([*options, f"--run_dir={folder / 'uninterrupted'}"])
        uninterrupted.fit()

        resumed_options = [*options, f"--run_dir={folder / 'resumed'}"]
        if not _stops_on_signal(resumed_options):
            return Verdict(SUBJECT, False, "the signal did not stop the run")
        resumed = FitCLI(resumed_options)
        resumed.fit()
    return _compare_runs(resumed, uninterrupted)


def _prepare_shards(folder: Path) -> Path:
    audio = folder / "audio"
    shards = folder / "shards"
    with writing_to(folder):
        write_corpus(audio, speakers=2, utterances=5 + ranks.count(), seconds=1)
    prepare.main(["audio", str(audio), str(shards)])
    return shards


def _stops_on_signal(options: list[str]) -> bool:
    """Start a run that signals itself, and return whether the signal stopped it."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        FitCLI([*options, f"--trainer.callbacks={__name__}.SendSignal"]).fit()
    except Stopped:
        # A stopped job of several ranks would go on ignoring the signal.
        signal.signal(signal.SIGTERM, handler)
        return True
    return False


def _compare_runs(resumed: FitCLI, uninterrupted: FitCLI) -> Verdict:
    """Judge the relative distance between the weights of the two runs, on the worst rank."""
    checkpoint = resumed.checkpoint_io.resume_from
    if checkpoint is None:
        return Verdict(SUBJECT, False, "the signal left no checkpoint")
    actual = parameters_to_vector(resumed.model.parameters())
    expected = parameters_to_vector(uninterrupted.model.parameters())
    local_error = ((actual - expected).norm() / expected.norm()).item()
    error = max(ranks.from_all(local_error))
    is_on_cpu = uninterrupted.trainer.strategy.root_device.type == "cpu"
    limit = 0 if is_on_cpu else GPU_TOLERANCE
    if error:
        outcome = f"differs from an uninterrupted run by {error:.1e}; limit {limit}"
    else:
        outcome = "is bit-identical to an uninterrupted run"
    return Verdict(SUBJECT, error <= limit, f"resumed from step {checkpoint.step}, it {outcome}")


@contextmanager
def _silenced() -> Iterator[None]:
    """Hide what the tiny runs print and log, except for their warnings and errors."""
    logging.disable(logging.INFO)
    try:
        with redirect_stdout(io.StringIO()):
            yield
    finally:
        logging.disable(logging.NOTSET)
