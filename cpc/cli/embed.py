"""Extract a checkpoint's features (embeddings), and write one .npy file for each input file."""

from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from cpc.cli.parser import Parser, require_existing
from cpc.cli.trust import add_trust_option, import_trusted
from cpc.errors import InputError

if TYPE_CHECKING:
    import torch


def main(argv: list[str]) -> None:
    """Run `cpc embed`."""
    options = _parse(argv)
    require_existing([options.run], "a run of `cpc fit`, or a .ckpt file")
    require_existing(options.inputs, "files or folders to encode")
    import_trusted(options.trust)

    import torch

    from cpc.hardware import default_device_type, keep_freed_memory
    from cpc.runs.checkpoint import Checkpoint
    from cpc.tasks.embed import embed
    from cpc.threads import fit_threads_to_cores

    device = _available_device(options.device or default_device_type())
    keep_freed_memory()
    fit_threads_to_cores()
    # TF32 keeps only three digits, so a file's features would vary with the rest of its batch.
    torch.backends.cudnn.allow_tf32 = False
    embed(
        Checkpoint.read(options.run),
        options.inputs,
        options.out,
        features=options.features,
        mean=options.mean,
        lines=options.lines,
        device=device,
        trust=options.trust,
    )


def _parse(argv: list[str]) -> Namespace:
    parser = Parser(prog="cpc embed", description=__doc__)
    add = parser.add_argument
    add("run", type=Path, metavar="RUN", help="a run directory, or a checkpoint")
    add("inputs", type=Path, nargs="+", metavar="FILE_OR_DIR", help="inputs, which are only read")
    add("--out", type=Path, required=True, help="the output folder; finished files are skipped")
    add("--features", choices=["c", "z"], help="c for contexts (default for audio), z for latents")
    add("--mean", action="store_true", help="write only the mean vector of each file")
    add("--lines", action="store_true", help="for text, write a row per line, not per sentence")
    add("--device", help="such as cpu or cuda:1 (default: a GPU if there is one)")
    add_trust_option(parser)
    return parser.parse_args(argv)


def _available_device(name: str) -> "torch.device":
    """Return the device called `name`, after checking that a tensor can be allocated on it."""
    import torch

    try:
        return torch.empty(1, device=name).device
    except Exception as error:  # The type of the error depends on how torch was built.
        raise InputError(f"--device {name} is not available here; use cpu.") from error
