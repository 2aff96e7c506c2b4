"""Runs `cpc` commands, each in its own process, a few at a time."""

import os
import shlex
import signal
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from typing import Self

import torch

from cpc.data.loading.streaming.urls import without_secrets
from cpc.errors import InputError, Stopped
from cpc.hardware import usable_cores
from cpc.processes import STOP_SIGNALS

STDOUT_CLOSED = 128 + signal.SIGPIPE  # The status of a command whose output is no longer read.


class Jobs:
    """A pool that runs up to `at_once` commands at a time, and divides the cores and GPUs.

    Use it as a context manager. Within it, a signal stops the running commands, which save their
    work first, and no more are started.
    """

    def __init__(self, at_once: int) -> None:
        self._at_once = at_once
        # Several commands at once have their output captured, so that it does not interleave.
        self._captures_output = at_once > 1
        self._stop_signal: int | None = None
        self._has_failed = False
        self._running: set[subprocess.Popen[str]] = set()
        # A command borrows an environment while it runs. The environment assigns its GPU.
        self._free_environments: SimpleQueue[dict[str, str]] = SimpleQueue()
        for slot in range(at_once):
            self._free_environments.put(_environment(slot, at_once))

    def __enter__(self) -> Self:
        self._previous_handlers = {
            signal_number: signal.signal(signal_number, self._stop)
            for signal_number in STOP_SIGNALS
        }
        return self

    def __exit__(self, *_: object) -> None:
        for signal_number, handler in self._previous_handlers.items():
            signal.signal(signal_number, handler)

    def run(
        self,
        commands: list[list[str]],
        *,
        shown: list[list[str]] | None = None,
        may_fail: Callable[[int], bool] = lambda _: False,
    ) -> None:
        """Run `commands`, and wait for them. After one fails, no more are started.

        Args:
            commands: The arguments of each `cpc` command.
            shown: The arguments to print for each command, if not its real ones.
            may_fail: Given the index of a command that failed, says whether to go on regardless.

        Raises:
            InputError: A command failed.
            Stopped: A signal arrived, or standard output was closed.
        """
        shown = shown or commands

        def run_one(index: int) -> None:
            if self._stop_signal or self._has_failed:
                return
            status = self._run(commands[index], f"[{index + 1}/{len(commands)}]", shown[index])
            if status and not self._stop_signal and not may_fail(index):
                self._has_failed = True
                raise InputError(
                    f"`cpc {commands[index][0]}` ended with status {status}, as shown above; "
                    "fix that, and run the sweep again."
                )

        with ThreadPoolExecutor(self._at_once) as pool:
            list(pool.map(run_one, range(len(commands))))  # Reading a result raises its error.
        if self._stop_signal:
            raise Stopped(self._stop_signal)

    def _run(self, command: list[str], counter: str, shown: list[str]) -> int:
        """Run one command, print its output under a title, and return its exit status."""
        title = f"\n{counter} cpc {shlex.join(without_secrets(argument) for argument in shown)}\n"
        if self._captures_output:
            _print_whole(f"{counter} started\n")
            status, output = self._run_process(command)
            _print_whole(title + output)
        else:
            _print_whole(title)
            status, _ = self._run_process(command)
            if status == STDOUT_CLOSED:  # The command writes to the sweep's own standard output.
                self._stop(signal.SIGPIPE)
        return status

    def _run_process(self, command: list[str]) -> tuple[int, str]:
        """Return the exit status of `command`, and whatever output was captured."""
        environment = self._free_environments.get()
        with subprocess.Popen(
            [sys.executable, "-m", "cpc", *command],
            env=environment,
            stdout=subprocess.PIPE if self._captures_output else None,
            stderr=subprocess.STDOUT if self._captures_output else None,
            text=True,
            errors="replace",
        ) as process:
            self._running.add(process)
            output, _ = process.communicate()
        self._running.remove(process)
        self._free_environments.put(environment)
        return process.returncode, output or ""

    def _stop(self, signal_number: int, _frame: object = None) -> None:
        if self._stop_signal is None:
            self._stop_signal = signal_number
        for process in list(self._running):
            process.terminate()


def _print_whole(text: str) -> None:
    """Print `text`, with its own line end, in one write, so that threads cannot share a line."""
    print(text, end="", flush=True)


def _environment(slot: int, slots: int) -> dict[str, str]:
    """Return the environment variables for the commands in one of the pool's `slots`."""
    environment = dict(os.environ)
    # Without this, `python -m` would import from the working directory.
    environment.setdefault("PYTHONSAFEPATH", "1")
    if slots == 1:
        return environment
    environment.setdefault("OMP_NUM_THREADS", str(max(1, usable_cores() // slots)))
    gpu_count = torch.cuda.device_count()
    if gpu_count:
        all_gpus = ",".join(str(index) for index in range(gpu_count))
        visible_gpus = environment.get("CUDA_VISIBLE_DEVICES", all_gpus).split(",")
        environment["CUDA_VISIBLE_DEVICES"] = visible_gpus[slot % gpu_count]
    return environment
