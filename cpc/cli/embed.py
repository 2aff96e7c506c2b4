"""Write a checkpoint's features for files or folders, as one .npy file each."""

from pathlib import Path

from cpc.cli.parser import Parser
from cpc.cli.trust import add_trust_option, import_trusted
from cpc.errors import InputError


def main(argv: list[str]) -> None:
    parser = Parser(prog="cpc embed", description=__doc__)
    add = parser.add_argument
    add("run", type=Path, metavar="RUN", help="a run directory, or a checkpoint")
    add("inputs", type=Path, nargs="+", metavar="FILE_OR_DIR", help="they are only read")
    add("--out", type=Path, required=True, help="a folder; what is done there is not done again")
    add("--features", choices=["c", "z"], help="contexts (default for audio) or latents")
    add("--mean", action="store_true", help="write one vector for each file: the mean")
    add("--lines", action="store_true", help="for text, a row for each line, not each sentence")
    add("--device", help="such as cpu or cuda:1 (default: a GPU if there is one)")
    add_trust_option(parser)
    options = parser.parse_args(argv)
    import_trusted(options.trust)

    import torch

    from cpc.hardware import default_device_type, keep_freed_memory
    from cpc.runs.checkpoint import Checkpoint
    from cpc.tasks.embed import embed
    from cpc.threads import fit_threads_to_cores

    name = options.device or default_device_type()
    try:
        device = torch.empty(1, device=name).device
    except Exception as error:  # Its kind depends on how torch was built.
        raise InputError(f"--device {name} is not to be had here; use cpu.") from error
    keep_freed_memory()
    fit_threads_to_cores()
    torch.backends.cudnn.allow_tf32 = False  # It would keep three digits, and vary with the batch.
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
