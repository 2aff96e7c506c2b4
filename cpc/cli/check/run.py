"""Runs the checks of `cpc check` on every rank, and prints a line for each."""

import time
from argparse import Namespace
from collections.abc import Iterator

import torch

from cpc import ranks
from cpc.cli.check.resume import check_resume
from cpc.cli.check.system import describe_system
from cpc.cli.quiet import plain_lightning
from cpc.errors import InputError
from cpc.hardware import has_fast_bf16, keep_freed_memory
from cpc.runs.launch import launched
from cpc.tasks.pretrain.self_check import Verdict, check_gathered_gradients, check_tuned_steps
from cpc.tasks.training.devices import Devices
from cpc.threads import fit_threads_to_cores

OUTCOMES = {True: "ok", False: "FAILED", None: "skipped"}
LABEL_WIDTH = 11


def run_checks(options: Namespace, start_time: float) -> None:
    """Describe the system, run every check, and raise `InputError` if any failed.

    Args:
        options: The trainer's `accelerator`, `devices` and `num_nodes`, from the command line.
        start_time: When the command began, by `time.monotonic`.
    """
    keep_freed_memory()
    fit_threads_to_cores()
    devices = Devices(
        accelerator=options.accelerator,
        devices=options.devices,
        num_nodes=options.num_nodes,
    )
    with plain_lightning():
        trainer = devices.trainer()
        with launched(trainer):
            device = trainer.strategy.root_device
            use_bf16 = all(ranks.from_all(has_fast_bf16(device.type)))
            for label, description in describe_system(trainer, use_bf16=use_bf16):
                _print_row(label, description)
            _print_once("")

            failures = 0
            for verdict in _verdicts(options, device, use_bf16=use_bf16):
                _print_row(OUTCOMES[verdict.holds], f"{verdict.subject}: {verdict.detail}")
                if verdict.holds is False:
                    failures += 1
            ranks.from_first(lambda: _conclude(failures, start_time))


def _verdicts(options: Namespace, device: torch.device, *, use_bf16: bool) -> Iterator[Verdict]:
    """Run the checks one at a time, so that each result can be printed as soon as it is known."""
    yield from check_tuned_steps(device, use_bf16=use_bf16)
    yield check_gathered_gradients(device)
    yield check_resume([f"--trainer.{name}={value}" for name, value in vars(options).items()])


def _conclude(failures: int, start_time: float) -> None:
    if failures:
        raise InputError(f"{failures} checks failed; report the lines above as a bug.")
    _print_once(f"All checks passed ({time.monotonic() - start_time:.0f} s).")


def _print_row(label: str, text: str) -> None:
    _print_once(f"{label:<{LABEL_WIDTH}}{text}")


def _print_once(line: str) -> None:
    if ranks.rank() == 0:
        print(line, flush=True)
