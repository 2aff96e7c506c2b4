"""The `cpc mi sprites` command, which reproduces the paper's InfoMax experiment (Fig. 5)."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from cpc.cli.mi.output import add_output_arguments, table_writer
from cpc.errors import InputError, require_positive

SUMMARY = "Train InfoMax on dSprites, and score how well its latents predict each factor."
MAX_LATENTS = 32


def add_arguments(parser: ArgumentParser) -> None:
    """Add the options of the data, the encoder and the output."""
    add = parser.add_argument
    add("--data", type=Path, metavar="FILE.npz", help="the official file (default: render sprites)")
    add("--steps", type=int, default=6000, help="training steps (default: %(default)s)")
    add("--latents", type=int, default=4, help="the width of the code (default: %(default)s)")
    add("--correlation", type=float, default=0.3, help="the weight of the total correlation")
    add("--smoothness", type=float, default=1.0, help="the weight of the change under pixel noise")
    add_output_arguments(parser, default_folder="mi-sprites")


def run(options: Namespace) -> None:
    """Train the encoder, and write the table and the plot of its latents."""
    require_positive(steps=options.steps, latents=options.latents)
    has_valid_weights = options.correlation >= 0 and options.smoothness >= 0  # NaN fails too.
    if options.latents > MAX_LATENTS or not has_valid_weights:
        raise InputError(f"keep --latents to {MAX_LATENTS} at most, and the two weights from 0 up.")

    from cpc.cli.quiet import plain_lightning
    from cpc.report.mi.sprites import latents_against_factors
    from cpc.tasks.mi.paper.infomax import train_and_evaluate
    from cpc.tasks.mi.paper.sprites import OfficialSprites, RenderedSprites

    sprites = OfficialSprites(options.data) if options.data else RenderedSprites()
    with table_writer(options) as write:
        with plain_lightning():
            result = train_and_evaluate(
                sprites,
                steps=options.steps,
                seed=options.seed,
                latents=options.latents,
                correlation=options.correlation,
                smoothness=options.smoothness,
            )
        write(latents_against_factors(result, "official" if options.data else "rendered"))
