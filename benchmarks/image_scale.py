"""Time and peak memory of the image commands, up to as many files as ImageNet has.

It makes its own 16-pixel images, and uses a small encoder, so that what grows is the data.
"""

import argparse
import tempfile
from pathlib import Path

from commands import cpc, fit, print_header
from pictures import write_pictures
from scale import report

SMALL = [
    *("--model.encoder.channels=[8,256]", "--model.encoder.kernels=[2,1]"),
    *("--model.encoder.patch=4", "--model.encoder.stride=6"),
    *("--data.decoder.size=16", "--data.decoder.resize=16", "--trainer.max_steps=20"),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, nargs="+", default=[128_000, 1_280_000])
    print_header("Command", "Images", "Seconds", "Peak MB", "")
    for count in parser.parse_args().images:
        with tempfile.TemporaryDirectory() as scratch:
            source, shards, run = (Path(scratch, name) for name in ("source", "shards", "run"))
            write_pictures(source, train=count, test=2000, size=(16, 16))
            size = f"{count:,}"
            report("`cpc prepare images`", size, cpc("prepare", "images", source, shards))
            report("`cpc fit`, 20 steps", size, fit("image-fast", shards, run, *SMALL))
            report("`cpc probe`", size, cpc("probe", run, "--data", shards, "--task", "label"))


if __name__ == "__main__":
    main()
