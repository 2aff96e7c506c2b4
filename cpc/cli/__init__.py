"""The `cpc` command.

Each subcommand is a module of this package with a function `main(argv)`. A module is imported only
when its command runs, so that `cpc --help` does not wait for torch.
"""

import errno
import io
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from cpc import __version__
from cpc.cli.memory import explaining_lack_of_memory
from cpc.cli.parser import Parser
from cpc.cli.stdout import stopping_if_stdout_closes
from cpc.errors import DivergedError, InputError, PeerError, Stopped

DESCRIPTION = (
    "Use self-supervised pretraining with Contrastive Predictive Coding (CPC) to learn "
    "representations of audio, images or text without labels, and evaluate them."
)
# The help lists the commands in this order, which is the order in which a user needs them.
COMMANDS = {
    "demo": "try every step on synthetic speech, with no data or account",
    "prepare": "convert your files into shards for training",
    "recipes": "list the bundled training configurations",
    "fit": "run or resume self-supervised pretraining, or train an agent",
    "probe": "score a checkpoint's features by linear evaluation",
    "embed": "extract a checkpoint's features for your files",
    "compare": "write an HTML report that compares runs",
    "sweep": "pretrain and compare a grid of losses, settings and seeds",
    "dashboard": "build a dashboard in Weights & Biases that compares runs",
    "check": "test that this machine or cluster trains correctly",
    "mi": "estimate mutual information, or benchmark its bounds",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run `cpc` with the arguments `argv`, or those of the process, and return its exit status.

    An error that the user can fix is printed as one line, with no traceback, and gives status 1.
    A command that is stopped by a signal gives 128 plus the signal's number, as in a shell.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A file's name may contain bytes that are not valid in any encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with stopping_if_stdout_closes():
            _run_command(list(sys.argv[1:] if argv is None else argv))
    except (InputError, DivergedError, PeerError) as error:
        _print_error(str(error))
        return 1
    except OSError as error:
        _print_error(_describe_os_error(error))
        return 1
    except Stopped as stop:
        return stop.status
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0


def _run_command(argv: list[str]) -> None:
    """Run the command that the first argument names. The command parses the other arguments."""
    parser = Parser(
        prog="cpc",
        description=DESCRIPTION,
        epilog="Start with `cpc demo`. Run `cpc COMMAND --help` for the options of a command.",
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(
        title="commands", dest="command", metavar="COMMAND", required=True
    )
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    command = parser.parse_args(argv[:1] or ["--help"]).command
    with explaining_lack_of_memory(command):
        import_module(f"cpc.cli.{command}").main(argv[1:])


def _describe_os_error(error: OSError) -> str:
    problem = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"{problem}; free some space there, and run the same command again."
    return f"{problem}."


def _print_error(message: str) -> None:
    one_line = " ".join(message.split())
    print(f"cpc: error: {one_line}", file=sys.stderr)
