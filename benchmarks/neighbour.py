"""Each command on idle cores and beside one busy process, and what watching for one costs.

Run it on an otherwise idle machine. It makes its own data.
"""

import argparse
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from commands import cpc, print_header, print_row, python, seconds_per_window, synthetic_shards

Command = Callable[..., object]
UNWATCHED = """
import sys, cpc.cli, cpc.threads
cpc.threads._watch_neighbours = lambda: None
sys.exit(cpc.cli.main())
"""


def unwatched(*arguments: object) -> object:
    return python("-c", UNWATCHED, *arguments)


@contextmanager
def busy_process() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def timers(folder: Path) -> dict[str, Callable[[Command], float]]:
    """For each job, a function that runs it through a given `cpc` and returns its seconds."""
    shards, run, out = synthetic_shards(folder), folder / "run", folder / "out"
    data = ["--data.path", shards, "--trainer.accelerator", "cpu", "--data.held_out", 0]
    cpc("fit", "--config", "speech-fast", *data, "--trainer.max_steps", 1, "--run_dir", run)
    x = np.random.default_rng(0).normal(size=(2, 10_000, 5))
    np.save(folder / "x.npy", x[0])
    np.save(folder / "y.npy", x[0] + x[1])

    def step(recipe: str, interval: int) -> Callable[[Command], float]:
        def seconds(command: Command) -> float:
            shutil.rmtree(out, ignore_errors=True)
            length = ["--trainer.log_every_n_steps", interval, "--trainer.max_steps", 5 * interval]
            command("fit", "--config", recipe, *data, *length, "--run_dir", out)
            return 8 * seconds_per_window(out)

        return seconds

    def whole(*arguments: object) -> Callable[[Command], float]:
        def seconds(command: Command) -> float:
            shutil.rmtree(out, ignore_errors=True)
            return command(*arguments).seconds

        return seconds

    return {
        "speech-fast": step("speech-fast", 30),
        "speech-small": step("speech-small", 30),
        "speech-paper": step("speech-paper", 3),
        "probe": whole("probe", run, "--data", shards, "--task", "speaker"),
        "embed": whole("embed", run, folder / "audio", "--out", out),
        "mi": whole("mi", "estimate", folder / "x.npy", folder / "y.npy"),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--jobs", nargs="+", help="default: all")
    options = parser.parse_args()
    print_header("Job", "Idle, s", "Over unwatched", "Beside a busy process, over idle")
    with tempfile.TemporaryDirectory() as scratch:
        for name, timer in timers(Path(scratch)).items():
            if options.jobs and name not in options.jobs:
                continue
            rounds = []
            for _ in range(options.repeats):  # In turn, since the machine's speed drifts.
                plain, idle = timer(unwatched), timer(cpc)
                with busy_process():
                    rounds.append([idle, idle / plain, timer(cpc) / idle])
            idle, cost, slowdown = map(statistics.median, zip(*rounds, strict=True))
            print_row(name, f"{idle:.3g}", f"{cost:.2f}", f"{slowdown:.2f}")


if __name__ == "__main__":
    main()
