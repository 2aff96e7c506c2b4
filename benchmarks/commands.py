"""Runs commands as a user would, each in its own process."""

import csv
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

LOOPBACK = {"MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}


class Finished(NamedTuple):
    seconds: float
    peak_megabytes: float
    output: str


def python(*arguments: object) -> Finished:
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        log.seek(0)
        output = log.read()
    if status:
        sys.exit(f"{arguments} failed:\n{output}")
    return Finished(seconds, usage.ru_maxrss / 1024, output)


def cpc(*arguments: object) -> Finished:
    return python("-m", "cpc", *arguments)


def fit(recipe: str, shards: Path, run_dir: Path, *options: object) -> Finished:
    where = ["--data.path", shards, "--run_dir", run_dir, "--trainer.devices", 1]
    return cpc("fit", "--config", recipe, *where, *options)


def seconds_per_window(run_dir: Path) -> float:
    """The median over the logged intervals of a run, leaving out the first, which warms up."""
    with (run_dir / "metrics.csv").open() as file:
        rates = [float(row["windows_per_second"]) for row in csv.DictReader(file)]
    return 1 / statistics.median(rates[1:])


def yardstick(*arguments: object) -> float:
    """Seconds a step, from yardstick.py."""
    output = python(Path(__file__).with_name("yardstick.py"), *arguments).output
    line = next(line for line in output.splitlines() if line.startswith("{"))
    return float(json.loads(line)["step_seconds"])


def synthesise(folder: Path, **options: float) -> Path:
    """Write a corpus in a child process, since children inherit this one's peak memory."""
    call = f"write_corpus(pathlib.Path(sys.argv[1]), **{options})"
    python(
        "-c",
        f"import pathlib, sys; from cpc.data.audio.synthetic import write_corpus; {call}",
        folder,
    )
    return folder / "phones.txt"


def synthetic_shards(folder: Path) -> Path:
    alignments = synthesise(folder / "audio")
    cpc(
        "prepare",
        "audio",
        folder / "audio",
        folder / "shards",
        "--alignments",
        alignments,
        "--by_file",
    )
    return folder / "shards"


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*cells: str) -> None:
    print_row(*cells)
    print("|" + "---|" * len(cells))
