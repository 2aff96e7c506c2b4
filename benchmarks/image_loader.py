"""The loader of 256-pixel crops against decoding the same JPEG files alone, on one core."""

import argparse
import io
import tempfile
import time
from pathlib import Path

import torch
from commands import cpc, print_header, print_row
from PIL import Image

from cpc.data.decoders import ImageCrops
from cpc.data.images import pixels
from cpc.data.loading.batches import Batches
from cpc.data.shards import Shards
from cpc.hardware import keep_freed_memory

BATCH, BATCHES = 16, 200


def rates(shards: Shards) -> tuple[float, float]:
    """Images a second, decoded from memory and loaded. The two take turns on the same files."""
    batches = Batches(shards, shards.items("train"), ImageCrops(), batch_size=BATCH, seed=0)
    decoding = loading = 0.0
    for number in range(BATCHES):
        contents = [pixels.read(shards, item) for item in batches.crops(number).items]
        start = time.perf_counter()
        for content in contents:
            Image.open(io.BytesIO(content)).load()
        decoded = time.perf_counter()
        batches[number]
        decoding, loading = decoding + decoded - start, loading + time.perf_counter() - decoded
    return BATCH * BATCHES / decoding, BATCH * BATCHES / loading


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="a folder of at least 16 JPEG files")
    source = parser.parse_args().source
    keep_freed_memory()
    torch.set_num_threads(1)
    print_header("Prepared", "Decoding alone, a second", "Loader", "Share")
    for options in [], ["--resize", "300"]:
        with tempfile.TemporaryDirectory() as scratch:
            cpc("prepare", "images", source, scratch, "--unlabelled", *options)
            alone, loader = rates(Shards(scratch))
        cells = f"{alone:,.0f}", f"{loader:,.0f}", f"{loader / alone:.0%}"
        print_row(" ".join(options) or "as it is", *cells)


if __name__ == "__main__":
    main()
