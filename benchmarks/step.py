"""A `speech-paper` step through `cpc fit`, data included, against plain PyTorch on this machine.

Run it on an idle machine. It makes its own data, and uses the GPU if there is one. Options that it
does not know go to `cpc fit`.
"""

import argparse
import tempfile
from pathlib import Path

import torch
from commands import fit, print_header, print_row, seconds_per_window, synthetic_shards, yardstick

from cpc.hardware import has_fast_bf16


def main() -> None:
    on_gpu = torch.cuda.is_available()
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--batches", type=int, nargs="+", default=[8, 64] if on_gpu else [8])
    parser.add_argument("--losses", nargs="+", default=["infonce", "nwj", "i_alpha"])
    options, extra = parser.parse_known_args()
    precisions = ["bf16"] if on_gpu else ["fp32", "bf16"] if has_fast_bf16("cpu") else ["fp32"]
    interval = 100 if on_gpu else 10
    short = ["--trainer.log_every_n_steps", interval, "--trainer.max_steps", 6 * interval]
    if on_gpu:  # What the recipe's 300,000 steps choose there, though this short run would not.
        short += ["--model.compile", "true"]

    print_header(
        "Batch", "Loss", "Step, ms", "Plain PyTorch, ms", "Ratio", "Of roofline", "Whole command, s"
    )
    with tempfile.TemporaryDirectory() as scratch:
        shards = synthetic_shards(Path(scratch))
        for batch in options.batches:
            size = ["--batch", batch, "--repeats", 30 if on_gpu else 11]
            plain, roofline = (
                min(yardstick(kind, "--precision", each, *size) for each in precisions)
                for kind in ("dense", "roofline")
            )
            for loss in options.losses:
                run_dir = Path(scratch, f"{batch}-{loss}")
                settings = ["--data.batch_size", batch, "--model.loss", loss, *short, *extra]
                whole = fit("speech-paper", shards, run_dir, *settings).seconds
                ours = batch * seconds_per_window(run_dir)
                times = [f"{1000 * each:.1f}" for each in (ours, plain)]
                print_row(
                    batch,
                    loss,
                    *times,
                    f"{plain / ours:.2f}",
                    f"{roofline / ours:.0%}",
                    f"{whole:.0f}",
                )


if __name__ == "__main__":
    main()
