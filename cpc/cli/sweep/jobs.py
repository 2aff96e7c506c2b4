"""Runs `cpc` commands, each in its own process, a few at a time."""

import os
import shlex
import signal
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

import torch

from cpc.data.loading.streaming.urls import without_secrets
from cpc.errors import InputError, Stopped
from cpc.hardware import usable_cores
from cpc.processes import STOP_SIGNALS

SAFE_PATH = {"PYTHONSAFEPATH": "1"}  # `python -m` would import from the working directory.


class Jobs:
    """A context manager, within which a signal stops the commands, and starts no more."""

    def __init__(self, at_once: int) -> None:
        self._at_once, self._signal, self._has_failed = at_once, 0, False
        self._running: set[subprocess.Popen[str]] = set()
        self._environments: SimpleQueue[dict[str, str]] = SimpleQueue()
        for slot in range(at_once):
            self._environments.put(
                SAFE_PATH | _cores(at_once) | dict(os.environ) | _gpu(slot, at_once)
            )

    def __enter__(self) -> "Jobs":
        self._handlers = {number: signal.signal(number, self._stop) for number in STOP_SIGNALS}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def run(
        self,
        commands: list[list[str]],
        *,
        shown: list[list[str]] | None = None,
        may_fail: Callable[[int], bool] = lambda _: False,
    ) -> None:
        """Run `commands`, printing each one or its equivalent in `shown`.

        A failure ends all, unless `may_fail` holds for the number of the command.
        """

        def run_one(number: int) -> None:
            if not self._signal and not self._has_failed:
                count = f"[{number + 1}/{len(commands)}]"
                status = self._run(commands[number], count, (shown or commands)[number])
                if status and not self._signal and not may_fail(number):
                    self._has_failed = True
                    raise InputError(
                        f"`cpc {commands[number][0]}` ended with status {status}, as shown above; "
                        "mend that, and run the sweep again."
                    )

        with ThreadPoolExecutor(self._at_once) as pool:
            list(pool.map(run_one, range(len(commands))))
        if self._signal:
            raise Stopped(self._signal)

    def _run(self, command: list[str], count: str, shown: list[str]) -> int:
        title = f"\n{count} cpc {shlex.join(map(without_secrets, shown))}"
        is_alone = self._at_once == 1
        # With its own line end, so that two threads cannot share a line.
        print(f"{title}\n" if is_alone else f"{count} started\n", end="", flush=True)
        environment = self._environments.get()
        with subprocess.Popen(
            [sys.executable, "-m", "cpc", *command],
            env=environment,
            stdout=None if is_alone else subprocess.PIPE,
            stderr=None if is_alone else subprocess.STDOUT,
            text=True,
            errors="replace",
        ) as process:
            self._running.add(process)
            output, _ = process.communicate()
        self._running.remove(process)
        self._environments.put(environment)
        if not is_alone:
            print(f"{title}\n{output}", end="", flush=True)
        return process.returncode

    def _stop(self, number: int, _: object) -> None:
        self._signal = self._signal or number
        for process in list(self._running):
            process.terminate()


def _cores(at_once: int) -> dict[str, str]:
    return {"OMP_NUM_THREADS": str(max(1, usable_cores() // at_once))} if at_once > 1 else {}


def _gpu(slot: int, at_once: int) -> dict[str, str]:
    gpus = list(map(str, range(torch.cuda.device_count())))
    if at_once == 1 or not gpus:
        return {}
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(gpus)).split(",")
    return {"CUDA_VISIBLE_DEVICES": visible[slot % len(gpus)]}
