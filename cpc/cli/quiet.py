"""Keeps the libraries' advice out of the output, where it does not apply to this program."""

import logging
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from lightning_fabric.utilities.exceptions import MisconfigurationException
from tqdm import tqdm

from cpc.errors import InputError

_ADVICE = (
    ".*does not have many workers.*",  # Reading a window is one system call.
    ".*isinstance.treespec, LeafSpec.*",
    ".*LightningCLI's args parameter.*",
    ".*resuming from a checkpoint that ended before the epoch ended.*",  # Our sampler resumes.
    ".*TensorFloat32 tensor cores.*",  # What stays in float32 does so on purpose.
    ".*code generation for complex operators.*",  # The spectrogram's FFT is left to cuFFT.
    ".*TRITON_DEFAULT_FP_FUSION is unset.*",  # Either rounding will do.
    ".*AccumulateGrad node's stream does not match.*",  # Lightning sets DDP up on a side stream.
    ".*defined a `validation_step` but have no `val_dataloader`.*",  # Shards bring their own.
    ".*The `srun` command is available.*",
)
_CHATTER = (
    "GPU available",
    "TPU available",
    "Tip:",
    "Seed set",
    "Using bfloat16",
    "LOCAL_RANK",
    "Restor",
    "Tensor Cores",
    "All distributed processes registered",
    "`Trainer.fit` stopped: `max_steps",
)


@contextmanager
def plain_lightning() -> Iterator[None]:
    """Quiet Lightning, and have it fail as the rest of the program does."""
    quiet_lightning()
    try:
        yield
    except MisconfigurationException as error:
        raise InputError(str(error)) from error
    except SystemExit as stop:  # Lightning turns Ctrl-C into the status of a failure.
        if isinstance(stop.__context__, KeyboardInterrupt):
            raise stop.__context__ from None
        raise


def quiet_lightning() -> None:
    """Filter out the warnings and log lines listed above, for the rest of the process."""
    # tqdm's own lock starts a helper process, which a scheduler's SIGUSR1 kills with a warning.
    tqdm.set_lock(threading.RLock())
    for pattern in _ADVICE:
        warnings.filterwarnings("ignore", pattern)
    for package in "pytorch_lightning", "lightning_fabric":
        for handler in logging.getLogger(package).handlers:
            handler.addFilter(_is_news)


def _is_news(record: logging.LogRecord) -> bool:
    return not any(chatter in record.getMessage() for chatter in _CHATTER)
