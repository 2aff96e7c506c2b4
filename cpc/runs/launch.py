"""Joins the processes of a job before it starts, with Lightning's launcher and process group.

Lightning does this inside `fit`, which is too late to tell every rank about a refusal.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import pytorch_lightning as pl
import torch.distributed as dist
from lightning_fabric.plugins.environments.slurm import SLURMEnvironment
from pytorch_lightning.strategies import DDPStrategy, SingleDeviceStrategy

from cpc.errors import InputError, PeerError
from cpc.processes import end_with_parent

PARENT = "CPC_PARENT_PID"  # Set for the processes that Lightning's launcher starts.


@contextmanager
def launched(trainer: pl.Trainer) -> Iterator[None]:
    """Start or meet the other ranks, and leave together with them."""
    _require_allocation(trainer)
    strategy = trainer.strategy
    if not isinstance(strategy, DDPStrategy):
        yield
        return
    assert strategy.launcher is not None and strategy.cluster_environment is not None
    strategy._ddp_kwargs.setdefault("gradient_as_bucket_view", True)  # Spares a copy each step.
    is_child = PARENT in os.environ
    if is_child:
        end_with_parent(int(os.environ[PARENT]))
    elif not strategy.cluster_environment.creates_processes_externally:
        os.environ[PARENT] = str(os.getpid())
    try:
        strategy.launcher.launch(strategy.setup_environment)
        yield
    except Exception as error:
        if getattr(error, "on_every_rank", False):
            _leave(trainer)
            if is_child:  # Its parent reports. A failing child would have the parent killed.
                raise SystemExit(0) from None
        elif isinstance(error, dist.DistError) or "/gloo/" in str(error):
            cause = str(error).rpartition("] ")[2].partition(". ")[0]
            raise PeerError(
                f"rank {trainer.global_rank} lost touch with another process ({cause}); "
                "see the others' output, then run the same command again."
            ) from error
        raise
    _leave(trainer)


def leave_signals_alone(trainer: pl.Trainer) -> None:
    """Lightning's handlers exit with 0 unsaved, can hang in a collective, and poll every step."""
    trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]
    trainer.fit_loop.epoch_loop._broadcast_sigterm_tensor = lambda: None  # type: ignore[method-assign]


def _is_batch_script() -> bool:
    """Whether sbatch started this process, with no srun between."""
    return os.environ.get("ENVIRONMENT") == "BATCH" and "SLURM_STEP_ID" not in os.environ


def _leave(trainer: pl.Trainer) -> None:
    trainer.strategy.barrier()  # srun and torchrun kill the rest once one rank exits with an error.
    dist.destroy_process_group()


def _require_allocation(trainer: pl.Trainer) -> None:
    """Lightning would train on fewer processes than were asked for, or wait for missing ones."""
    strategy, environment = trainer.strategy, trainer._accelerator_connector.cluster_environment
    is_ddp = type(strategy) is DDPStrategy and strategy._start_method == "popen"
    if not is_ddp and not isinstance(strategy, SingleDeviceStrategy):
        raise InputError("only DDP is supported; set --trainer.strategy to auto or ddp.")
    devices, nodes = trainer.num_devices, trainer.num_nodes
    started = environment.world_size()
    if environment.creates_processes_externally and "LOCAL_RANK" in os.environ:
        started = int(os.environ.get("WORLD_SIZE", started))
    if environment.creates_processes_externally and started != devices * nodes:
        raise InputError(
            f"the job has {started} processes, but --trainer.devices {devices} on "
            f"--trainer.num_nodes {nodes} needs {devices * nodes}; make them agree."
        )
    if isinstance(environment, SLURMEnvironment) and started > 1 and _is_batch_script():
        raise InputError(f"only 1 of the job's {started} tasks started; put `srun` before `cpc`.")
    try:
        environment.validate_settings(devices, nodes)
    except ValueError as error:
        raise InputError(str(error)) from error
