"""The `cpc mi` command, which has one module for each of its subcommands.

Each module has a `SUMMARY`, `add_arguments` and `run`. It imports torch only inside `run`, so that
`--help` is quick.
"""

from cpc.cli.mi import benchmark, estimate, sprites
from cpc.cli.parser import Parser
from cpc.errors import InputError

DESCRIPTION = "Mutual information: estimate it for two arrays, or reproduce Poole et al. (2019)."
SUBCOMMANDS = {"estimate": estimate, "benchmark": benchmark, "sprites": sprites}


def main(argv: list[str]) -> None:
    """Run the subcommand that `argv`, the arguments after `cpc mi`, names."""
    parser = Parser(prog="cpc mi", description=DESCRIPTION)
    subparsers = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, module in SUBCOMMANDS.items():
        subparser = subparsers.add_parser(name, help=module.SUMMARY, description=module.SUMMARY)
        module.add_arguments(subparser)
        subparser.add_argument("--seed", type=int, default=0, help="the random seed (default: 0)")
        subparser.set_defaults(run=module.run)
    options = parser.parse_args(argv)
    if not 0 <= options.seed < 2**32:
        raise InputError(f"--seed {options.seed} must be from 0 to 2**32 - 1; change it.")
    options.run(options)
