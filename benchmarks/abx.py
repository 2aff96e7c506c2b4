"""Scores a folder from `cpc embed` with fastabx, on triphones cut from frame-level phone labels.

It needs fastabx, and so Python 3.12, but nothing from cpc.
"""

import argparse
import json
import tempfile
from collections.abc import Iterator
from itertools import accumulate, groupby
from pathlib import Path

import numpy as np
import torch
from fastabx import zerospeech_abx

HEADER = "#file onset offset #phone prev-phone next-phone speaker"


def items(alignments: Path, files: dict[str, str], silence: str) -> Iterator[str]:
    """Label j is centred on 10 j + 12.5 ms. `files` gives each utterance's path in the folder."""
    for utterance, *labels in map(str.split, alignments.read_text().splitlines()):
        runs = [(phone, len(list(frames))) for phone, frames in groupby(labels)]
        edges = [each / 100 + 0.0075 for each in accumulate((n for _, n in runs), initial=0)]
        for first in range(len(runs) - 2) if utterance in files else ():
            before, phone, after = (name for name, _ in runs[first : first + 3])
            if silence not in (before, phone, after):
                times, speaker = (
                    f"{edges[first]:.4f} {edges[first + 3]:.4f}",
                    utterance.split("-")[0],
                )
                yield f"{files[utterance]} {times} p{phone} p{before} p{after} s{speaker}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("features", type=Path, help="of LibriSpeech's files")
    parser.add_argument("alignments", type=Path, help="in the format of the CPC paper's file")
    parser.add_argument("--silence", default="0", help="its class number")
    options = parser.parse_args()
    paths = (each.relative_to(options.features) for each in options.features.rglob("*.npy"))
    files = {path.stem: path.with_suffix("").as_posix() for path in paths}
    rate = json.loads((options.features / "features.json").read_text())["frame_rate"]
    with tempfile.NamedTemporaryFile("w", suffix=".item") as file:
        print(
            HEADER,
            *items(options.alignments, files, options.silence),
            sep="\n",
            file=file,
            flush=True,
        )
        for speaker in "within", "across":
            error = zerospeech_abx(
                file.name,
                options.features,
                max_size_group=10,
                max_x_across=5,
                speaker=speaker,
                context="within",
                frequency=round(rate),
                feature_maker=lambda path: torch.from_numpy(np.load(path)),
                extension=".npy",
            )
            print(f"ABX error {speaker} speakers: {error:.1%}")


if __name__ == "__main__":
    main()
