"""The option --trust, which brings a user's own modules into a command."""

from argparse import ArgumentParser
from collections.abc import Iterable
from importlib import import_module

from cpc.errors import InputError

HELP = "import this module of yours, with its encoders, losses, probes and modalities"


def add_trust_option(parser: ArgumentParser) -> None:
    """Add --trust, which may be given several times."""
    parser.add_argument("--trust", action="append", default=[], metavar="MODULE", help=HELP)


def import_trusted(modules: Iterable[str]) -> None:
    """Import `modules`, so that they can add their entries to cpc's tables."""
    for module in modules:
        if module.endswith(".py"):
            raise InputError(f"--trust {module} names a file; give its module, with no .py.")
        try:
            import_module(module)
        except (ImportError, TypeError, ValueError) as error:
            raise InputError(
                f"--trust {module} cannot be imported ({error}); install it, or set PYTHONPATH."
            ) from error
