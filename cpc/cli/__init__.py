"""The `cpc` command. Each subcommand is a module, imported only when it runs."""

import errno
import io
import sys
from collections.abc import Sequence
from importlib import import_module

from cpc import __version__
from cpc.cli.memory import explaining_lack_of_memory
from cpc.cli.parser import Parser
from cpc.errors import DivergedError, InputError, PeerError, Stopped

COMMANDS = {
    "demo": "the whole job in miniature, with no data and no account",
    "check": "test that this machine, or this cluster job, trains correctly",
    "prepare": "turn raw files into shards",
    "fit": "pretrain or train an agent, or resume that",
    "probe": "measure what a checkpoint's features know",
    "embed": "write a checkpoint's features for files or folders",
    "sweep": "train and compare a grid of losses, settings and seeds",
    "compare": "write one page that compares runs",
    "dashboard": "build the comparison dashboard in W&B",
    "mi": "estimate mutual information, or reproduce the paper on its bounds",
    "recipes": "list the bundled recipes",
}


def main(argv: Sequence[str] | None = None) -> int:
    argv = list(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A file's name may fit no encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    parser = Parser(prog="cpc", description="Contrastive Predictive Coding.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    try:
        command = parser.parse_args(argv[:1] or ["--help"]).command
        with explaining_lack_of_memory(command):
            import_module(f"cpc.cli.{command}").main(argv[1:])
    except (InputError, DivergedError, PeerError) as error:
        return _fail(str(error))
    except OSError as error:
        return _fail(_describe(error))
    except Stopped as stop:
        return stop.status
    except KeyboardInterrupt:
        return 130
    return 0


def _describe(error: OSError) -> str:
    problem = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"{problem}; free some space there, and run the same command again."
    return f"{problem}."


def _fail(message: str) -> int:
    print("cpc: error:", *message.split(), file=sys.stderr)
    return 1
