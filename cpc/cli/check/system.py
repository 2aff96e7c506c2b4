"""Describes the software and hardware of a job, for the top of the output of `cpc check`."""

import platform
from collections import Counter
from collections.abc import Iterator
from importlib.metadata import version

import pytorch_lightning as pl
import torch

from cpc import __version__, ranks
from cpc.hardware import can_compile, total_memory, usable_cores

LIBRARIES = ("torch", "pytorch-lightning", "numpy")


def describe_system(trainer: pl.Trainer, *, use_bf16: bool) -> Iterator[tuple[str, str]]:
    """Yield the label and the text of each line. Every rank must call this.

    No line names a host, a user or a path, so the output can be posted in public.
    """
    device = trainer.strategy.root_device
    libraries = ", ".join(f"{name} {version(name)}" for name in LIBRARIES)
    yield "cpc", f"{__version__}, Python {platform.python_version()}, {libraries}"
    yield "System", platform.platform()
    yield "Processes", _describe_processes(trainer)
    for description, count in Counter(ranks.from_all(_describe_device(device))).items():
        yield "Devices", f"{count} x {description}"
    yield "Precision", "bf16-mixed" if use_bf16 else "32-true"
    if device.type == "cuda":
        yield "Compiler", "found" if can_compile() else "none, so no run is compiled"


def _describe_processes(trainer: pl.Trainer) -> str:
    processes = f"{ranks.count()} on {trainer.num_nodes} node(s)"
    environment = getattr(trainer.strategy, "cluster_environment", None)
    if not environment:
        return processes
    launcher = type(environment).__name__.removesuffix("Environment")
    return f"{processes}, started by {launcher}, joined by {torch.distributed.get_backend()}"


def _describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        name = f"{torch.cuda.get_device_name(device)} (CUDA {torch.version.cuda})"
    else:
        name = f"CPU ({torch.backends.cpu.get_cpu_capability()})"
    memory = f"{total_memory(device) / 2**30:.1f} GiB"
    threads = f"{torch.get_num_threads()} thread(s) on {usable_cores()} usable core(s)"
    return f"{name}, {memory}, {threads}"
