"""A2C with and without CPC, on three partly observed tasks and one that needs no memory."""

import argparse
import statistics
import tempfile
from pathlib import Path

from commands import cpc, print_header, print_row, seconds_per_window

TASKS = (
    "MiniGrid-DoorKey-6x6-v0",
    "popgym-PositionOnlyCartPoleHard-v0",
    "popgym-PositionOnlyPendulumEasy-v0",
    "CartPole-v1",
)


def overhead(recipe: str, env: str, steps: int, rounds: int) -> None:
    """Both take the same nearly random actions, since the lengths of episodes change the cost."""
    times: dict[str, list[float]] = {"none": [], "infonce": []}
    for _ in range(rounds):
        for loss, own in times.items():
            with tempfile.TemporaryDirectory() as run:
                options = ["--data.env", env, "--model.loss", loss, "--model.learning_rate", 1e-9]
                length = ["--trainer.max_steps", steps, "--trainer.log_every_n_steps", steps // 6]
                cpc("fit", "--config", recipe, "--run_dir", run, *options, *length)
                own.append(32_000 * seconds_per_window(Path(run)))
    plain, helped = map(statistics.median, times.values())
    print_row(recipe, env, f"{plain:.1f}", f"{helped:.1f}", f"{helped / plain - 1:.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, help="train and compare there; else only time a step")
    parser.add_argument("--pixels", help="an environment of images, to time a2c-paper on")
    options = parser.parse_args()
    if options.out:
        grid = [
            "--losses",
            "none",
            "infonce",
            "--seeds",
            *range(5),
            "--vary",
            f"data.env={','.join(TASKS)}",
        ]
        print(cpc("sweep", "--config", "a2c-fast", *grid, "--jobs", 2, "--out", options.out).output)
        return
    print_header("Recipe", "Environment", "A2C, ms", "With CPC, ms", "Added")
    for env in TASKS:
        overhead("a2c-fast", env, steps=120, rounds=2)
    if options.pixels:
        overhead("a2c-paper", options.pixels, steps=6, rounds=1)


if __name__ == "__main__":
    main()
