"""Prepare, pretrain and probe on books, timing each command. Run it on an idle machine.

Options that it does not know go to `cpc fit`.
"""

import argparse
from pathlib import Path

from commands import cpc, fit


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("books", type=Path)
    parser.add_argument("sentences", type=Path, help="a folder with the five sets")
    parser.add_argument("out", type=Path, help="a new folder for the shards and the run")
    options, extra = parser.parse_known_args()
    shards, run = options.out / "shards", options.out / "run"
    steps = {
        "prepare": lambda: cpc("prepare", "text", options.books, shards),
        "fit": lambda: fit("text-fast", shards, run, *extra),
        "next sentence": lambda: cpc("probe", run, "--data", shards, "--task", "next"),
        "five sets": lambda: cpc("probe", run, "--data", options.sentences, "--task", "label"),
    }
    for name, step in steps.items():
        done = step()
        print(
            f"{done.output}{name}: {done.seconds:.0f} s, {done.peak_megabytes:.0f} MB\n", flush=True
        )


if __name__ == "__main__":
    main()
