"""Real processes on loopback, and faults to inject into them."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytorch_lightning as pl

LOOPBACK = {"MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}


class Job:
    def __init__(self, log, arguments, *, launcher=("-m", "cpc"), cwd=None, **variables):
        variables["PYTHONPATH"] = Path(__file__).parents[2]
        environment = os.environ | LOOPBACK | {name: str(each) for name, each in variables.items()}
        command = [sys.executable, *map(str, [*launcher, *arguments])]
        with log.open("w") as file:
            self.process = subprocess.Popen(
                command, env=environment, cwd=cwd, stdout=file, stderr=file, start_new_session=True
            )
        self.log = log

    @property
    def output(self):
        return self.log.read_text()

    def ends_with(self, status):
        assert self.process.wait(timeout=150) == status, self.output
        return self.output

    def signal_all(self, number):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def survivors(self):
        listing = subprocess.run(["ps", "-A", "-o", "pgid=,stat="], capture_output=True, text=True)
        rows = (line.split() for line in listing.stdout.splitlines())
        return sum(int(group) == self.process.pid and state[0] != "Z" for group, state in rows)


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
    """Within step `step`, rank `rank` signals itself or its whole group, then sleeps."""

    def __init__(self, name: str, step: int, rank: int = 0, group: bool = False, sleep: float = 0):
        self.name, self.step, self.rank, self.group, self.sleep = name, step, rank, group, sleep

    def on_before_backward(self, trainer, *_):
        if (trainer.global_step + 1, trainer.global_rank) == (self.step, self.rank):
            if self.name:
                os.kill(0 if self.group else os.getpid(), signal.Signals[self.name])
            time.sleep(self.sleep)


def fault(name, step, **options):
    arguments = {"name": name, "step": step, **options}
    callback = {"class_path": f"{__name__}.Fault", "init_args": arguments}
    return ["--trainer.callbacks", json.dumps([callback])]
