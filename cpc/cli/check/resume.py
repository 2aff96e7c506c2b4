"""The last part of `cpc check`: a tiny `cpc fit` gets a signal, and must resume to the same end."""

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

STEPS, SIGNAL_STEP = 16, 3
TINY = [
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
# A GPU's kernels add in another order at each run. On a CPU the bits must be the same.
GPU_TOLERANCE = 0.01


class SendSignal(pl.Callback):
    """Has the last rank signal itself within a step, as a scheduler would."""

    def on_before_backward(self, trainer: pl.Trainer, *_: Any, **__: Any) -> None:
        if trainer.global_step + 1 == SIGNAL_STEP and ranks.rank() == ranks.count() - 1:
            os.kill(os.getpid(), signal.SIGTERM)


def check_resume(trainer_options: list[str]) -> Verdict:
    """Every rank must call this. Each makes the same data for itself, so they share no disk."""
    subject = "a signal, then a resume"
    with TemporaryDirectory(prefix="cpc-check-") as scratch, _silence():
        folder = Path(scratch)
        with writing_to(folder):
            write_corpus(folder / "audio", speakers=2, utterances=5 + ranks.count(), seconds=1)
        prepare.main(["audio", str(folder / "audio"), str(folder / "shards")])
        options = [*TINY, *trainer_options, f"--data.path={folder / 'shards'}"]
        whole = FitCLI([*options, f"--run_dir={folder / 'whole'}"])
        whole.fit()
        options.append(f"--run_dir={folder / 'resumed'}")
        handler = signal.getsignal(signal.SIGTERM)
        try:
            FitCLI([*options, f"--trainer.callbacks={__name__}.SendSignal"]).fit()
        except Stopped:
            signal.signal(signal.SIGTERM, handler)  # A stopped job of several ranks ignores it.
        else:
            return Verdict(subject, False, "the signal did not stop the run")
        resumed = FitCLI(options)
        resumed.fit()
    if (checkpoint := resumed.checkpoint_io.resume_from) is None:
        return Verdict(subject, False, "the signal left no checkpoint")
    got, want = (parameters_to_vector(run.model.parameters()) for run in (resumed, whole))
    error = max(ranks.from_all(((got - want).norm() / want.norm()).item()))
    limit = 0 if whole.trainer.strategy.root_device.type == "cpu" else GPU_TOLERANCE
    outcome = f"is off by {error:.1e}; limit {limit}" if error else "has the same bits"
    detail = f"resumed from step {checkpoint.step}, beside an unbroken run it {outcome}"
    return Verdict(subject, error <= limit, detail)


@contextmanager
def _silence() -> Iterator[None]:
    logging.disable(logging.INFO)
    try:
        with redirect_stdout(io.StringIO()):
            yield
    finally:
        logging.disable(logging.NOTSET)
