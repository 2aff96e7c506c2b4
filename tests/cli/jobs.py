"""Real processes on loopback, and faults to inject into them."""

import json
import multiprocessing
import os
import runpy
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
from contextlib import suppress
from pathlib import Path

import pytorch_lightning as pl
from lightning_fabric.utilities.rank_zero import _get_rank, rank_zero_only

LOOPBACK = {"MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
# Importing torch and Lightning takes most of a short job's time, so one server does it for all.
SERVER = multiprocessing.get_context("forkserver")
SERVER.set_forkserver_preload(["cpc.cli.fit.run", "torch._dynamo", "wandb", "pytest"])


class Job:
    """`python -m cpc ARGUMENTS` in a process group of its own, with `variables` set.

    `launcher` is another module to run, and `before` is Python to run first.
    """

    def __init__(self, log, arguments, *, launcher="cpc", before="", **variables):
        variables["PYTHONPATH"] = Path(__file__).parents[2]
        environment = os.environ | LOOPBACK | {name: str(each) for name, each in variables.items()}
        log.touch()
        details = log, launcher, [str(each) for each in arguments], before, environment, Path.cwd()
        self.log, self.process = log, SERVER.Process(target=_become_job, args=details)
        self.process.start()

    @property
    def output(self):
        return self.log.read_text()

    def ends_with(self, status, *, within=150):
        self.process.join(within)
        assert self.process.exitcode == status, self.output
        return self.output

    def signal(self, number):
        os.kill(self.process.pid, number)

    def signal_all(self, number):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def survivors(self):
        listing = subprocess.run(["ps", "-A", "-o", "pgid=,stat="], capture_output=True, text=True)
        rows = (line.split() for line in listing.stdout.splitlines())
        return sum(int(group) == self.process.pid and state[0] != "Z" for group, state in rows)


def _become_job(log, launcher, arguments, before, environment, folder):
    os.setsid()
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    with log.open("a") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    rank_zero_only.rank = _get_rank() or 0  # Lightning reads it from the environment on import.
    sys.argv[1:] = arguments
    exec(before, {})
    try:
        runpy.run_module(launcher, run_name="__main__", alter_sys=True)
    except Exception:  # As Python does, print the error first, and then wait for other threads.
        traceback.print_exc()
        sys.exit(1)
    finally:
        threading._shutdown()


def eventually(condition):
    deadline = time.monotonic() + 100
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Fault(pl.Callback):
    """Within step `step`, rank `rank` fails, or signals itself or its group and sleeps."""

    def __init__(self, name: str, step: int, rank: int = 0, group: bool = False, sleep: float = 0):
        self.name, self.step, self.rank, self.group, self.sleep = name, step, rank, group, sleep

    def on_before_backward(self, trainer, *_):
        if (trainer.global_step + 1, trainer.global_rank) == (self.step, self.rank):
            if self.name == "error":
                raise ZeroDivisionError("a fault of this rank alone")
            if self.name:
                os.kill(0 if self.group else os.getpid(), signal.Signals[self.name])
            time.sleep(self.sleep)


def fault(name, step, **options):
    arguments = {"name": name, "step": step, **options}
    callback = {"class_path": f"{__name__}.Fault", "init_args": arguments}
    return ["--trainer.callbacks", json.dumps([callback])]
