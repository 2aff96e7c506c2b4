"""Choices that follow from the machine."""

import ctypes
import math
import os
import platform
import shutil
import sys
import sysconfig
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from cpc import cgroups

if TYPE_CHECKING:
    import torch


def allowed_cores() -> list[int]:
    """Return the numbers of the cores on which this process may run."""
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def usable_cores() -> int:
    """Return how many cores this process can keep busy, given its affinity and its quota."""
    return max(1, math.floor(min(len(allowed_cores()), cgroups.core_limit())))


def total_memory(device: "torch.device") -> int:
    """Return the bytes that this job may use. What is free would vary between two starts."""
    import psutil
    import torch

    if device.type == "cuda":
        return int(torch.cuda.get_device_properties(device).total_memory)
    limits = [psutil.virtual_memory().total, cgroups.memory_limit()]
    if sys.platform == "linux":
        process = psutil.Process()
        address_space, _ = process.rlimit(psutil.RLIMIT_AS)
        if address_space != psutil.RLIM_INFINITY:  # The libraries have mapped gigabytes of it.
            limits.append(max(1, address_space - process.memory_info().vms))
    return int(min(limits))


@cache
def default_device_type() -> str:
    """Choose cuda or cpu. Apple's GPUs lack float64, so they are never the default."""
    import torch

    if torch.cuda.is_available():
        return "cuda"
    if torch.cuda.device_count():  # The driver counts its GPUs even if torch cannot use them.
        print(
            f"Running on the CPU, because this machine's NVIDIA driver cannot run CUDA "
            f"{torch.version.cuda}; update the driver, or install a torch built for its CUDA.",
            file=sys.stderr,
        )
    return "cpu"


def has_fast_bf16(device_type: str) -> bool:
    """Say whether the device multiplies bfloat16 natively. Emulation is slower than float32."""
    import torch

    if device_type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    if device_type != "cpu" or torch.backends.cpu.get_cpu_capability() != "AVX512":
        return False
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def fastest_precision() -> Literal["bf16-mixed", "32-true"]:
    """Return the `precision` of a Trainer that is fastest here, which is what `cpc fit` uses."""
    return "bf16-mixed" if has_fast_bf16(default_device_type()) else "32-true"


def has_amx() -> bool:
    """Say whether the CPU has Intel's matrix units for bfloat16."""
    import torch

    return bool(torch.cpu.get_capabilities().get("amx_bf16"))


def can_compile() -> bool:
    """Say whether Triton can build its launchers, for which it needs a C compiler and Python.h."""
    compilers = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
    return (
        find_spec("triton") is not None
        and any(shutil.which(compiler) for compiler in compilers)
        and Path(sysconfig.get_path("include"), "Python.h").is_file()
    )


def keep_freed_memory() -> None:
    """Stop glibc from unmapping large tensors, whose pages the next step must fault in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold = -1  # These two numbers name settings in malloc.h.
        mmap_max = -4
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_max, 0)
        libc.mallopt(trim_threshold, 2**31 - 1)
