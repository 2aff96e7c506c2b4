"""Test that this machine trains correctly, with no data. Start it as you would start `cpc fit`."""

import platform
import time
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from importlib.metadata import version
from typing import TYPE_CHECKING

from cpc import __version__
from cpc.cli.parser import Parser
from cpc.errors import InputError

if TYPE_CHECKING:
    import pytorch_lightning as pl

LIBRARIES = "torch", "pytorch-lightning", "numpy"


def main(argv: list[str]) -> None:
    start, options = time.monotonic(), _parse(argv)

    from cpc import ranks
    from cpc.cli.check.resume import check_resume
    from cpc.cli.quiet import plain_lightning
    from cpc.hardware import has_fast_bf16, keep_freed_memory
    from cpc.runs.launch import launched
    from cpc.tasks.pretrain.self_check import Verdict, check_gathered_gradients, check_tuned_steps
    from cpc.tasks.training.devices import Devices
    from cpc.threads import fit_threads_to_cores

    def say(line: str) -> None:
        if ranks.rank() == 0:
            print(line, flush=True)

    def verdicts() -> Iterator[Verdict]:
        yield from check_tuned_steps(device, use_bf16=use_bf16)
        yield check_gathered_gradients(device)
        yield check_resume([f"--trainer.{name}={value}" for name, value in vars(options).items()])

    def conclude(failed: int) -> None:
        if failed:
            raise InputError(f"{failed} checks failed; report the lines above as a bug.")
        say(f"All checks hold ({time.monotonic() - start:.0f} s).")

    keep_freed_memory()
    fit_threads_to_cores()
    devices = int(options.devices) if options.devices.isdecimal() else options.devices
    machine = Devices(accelerator=options.accelerator, devices=devices, num_nodes=options.num_nodes)
    with plain_lightning(), launched(trainer := machine.trainer()):
        device, failed = trainer.strategy.root_device, 0
        use_bf16 = all(ranks.from_all(has_fast_bf16(device.type)))
        for name, value in _describe(trainer, use_bf16=use_bf16):
            say(f"{name:<11}{value}")
        say("")
        for subject, holds, detail in verdicts():
            outcome = "skipped" if holds is None else "ok" if holds else "FAILED"
            say(f"{outcome:<11}{subject}: {detail}")
            failed += holds is False
        ranks.from_first(lambda: conclude(failed))


def _parse(argv: list[str]) -> Namespace:
    parser = Parser(prog="cpc check", description=__doc__)
    add = parser.add_argument
    add("--trainer.accelerator", dest="accelerator", default="auto", help="cpu or gpu")
    add("--trainer.devices", dest="devices", default="auto", help="per node (default: all GPUs)")
    add("--trainer.num_nodes", dest="num_nodes", type=int, default=1, help="nodes (default 1)")
    return parser.parse_args(argv)


def _describe(trainer: "pl.Trainer", *, use_bf16: bool) -> Iterator[tuple[str, str]]:
    """The report's head. It names no host, user or path, so that it can be posted anywhere."""
    import torch

    from cpc import ranks
    from cpc.hardware import can_compile, total_memory, usable_cores

    device = trainer.strategy.root_device
    libraries = ", ".join(f"{name} {version(name)}" for name in LIBRARIES)
    yield "cpc", f"{__version__}, Python {platform.python_version()}, {libraries}"
    yield "System", platform.platform()
    processes = f"{ranks.count()} on {trainer.num_nodes} node(s)"
    if environment := getattr(trainer.strategy, "cluster_environment", None):
        launcher = type(environment).__name__.removesuffix("Environment")
        processes += f", started by {launcher}, joined by {torch.distributed.get_backend()}"
    yield "Processes", processes
    own = f"CPU ({torch.backends.cpu.get_cpu_capability()})"
    if device.type == "cuda":
        own = f"{torch.cuda.get_device_name(device)} (CUDA {torch.version.cuda})"
    own += f", {total_memory(device) / 2**30:.1f} GiB"
    own += f", {torch.get_num_threads()} thread(s) on {usable_cores()} usable core(s)"
    for description, count in Counter(ranks.from_all(own)).items():
        yield "Devices", f"{count} x {description}"
    yield "Precision", "bf16-mixed" if use_bf16 else "32-true"
    if device.type == "cuda":
        yield "Compiler", "found" if can_compile() else "none, so no run is compiled"
