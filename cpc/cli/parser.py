"""Reports a bad argument as one line, and suggests the nearest option to a misspelt one."""

import argparse
import re
from difflib import get_close_matches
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
        refuse(self, message)


def refuse(parser: argparse.ArgumentParser, message: str) -> NoReturn:
    """Raise the error `message` of `parser` as an `InputError`, with a hint and with no secrets."""
    problem = without_secrets(message).rstrip(". ")
    raise InputError(f"{problem}; {_hint(parser, message)}")


def _hint(parser: argparse.ArgumentParser, message: str) -> str:
    unknown = UNKNOWN_OPTION.match(message)
    if unknown:
        options = [option for action in parser._actions for option in action.option_strings]
        nearest = get_close_matches(unknown[1], options, n=1)
        if nearest:
            return f"did you mean {nearest[0]}?"
    elif EXTRA_SHARD.match(message):
        return "put the pattern of shards in quotes."
    return f"see `{parser.prog} --help`."
