"""The `cpc mi estimate` command, which runs `cpc.estimate_mi` on two .npy files."""

import json
from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from pathlib import Path

from cpc.cli.parser import require_existing
from cpc.errors import InputError
from cpc.files import exists, replacing

SUMMARY = "Estimate a lower bound on the mutual information between two paired arrays."
JSON_VERSION = 1


def add_arguments(parser: ArgumentParser) -> None:
    """Add the two input files and the options of `cpc mi estimate`."""
    add = parser.add_argument
    add("x", type=Path, metavar="X.npy", help="a row for each pair, drawn independently")
    add("y", type=Path, metavar="Y.npy", help="as many rows, in the same order")
    add("--out", type=Path, metavar="FILE.json", help="also write the result here")
    add("--keep_repeats", action="store_true", help="treat repeated rows as separate draws")


def run(options: Namespace) -> None:
    """Print the estimate, and write it to `--out`, which may replace only an earlier estimate."""
    require_existing([options.x, options.y], "a .npy file")
    if options.out and exists(options.out) and not _is_estimate(options.out):
        raise InputError(f"--out {options.out} exists and is not an estimate; name a new file.")

    from cpc.tasks.mi.estimator.arrays import read_array
    from cpc.tasks.mi.estimator.estimate import estimate
    from cpc.threads import fit_threads_to_cores

    fit_threads_to_cores()
    result = estimate(
        read_array(options.x),
        read_array(options.y),
        seed=options.seed,
        keep_repeats=options.keep_repeats,
        names=(str(options.x), str(options.y)),
    )
    print(result)
    if options.out:
        text = json.dumps({"version": JSON_VERSION, **asdict(result)}, indent=2)
        with replacing(options.out) as file:
            file.write(f"{text}\n".encode())
        print(f"Wrote {options.out}")


def _is_estimate(path: Path) -> bool:
    try:
        stored = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return False
    return isinstance(stored, dict) and "nats" in stored and "ceiling" in stored
