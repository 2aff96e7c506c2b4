"""Reports a bad argument as one line, and suggests the nearest option to a misspelt one."""

import argparse
import re
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NoReturn

from cpc.data.loading.streaming.urls import without_secrets
from cpc.errors import InputError

UNKNOWN_OPTION = re.compile(r"unrecognized arguments: (-[^ =]+)", re.IGNORECASE)
# The shell expands an unquoted pattern of shards into several arguments.
EXTRA_SHARD = re.compile(r"unrecognized arguments: \S+\.(tar|tgz)", re.IGNORECASE)


class Parser(argparse.ArgumentParser):
    """An argument parser that raises `InputError`, and accepts no abbreviated options."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        """Raise `InputError`, where argparse would print the usage and exit."""
        refuse(message, command=self.prog, options=options_of(self))


def options_of(parser: argparse.ArgumentParser) -> list[str]:
    """Return the names of all the options of `parser`."""
    return [option for action in parser._actions for option in action.option_strings]


def refuse(message: str, *, command: str, options: list[str]) -> NoReturn:
    """Raise a parser's error `message` as an `InputError`, with a hint and with no secrets."""
    hint = f"see `{command} --help`."
    unknown = UNKNOWN_OPTION.match(message)
    nearest = get_close_matches(unknown[1], options, n=1) if unknown else []
    if nearest:
        hint = f"did you mean {nearest[0]}?"
    elif EXTRA_SHARD.match(message):
        hint = "put the pattern of shards in quotes."
    raise InputError(f"{without_secrets(message).rstrip('. ')}; {hint}")


def require_existing(paths: Iterable[Path], wanted: str) -> None:
    """Refuse a mistyped path, before a command spends seconds on its imports."""
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist; give {wanted}.")


def add_device_options(parser: argparse.ArgumentParser, *, devices: str, devices_help: str) -> None:
    """Add the three options that say where a short job runs. `devices` is that one's default."""
    add = parser.add_argument
    add("--trainer.accelerator", dest="accelerator", default="auto", help="cpu or gpu")
    add(
        "--trainer.devices", dest="devices", type=_count_or_text, default=devices, help=devices_help
    )
    add("--trainer.num_nodes", dest="num_nodes", type=int, default=1, help="nodes (default 1)")


def _count_or_text(text: str) -> int | str:
    return int(text) if text.isdecimal() else text
