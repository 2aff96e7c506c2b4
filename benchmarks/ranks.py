"""Two CPU processes on two cores against one on one, each with its own batch of 8.

Run it on an idle machine.
"""

import argparse
import os
import tempfile
from pathlib import Path

from commands import LOOPBACK, fit, print_header, print_row, seconds_per_window, synthetic_shards

STEPS_A_ROW = {"speech-paper": 4, "speech-small": 40, "speech-fast": 40}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recipes", nargs="+", default=list(STEPS_A_ROW))
    recipes, cores = parser.parse_args().recipes, sorted(os.sched_getaffinity(0))
    os.environ |= LOOPBACK | {"OMP_NUM_THREADS": "1"}
    print_header("Recipe", "One, windows a second", "Two", "Ratio")
    with tempfile.TemporaryDirectory() as scratch:
        shards = synthetic_shards(Path(scratch))
        for recipe in recipes:
            rates, every = [], STEPS_A_ROW[recipe]
            short = ["--trainer.log_every_n_steps", every, "--trainer.max_steps", 8 * every]
            for count in 1, 2:
                os.sched_setaffinity(0, cores[:count])
                run_dir = Path(scratch, f"{recipe}-{count}")
                layout = ["--trainer.accelerator", "cpu", "--trainer.devices", count]
                fit(recipe, shards, run_dir, *short, *layout)
                rates.append(1 / seconds_per_window(run_dir))
            print_row(recipe, *(f"{rate:.1f}" for rate in rates), f"{rates[1] / rates[0]:.2f}")


if __name__ == "__main__":
    main()
