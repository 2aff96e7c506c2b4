"""The options of `cpc fit` that belong to the run, and to no class."""

from jsonargparse import ArgumentParser
from jsonargparse.typing import restricted_number_type

from cpc.cli import trust


def add_run_options(parser: ArgumentParser) -> None:
    """Add the options of the seed, the run directory and W&B."""
    add = parser.add_argument
    add("--run_dir", type=str, required=True, help="Where the run is kept.")
    add(
        "--seed_everything",
        type=restricted_number_type("Seed", int, [(">=", 0), ("<", 2**32)]),
        default=0,
        help="Seeds weights, batches and augmentation.",
    )
    add("--checkpoint_every", type=int, default=1000, help="The most steps between two saves.")
    add("--checkpoint_minutes", type=float, default=10.0, help="The most minutes between them.")
    add("--keep_checkpoints", type=int | None, help="How many to keep; by default up to 5.")
    add("--wandb", type=str | None, help="Also log to this W&B project.")
    add("--wandb_checkpoints", type=bool, default=False, help="Send it the kept checkpoints.")
    add("--trust", type=list[str], default=[], help=f"{trust.HELP.capitalize()}.")
