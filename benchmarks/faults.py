"""Kill a two-process run at random moments, and see whether it ends as an unbroken one does.

Each trial is a fresh run, hit once. A third of the hits wait for a checkpoint to be half written.
"""

import argparse
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from commands import LOOPBACK, print_header, print_row, synthetic_shards

from cpc.runs.checkpoint import Checkpoint
from cpc.runs.metrics import read_metrics

SETTINGS = """--config speech-fast --model.loss i_alpha --model.gather_negatives true
--model.pool_size null --data.batch_size 2 --trainer.devices 2 --trainer.accelerator cpu
--trainer.max_steps 150 --trainer.log_every_n_steps 7 --checkpoint_every 20""".split()  # noqa: SIM905


def start(shards: Path, run_dir: Path) -> subprocess.Popen[bytes]:
    where = ["--data.path", shards, "--run_dir", run_dir]
    with run_dir.with_suffix(".log").open("ab") as log:
        return subprocess.Popen(
            [sys.executable, "-m", "cpc", "fit", *SETTINGS, *where],
            env=os.environ | LOOPBACK,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )


def outcome(run_dir: Path) -> tuple[list[bytes], list[tuple[float, float]]]:
    content = Checkpoint.read(run_dir).content
    moments = content["optimizer_states"][0]["state"].values()
    tensors = [*content["state_dict"].values(), *(t for each in moments for t in each.values())]
    rows = [(row["step"], row["loss"]) for row in read_metrics(run_dir)]
    return [each.numpy().tobytes() for each in tensors], rows


def strike(job: subprocess.Popen[bytes], victim: str, number: int) -> None:
    children = Path(f"/proc/{job.pid}/task/{job.pid}/children").read_text().split()
    second = int(children[0]) if children else job.pid  # Early on, there is only the first.
    with suppress(ProcessLookupError):
        os.kill({"all": -job.pid, "rank 0": job.pid, "rank 1": second}[victim], number)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=30)
    parser.add_argument("--shards", type=Path, help="default: synthetic ones")
    options, rng, tally = parser.parse_args(), random.Random(0), Counter[str]()
    print_header("Signal", "To", "At, s", "In a save", "Status", "Exit after, s", "Identical")
    with tempfile.TemporaryDirectory() as scratch:
        shards = options.shards or synthetic_shards(Path(scratch))
        began = time.perf_counter()
        assert start(shards, Path(scratch, "whole")).wait() == 0
        duration, want = time.perf_counter() - began, outcome(Path(scratch, "whole"))
        while tally["trials"] < options.trials:
            tally["starts"] += 1
            run_dir = Path(scratch, str(tally["starts"]))
            partial, in_save = run_dir / "checkpoints/last.ckpt.partial", tally["trials"] % 3 == 0
            name = rng.choice(["SIGKILL", "SIGKILL", "SIGTERM", "SIGUSR1"])
            victim = rng.choice(["all", "rank 0", "rank 1"])
            job, began = start(shards, run_dir), time.perf_counter()
            time.sleep(rng.uniform(0, 0.9 * duration))
            while in_save and not partial.exists() and job.poll() is None:
                time.sleep(0.0005)
            if job.poll() is not None:
                continue  # It finished first, which is no trial.
            in_save, struck = partial.exists(), time.perf_counter()
            strike(job, victim, signal.Signals[name])
            status = job.wait(timeout=60)
            if status == 0:
                continue
            times = f"{struck - began:.1f}", f"{time.perf_counter() - struck:.1f}"
            is_same = start(shards, run_dir).wait() == 0 and outcome(run_dir) == want
            tally.update(trials=1, in_save=in_save, same=is_same)
            print_row(name, victim, times[0], in_save, status, times[1], is_same)
    print(f"{tally['same']} of {tally['trials']} identical; {tally['in_save']} hit during a save")
    sys.exit(tally["same"] < tally["trials"])


if __name__ == "__main__":
    main()
