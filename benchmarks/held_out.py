"""The share of training time that the validation metrics take at their default interval.

Run it on an idle machine. Options that it does not know go to `cpc fit`.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from commands import fit, print_header, print_row, seconds_per_window, synthetic_shards

from cpc.runs.metrics import read_metrics

STEPS_A_ROW = {"speech-paper": 5, "speech-small": 50, "speech-fast": 50}
BATCH_SIZE, INTERVAL = 8, 1000


def main() -> None:
    _, extra = argparse.ArgumentParser(description=__doc__, allow_abbrev=False).parse_known_args()
    print_header("Recipe", "A step, ms", "A measurement, s", "Share")
    with tempfile.TemporaryDirectory() as scratch:
        shards = synthetic_shards(Path(scratch))
        for recipe, every in STEPS_A_ROW.items():
            run_dir = Path(scratch, recipe)
            short = ["--model.evaluate_every", every, "--trainer.max_steps", 4 * every]
            fit(recipe, shards, run_dir, *short, *extra)
            step = BATCH_SIZE * seconds_per_window(run_dir)
            cost = statistics.median(row["evaluation_seconds"] for row in read_metrics(run_dir))
            print_row(recipe, f"{1000 * step:.0f}", f"{cost:.2f}", f"{cost / INTERVAL / step:.1%}")


if __name__ == "__main__":
    main()
