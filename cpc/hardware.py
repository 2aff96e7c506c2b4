"""Choices that follow from the machine."""

import ctypes
import os
import platform
import shutil
import sysconfig
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def total_memory(device: "torch.device") -> int:
    """In bytes. Not what is free, so that every start on a machine makes the same choice."""
    import psutil
    import torch

    if device.type == "cuda":
        return int(torch.cuda.get_device_properties(device).total_memory)
    return int(psutil.virtual_memory().total)


def has_fast_bf16(device_type: str) -> bool:
    """Whether the device multiplies bfloat16 natively. Emulation is slower than float32."""
    import torch

    if device_type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    if device_type != "cpu" or torch.backends.cpu.get_cpu_capability() != "AVX512":
        return False
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def has_amx() -> bool:
    import torch

    return bool(torch.cpu.get_capabilities().get("amx_bf16"))


def can_compile() -> bool:
    """Whether Triton can build its launchers, for which it needs a C compiler and Python.h."""
    compilers = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
    return (
        find_spec("triton") is not None
        and any(shutil.which(compiler) for compiler in compilers)
        and Path(sysconfig.get_path("include"), "Python.h").is_file()
    )


def keep_freed_memory() -> None:
    """Stop glibc from unmapping large tensors, whose pages the next step must fault in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4  # From malloc.h.
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_max, 0)
        libc.mallopt(trim_threshold, 2**31 - 1)
