"""Prepare, pretrain and probe on LibriSpeech, timing each command. Run it on an idle machine.

Options that it does not know go to `cpc fit`.
"""

import argparse
import json
from pathlib import Path

from commands import cpc, fit, print_header, print_row

RUNS = ["speech-fast:infonce", "speech-fast:i_alpha", "speech-fast:nwj", "speech-small:infonce"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("audio", type=Path, help="such as LibriSpeech/train-clean-5")
    parser.add_argument(
        "labels", type=Path, help="holds converted_aligned_phones.txt and {train,test}_split.txt"
    )
    parser.add_argument("out", type=Path, help="a new folder for the shards and runs")
    parser.add_argument("--runs", nargs="+", default=RUNS, metavar="RECIPE:LOSS")
    options, extra = parser.parse_known_args()

    shards, labels = options.out / "shards", options.labels
    lists = [f"--{split}_list={labels / f'{split}_split.txt'}" for split in ("train", "test")]
    alignments = f"--alignments={labels / 'converted_aligned_phones.txt'}"
    print(cpc("prepare", "librispeech", options.audio, shards, alignments, *lists).output)

    print_header("Recipe", "Loss", "Fit, s", "Task", "Test", "Dev", "Random", "MFCC", "Probe, s")
    for recipe, loss in (run.split(":") for run in options.runs):
        run_dir = options.out / f"{recipe}-{loss}"
        training = fit(recipe, shards, run_dir, "--model.loss", loss, *extra)
        for task in "phone", "speaker":
            out = run_dir / f"{task}.json"
            probing = cpc("probe", run_dir, "--data", shards, "--task", task, "--out", out)
            result = json.loads(out.read_text())
            baselines = [result["baselines"][name] for name in ("random", "mfcc")]
            shares = result["accuracy"], result["dev_accuracy"], *baselines
            scores = [f"{100 * share:.1f}" for share in shares]
            print_row(recipe, loss, round(training.seconds), task, *scores, round(probing.seconds))


if __name__ == "__main__":
    main()
