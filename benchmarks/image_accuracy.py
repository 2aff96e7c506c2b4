"""Prepare, pretrain `image-fast` and probe, timing each command. Run it on an idle machine.

Options that it does not know go to `cpc fit`.
"""

import argparse
from pathlib import Path

from commands import cpc, fit


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("images", type=Path, help="CIFAR-10, as train/ and test/ of class folders")
    parser.add_argument("out", type=Path, help="a folder for the shards and runs")
    parser.add_argument("--losses", nargs="+", default=["infonce", "i_alpha", "nwj"])
    options, extra = parser.parse_known_args()

    if not (shards := options.out / "shards").exists():
        print(f"prepare: {cpc('prepare', 'images', options.images, shards).seconds:.0f} s")
    for loss in options.losses:
        training = fit("image-fast", shards, options.out / loss, "--model.loss", loss, *extra)
        probing = cpc("probe", options.out / loss, "--data", shards, "--task", "label")
        print(f"{loss}: fit {training.seconds:.0f} s, probe {probing.seconds:.0f} s")
        print(probing.output, flush=True)


if __name__ == "__main__":
    main()
