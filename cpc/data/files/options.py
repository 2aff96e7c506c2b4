"""The options with which a user says what a data set's folders, lists and tables mean."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path

from cpc.data.files.column_options import add_table_options
from cpc.data.shards.manifest import SPLITS


def add_catalogue_options(parser: ArgumentParser, roles: Sequence[str]) -> None:
    """Add the options of a `Catalogue`, given the `roles` that apply to this kind of data."""
    add = parser.add_argument_group("labels and speakers").add_argument
    add("--labels", type=Path, action="append", default=[], metavar="TABLE", help="may be repeated")
    add("--pattern", help="read them from names, as in '{label}_{speaker}_*'")
    add_table_options(parser, ["file", *roles])
    parser.set_defaults(roles=roles)

    group = parser.add_argument_group("splits (default: the data set's own, or else by speaker)")
    for split in SPLITS:
        group.add_argument(f"--{split}_list", type=Path, metavar="FILE", help=f"the {split} files")
    group.add_argument(
        "--split_codes",
        nargs=3,
        default=(),
        metavar=("TRAIN", "DEV", "TEST"),
        help="what stands for each in a split column, such as 0 1 2",
    )
    group.add_argument("--seed", type=int, help="for the draw (default 0)")
    add = group.add_mutually_exclusive_group().add_argument
    add("--by_speaker", action="store_true", help="one split by speaker, even of few speakers")
    add("--by_file", action="store_true", help="test on speakers that are also trained on")


def wants_draw(options: Namespace) -> bool:
    """Return whether the user asked for a drawn split instead of the data set's own."""
    return bool(options.by_speaker or options.by_file or options.seed is not None)
