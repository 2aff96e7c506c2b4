"""Joins the processes of a job before it starts, with Lightning's launcher and process group.

Lightning does this inside `fit`, which is too late to report a refused setting on every rank.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import psutil
import pytorch_lightning as pl
import torch
import torch.distributed as dist
from lightning_fabric.plugins.environments.cluster_environment import ClusterEnvironment
from lightning_fabric.plugins.environments.slurm import SLURMEnvironment
from lightning_fabric.plugins.environments.torchelastic import TorchElasticEnvironment
from pytorch_lightning.strategies import DDPStrategy, SingleDeviceStrategy

from cpc import ranks
from cpc.errors import InputError, PeerError
from cpc.hardware import default_device_type
from cpc.processes import end_with_parent
from cpc.runs.failures import ending_together
from cpc.threads import share_cores_between_ranks

PARENT_VARIABLE = "CPC_PARENT_PID"  # It is set in the processes that Lightning's launcher starts.
FIRST_SPECIAL_STEP = 0xFFFFFFF0  # SLURM numbers salloc's own shell, and its like, from here up.


def chosen_accelerator(name: str) -> str:
    """Resolve `auto`, for which Lightning might choose a device that cannot run the job."""
    return default_device_type() if name == "auto" else name


def is_srun_task() -> bool:
    """Say whether srun started this program, as opposed to a batch script or a shell in a job."""
    if int(os.environ.get("SLURM_STEP_ID", FIRST_SPECIAL_STEP)) >= FIRST_SPECIAL_STEP:
        return False
    # What is typed into `srun --pty bash` inherits that step's variables, and also its terminal.
    return "SLURM_PTY_PORT" not in os.environ or psutil.Process().terminal() is None


def with_cluster(plugins: list[Any]) -> list[Any]:
    """Add SLURM to a trainer's `plugins`, if srun has started several tasks.

    Lightning ignores them in a job that is named `interactive` or `bash`, as salloc's jobs are.
    """
    has_peers = is_srun_task() and int(os.environ.get("SLURM_NTASKS", 1)) > 1
    is_chosen = any(isinstance(plugin, ClusterEnvironment) for plugin in plugins)
    if has_peers and not is_chosen and not TorchElasticEnvironment.detect():
        return [*plugins, SLURMEnvironment()]
    return plugins


@contextmanager
def launched(trainer: pl.Trainer) -> Iterator[None]:
    """Start or join the other ranks of `trainer`'s job, and leave the context together with them.

    Within the context the process group exists, so `cpc.ranks` works before `trainer.fit`.
    """
    _require_allocation(trainer)
    strategy = trainer.strategy
    if not isinstance(strategy, DDPStrategy):
        yield
        return
    assert strategy.launcher is not None and strategy.cluster_environment is not None
    strategy._ddp_kwargs.setdefault("gradient_as_bucket_view", True)  # It saves a copy a step.
    if dist.is_initialized():  # An outer `launched` has done the rest, and will undo it.
        strategy.setup_environment()
        yield
        return
    is_child = PARENT_VARIABLE in os.environ
    if is_child:
        end_with_parent(int(os.environ[PARENT_VARIABLE]))
    elif not strategy.cluster_environment.creates_processes_externally:
        os.environ[PARENT_VARIABLE] = str(os.getpid())
    shared_error = None
    # The launcher divides the threads, even if each rank has cores of its own.
    threads = torch.get_num_threads()
    with _explaining_lost_peers(trainer):
        strategy.launcher.launch(strategy.setup_environment)
        with ending_together() if ranks.count() > 1 else nullcontext():
            share_cores_between_ranks(most_threads=threads)
            try:
                yield
            except Exception as error:
                if not getattr(error, "on_every_rank", False):
                    raise
                shared_error = error
            strategy.barrier()  # srun and torchrun kill the rest once a rank exits with an error.
    dist.destroy_process_group()
    if shared_error:
        if is_child:  # The parent reports the error. A failing child would have the parent killed.
            raise SystemExit(0)
        raise shared_error


def leave_signals_alone(trainer: pl.Trainer) -> None:
    """Turn off Lightning's handling of signals in `trainer`.

    Its handlers exit with status 0 without saving, can hang in a collective, and poll every step.
    """
    for owner, method in (
        (trainer._signal_connector, "register_signal_handlers"),
        (trainer.fit_loop.epoch_loop, "_broadcast_sigterm_tensor"),
    ):
        assert hasattr(owner, method), f"This version of Lightning has no {method}."
        setattr(owner, method, lambda: None)


def seconds_between_validations(trainer: pl.Trainer) -> float | None:
    """Return the trainer's `val_check_interval` in seconds, if that is a duration."""
    seconds: float | None = trainer._val_check_time_interval  # type: ignore[attr-defined]
    return seconds


@contextmanager
def _explaining_lost_peers(trainer: pl.Trainer) -> Iterator[None]:
    """Turn torch's error for a lost connection into a `PeerError` of one line."""
    try:
        yield
    except RuntimeError as error:
        if not isinstance(error, dist.DistError) and "/gloo/" not in str(error):
            raise
        # Gloo's message is "[source file] Cause. Advice."
        cause = str(error).rpartition("] ")[2].partition(". ")[0]
        raise PeerError(
            f"rank {trainer.global_rank} lost touch with another process ({cause}); "
            "see the others' output, then run the same command again."
        ) from error


def _require_allocation(trainer: pl.Trainer) -> None:
    """Refuse an unsupported strategy, or a job that lacks the processes that `trainer` expects.

    Lightning would train on fewer processes than were asked for, or wait for missing ones.
    """
    strategy = trainer.strategy
    environment = trainer._accelerator_connector.cluster_environment
    is_ddp = type(strategy) is DDPStrategy and strategy._start_method == "popen"
    if not is_ddp and not isinstance(strategy, SingleDeviceStrategy):
        raise InputError("only DDP is supported; set --trainer.strategy to auto or ddp.")
    devices = trainer.num_devices
    nodes = trainer.num_nodes
    started = environment.world_size()
    if environment.creates_processes_externally and "LOCAL_RANK" in os.environ:
        started = int(os.environ.get("WORLD_SIZE", started))
    if environment.creates_processes_externally and started != devices * nodes:
        raise InputError(
            f"the job has {started} processes, but --trainer.devices {devices} on "
            f"--trainer.num_nodes {nodes} needs {devices * nodes}; make them agree."
        )
    if isinstance(environment, SLURMEnvironment) and started > 1 and not is_srun_task():
        raise InputError(f"only 1 of the job's {started} tasks started; put `srun` before `cpc`.")
    try:
        environment.validate_settings(devices, nodes)
    except ValueError as error:
        raise InputError(str(error)) from error
