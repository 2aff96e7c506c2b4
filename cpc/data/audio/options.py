"""The options that the speech scripts in data_prep share."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from cpc.errors import InputError

NEEDS = {
    "tier": "alignments",
    "phone_names": "alignments",
    "plain_phones": "alignments",
    "label_column": "labels",
}


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("source", type=Path, help="the folder of audio; it is only read")
    add("out", type=Path, help="a new folder for the shards")
    add("--skip_bad", action="store_true", help="leave out unreadable or mislabelled files")

    add = parser.add_argument_group("labels").add_argument
    add("--alignments", type=Path, help="phones: a folder of labels, a .ctm, or the paper's file")
    add("--tier", action="append", help="a TextGrid tier, or a pattern (default: that of phones)")
    add("--phone_names", type=Path, help="for numbered phones, lines of a name and its number")
    add("--plain_phones", action="store_true", help="take AH0, AH1 and AH1_B all for AH")
    add("--labels", type=Path, help="a CSV of each file's name and class, for --task label")
    add("--label_column", metavar="TITLE", help="the classes' column, if that is not clear")

    add = parser.add_argument_group("splits (default: a tenth each for dev and test)").add_argument
    add("--by_speaker", action="store_true", help="keep each speaker within one split")
    add("--seed", type=int, help="for the draw (default 0)")
    for split in "train", "dev", "test":
        add(f"--{split}_list", type=Path, help=f"the {split} files, one name a line")


def require_consistent(options: Namespace) -> None:
    for name, needed in NEEDS.items():
        if getattr(options, name) and not getattr(options, needed):
            raise InputError(f"--{name} does nothing alone; add --{needed}.")
    if options.train_list and (options.by_speaker or options.seed is not None):
        raise InputError("the lists fix the split; drop them, or --by_speaker and --seed.")
    if (options.seed or 0) < 0:
        raise InputError(f"--seed {options.seed} is negative; use 0 or more.")
